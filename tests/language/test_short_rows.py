"""Launches whose last axis is short, so that lanes run over the last two axes together."""

import numpy as np
import pytest

import kernpkg as kp

from .support import assert_same, integers, launch

pytestmark = pytest.mark.cpu_only

# Either side of half a vector and of a whole one, with rows that end anywhere in a vector.
SHAPES = [(3, 43, 1), (2, 37, 2), (3, 50, 3), (2, 33, 4), (2, 21, 5), (1, 19, 8), (2, 9, 17)]


@kp.kernel
def stencil(a: kp.array3d[float], out: kp.array3d[float]):
    i, j, c = kp.tid()
    n = a.shape[1]
    total = a[kp.max(i - 1, 0), j, c] + 2.0 * a[i, kp.min(j + 2, n - 1), c]
    total += 4.0 * a[i, (j + n - 1) % n, c] + 8.0 * a[i, j - 3, c]
    if j > 4:
        total += a[i, j - 5, c]
    out[i, j, c] = total


@kp.kernel
def spread(a: kp.array3d[float], out: kp.array3d[float]):
    i, j, c = kp.tid()
    for step in range(-2, 3):
        out[i, kp.clamp(j + step, 0, out.shape[1] - 1), c] += a[i, j, c] * float(step + 3)


@kp.func
def code(j: int, c: int):
    return float(100 * j + c)


@kp.kernel
def tint(mask: kp.array2d[float], weights: kp.array[float], out: kp.array3d[float]):
    i, j, c = kp.tid()
    out[i, j, c] = mask[i, kp.max(j - 1, 0)] * weights[c] + code(j, c)


@kp.kernel
def accumulate(a: kp.array2d[kp.int16], out: kp.array2d[kp.int16]):
    i, c = kp.tid()
    out[i, c] += a[i, c]


def test_a_stencil_takes_the_same_channel_of_its_neighbours():
    for shape in SHAPES:
        a, out = integers(shape, dtype=np.float32), np.zeros(shape, np.float32)
        launch(stencil, shape, a, out)
        i, j = np.arange(shape[0]), np.arange(shape[1])
        expected = a[np.maximum(i - 1, 0)] + 2 * a[:, np.minimum(j + 2, j[-1])]
        expected += 4 * a[:, j - 1] + 8 * a[:, j - 3]
        expected[:, 5:] += a[:, :-5]
        assert np.array_equal(out, expected), shape


def test_updates_of_neighbours_all_count():
    for shape in [*SHAPES, (40, 700, 3)]:
        a, out = integers(shape, dtype=np.float32), np.zeros(shape, np.float32)
        launch(spread, shape, a, out)
        expected = np.zeros_like(out)
        for step in range(-2, 3):
            columns = np.clip(np.arange(shape[1]) + step, 0, shape[1] - 1)
            np.add.at(expected, (slice(None), columns), a * (step + 3))
        assert np.array_equal(out, expected), shape


def test_values_of_one_axis_alone_are_repeated():
    for shape in SHAPES:
        mask, weights = integers(shape[:2], dtype=np.float32), integers(shape[2], dtype=np.float32)
        out = np.zeros(shape, np.float32)
        launch(tint, shape, mask, weights, out)
        _, j, c = np.indices(shape)
        before = mask[:, np.maximum(np.arange(shape[1]) - 1, 0), None]
        assert np.array_equal(out, before * weights + 100 * j + c), shape


def test_rows_need_not_be_the_launchs():
    for rows, columns, stored in [(101, 3, 3), (101, 3, 4), (64, 6, 6), (64, 6, 7), (70, 1, 2)]:
        a, out = integers((rows + 1, stored), dtype=np.int16), np.ones((rows + 1, stored), np.int16)
        expected = out.copy()
        expected[:rows, :columns] += a[:rows, :columns]
        for part in (np.s_[:], np.s_[:, :columns]):
            out[:] = 1
            launch(accumulate, (rows, columns), a[part], out[part])
            assert_same(out, expected)


def test_an_index_out_of_range_is_reported():
    a = np.zeros((100, 3), np.int16)
    with pytest.raises(IndexError, match=r"index 100 .* axis 0"):
        launch(accumulate, (101, 3), a, np.zeros((101, 3), np.int16))
    with pytest.raises(IndexError, match=r"index 3 .* axis 1"):
        launch(accumulate, (100, 4), a, np.zeros((100, 4), np.int16))
    out = np.zeros((2, 50, 3), np.float32)
    with pytest.raises(IndexError, match="index 48 "):
        launch(tint, out.shape, np.zeros((2, 48), np.float32), np.zeros(3, np.float32), out)
    with pytest.raises(IndexError, match=r"weights\[c\]"):
        launch(tint, out.shape, np.zeros((2, 50), np.float32), np.zeros(2, np.float32), out)
