"""Defines, runs and drops kernels, and prints as JSON how the process has grown meanwhile.

    python -m faults.churn COUNT WAY...

Each way makes a kernel with code of its own for each number. They take turns.
"""

import ctypes
import gc
import importlib.util
import json
import mmap
import os
import sys
from pathlib import Path
from typing import Any

import kernpkg as kp
import standin

TEXT = """
import kernpkg as kp

@kp.kernel
def fill_{0}(x: kp.array[float]):
    x[kp.tid()] = {0}.0
"""


def check(kernel, number, device="cpu"):
    x = kp.zeros(4, dtype=float, device=device)
    kp.launch(kernel, dim=4, inputs=[x])
    assert (x.numpy() == number).all()


def closure(number, device="cpu", **options):
    @kp.func
    def value():
        return float(number)

    @kp.kernel(**options)
    def fill(x: kp.array[float]):
        x[kp.tid()] = value()

    check(fill, number, device)


def debugged(number):
    closure(number, lineinfo=True, module="unique")


def text(number):
    scope = {"__name__": f"text_{number}"}
    kp.exec_source(TEXT.format(number), scope)
    check(scope[f"fill_{number}"], number)


def file(number):
    path = Path(f"file_{number}.py").resolve()
    path.write_text(TEXT.format(number))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    check(getattr(module, f"fill_{number}"), number)
    del sys.modules[path.stem]
    path.unlink()


def generic(number):
    @kp.kernel
    def fill(x: kp.array[Any]):
        x[kp.tid()] = x.dtype(number)

    check(fill, number)


def mapped(number):
    assert kp.map(lambda x: x + float(number), kp.zeros(1, device="cpu")).list() == [number]


def adjoint(number):
    @kp.kernel
    def scale(x: kp.array[float], y: kp.array[float]):
        y[0] = x[0] * float(number)

    x, y = (kp.ones(1, device="cpu", requires_grad=True) for _ in range(2))
    with kp.Tape() as tape:
        kp.launch(scale, dim=1, inputs=[x, y])
    tape.backward(y)
    assert x.grad.list() == [number]


def cuda(number):
    """Each is a module of its own, but the stand-in is too slow to compile each anew."""
    closure(7, "cuda:0")
    standin.reset()  # its log of calls


class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped f g used i j".split()]


def debugger_entries():
    words = (ctypes.c_void_p * 3).in_dll(ctypes.CDLL(kp._core.__file__), "__jit_debug_descriptor")
    count, entry = 0, words[2]
    while entry:
        count, entry = count + 1, ctypes.c_void_p.from_address(entry).value
    return count


def measure():
    gc.collect()
    sys._clear_type_cache()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = [line[0].split("-") for line in maps if "x" in line[1] and len(line) == 5]
    figures = {
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE,
        "heap bytes": mallinfo().used + mallinfo().mapped,
        "Python blocks": sys.getallocatedblocks(),
        "mappings": len(maps),
        "code bytes": sum(int(end, 16) - int(start, 16) for start, end in code),
        "open files": len(os.listdir("/proc/self/fd")),
        "debugger entries": debugger_entries(),
    }
    if kp.is_cuda_available():
        kp.synchronize()
        figures["CUDA modules"] = standin.live("module")
    return figures


def main(count, *names):
    ways = [globals()[name] for name in names]
    warm_up = 20 * len(ways)
    for number in range(warm_up + int(count)):
        if number in (warm_up // 2, warm_up):
            before = measure()
        ways[number % len(ways)](number + 2)
    Path(f"/tmp/perf-{os.getpid()}.map").unlink(missing_ok=True)
    print(json.dumps({name: value - before[name] for name, value in measure().items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
