"""Launches leave nothing behind, and neither do kernels that have been dropped."""

import pytest

pytestmark = pytest.mark.unsanitized("measures resident memory")

PRELUDE = """
    import contextlib
    import gc
    import io
    import resource
    from pathlib import Path

    import numpy as np
    import kernpkg as kp

    def resident_bytes():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    def report_growth(step, count):
        for _ in range(count // 4):
            step()
        before = resident_bytes()
        for _ in range(count):
            step()
        print(resident_bytes() - before)

    @kp.kernel
    def histogram(where: kp.array[int], bins: kp.array[int]):
        bins[where[kp.tid()]] += 1

    @kp.kernel
    def greet():
        print(kp.tid())

    where, bins = np.arange(200_000, dtype=np.int32) % 1000, np.zeros(1000, np.int32)

    def small():
        kp.launch(histogram, dim=1, inputs=[where, bins])

    def buffered():
        kp.launch(histogram, dim=len(where), inputs=[where, bins])

    def faulting():
        with contextlib.suppress(IndexError):
            kp.launch(histogram, dim=20, inputs=[where, bins[:10]])

    def printing():
        with contextlib.redirect_stdout(io.StringIO()):
            kp.launch(greet, dim=20)

    def new_kernel():
        @kp.kernel(module="unique")
        def clear(x: kp.array[int]):
            x[kp.tid()] = 0

        kp.launch(clear, dim=1, inputs=[bins])
"""


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("small", 1_000_000),
        ("buffered", 2000),
        ("faulting", 40_000),
        ("printing", 40_000),
        ("new_kernel", 600),
    ],
)
def test_memory_is_flat(run_script, step, count):
    assert int(run_script(f"{PRELUDE}\n    report_growth({step}, {count})").stdout) < 2**20


def test_a_launch_allocates_nothing_that_grows_with_dim(run_script):
    script = """
    @kp.kernel
    def count(total: kp.array[kp.int64]):
        kp.atomic_add(total, 0, kp.int64(1))

    def peak_after(dim):
        total = np.zeros(1, np.int64)
        kp.launch(count, dim=dim, inputs=[total])
        assert total[0] == np.prod(dim)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    before = peak_after(10**7)
    print(peak_after((2**16 + 1, 2**15)) - before)
    """
    assert int(run_script(PRELUDE + script).stdout) < 2**20


@pytest.mark.parametrize("trips", [None, 50])
def test_a_few_updates_into_a_huge_array_touch_little_of_it(run_script, trips):
    script = f"""
    @kp.kernel
    def repeated(where: kp.array[int], bins: kp.array[int], trips: int):
        for _ in range(trips):
            bins[where[kp.tid()]] += 1

    def peak_after(bins):
        kernel, more = (repeated, [{trips}]) if {trips} else (histogram, [])
        for _ in range(3):
            kp.launch(kernel, dim=50_000, inputs=[where, bins, *more])
        assert bins[0] == 3 * 50 * ({trips} or 1)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    before = peak_after(bins)
    print(peak_after(np.zeros(50_000_000, np.int32)) - before)
    """
    assert int(run_script(PRELUDE + script).stdout) < 8 * 2**20  # a buffer would take 200 MB
