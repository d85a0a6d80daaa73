"""Objects live as long as they are needed, and no longer."""

import array
import contextlib
import gc
import sys
import weakref

import numpy as np
import pytest

import kernpkg as kp

from .support import define, value_of


@kp.kernel
def scale(source: kp.array[float], factor: float, target: kp.array[float]):
    target[kp.tid()] = factor * source[kp.tid()]


def allocated_blocks():
    gc.collect()
    # This cache holds on to the names of attributes, up to a few thousand.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()


def blocks_gained(action, repeats=200):
    """How many more blocks Python has allocated after `repeats` calls, per call."""
    for _ in range(20):
        action()
    before = allocated_blocks()
    for _ in range(repeats):
        action()
    return (allocated_blocks() - before) / repeats


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("ending", ["success", "fault", "wrong type", "too few", "too many"])
def test_launch_leaks_nothing(ending, record):
    source, factor, target = array.array("f", [1, 2]), float("2.5"), np.zeros(2, np.float32)
    last = {"wrong type": [factor], "too few": [], "too many": [target] * 2}.get(ending, [target])
    dim, inputs = [3 if ending == "fault" else 2], [source, factor, *last]

    def action():
        with contextlib.nullcontext() if ending == "success" else pytest.raises(kp.Error):
            if command := kp.launch(scale, dim, inputs, record_cmd=record):
                command.set_params(inputs)
                command.launch()

    watched = [scale, source, factor, target, dim, inputs]
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    assert blocks_gained(action) < 0.5
    assert list(map(sys.getrefcount, watched)) == before
    source.append(3)  # which a buffer that was still exported would refuse


@pytest.mark.parametrize(
    "line",
    [
        "out[0] = helper(kp.static(table[1])) + offset + kp.static(table[j])",
        "out[0] = kp.static(table[2])",
        "out[0] = kp.static(table[j + 2])",
        "out[0] = ofset",
        "out[0] = kp.sqrtt(1.0)",
    ],
)
def test_decorating_and_lowering_leak_nothing(line):
    source = f"""
        @kp.func
        def helper(x: "int", y: int = 1000) -> int:
            return x + y

        @kp.kernel(module="unique", cpu_simd_width=1)
        def k(out: kp.array[int]):
            for j in range(2):
                {line}
    """

    def action():
        kernel = define(source, table=[1, 2], offset=int("1000"))["k"]
        with contextlib.suppress(kp.CompileError):
            kernel._plan()

    assert blocks_gained(action) < 0.5


def test_dropped_kernel_is_freed_at_once():
    @kp.kernel
    def k(out: kp.array[int]):
        out[0] = 7
        if kp.static(False):
            out[0] = kp.static(1 // 0)

    assert value_of(k) == 7
    kept = weakref.ref(k)
    del k
    assert kept() is None


def test_cycles_are_collected():
    names = define("""
        @kp.func
        def helper():
            return 7

        @kp.kernel
        def k(out: kp.array[int]):
            out[0] = helper()
            if kp.static(False):
                out[0] = kp.static(1 // 0)

        command = kp.launch(k, 1, [kp.zeros(1, dtype=int)], record_cmd=True)
        command.launch()
    """)
    kept = [weakref.ref(names["k"]), weakref.ref(names["helper"])]
    del names
    gc.collect()
    assert [reference() for reference in kept] == [None, None]


def test_arrays_outlast_the_list_that_passed_them():
    @kp.kernel
    def speak(data: kp.array[int]):
        print(data[0])

    inputs, alive = [np.zeros(1, np.int32)], []
    kept = weakref.ref(inputs[0])

    class Output:
        def write(self, text):
            inputs.clear()
            alive.append(kept() is not None)

        def flush(self):
            pass

    with contextlib.redirect_stdout(Output()):
        kp.launch(speak, 1, inputs)
    assert alive == [True]
    assert kept() is None
