"""Times one library, in a process of its own so that no other's idle threads spin beside it.

Usage: measure.py OUTPUT NAME... with KERNEL_LIB set. A name is a workload, "launch" or "memory".
"""

import importlib
import os
import pickle
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

LIBRARY = os.environ["KERNEL_LIB"]
SECONDS_PER_FIGURE = 0.3


def prepare(name, dim, arguments):
    """A call that runs the kernel to completion, and its last argument as NumPy sees it."""
    if LIBRARY == "numba":
        values = [np.float32(x) if isinstance(x, float) else x for x in arguments]
        return partial(getattr(importlib.import_module("numba_kernels"), name), *values), values[-1]

    kernels = importlib.import_module("kernels")
    kp = kernels.kp
    values = [
        kp.array(x, dtype=getattr(kp, x.dtype.name), device="cpu")
        if isinstance(x, np.ndarray)
        else x
        for x in arguments
    ]
    launch, kernel = kp.launch, getattr(kernels, name)
    # In both libraries, a launch on the CPU has finished when it returns.
    return lambda: launch(kernel, dim=dim, inputs=values, device="cpu"), values[-1].numpy()


def best_seconds(call, batch=1):
    """The least time of many, since other work on the machine only ever adds to it."""
    timer, times = timeit.Timer(call), []
    while len(times) < 5 or sum(times) < SECONDS_PER_FIGURE:
        times.append(timer.timeit(batch))
    return min(times) / batch


def throughput(name):
    workload = WORKLOADS[name]()
    call, result = prepare(name, workload.dim, workload.arguments)
    call()
    return {"result": result.copy(), "seconds": best_seconds(call)}


def smallest_launch():
    call, result = prepare("four_arrays", 1, [np.full(1, k, np.float32) for k in (2, 3, 4, 0)])
    call()
    assert result[0] == 10
    return call


def memory_status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def memory():
    call = smallest_launch()
    timeit.timeit(call, number=10_000)
    before = memory_status("VmRSS")
    timeit.timeit(call, number=1_000_000)
    repeated = memory_status("VmRSS") - before

    for dim in (10**6, 10**9):
        call, result = prepare("last_thread", dim, [dim, np.zeros(1, np.int32)])
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
        before = memory_status("VmHWM")
        call()
        assert result[0] == dim - 1
    return {"repeated": repeated, "large": memory_status("VmHWM") - before}


def measure(name):
    if name == "launch":
        return best_seconds(smallest_launch(), batch=2000)
    return memory() if name == "memory" else throughput(name)


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    Path(output).write_bytes(pickle.dumps({name: measure(name) for name in names}))
