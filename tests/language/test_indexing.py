"""Loads and stores: element types, layouts, negative indices, and arrays as values."""

from typing import Literal

import numpy as np
import pytest

import kernpkg as kp

from .support import FLOATS, INTEGERS, SIZES, assert_same, integers, launch


@pytest.mark.parametrize("type_name", [*INTEGERS, *FLOATS, "bool"])
def test_copy_gather_and_scatter(type_name):
    element = getattr(kp, type_name)

    @kp.kernel
    def move(x: kp.array[element], index: kp.array[int], out: kp.array2d[element]):
        i = kp.tid()
        out[0, i] = x[i]
        out[1, i] = x[index[i]]
        out[2, index[i]] = x[i]
        out[3, i] = x[0]

    for n in SIZES:
        x = integers(n, -3, 4, type_name, seed=n)
        index = np.random.default_rng(n).permutation(n).astype(np.int32)
        out = np.ones((4, n + 70), type_name)
        launch(move, n, x, index, out)
        assert_same(out[:, :n], [x, x[index], x[np.argsort(index)], np.full(n, x[0])])
        assert_same(out[:, n:], 1)


@pytest.mark.parametrize("type_name", INTEGERS)
def test_index_of_any_integer_type(type_name):
    index_type = getattr(kp, type_name)

    @kp.kernel
    def look_up(table: kp.array[int], index: kp.array[index_type], out: kp.array[int]):
        i = kp.tid()
        out[i] = table[index[i]]

    limits = np.iinfo(type_name)
    table, out = np.arange(300, dtype=np.int32), np.zeros(1000, np.int32)
    index = integers(1000, max(limits.min, -300), min(limits.max + 1, 300), type_name)
    launch(look_up, 1000, table, index, out)
    assert_same(out, table[index])


def test_negative_indices_count_from_the_end():
    @kp.kernel
    def from_the_end(x: kp.array2d[int], row: int, out: kp.array2d[int]):
        i = kp.tid()
        out[0, i] = x[-1, -1]
        out[1, i] = x[row, i - 1]
        out[-2, i - x.shape[1]] = x[0, i]
        out[-1, -1 - i] = x[-1 - i % 3, i]

    for n in SIZES:
        x, out, i = integers((3, n)), np.zeros((4, n), np.int32), np.arange(n)
        launch(from_the_end, n, x, -2, out)
        assert_same(out, [np.full(n, x[-1, -1]), x[-2, i - 1], x[0], x[-1 - i % 3, i][::-1]])


def test_one_kernel_serves_every_layout():
    @kp.kernel
    def scale(x: kp.array2d[float], out: kp.array2d[float]):
        i, j = kp.tid()
        out[i, j] = 2.0 * x[i, j] + x[i, 0]

    def layouts(n):
        yield integers((3, n), dtype=np.float32)
        yield integers((n, 3), dtype=np.float32).T
        yield integers((3, n + 5), dtype=np.float32)[:, 1 : n + 1]
        yield integers((6, 3 * n), dtype=np.float32)[::2, ::3]
        yield integers((3, n), dtype=np.float32)[::-1, ::-1]
        is_aligned = kp.get_device().is_cuda  # which refuses anything else
        fields = np.dtype([("tag", np.uint8), ("value", np.float32)], align=is_aligned)
        packed = np.zeros((3, n), fields)
        packed["value"] = integers((3, n))
        yield packed["value"]

    for n in SIZES:
        row, column = integers(n, dtype=np.float32), integers((3, 1), dtype=np.float32)
        for x in [*layouts(n), np.broadcast_to(row, (3, n)), np.broadcast_to(column, (3, n))]:
            for out in layouts(n):
                launch(scale, x.shape, x, out)
                assert_same(out, 2 * x + x[:, :1], f"strides {x.strides} to {out.strides}")


def test_offsets_beyond_32_bits():
    @kp.kernel
    def corners(x: kp.array2d[kp.uint8], out: kp.array[kp.uint8]):
        i = kp.tid()
        x[i, x.shape[1] - 1] = kp.uint8(i + 1)
        out[i] = x[i, -1]

    x, out = kp.empty((5, 2**29), kp.uint8), np.zeros(5, np.uint8)  # five pages are ever touched
    launch(corners, 5, x, out)
    last_column = kp.array(ptr=x.ptr + 2**29 - 1, dtype=kp.uint8, shape=5, strides=(2**29,))
    assert_same(last_column.numpy(), [1, 2, 3, 4, 5])
    assert_same(out, [1, 2, 3, 4, 5])


