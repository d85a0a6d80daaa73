"""Queries of a HashGrid. Its points are sorted by cell, with x counting fastest, so the points of
neighbouring cells along x are one run of that order."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import kernpkg as kp
from kernpkg import Float, _core, float64, int32, int64, ref, uint32, uint64, vec3d, vec3i
from kernpkg.lib.generic import Vector3

# Cells beyond this merge with it. Up to here, a float64 finds a cell's remainder exactly.
_FARTHEST_CELL = 2.0**48


@kp.struct
class _Grid:
    starts: kp.array[int32]  # for each cell, where its points begin in `order`; then their count
    order: kp.array[int32]  # the indices of the points
    keys: kp.array[uint64]  # in that order, each one's cell and group; empty if there are no groups
    dims: vec3i
    cells_per_unit: float64


@kp.struct
class HashGridQuery:
    """What `hash_grid_query` returns: the candidates that have not been visited yet.

    One type serves every precision, so `HashGridQuery[dtype]` is the same type.
    """

    _grid: _Grid
    _first: vec3i  # the box's lowest cell
    _size: vec3i
    _cell: vec3i  # where the next run begins
    _left: vec3i  # the cells from there to the end of the box
    _group: uint32
    _is_grouped: kp.bool
    cursor: int32
    end: int32

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[int]: ...

    def __class_getitem__(cls, dtype: Any) -> type:
        if dtype not in (float, kp.float16, kp.float32, float64, Float, kp.Scalar, Any):
            raise kp.ArgumentError(
                f"HashGridQuery[dtype] takes float16, float32 or float64, not {dtype!r}"
            )
        return cls


@kp.func
def _natural(index: int) -> int:
    """One that is not negative, in a form that shows as much, so that no access wraps it."""
    return index & 0x7FFFFFFF


@kp.func
def _unwrapped_cell(x: float64, cells_per_unit: float64) -> float64:
    return kp.floor(kp.clamp(x * cells_per_unit, -_FARTHEST_CELL, _FARTHEST_CELL))


@kp.func
def _wrapped(cell: float64, dim: int) -> int:
    # The half keeps the quotient clear of whole numbers. With `fast_math`, a NaN may get this far.
    laps = kp.floor((cell + 0.5) * (1.0 / float64(dim)))
    return kp.clamp(int(cell - laps * float64(dim)), 0, dim - 1)


@kp.func
def _cell_number(cell: vec3i, dims: vec3i) -> int:
    return (cell[2] * dims[1] + cell[1]) * dims[0] + cell[0]


@kp.func
def _start(id: uint64, centre: vec3d, reach: float64) -> HashGridQuery:
    query = HashGridQuery()
    grid = _core._structure(id, _Grid, "HashGrid")
    grid.starts, grid.order = _core._dense(grid.starts), _core._dense(grid.order)
    grid.keys = _core._dense(grid.keys)
    query._grid = grid
    has_any = grid.order.shape[0] > 0 and reach >= 0.0
    for axis in range(3):
        low, high = centre[axis] - reach, centre[axis] + reach
        first = _unwrapped_cell(low, grid.cells_per_unit)
        cells = _unwrapped_cell(high, grid.cells_per_unit) - first + 1.0
        query._first[axis] = _wrapped(first, grid.dims[axis])
        # A box that is wider than the grid would meet each point several times.
        query._size[axis] = kp.max(int(kp.min(cells, float64(grid.dims[axis]))), 1)
        has_any = has_any and low <= high  # and neither is a NaN
    query._cell = query._first
    query._left = query._size
    query._left[2] = kp.where(has_any, query._size[2], 0)
    return query


@kp.func
def hash_grid_query(id: uint64, point: Vector3, max_dist: Float) -> HashGridQuery:
    """The points of a HashGrid in every cell that reaches within `max_dist` of `point` along each
    axis. Visit their indices with `for`, or with `hash_grid_query_next`, and test each distance."""
    return _start(id, vec3d(point), float64(max_dist))


@kp.func
def hash_grid_query(id: uint64, point: Vector3, max_dist: Float, group: int) -> HashGridQuery:
    """The same, but only those of one group, if the grid was built with groups."""
    query = _start(id, vec3d(point), float64(max_dist))
    query._group = uint32(group)
    query._is_grouped = query._grid.keys.shape[0] > 0
    return query


@kp.func
def _group_start(keys: kp.array[uint64], low: int, high: int, group: int64) -> int:
    """The first position in a cell's run whose group is at least that."""
    while low < high:
        middle = low + ((high - low) >> 1)
        is_before = int64(uint32(keys[_natural(middle)])) < group
        low = kp.where(is_before, middle + 1, low)
        high = kp.where(is_before, high, middle)
    return low


@kp.func
def _step(query: ref[HashGridQuery], axis: int, cells: int) -> None:
    cell = query._cell[axis] + cells
    query._cell[axis] = kp.where(cell == query._grid.dims[axis], 0, cell)
    query._left[axis] -= cells


@kp.func
def _next_run(query: ref[HashGridQuery]) -> bool:
    grid = query._grid
    cursor, end = 0, 0
    has_row = query._left[2] > 0
    if has_row:
        # A row that wraps has two runs. Passing over an empty one keeps the lanes on the same row.
        while cursor == end and query._left[0] > 0:
            cells = (
                1 if query._is_grouped else kp.min(query._left[0], grid.dims[0] - query._cell[0])
            )
            first = _cell_number(query._cell, grid.dims)
            cursor, end = grid.starts[_natural(first)], grid.starts[_natural(first + cells)]
            if query._is_grouped:
                cursor = _group_start(grid.keys, cursor, end, int64(query._group))
                end = _group_start(grid.keys, cursor, end, int64(query._group) + 1)
            _step(query, 0, cells)
        for axis in range(2):
            is_done = query._left[axis] == 0
            query._cell[axis] = kp.where(is_done, query._first[axis], query._cell[axis])
            query._left[axis] = kp.where(is_done, query._size[axis], query._left[axis])
            _step(query, axis + 1, int(is_done))
    query.cursor, query.end = cursor, end
    return has_row


@kp.func
def _candidate(query: HashGridQuery, position: int) -> int:
    return _natural(query._grid.order[_natural(position)])


@kp.func
def hash_grid_query_next(query: ref[HashGridQuery], index: ref[int32]) -> bool:
    """Write the next candidate's index to `index`. If there is none, return False and leave it."""
    while query.cursor >= query.end and query._left[2] > 0:
        _next_run(query)
    is_found = query.cursor < query.end
    if is_found:
        index = _candidate(query, query.cursor)
        query.cursor += 1
    return is_found


@kp.func
def hash_grid_query_next(query: ref[HashGridQuery], index: ref[int64]) -> bool:
    """The same, for an int64 index."""
    found = 0
    is_found = hash_grid_query_next(query, found)
    index = kp.where(is_found, int64(found), index)
    return is_found


@kp.func
def hash_grid_point_id(id: uint64, index: int) -> int:
    """The point at `index` when a HashGrid's points are sorted by cell, or -1 if it has none.
    Threads that take their points in this order query much faster."""
    order = _core._dense(_core._structure(id, _Grid, "HashGrid").order)
    return _core._item(order, index) if order.shape[0] > 0 else -1


HashGridQuery._next_ = hash_grid_query_next
HashGridQuery._next_run_ = _next_run
HashGridQuery._item_ = _candidate
