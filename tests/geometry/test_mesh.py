"""A Mesh as Python holds it, and the functions that read its arrays."""

import gc
import weakref

import numpy as np
import pytest

import kernpkg as kp
from geometry import meshes
from geometry.meshes import cast, closest, make, places_of, scattered, torus, vectors

POINTS, FACES = torus()
QUERIES = scattered(50)


@pytest.fixture
def device(device):
    with kp.ScopedDevice(device):
        yield device


def check_closest(mesh, points, faces=FACES):
    found = np.linalg.norm(places_of(closest(mesh, QUERIES), points, faces) - QUERIES, axis=1)
    np.testing.assert_allclose(found, meshes.distances(points, faces, QUERIES).min(axis=1), 0, 1e-6)


@kp.func
def _point_of(mesh: kp.Mesh, index: int):
    return mesh.points[index]


@kp.kernel
def _read(id: kp.uint64, out: kp.array2d[kp.vec3]):
    face, mesh = kp.tid(), kp.mesh_get(id)
    out[0, face] = kp.mesh_eval_position(id, face, 0.5, 0.125)
    out[1, face] = kp.mesh_eval_velocity(id, face, 0.5, 0.125)
    out[2, face] = kp.mesh_eval_face_normal(id, face)
    out[3, face] = kp.mesh_get_point(id, 3 * face + 1)
    out[4, face] = kp.mesh_get_velocity(id, 3 * face + 1)
    out[5, face] = _point_of(mesh, kp.mesh_get_index(id, 3 * face + 2))
    out[6, face] = kp.vec3(kp.vec3i(mesh.indices[3 * face], len(mesh.points), len(mesh.velocities)))


def read(mesh, count=None):
    out = kp.empty((7, count or len(FACES)), kp.vec3)
    kp.launch(_read, out.shape[1], [mesh.id, out])
    return out.numpy()


def test_what_kernels_read(device):
    mesh, weights = make(POINTS, FACES), [0.5, 0.125, 0.375]
    for velocities in (POINTS[::-1], POINTS[:0]):
        mesh.velocities = vectors(velocities) if len(velocities) else None
        moving = velocities[FACES] if len(velocities) else 0 * POINTS[FACES]
        expected = [weights @ POINTS[FACES], weights @ moving, meshes.normals(POINTS, FACES)]
        expected += [POINTS[FACES[:, 1]], moving[:, 1], POINTS[FACES[:, 2]]]
        expected += [[(first, len(POINTS), len(velocities)) for first in FACES[:, 0]]]
        np.testing.assert_allclose(read(mesh), expected, atol=1e-6)
    with pytest.raises(IndexError, match="out of range"):
        read(mesh, len(FACES) + 1)


def test_a_bad_index_is_reported_at_the_call_that_was_given_it(device):
    @kp.kernel
    def ask(id: kp.uint64, at: kp.array[int], out: kp.array[kp.vec3]):
        out[0] = kp.mesh_eval_position(id, at[0], 0.5, 0.25)
        out[1] = kp.mesh_eval_position(id, at[1], 0.5, 0.25)
        out[2] = kp.mesh_eval_face_normal(id, at[2])
        out[3] = kp.mesh_get_point(id, at[3])
        out[4].x = float(kp.mesh_get_index(id, at[4]))

    mesh, out = make(POINTS, FACES), kp.zeros(5, kp.vec3)
    for bad, row in enumerate(np.eye(5, dtype=np.int32)):
        with pytest.raises(IndexError, match=rf"in ask\n +out\[{bad}\]"):
            kp.launch(ask, 1, [mesh.id, kp.array(row * FACES.size), out])
            kp.synchronize()


def test_points_that_are_read_only_cannot_be_written_through_the_id():
    @kp.kernel
    def flatten(id: kp.uint64):
        kp.mesh_get(id).points[kp.tid()] = kp.vec3()

    points = POINTS.astype(np.float32)
    points.flags.writeable = False
    mesh = kp.Mesh(points, FACES.astype(np.int32).ravel())
    with pytest.raises(kp.ArgumentError, match="read-only array in `points`"):
        kp.launch(flatten, len(points), [mesh.id], device="cpu")
    assert np.array_equal(points, POINTS.astype(np.float32))


