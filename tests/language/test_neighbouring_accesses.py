"""Accesses that move together: within a row, across the trips of a loop, or among small scalars."""

import numpy as np
import pytest

import kernpkg as kp

from .support import assert_same, check_expressions, combinations, integers, launch


@kp.kernel
def triples(starts: kp.array[int], flat: kp.array[float], out: kp.array[float]):
    i = kp.tid()
    k = starts[i]
    middle = flat[k + 1]
    first = flat[k]
    last = flat[k + 2]
    out[3 * i + 2] = first
    out[3 * i] = last
    out[3 * i + 1] = middle


@kp.kernel
def splat(starts: kp.array[int], out: kp.array[float]):
    k = starts[kp.tid()]
    out[k + 1] += 1.0
    out[k] += 100.0


def test_neighbours_may_lie_either_side_of_index_zero():
    flat = integers(50, dtype=np.float32)
    for starts in (integers(67, 0, 48), integers(67, -4, 48)):
        out = np.zeros((67, 3), np.float32)
        launch(triples, 67, starts, flat, out.ravel())
        assert_same(out, flat[starts[:, None] + [2, 1, 0]])

        sums, expected = np.zeros(50, np.float32), np.zeros(50, np.float32)
        launch(splat, 67, starts, sums)
        np.add.at(expected, starts, 100)
        np.add.at(expected, starts + 1, 1)
        assert_same(sums, expected)


def test_the_neighbour_that_is_out_of_range_is_named():
    starts, flat = np.zeros(64, np.int32), np.zeros(50, np.float32)
    starts[21] = 48
    with pytest.raises(IndexError, match=r"(?s)index 50 .*last = flat\[k \+ 2\]"):
        launch(triples, 64, starts, flat, np.zeros(192, np.float32))
    with pytest.raises(IndexError, match=r"(?s)index 191 .*out\[3 \* i \+ 2\]"):
        launch(triples, 64, starts * 0, flat, np.zeros(191, np.float32))
    with pytest.raises(IndexError, match=r"(?s)index 49 .*out\[k \+ 1\]"):
        launch(splat, 64, starts, flat[:49])


@kp.kernel
def walk(
    start: int,
    stop: int,
    a: kp.array2d[float],
    x: kp.array[float],
    running: kp.array2d[float],
    columns: kp.array[float],
):
    i = kp.tid()
    total = 0.0
    for k in range(start, stop):
        total += a[i, k] * x[k]
        running[i, k] = total
        columns[k] += a[i, k]


@kp.kernel
def shift(a: kp.array2d[int], b: kp.array2d[int]):
    i = kp.tid()
    for k in range(a.shape[1]):
        b[i, k] = a[i, k] + 1


@kp.kernel
def recur(a: kp.array2d[int]):
    i = kp.tid()
    for k in range(1, a.shape[1]):
        a[i, k] += a[i, k - 1]


def test_a_walk_along_each_row_makes_every_trip_in_order():
    for rows, start, stop in [(1, 0, 9), (19, 0, 3), (32, 2, 22), (37, -3, 8), (17, 1, 4107)]:
        shape = rows, stop + 3
        a, x = integers(shape, -5, 5, np.float32), integers(shape[1], -5, 5, np.float32)
        running, columns = np.zeros(shape, np.float32), np.zeros(shape[1], np.float32)
        launch(walk, rows, start, stop, a, x, running, columns)
        visited = np.arange(start, stop)
        expected, sums = np.zeros_like(running), np.zeros_like(columns)
        expected[:, visited] = np.cumsum((a * x)[:, visited], axis=1)
        sums[visited] = a[:, visited].sum(axis=0)
        assert np.array_equal(running, expected) and np.array_equal(columns, sums), (rows, start)


def test_a_trip_sees_what_the_last_one_wrote():
    memory = np.zeros((33, 21), np.int32)
    launch(shift, 33, memory[:, :-1], memory[:, 1:])
    assert_same(memory, np.arange(21))
    launch(recur, 33, memory)
    assert_same(memory, np.arange(21).cumsum())


@kp.kernel
def visit(start: int, stop: int, a: kp.array2d[int]):
    i = kp.tid()
    for k in range(start, stop):
        a[i, k] = a[i, k] + 1


@pytest.mark.cpu_only
@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_walk_from_a_negative_index_meets_each_element_twice(length):
    a = np.zeros((33, length), np.int32)
    launch(visit, 33, -length, length, a)
    assert_same(a, 2)


@kp.kernel(module="unique", module_options={"mode": "debug"})
def guarded_walk(stop: int, a: kp.array2d[int], out: kp.array[int]):
    i = kp.tid()
    total = 0
    for k in range(stop):
        assert k < a.shape[1], "too far"
        total += a[i, k]
    out[i] = total


@kp.kernel(module="unique", module_options={"mode": "debug"})
def guarded_columns(stop: int, a: kp.array2d[int], out: kp.array[int]):
    i = kp.tid()
    last = a[i, 6]
    assert stop <= a.shape[1], "too far"
    out[i] = last + a[i, 7]


@pytest.mark.cpu_only
@pytest.mark.parametrize("kernel", [guarded_walk, guarded_columns])
def test_no_load_overtakes_the_assertion_that_guards_it(kernel):
    with pytest.raises(AssertionError, match="too far"):
        launch(kernel, 32, 8, np.zeros((32, 7), np.int32), np.zeros(32, np.int32))


