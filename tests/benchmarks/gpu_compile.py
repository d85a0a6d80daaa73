"""Splits a cold CUDA compile into our time and NVRTC's. Needs no card.

Usage: gpu_compile.py NAME..., in a new process with an empty cache. Prints JSON.
"""

import importlib
import json
import sys
import timeit
from functools import partial

import kernpkg as kp

ARCHITECTURE = 75  # PTX is NVRTC's quickest output, so our share is at its largest


@kp.kernel
def loads_nvrtc(out: kp.array[int]):
    out[0] = 0


def seconds(call):
    return timeit.timeit(call, number=1)


def split(kernel, decorating):
    """Writing the cache is timed with NVRTC. To err against us, the passes count twice."""
    lowering = seconds(kernel._cuda)
    cold, cached = (seconds(partial(kernel._cuda_image, ARCHITECTURE)) for _ in range(2))
    return decorating + lowering + cached, cold - cached


if __name__ == "__main__":
    loads_nvrtc._cuda_image(ARCHITECTURE)
    importing = seconds(partial(importlib.import_module, "kernels"))
    kernels = vars(sys.modules["kernels"])
    share = importing / sum(isinstance(value, kp.Kernel) for value in kernels.values())
    print(json.dumps({name: split(kernels[name], share) for name in sys.argv[1:]}))