def test_its_tree_can_be_searched(device):
    @kp.kernel
    def mark(mesh: kp.uint64, marks: kp.array[int]):
        for face in kp.bvh_query_aabb(kp.mesh_get_bvh(mesh), kp.vec3(0.0), kp.vec3(9.0)):
            marks[face] += 1

    mesh, marks = make(POINTS, FACES), kp.zeros(len(FACES), int)
    kp.launch(mark, 1, [mesh.id, marks])
    assert np.array_equal(marks.numpy(), (POINTS[FACES].max(axis=1) >= 0).all(axis=1))


def test_each_thread_may_search_a_mesh_of_its_own():
    @kp.kernel
    def heights(ids: kp.array[kp.uint64], out: kp.array[float]):
        up = kp.vec3(0.0, 0.0, 1.0)
        out[kp.tid()] = kp.mesh_query_ray(ids[kp.tid()], kp.vec3(0.25), up, 99.0).t

    several = [make([[0, 0, z], [1, 0, z], [0, 1, z]], [0, 1, 2] * z) for z in range(1, 12)]
    out = kp.empty(len(several))
    kp.launch(heights, len(out), [kp.array([mesh.id for mesh in several], kp.uint64), out])
    assert out.list() == [z - 0.25 for z in range(1, 12)]


def test_refitting(device):
    mesh, moved = make(POINTS, FACES), POINTS[:, [2, 0, 1]]
    mesh.points.assign(moved)
    mesh.refit()
    check_closest(mesh, moved)
    old, new = weakref.ref(mesh.points), vectors(2 * POINTS)
    mesh.points = new
    check_closest(mesh, 2 * POINTS)
    assert isinstance(mesh, kp.Mesh) and mesh.points is new and old() is None


def test_a_mesh_that_collapses_and_recovers():
    mesh = make(POINTS, FACES)
    for value in (0.0, np.nan):
        mesh.points.fill_(value)
        mesh.refit()
        assert not closest(mesh, QUERIES)["result"].any()
    mesh.points = vectors(POINTS)
    check_closest(mesh, POINTS)


def test_a_graph_refits(device):
    mesh, other = make(POINTS, FACES, support_winding_number=True), vectors(POINTS)
    with kp.ScopedCapture() as capture:
        mesh.points = other
    for points in (POINTS[:, [1, 2, 0]], POINTS + 0.5):
        other.assign(points)
        kp.capture_launch(capture.graph)
        check_closest(mesh, points)


def test_a_refit_reads_the_points_that_queries_see(device):
    mesh, shifted = make(POINTS, FACES), POINTS + 0.5
    with kp.ScopedCapture() as refit:
        mesh.refit()
    mesh.points = vectors(shifted)
    kp.capture_launch(refit.graph)
    check_closest(mesh, shifted)

    first = vectors(POINTS)
    with kp.ScopedCapture() as assignment:
        mesh.points = first
    mesh.points = vectors(shifted)
    kp.capture_launch(assignment.graph)
    mesh.refit()
    check_closest(mesh, POINTS)


def test_arrays_of_any_layout():
    wide = np.repeat(POINTS, 2, axis=0)
    indices = kp.array(np.repeat(FACES.ravel(), 2))[::2]
    grid = vectors(POINTS).reshape((12, 7))
    for points in (vectors(wide)[::2], wide[::2], np.asfortranarray(POINTS), grid):
        check_closest(kp.Mesh(points, indices), POINTS)


