"""Named numbers. They are plain floats, so a kernel gives each the type that its use calls for."""

import math
from typing import TypeVar

import numpy as np

from kernpkg._core import ArgumentError, ScalarBase

_Number = TypeVar("_Number")

e = E = math.e
half_pi = HALF_PI = math.pi / 2
inf = INF = math.inf
ln2 = LN2 = math.log(2)
ln10 = LN10 = math.log(10)
log2e = LOG2E = math.log2(math.e)
log10e = LOG10E = math.log10(math.e)
nan = NAN = math.nan
phi = PHI = (1 + math.sqrt(5)) / 2
pi = PI = math.pi
tau = TAU = math.tau


def constant(x: _Number) -> _Number:
    """Return `x`, having checked that it is a number that a kernel can use.

    Kernels read plain globals too, so this only makes a mistake show up sooner.
    """
    if not isinstance(x, (int, float, ScalarBase, np.bool_, np.integer, np.float32)):
        raise ArgumentError(f"a constant must be a number or a bool, not {type(x).__name__}")
    return x
