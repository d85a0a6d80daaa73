"""Indices that are contiguous in most vectors, so that both sides of the run-time test are taken.

Arrays are cut to exactly the elements that the indices reach, and then to one fewer.
"""

import itertools

import numpy as np
import pytest

import kernpkg as kp

from .support import SIZES, assert_same, define, integers, launch

# Of thread i among n, with a uniform w. Each means the same in Python.
INDICES = [
    "i + 1",
    "i + w",
    "i - w",
    "n - 1 - i",
    "-1 - i",
    "2 * i",
    "2 * i + 1",
    "3 * i + w",
    "i * w",
    "max(i - 1, 0)",
    "min(i + 1, n - 1)",
    "min(max(i - w, 0), n // 2)",
    "i + 1 if i + 1 < n else 0",
    "abs(i - w)",
    "(i + 1) % n",
    "(i + n * w - w) % n",
    "(i + w) & 31",
    "i & 3",
    "i ^ 1",
    "i | 1",
    "i >> 1",
    "i // w",
    "i % w",
    "i // 8",
    "i % 24",
    "(i - 20) // w",
    "i // w * (w + 1) + i % w",
    # The first and last lanes of a vector are as far apart as if it were contiguous.
    "i + 1 if i % 4 == 1 else i - 1 if i % 4 == 2 else i",
]
UNIFORMS = (1, 5, 16, 37)

KERNELS = """
@kp.kernel
def load(x: kp.array[int], n: int, w: int, out: kp.array[int]):
    i = kp.tid()
    out[i] = x[{index}]

@kp.kernel
def store(x: kp.array[int], n: int, w: int, active: kp.array[bool]):
    i = kp.tid()
    if active[i]:
        x[{index}] = i
"""


def reach(expression, n, w):
    """The indices of a launch, and the length of the shortest array that holds them all."""
    indices = np.array(eval(f"[{expression} for i in range(n)]", {"n": n, "w": w}))
    return indices, max(indices.max() + 1, -indices.min())


@pytest.mark.parametrize("expression", INDICES)
def test_load(expression):
    load = define(KERNELS.format(index=expression))["load"]
    for n, w in itertools.product(SIZES, UNIFORMS):
        indices, length = reach(expression, n, w)
        x, out = np.arange(length, dtype=np.int32) + 100, np.zeros(n, np.int32)
        launch(load, n, x, n, w, out)
        assert_same(out, x[indices], f"n={n}, w={w}")
        with pytest.raises(IndexError):
            launch(load, n, x[:-1], n, w, out)


@pytest.mark.parametrize("expression", INDICES)
def test_store(expression):
    store = define(KERNELS.format(index=expression))["store"]
    for n, w in itertools.product(SIZES, UNIFORMS):
        indices, length = reach(expression, n, w)
        for active in (np.ones(n, bool), integers(n) > -50):
            padded = np.full(length + 128, -1, np.int32)
            x = padded[64:-64]
            launch(store, n, x, n, w, active)
            # Where several threads store to one element, any of them may win.
            written = np.flatnonzero(padded != -1) - 64
            np.testing.assert_array_equal(written, np.unique(indices[active] % length))
            assert_same(indices[x[written]] % length, written, f"n={n}, w={w}")
            assert active[x[written]].all()

        x[-1] = -2
        with pytest.raises(IndexError):
            launch(store, n, x[:-1], n, w, np.ones(n, bool))
        assert x[-1] == -2


def test_remainder_of_a_negative_index_truncates_and_then_wraps():
    @kp.kernel
    def shifted(x: kp.array[int], w: int, out: kp.array[int]):
        i = kp.tid()
        out[i] = x[(i - 40) % w] + 1000 * ((i - 40) / w)

    x, out, i = np.arange(50, dtype=np.int32), np.zeros(100, np.int32), np.arange(100)
    for w in (*UNIFORMS, -1, -16):
        launch(shifted, 100, x, w, out)
        assert_same(out, x[np.fmod(i - 40, w)] + 1000 * np.trunc((i - 40) / w))


