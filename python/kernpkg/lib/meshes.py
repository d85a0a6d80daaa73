"""What a `Mesh` holds, and which of its faces a box or a sphere touches."""

import kernpkg as kp
from kernpkg import _core, float32, int32, int64, ref, uint64, vec3
from kernpkg.lib._faces import (
    Face,
    MeshRecord as Mesh,
    at_corner,
    corners,
    face_normal,
    find_mesh,
    nearest_on_any_face,
    unit_scale,
)
from kernpkg.lib._nodes import GREATEST, ROOT, Node, gap, group_root, item, overlaps


@kp.func
def mesh_get(id: uint64) -> Mesh:
    """A struct with the mesh's `points`, `velocities` and `indices`."""
    return find_mesh(id)


@kp.func
def mesh_get_index(id: uint64, index: int) -> int:
    """`indices[index]`."""
    return _core._item(find_mesh(id).indices, index)


@kp.func
def mesh_get_point(id: uint64, index: int) -> vec3:
    """`points[indices[index]]`."""
    mesh = find_mesh(id)
    return at_corner(mesh.points, mesh.indices, index)


@kp.func
def mesh_get_velocity(id: uint64, index: int) -> vec3:
    """`velocities[indices[index]]`, or zero if the mesh has none."""
    mesh = find_mesh(id)
    if len(mesh.velocities) == 0:
        return vec3(0.0)
    return at_corner(mesh.velocities, mesh.indices, index)


@kp.func
def mesh_get_bvh(id: uint64) -> uint64:
    """The id of the `Bvh` over the boxes of the mesh's faces."""
    return find_mesh(id)._bvh_id


@kp.func
def mesh_get_group_root(id: uint64, group: int) -> int:
    """The `root` that keeps a ray to one group, or -1, which is the whole mesh, if no face is in
    that group."""
    return group_root(find_mesh(id)._tree, group)


@kp.func
def _mix(values: kp.array[vec3], indices: kp.array[int32], face: int, u: float, v: float) -> vec3:
    a, b, c = corners(values, indices, face)
    return a * u + b * v + c * (1.0 - u - v)


@kp.func
def mesh_eval_position(id: uint64, face: int, bary_u: float, bary_v: float) -> vec3:
    """The place on a face where its corners weigh `bary_u`, `bary_v` and the rest of 1."""
    mesh = find_mesh(id)
    return _mix(mesh.points, mesh.indices, face, bary_u, bary_v)


@kp.func
def mesh_eval_velocity(id: uint64, face: int, bary_u: float, bary_v: float) -> vec3:
    """The velocity at that place, or zero if the mesh has none."""
    mesh = find_mesh(id)
    if len(mesh.velocities) == 0:
        return vec3(0.0)
    return _mix(mesh.velocities, mesh.indices, face, bary_u, bary_v)


@kp.func
def mesh_eval_face_normal(id: uint64, face: int) -> vec3:
    """The unit normal on the side from which the corners run anticlockwise, or zero if none."""
    mesh = find_mesh(id)
    a, b, c = corners(mesh.points, mesh.indices, face)
    return face_normal(a, b, c)


@kp.struct
class MeshQuery:
    """A search of a `Mesh`, for `mesh_query_next` or a `for` loop."""

    _nodes: kp.array[Node]
    _faces: kp.array[Face]
    _node: int32  # the next to test, or 0
    _is_sphere: kp.bool
    _low: vec3  # or a sphere's center
    _high: vec3
    _scale: float32  # of a sphere's distances, before they are squared
    _radius_sq: float32


MeshQueryAABB = MeshQuery


@kp.func
def mesh_query_aabb(id: uint64, low: vec3, high: vec3) -> MeshQuery:
    """Starts a search for the faces whose own boxes overlap or touch this one."""
    mesh = find_mesh(id)
    first = kp.where(kp.isnan(low) or kp.isnan(high), 0, ROOT)
    # Not even all of space touches an empty box.
    low, high = kp.max(low, vec3(-GREATEST)), kp.min(high, vec3(GREATEST))
    return MeshQuery(mesh._tree.nodes, mesh._faces, first, False, low, high, 0.0, 0.0)


@kp.func
def mesh_query_sphere(id: uint64, center: vec3, radius: float) -> MeshQuery:
    """Starts a search for the faces that are no further than `radius` from a point. A negative
    radius counts as 0."""
    mesh = find_mesh(id)
    first = kp.where(kp.isfinite(center) and not kp.isnan(radius), ROOT, 0)
    scale = unit_scale(radius)
    radius = kp.clamp(radius, 0.0, GREATEST) * scale
    return MeshQuery(
        mesh._tree.nodes, mesh._faces, first, True, center, center, scale, radius * radius
    )


@kp.func
def _touches_box(query: MeshQuery, node: Node) -> bool:
    if query._is_sphere:
        return kp.length_sq(gap(node, query._low) * query._scale) <= query._radius_sq
    return overlaps(node, query._low, query._high)


@kp.func
def _touches_face(query: MeshQuery, face: Face) -> bool:
    steps = nearest_on_any_face(face.a, face.b, face.c, query._low)
    nearest = query._low - face.a - steps[0] * (face.b - face.a) - steps[1] * (face.c - face.a)
    touches = False
    # That is rounded, and a sphere of no size at a corner should find every face round it.
    for offset in (nearest, query._low - face.b, query._low - face.c):
        touches |= kp.length_sq(offset * query._scale) <= query._radius_sq
    return touches


@kp.func
def mesh_query_next(query: ref[MeshQuery], index: ref[int32]) -> bool:
    """Whether there is another face, whose number then goes in `index`."""
    at, child = query._node, 0
    while at != 0 and child >= 0:
        while at != 0 and child >= 0:
            node = item(query._nodes, at)
            child = kp.where(_touches_box(query, node), node.child, 0)
            at = kp.where(child > 0, child, node.escape)
        if query._is_sphere and child < 0 and not _touches_face(query, item(query._faces, ~child)):
            child = 0
    query._node = at
    if child < 0:
        index = ~child
    return child < 0


@kp.func
def mesh_query_next(query: ref[MeshQuery], index: ref[int64]) -> bool:
    """The same, for an int64 index."""
    face = 0
    is_found = mesh_query_next(query, face)
    index = kp.where(is_found, int64(face), index)
    return is_found


MeshQuery._next_ = mesh_query_aabb_next = mesh_query_next
