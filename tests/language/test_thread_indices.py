"""`tid()` in one to four dimensions, whichever way lanes are laid over the launch."""

import numpy as np
import pytest

import kernpkg as kp

from .support import MANY, SIZES, assert_same, launch


@kp.kernel
def visit_1d(out: kp.array[int]):
    i = kp.tid()
    out[i] += 1 + i


@kp.kernel
def visit_2d(out: kp.array2d[int]):
    i, j = kp.tid()
    out[i, j] += 1 + i + 3 * j


@kp.kernel
def visit_3d(out: kp.array3d[int]):
    i, j, k = kp.tid()
    out[i, j, k] += 1 + i + 3 * j + 9 * k


@kp.kernel
def visit_4d(out: kp.array4d[int]):
    i, j, k, m = kp.tid()
    out[i, j, k, m] += 1 + i + 3 * j + 9 * k + 27 * m


VISITORS = {1: visit_1d, 2: visit_2d, 3: visit_3d, 4: visit_4d}
SHAPES = {
    1: [(n,) for n in (*SIZES, MANY)],
    2: [(m, n) for m in (1, 2, 37) for n in (2, *SIZES)] + [(MANY, 1), (70_001, 3), (401, 499)],
    3: [(3, 5, n) for n in SIZES] + [(40, 1, 1), (1, 40, 1), (33, 2, 2), (61, 59, 67)],
    4: [(2, 3, 2, n) for n in SIZES] + [(1, 1, 1, 1), (19, 1, 3, 1), (23, 21, 19, 22)],
}


def visited(shape):
    return 1 + sum(3**axis * index for axis, index in enumerate(np.indices(shape)))


@pytest.mark.parametrize("rank", VISITORS)
def test_every_thread_runs_once_and_no_other(rank):
    for shape in SHAPES[rank]:
        out = np.zeros([n + 1 for n in shape], np.int32)
        launch(VISITORS[rank], shape, out)
        assert_same(out, np.pad(visited(shape), (0, 1)), f"launch of {shape}")


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_threads_share_an_id_when_tid_asks_for_fewer_axes(rank):
    for shape in [(2, 3, 5, 7), (17, 1, 33, 2), (3, 40, 2, 19)]:
        out = np.zeros(shape[:rank], np.int32)
        launch(VISITORS[rank], shape, out)
        assert_same(out, visited(shape[:rank]) * np.prod(shape[rank:]), f"launch of {shape}")


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_surplus_names_are_zero(rank):
    for n in SIZES:
        shape = (n,) + (1,) * (rank - 1)
        out = np.zeros(shape, np.int32)
        launch(VISITORS[rank], n, out)
        assert_same(out, visited(shape))


def test_tid_called_with_two_arities():
    @kp.kernel
    def both(out: kp.array2d[int]):
        row = kp.tid()
        i, j = kp.tid()
        out[i, j] = row

    out = np.zeros((5, 19), np.int32)
    launch(both, out.shape, out)
    assert_same(out, np.arange(5)[:, None])


def test_kernel_without_tid_runs_once_per_thread():
    @kp.kernel
    def count(out: kp.array[int]):
        out[0] += kp.block_dim()

    block_dim = 1 if kp.get_device().is_cpu else 256
    for shape in [*SIZES, MANY, (3, 5), (2, 3, 4, 5)]:
        out = np.zeros(1, np.int32)
        launch(count, shape, out)
        assert out[0] == block_dim * np.prod(shape)


def test_branch_on_an_outer_index_when_lanes_span_rows():
    @kp.kernel
    def triangle(scale: kp.array[int], out: kp.array2d[int]):
        i, j = kp.tid()
        if i % 3 != 0:
            for _ in range(i % 5):
                out[i, j] += scale[i] + j

    for columns in (1, 2, 3, 5, 40):
        scale, out = np.arange(29, dtype=np.int32) * 7, np.zeros((29, columns), np.int32)
        launch(triangle, out.shape, scale, out)
        i, j = np.indices(out.shape)
        assert_same(out, (i % 3 != 0) * (i % 5) * (7 * i + j))
