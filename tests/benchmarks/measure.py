"""Times one library, in a process of its own so that no other's idle threads spin beside it.

Usage: measure.py OUTPUT NAME... with KERNEL_LIB set. A name is a workload, or is in OTHERS.
"""

import importlib
import os
import pickle
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from workloads import WORKLOADS, Typed, module_of

LIBRARY = os.environ["KERNEL_LIB"]
SECONDS_PER_FIGURE = 0.3


def for_numba(argument):
    if isinstance(argument, Typed):
        return argument.data
    return np.float32(argument) if isinstance(argument, float) else argument


def for_kernels(kernels, argument):
    kp = kernels.kp
    if isinstance(argument, np.ndarray):
        argument = Typed(argument.dtype.name, argument)
    if not isinstance(argument, Typed):
        return argument
    element = getattr(kernels if argument.data.dtype.names else kp, argument.element)
    return kp.array(argument.data, dtype=element, device="cpu")


def prepare(name, dim, arguments, results=1):
    """A call that runs the kernel to completion, and its last arguments as NumPy sees them."""
    module = module_of(name)
    if LIBRARY == "numba":
        function = getattr(importlib.import_module(f"numba_{module}"), name)
        values = [for_numba(x) for x in arguments]
        return partial(function, *values), values[-results:]

    kernels = importlib.import_module(module)
    values = [for_kernels(kernels, x) for x in arguments]
    launch, kernel = kernels.kp.launch, getattr(kernels, name)
    views = [value.numpy() for value in values[-results:]]
    # In both libraries, a launch on the CPU has finished when it returns.
    return lambda: launch(kernel, dim=dim, inputs=values, device="cpu"), views


def best_seconds(call, batch=1):
    """The least time of many, since other work on the machine only ever adds to it."""
    timer, times = timeit.Timer(call), []
    while len(times) < 5 or sum(times) < SECONDS_PER_FIGURE:
        times.append(timer.timeit(batch))
    return min(times) / batch


def throughput(name):
    workload = WORKLOADS[name]()
    call, results = prepare(name, workload.dim, workload.arguments, workload.results)
    call()
    # The one struct holds only floats.
    result = np.concatenate([(x.view("f4") if x.dtype.names else x).ravel() for x in results])
    return {"result": result, "seconds": best_seconds(call)}


def smallest_launch():
    call, [result] = prepare("four_arrays", 1, [np.full(1, k, np.float32) for k in (2, 3, 4, 0)])
    call()
    assert result[0] == 10
    return call


def vector_launch():
    if LIBRARY == "numba":
        return None
    from vector_kernels import kp, place

    launch, vec3, out = kp.launch, kp.vec3, kp.zeros(1, dtype=kp.vec3, device="cpu")

    def call():
        launch(place, dim=1, inputs=[vec3(1.0, 2.0, 3.0), out], device="cpu")

    call()
    assert out.numpy().tolist() == [[1, 2, 3]]
    return best_seconds(call, batch=2000)


def memory_status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def peak_growth(call):
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = memory_status("VmHWM")
    call()
    return memory_status("VmHWM") - before


def memory():
    call = smallest_launch()
    timeit.timeit(call, number=10_000)
    before = memory_status("VmRSS")
    timeit.timeit(call, number=1_000_000)
    repeated = memory_status("VmRSS") - before

    for dim in (10**6, 10**9):
        call, [result] = prepare("last_thread", dim, [dim, np.zeros(1, np.int32)])
        large = peak_growth(call)
        assert result[0] == dim - 1
    return {"repeated": repeated, "large": large}


OTHERS = {
    "launch": lambda: best_seconds(smallest_launch(), batch=2000),
    "vec3": vector_launch,
    "memory": memory,
}


def measure(name):
    return OTHERS[name]() if name in OTHERS else throughput(name)


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    Path(output).write_bytes(pickle.dumps({name: measure(name) for name in names}))