def test_a_walk_past_the_end_of_an_array_names_the_first_index_outside():
    wide, narrow = np.zeros((32, 40), np.float32), np.zeros((32, 22), np.float32)
    x = np.zeros(40, np.float32)
    with pytest.raises(IndexError, match=r"index 22 .* axis 1"):
        launch(walk, 32, 0, 40, narrow, x, wide, x.copy())
    with pytest.raises(IndexError, match=r"(?s)index 22 .*a\[i, k\] \* x"):
        launch(walk, 32, 0, 40, wide, x[:22], wide.copy(), x.copy())
    with pytest.raises(IndexError, match=r"(?s)index 22 .*columns\[k\]"):
        launch(walk, 32, 0, 40, wide, x, wide.copy(), x[:22].copy())


@kp.kernel
def sparse_rows(offsets: kp.array[int], columns: kp.array[int], x: kp.array[int], y: kp.array[int]):
    i = kp.tid()
    total = 0
    for k in range(offsets[i], offsets[i + 1]):
        total += x[columns[k]]
    y[i] = total


def test_each_thread_may_have_a_range_of_its_own():
    offsets = np.cumsum([0, *integers(50, 0, 9)], dtype=np.int32)
    columns, x, y = integers(offsets[-1], -30, 30), integers(30), np.zeros(50, np.int32)
    launch(sparse_rows, 50, offsets, columns, x, y)
    assert_same(y, np.diff(np.cumsum([0, *x[columns]])[offsets]))
    with pytest.raises(IndexError, match=f"index {offsets[-1] - 1} "):
        launch(sparse_rows, 50, offsets, columns[:-1], x, y)


@kp.kernel
def window_product(
    first: int, last: int, row: int, a: kp.array[int], b: kp.array2d[int], out: kp.array[int]
):
    total = 0
    for k in range(first, last):
        total += a[k] * b[row, k]
    out[kp.tid()] = total


@pytest.mark.parametrize("lengths", [(9, 12), (12, 9)])
def test_arrays_that_share_an_index_keep_their_own_bounds(lengths):
    a, b, out = integers(lengths[0]), integers((2, lengths[1])), np.zeros(3, np.int32)
    for first, last, row in [(0, 9, 1), (-3, 4, 0), (2, 9, -1)]:
        launch(window_product, 3, first, last, row, a, b, out)
        k = np.arange(first, last)
        assert_same(out, np.full(3, a[k] @ b[row, k]))
    for first, last, row, index in [(0, 10, 0, 9), (-10, 0, 0, -10), (0, 9, 2, 2)]:
        with pytest.raises(IndexError, match=f"index {index} "):
            launch(window_product, 3, first, last, row, a, b, out)


@pytest.mark.parametrize("scalar", ["uint8", "int16"])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_channels_of_pixels_keep_their_places(scalar, count):
    pixel, element = kp.types.vector(count, getattr(kp, scalar)), getattr(kp, scalar)

    @kp.kernel
    def rotate(a: kp.array[pixel], rows: kp.array2d[element], out: kp.array[pixel]):
        i = kp.tid()
        turned = pixel()
        for c in range(count):
            turned[c] = a[i][(c + 1) % count] - rows[i, c]
        out[i] = turned

    a, rows = (integers((77, count), dtype=scalar, seed=seed) for seed in (1, 2))
    out = np.zeros_like(a)
    launch(rotate, 77, a, rows, out)
    assert_same(out, np.roll(a, -1, axis=1) - rows)


def test_arithmetic_on_bytes_does_not_overflow_sixteen_bits():
    a, b = combinations(np.uint8([0, 1, 127, 128, 254, 255]), np.int8([-128, -1, 0, 1, 127]))
    x, y = a.astype(np.int32), b.astype(np.int32)
    check_expressions(
        {
            "int(a) * int(a)": x * x,
            "int(a) * int(a) + 511": x * x + 511,
            "int(a) * int(a) - 1": x * x - 1,
            "int(a) * int(b) * 2": x * y * 2,
            "kp.abs(int(b) << 8)": abs(y << 8),
            "-(int(b) * 256)": -(y * 256),
            "(int(a) * 257) >> 3": (x * 257) >> 3,
            "(int(a) * int(b)) >> 3": (x * y) >> 3,
            "int(a) * 257 // 7": x * 257 // 7,
            "int(a) * int(b) // 7": x * y // 7,
            "kp.max(int(a) * 257, int(b))": np.maximum(x * 257, y),
            "kp.min(int(a) * 257, 40000)": np.minimum(x * 257, 40000),
            "kp.where(int(a) * 257 < int(b), 1, int(b))": np.where(x * 257 < y, 1, y),
            "int(kp.uint32(a) - kp.uint32(1) < kp.uint32(5))": (x >= 1) & (x < 6),
        },
        "int32",
        a=a,
        b=b,
    )


@kp.kernel
def middles(n: int, a: kp.array2d[int], out: kp.array2d[int]):
    i, j = kp.tid()
    out[i, j] = a[i, j] + 100 * a[(i + n) % n, kp.min(j, 4 * n - 1)] + a[i, kp.min(i + j, 69)]


@pytest.mark.cpu_only
def test_an_index_that_wraps_is_the_threads_own_only_until_it_does():
    a = integers((30, 70))
    i, j = np.indices(a.shape)
    for n in (7, 30):
        out = np.zeros_like(a)
        launch(middles, a.shape, n, a, out)
        expected = a + 100 * a[i % n, np.minimum(j, 4 * n - 1)] + a[i, np.minimum(i + j, 69)]
        assert_same(out, expected)
