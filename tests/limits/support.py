"""Runs the programs of benchmarks/large_programs.py, as kernels and as plain Python."""

import copy
import math
from types import SimpleNamespace

import numpy as np

import kernpkg as kp

# None lies on the threshold of a branch. There are more than fill one vector of eight.
INPUTS = np.linspace(0.0313, 0.9871, 11, dtype=np.float32)


def compiled(text):
    kp.config.unrolling_limit = 0
    names = {"kp": kp, "__name__": "large"}
    kp.exec_source(text, names)
    return names["main"]


def plain_struct(definition):
    members = {name: kind() for name, kind in definition.__annotations__.items()}
    return lambda: SimpleNamespace(**copy.deepcopy(members))


def reference(text, x):
    """What the kernel leaves in `y`, by Python's own arithmetic."""
    plain = SimpleNamespace(
        kernel=lambda function: function,
        func=lambda function: function,
        static=lambda value: value,
        struct=plain_struct,
        array=list,
        zeros=np.zeros,
        sin=math.sin,
        min=min,
        max=max,
        types=SimpleNamespace(
            vector=lambda length, dtype: lambda *components: components,
            matrix=lambda shape, dtype: lambda value: np.full(shape, value),
        ),
    )
    names = {"kp": plain}
    exec(text, names)
    x = [float(value) for value in x]
    y = [0.0] * len(x)
    for thread in range(len(x)):
        plain.tid = thread.__index__
        names["main"](x, y)
    return np.array(y)