def test_a_deep_tree():
    """Each face is half as far as the last, and a ray passes through all their boxes."""
    x = 2.0 ** np.arange(-60, 60)
    points = np.stack([np.stack([x, 0 * x + y, 0 * x + z], 1) for y, z in np.eye(3, 2)], axis=1)
    for constructor in ("sah", "lbvh"):
        mesh = make(points, np.arange(3 * len(x)), bvh_constructor=constructor)
        hits, _, counts = cast(mesh, [[0, 0.25, 0.25], [0, 0.75, 0.75]], [1, 0, 0])
        assert (hits["result"].tolist(), hits["t"][0]) == ([True, False], x[0])
        assert counts.tolist() == [len(x), 0]


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("indices", np.int32([0, 1, 2, 0]), ValueError, "4 is no multiple of 3"),
        ("indices", np.int32([0, 1, 2, 0, 3, 1]), ValueError, "face 1 .* index 3.* 3 points"),
        ("indices", np.int32([0, -1, 2]), ValueError, "face 0 .* index -1"),
        ("indices", np.int64([0, 1, 2]), RuntimeError, "`indices` .* holds int64"),
        ("indices", np.int32([[0, 1, 2]]), RuntimeError, r"one axis.*\(1, 3\)"),
        ("points", np.eye(3), RuntimeError, "`points` .* holds float64"),
        ("points", None, TypeError, "`points` of a Mesh"),
        ("velocities", np.eye(2, 3, dtype=np.float32), ValueError, "3 points, not 2"),
        ("groups", np.int32([0, 0]), ValueError, "1 faces, not 2"),
        ("bvh_constructor", "best", ValueError, "not 'best'"),
        ("bvh_leaf_size", 0, ValueError, "at least 1"),
    ],
)
def test_bad_arguments(name, value, error, words):
    arguments = {"points": vectors(np.eye(3)), "indices": np.int32([0, 1, 2]), name: value}
    with pytest.raises(error, match=words):
        kp.Mesh(**arguments)


def test_a_refused_change_leaves_the_mesh_as_it_was(cuda):
    with kp.ScopedDevice("cpu"):
        mesh = make(POINTS, FACES)
        with pytest.raises(ValueError, match="84 points, so it cannot be given 83"):
            mesh.points = vectors(POINTS[1:])
        with pytest.raises(kp.DeviceError, match="`velocities` is on cuda:0"):
            mesh.velocities = vectors(POINTS, device=cuda)
        assert mesh.velocities is None
        check_closest(mesh, POINTS)


def test_an_index_that_is_spoilt_later_raises():
    mesh = make(POINTS, FACES)
    mesh.indices.fill_(len(POINTS))
    for use in (lambda: closest(mesh, QUERIES), mesh.refit):
        with pytest.raises(IndexError, match="84"):
            use()


def test_the_id_of_a_destroyed_mesh_raises(device):
    class Stale:
        id = make(POINTS, FACES).id

    gc.collect()
    with pytest.raises(ValueError, match="not the id of a Mesh"):
        closest(Stale, QUERIES)


def test_wide_default_types_and_verify_fp(run_script):
    done = run_script("""
        import numpy as np
        import kernpkg as kp

        kp.init(default_ip=kp.int64, default_fp=kp.float64, verify_fp=True, cpu_simd_width=1)

        @kp.kernel
        def ask(mesh: kp.uint64, out: kp.array[float]):
            point, normal = kp.vec3(0.25, 0.5, 2.0), kp.vec3()
            sign, face, u, v, t = 0.0, 0, 0.0, 0.0, 0.0
            kp.mesh_query_point_sign_winding_number(mesh, point, 9.0, sign, face, u, v)
            out[0], out[1] = sign, float(kp.mesh_eval_position(mesh, face, u, v).y)
            down = kp.vec3(0.0, 0.0, -1.0)
            kp.mesh_query_ray(mesh, point, down, 9.0, t, u, v, sign, normal, face)
            out[2], query = t, kp.mesh_query_sphere(mesh, point, 9.0)
            while kp.mesh_query_next(query, face):
                out[3] += float(face)

        points = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [np.nan] * 3])
        mesh = kp.Mesh(points, np.int32([3, 3, 3, 0, 1, 2]), support_winding_number=True)
        out = np.zeros(4)
        kp.launch(ask, 1, [mesh.id, out])
        print(*out)
    """)
    assert done.stdout == "1.0 0.5 2.0 1.0\n"


@pytest.mark.front_end
@pytest.mark.parametrize("wrong", range(3))
def test_a_wrong_id_is_reported_at_its_own_query(wrong):
    @kp.kernel
    def three(ids: kp.array[kp.uint64], out: kp.array[kp.vec3]):
        out[0] = kp.mesh_get_point(ids[0], 0)
        out[1] = kp.mesh_eval_face_normal(ids[1], 0)
        out[2] = kp.mesh_get_point(ids[2], 0)

    mesh = make(POINTS, FACES)
    ids = kp.array([0 if k == wrong else mesh.id for k in range(3)], kp.uint64)
    with pytest.raises(ValueError, match=rf"(?s)not the id of a Mesh.*ids\[{wrong}\]"):
        kp.launch(three, 1, [ids, kp.zeros(3, kp.vec3)])