def test_lanes_along_any_axis_of_the_array():
    @kp.kernel
    def permute(x: kp.array4d[kp.float64], out: kp.array4d[kp.float64]):
        i, j, k, m = kp.tid()
        out[m, i, k, j] = x[j, m, i, k]

    for n in (1, 5, 17, 33):
        x, out = integers((3, n, 2, 4), dtype=np.float64), np.zeros((n, 2, 4, 3))
        launch(permute, (2, 3, 4, n), x, out)
        assert_same(out, x.transpose(1, 2, 3, 0))


def test_shape_and_both_annotation_styles():
    @kp.kernel
    def measure(
        a: kp.array(dtype=float),
        b: kp.array(dtype=float, ndim=2),
        c: kp.array3d(dtype=float),
        d: kp.array[float, Literal[4]],
        out: kp.array[int],
    ):
        rows, columns = b.shape
        out[0] = len(a)
        out[1] = rows * 10 + columns
        out[2] = c.shape[0] * 100 + c.shape[1] * 10 + c.shape[-1]
        for axis in range(d.ndim):
            out[3] = out[3] * 10 + d.shape[axis]

    arrays = [np.zeros(shape, np.float32) for shape in [0, (2, 3), (4, 5, 6), (1, 7, 8, 9)]]
    out = np.zeros(4, np.int32)
    launch(measure, 1, *arrays, out)
    assert_same(out, [0, 23, 456, 1789])


def test_rows_are_views():
    @kp.kernel
    def rows(x: kp.array3d[int], out: kp.array2d[int]):
        i, j = kp.tid()
        line = x[i, j]
        target = out[i]
        target[j] = x[i][j][0] + x[i][j, 1] + line[-1] + 1000 * line.shape[0]
        out[i][j] += x[j % x.shape[0]][0][0]

    for n in SIZES:
        x, out = integers((3, n, 4)), np.zeros((3, n), np.int32)
        launch(rows, (3, n), x, out)
        assert_same(out, x[..., 0] + x[..., 1] + x[..., -1] + 4000 + x[np.arange(n) % 3, 0, 0])


def test_array_chosen_by_a_branch():
    @kp.kernel
    def route(a: kp.array[int], b: kp.array[int], threshold: int, out: kp.array2d[int]):
        i = kp.tid()
        chosen = a
        if i % 3 == 0:
            chosen = b
        out[0, i] = chosen[i] + 1000 * chosen.shape[0]
        out[1, i] = (a if threshold > 0 else b)[-1]

    for n in SIZES:
        a, b = integers(n + 1), integers(2 * n + 6, seed=1)[::2]
        out, i = np.zeros((2, n), np.int32), np.arange(n)
        for threshold in (0, 1):
            launch(route, n, a, b, threshold, out)
            assert_same(out[0], np.where(i % 3, a[:n] + 1000 * a.size, b[:n] + 1000 * b.size))
            assert_same(out[1], (a if threshold else b)[-1])


def test_arrays_swapped_in_a_loop():
    @kp.kernel
    def ping_pong(a: kp.array[int], b: kp.array[int]):
        i = kp.tid()
        source, target = a, b
        for _ in range(i % 4):
            target[i] = source[i] + 1
            source, target = target, source

    for n in SIZES:
        a, b = np.zeros(n, np.int32), np.zeros(n, np.int32)
        launch(ping_pong, n, a, b)
        assert_same(a, np.resize([0, 0, 2, 2], n))
        assert_same(b, np.resize([0, 1, 1, 3], n))


def test_lower_bound():
    @kp.kernel
    def search(edges: kp.array[float], x: kp.array[float], out: kp.array[int]):
        i = kp.tid()
        out[i] = kp.lower_bound(edges, x[i])

    for n in SIZES:
        edges = np.sort(integers(n, -20, 20, np.float32))
        x, out = np.arange(-22, edges[-1] + 0.25, 0.5, np.float32), np.zeros(100, np.int32)
        launch(search, x.size, edges, x, out)
        assert_same(out[: x.size], np.searchsorted(edges, x))
