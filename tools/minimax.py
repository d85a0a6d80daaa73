"""Derives the polynomials of csrc/passes/elementary.c, and prints them as C.

Each is the fit of least greatest relative error, by Lawson's reweighted least squares. Its
coefficients are rounded to float32 from the lowest up, and the rest are fitted again after each.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.longdouble]
Function = Callable[[Values], Values]
POINTS, ROUNDS = 400, 200


@dataclass
class Form:
    """On [low, high], function(x) is about head(x) + c0 * x**powers[0] + c1 * x**powers[1]..."""

    function: Function
    head: Function
    powers: range
    low: float
    high: float


# The intervals of exp, sin and cos allow for a multiple that is chosen with a rounded reciprocal.
FORMS = {
    "expm1": Form(np.expm1, np.positive, range(2, 7), -0.3467, 0.3467),
    "log1p": Form(np.log1p, np.positive, range(2, 10), 0.5**0.5 - 1, 2**0.5 - 1),
    "sin": Form(np.sin, np.positive, range(3, 9, 2), 0, 0.792),
    "cos": Form(np.cos, np.ones_like, range(2, 10, 2), 0, 0.792),
    "asin": Form(np.arcsin, np.positive, range(3, 13, 2), 0, 0.5),
    "atan": Form(np.arctan, np.positive, range(3, 19, 2), 0, 1),
}


def least_greatest(columns: Values, wanted: Values) -> NDArray[np.float64]:
    weights = np.ones(len(wanted))
    for _ in range(ROUNDS):
        root = np.sqrt(weights)
        system = (columns * root[:, None]).astype(float), (wanted * root).astype(float)
        solution = np.linalg.lstsq(*system, rcond=None)[0]
        weights *= np.abs(columns @ solution - wanted).astype(float)
        weights /= weights.sum()
    return solution


def fit(form: Form) -> tuple[list[np.float32], float]:
    """The coefficients, and the relative error that they leave."""
    nodes = np.cos(np.pi * (np.arange(POINTS, dtype=np.longdouble) + 0.5) / POINTS)
    x = form.low + (form.high - form.low) * (nodes + 1) / 2
    exact = form.function(x)
    columns = x[:, None] ** np.array(form.powers) / exact[:, None]
    rest = 1 - form.head(x) / exact
    coefficients = []
    for k in range(len(form.powers)):
        coefficients.append(np.float32(least_greatest(columns[:, k:], rest)[0]))
        rest -= coefficients[-1] * columns[:, k]
    return coefficients, float(np.abs(rest).max())


if __name__ == "__main__":
    for name, form in FORMS.items():
        coefficients, error = fit(form)
        listed = ", ".join(f"{c!s}F" for c in coefficients)
        print(f"static const float {name}_terms[] = {{{listed}}}; /* to {error:.1e} */")