def test_narrow_index_that_overflows_inside_a_vector():
    @kp.kernel
    def narrow(x: kp.array[int], out: kp.array2d[int]):
        i = kp.tid()
        out[0, i] = x[kp.uint8(i + 3)]
        out[1, i] = x[kp.int8(i) + kp.int8(3)]

    x, out, i = np.arange(700, dtype=np.int32), np.zeros((2, 600), np.int32), np.arange(600)
    launch(narrow, 600, x, out)
    assert_same(out, [x[(i + 3).astype(np.uint8)], x[(i + 3).astype(np.int8)]])


def test_stencil_with_clamped_edges():
    @kp.kernel
    def box(x: kp.array2d[float], out: kp.array2d[float]):
        i, j = kp.tid()
        total = 0.0
        for di in range(-1, 2):
            for dj in range(-2, 3):
                row = kp.clamp(i + di, 0, x.shape[0] - 1)
                total += x[row, kp.clamp(j + dj, 0, x.shape[1] - 1)]
        out[i, j] = total

    for n in SIZES:
        x, out = integers((4, n), dtype=np.float32), np.zeros((4, n), np.float32)
        launch(box, x.shape, x, out)
        padded = np.pad(x, [(1, 1), (2, 2)], "edge")
        assert_same(out, np.lib.stride_tricks.sliding_window_view(padded, (3, 5)).sum(axis=(2, 3)))


def test_stencil_with_wrapped_edges():
    @kp.kernel
    def cross(x: kp.array3d[kp.uint8], out: kp.array3d[kp.uint8]):
        i, j, k = kp.tid()
        a, b, c = x.shape
        ahead = x[(i + 1) % a, j, k] + x[i, (j + 1) % b, k] + x[i, j, (k + 1) % c]
        out[i, j, k] = ahead + x[i - 1, j, k] + x[i, j - 1, k] + x[i, j, (k + c - 1) % c]

    for n in SIZES:
        x, out = integers((3, 4, n), dtype=np.uint8), np.zeros((3, 4, n), np.uint8)
        launch(cross, x.shape, x, out)
        assert_same(out, sum(np.roll(x, step, axis) for step in (-1, 1) for axis in range(3)))


def test_flat_launch_over_a_grid():
    @kp.kernel
    def transpose(x: kp.array2d[kp.float64], out: kp.array2d[kp.float64]):
        t = kp.tid()
        row, column = t // x.shape[1], t % x.shape[1]
        out[column, row] = x[row, column]

    for n in SIZES:
        x, out = integers((7, n), dtype=np.float64), np.zeros((n, 7))
        launch(transpose, x.size, x, out)
        assert_same(out, x.T)


@pytest.mark.cpu_only
def test_contiguous_loads_never_touch_the_page_after_or_before_the_array(run_script):
    """A whole-vector load that strayed would give right answers, but for these guard pages."""
    script = f"""
        import ctypes, mmap
        import numpy as np
        import kernpkg as kp

        kp.config.cpu_compiler_flags = {kp.config.cpu_compiler_flags!r}
        kp.config.cpu_simd_width = {kp.config.cpu_simd_width}

        @kp.kernel
        def read(x: kp.array[int], tags: kp.array[kp.uint8], out: kp.array[int]):
            i = kp.tid()
            n = x.shape[0]
            total = x[i] + x[n - 1 - i] + x[kp.max(i - 1, 0)] + x[(i + 1) % n] + x[i // 2]
            total += int(tags[i]) + int(tags[i * i % n])
            total += x[2 * i] if 2 * i < n else 1
            total += x[i - 5] if i >= 5 else 1
            out[i] = total + kp.where(i + 3 < n, x[i + 3], 1)

        def fenced(dtype):
            pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), dtype).reshape(3, -1)
            pages[1] = 1
            for fence in pages[0], pages[2]:
                address = ctypes.c_void_p(fence.ctypes.data)
                assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
            return pages[1]

        x, tags, totals = fenced(np.int32), fenced(np.uint8), set()
        for n in range(1, 70):
            for part in slice(n), slice(-n, None):
                out = np.zeros(n, np.int32)
                kp.launch(read, dim=n, inputs=[x[part], tags[part], out])
                totals.update(out.tolist())
        print(totals)
        """
    assert run_script(script).stdout == "{10}\n"
