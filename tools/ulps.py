"""Measures the error of csrc/passes/elementary.c at every float32 that its formulas take.

Usage: ulps.py [NAME...]. The reference is the C library's function in float64.
"""

import sys

import numpy as np

import kernpkg as kp

LARGEST = float(np.finfo(np.float32).max)
SMALLEST = float(np.finfo(np.float32).tiny)
# The least and greatest magnitude, and whether negative operands count too.
DOMAINS = {
    "exp": (0, np.inf, True),
    "tanh": (0, np.inf, True),
    "log": (SMALLEST, LARGEST, False),
    "log2": (SMALLEST, LARGEST, False),
    "sin": (0, 2**17, True),
    "cos": (0, 2**17, True),
    "asin": (0, 1, True),
    "acos": (0, 1, True),
    "atan": (0, np.inf, True),
}
# Past 200, exp and tanh have settled, and the library would take its slow path.
SOURCE = """
@kp.kernel
def measure(first: kp.uint32, worst: kp.array[kp.float64]):
    x = kp.cast(first + kp.uint32(kp.tid()), float)
    wide = kp.float64(x)
    if kp.static(NAME in ("exp", "tanh")):
        wide = kp.clamp(wide, -200.0, 200.0)
    actual, exact = FUNCTION(x), FUNCTION(wide)
    binade = kp.cast(kp.cast(exact, kp.int64) & 0x7FF0000000000000, kp.float64)
    error = abs(kp.float64(actual) - exact) / (kp.clamp(binade, 2.0**-126, 2.0**127) * 2.0**-23)
    error = kp.where(kp.isinf(actual) and actual == float(exact), 0.0, error)
    kp.atomic_max(worst, 0, kp.where(kp.isnan(error), kp.float64(kp.inf), error))
"""


def worst_error(name: str) -> float:
    names = {"__name__": "ulps", "kp": kp, "NAME": name, "FUNCTION": getattr(kp, name)}
    kp.exec_source(SOURCE, names)
    *ends, has_negatives = DOMAINS[name]
    first, last = np.array(ends, np.float32).view(np.uint32).tolist()
    worst = np.zeros(1)
    for sign in (0, 2**31)[: 1 + has_negatives]:
        kp.launch(names["measure"], last + 1 - first, [sign + first, worst], device="cpu")
    return float(worst[0])


if __name__ == "__main__":
    for name in sys.argv[1:] or DOMAINS:
        print(f"{name}: {worst_error(name):.2f} ULPs", flush=True)
