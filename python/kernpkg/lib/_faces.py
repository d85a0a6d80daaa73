"""A mesh as kernels see it, and the arithmetic on one of its faces."""

import kernpkg as kp
from kernpkg import _core, float32, int32, uint64, vec2, vec3
from kernpkg.lib._nodes import Tree


@kp.struct
class Face:
    """A triangle as the last refit found it. A search reads these, since that takes one step where
    indices and points take two."""

    a: vec3
    scale: float32  # see `face_scale`
    b: vec3
    size: float32  # of the edges from `a`, summed over their components
    c: vec3
    is_degenerate: int32


@kp.struct
class Dipole:
    """The faces under one node, as they look from afar. Lengths are in units of its radius."""

    center: vec3
    inverse_radius: float32
    normal: vec3  # the sum of the normals, by area
    child: int32
    diagonal: vec3  # with `mixed`, the sum of outer(place, normal), made symmetric
    escape: int32
    mixed: vec3  # yz + zy, zx + xz and xy + yx
    padding: int32


@kp.struct
class MeshRecord:
    """What `mesh_get` gives."""

    points: kp.array[vec3]
    velocities: kp.array[vec3]
    indices: kp.array[int32]
    _tree: Tree
    _faces: kp.array[Face]
    _dipoles: kp.array[Dipole]  # for each node, if there are winding numbers
    _has_area: kp.array[int32]  # one flag: some face is not degenerate
    _bvh_id: uint64


@kp.func
def find_mesh(id: uint64) -> MeshRecord:
    return _core._structure(id, MeshRecord, "Mesh")


@kp.func
def at_corner(values: kp.array[vec3], indices: kp.array[int32], corner: int) -> vec3:
    return _core._item(values, _core._item(indices, corner))


@kp.func
def corners(values: kp.array[vec3], indices: kp.array[int32], face: int) -> tuple[vec3, vec3, vec3]:
    first = 3 * face
    a, b = at_corner(values, indices, first), at_corner(values, indices, first + 1)
    return a, b, at_corner(values, indices, first + 2)


@kp.func
def total_size(v: vec3) -> float:
    return abs(v[0]) + abs(v[1]) + abs(v[2])


@kp.func
def unit_scale(size: float) -> float:
    """A power of two that brings `size` near 1. It has no gradient, and multiplies exactly."""
    scale = 1.0
    for step in (2.0**64, 2.0**32, 2.0**16, 2.0**8):
        scaled = size * scale
        scale *= kp.where(scaled > step, 1.0 / step, kp.where(scaled < 1.0 / step, step, 1.0))
    return scale


@kp.func
def face_scale(a: vec3, b: vec3, c: vec3) -> float:
    """Products of four lengths would leave float32's range unless edges were scaled by this."""
    return unit_scale(total_size(b - a) + total_size(c - a))


@kp.func
def face_normal(a: vec3, b: vec3, c: vec3) -> vec3:
    scale = face_scale(a, b, c)
    return kp.normalize(kp.cross((b - a) * scale, (c - a) * scale))


@kp.func
def lacks_area(ab: vec3, ac: vec3) -> bool:
    """Whether the normal is lost to rounding, or not a number. The edges have been scaled."""
    size = kp.length_sq(ab) + kp.length_sq(ac) + kp.length_sq(ac - ab)
    return not kp.length_sq(kp.cross(ab, ac)) > 1e-12 * size * size


@kp.func
def _share(part: float, whole: float) -> float:
    """`part / whole`, kept between 0 and 1."""
    return kp.where(part <= 0.0, 0.0, kp.where(part < whole, part / whole, 1.0))


@kp.func
def nearest_on_triangle(ab: vec3, ac: vec3, ap: vec3) -> vec2:
    """The multiples of the two edges that lead from `a` to the place nearest to `p`."""
    normal = kp.cross(ab, ac)
    across, whole = kp.cross(ap, normal), kp.length_sq(normal)
    s, t = -kp.dot(ac, across), kp.dot(ab, across)
    beyond_ab, beyond_ac, beyond_bc = t < 0.0, s < 0.0, s + t > whole
    # From beyond two edges, the nearest is the one that the point lies along, if either.
    bc = ac - ab
    along_ab, along_ac, along_bc = kp.dot(ap, ab), kp.dot(ap, ac), kp.dot(ap - ab, bc)
    ab_sq, ac_sq = kp.length_sq(ab), kp.length_sq(ac)
    on_ab = beyond_ab and (not beyond_ac or along_ab > 0.0) and (not beyond_bc or along_ab < ab_sq)
    on_ac = beyond_ac and not on_ab and (not beyond_bc or along_ac < ac_sq)
    part = kp.where(on_ab, along_ab, kp.where(on_ac, along_ac, along_bc))
    share = _share(part, kp.where(on_ab, ab_sq, kp.where(on_ac, ac_sq, kp.length_sq(bc))))
    on_edge = vec2(
        kp.where(on_ab, share, kp.where(on_ac, 0.0, 1.0 - share)), kp.where(on_ab, 0.0, share)
    )
    return kp.where(s >= 0.0 and t >= 0.0 and s + t <= whole, vec2(s, t) / whole, on_edge)


@kp.func
def nearest_on_longest_edge(ab: vec3, ac: vec3, ap: vec3) -> vec2:
    """The same for a triangle that lacks area."""
    bc = ac - ab
    ab_sq, ac_sq, bc_sq = kp.length_sq(ab), kp.length_sq(ac), kp.length_sq(bc)
    if bc_sq > max(ab_sq, ac_sq):
        share = _share(kp.dot(ap - ab, bc), bc_sq)
        return vec2(1.0 - share, share)
    if ac_sq > ab_sq:
        return vec2(0.0, _share(kp.dot(ap, ac), ac_sq))
    return vec2(_share(kp.dot(ap, ab), ab_sq), 0.0)


@kp.func
def nearest_on_any_face(a: vec3, b: vec3, c: vec3, point: vec3) -> vec2:
    scale = face_scale(a, b, c)
    ab, ac, ap = (b - a) * scale, (c - a) * scale, (point - a) * scale
    if lacks_area(ab, ac):
        return nearest_on_longest_edge(ab, ac, ap)
    return nearest_on_triangle(ab, ac, ap)


@kp.func
def offset_from(face: Face, point: vec3) -> vec3:
    """From the nearest place on a face that has area, to the point."""
    ab, ac, ap = face.b - face.a, face.c - face.a, point - face.a
    steps = nearest_on_triangle(ab * face.scale, ac * face.scale, ap * face.scale)
    return ap - steps[0] * ab - steps[1] * ac
