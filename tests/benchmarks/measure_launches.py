"""Times launches and measures their memory, in a process that holds one library.

Usage: measure_launches.py OUTPUT NAME... with KERNEL_LIB set. The names are those of MEASURES.
"""

import importlib
import os
import pickle
import sys
import timeit
from pathlib import Path

import numpy as np
from timing import best_seconds
from workloads import Workload

LIBRARY = os.environ["KERNEL_LIB"]


def prepare(name, dim, arguments):
    runner = importlib.import_module("for_numba" if LIBRARY == "numba" else "for_kernels")
    return runner.prepare(name, Workload(dim, arguments))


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


MEASURES = {
    "launch": lambda: best_seconds(smallest_launch(), batch=2000),
    "vec3": vector_launch,
    "memory": memory,
}


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    Path(output).write_bytes(pickle.dumps({name: MEASURES[name]() for name in names}))
