"""Transcendental built-ins are within 4 ULPs of a reference that has more bits."""

import math

import numpy as np
import pytest

from .support import FLOATS, combinations, edge_values, evaluate

pytestmark = pytest.mark.parametrize("type_name", FLOATS)

MAX_ULPS = 4


def from_libm(function):
    """NumPy has no error functions. Python's doubles are off by under one ULP themselves."""
    return lambda x: np.array([function(value) for value in x.astype(np.float64)], np.longdouble)


erf, erfc = from_libm(math.erf), from_libm(math.erfc)

# The reference, and the interval in which the function does most of its changing.
UNARY = {
    "sin": (np.sin, -10, 10),
    "cos": (np.cos, -10, 10),
    "tan": (np.tan, -10, 10),
    "asin": (lambda x: np.arcsin(np.clip(x, -1, 1)), -1.1, 1.1),
    "acos": (lambda x: np.arccos(np.clip(x, -1, 1)), -1.1, 1.1),
    "atan": (np.arctan, -10, 10),
    "sinh": (np.sinh, -20, 20),
    "cosh": (np.cosh, -20, 20),
    "tanh": (np.tanh, -10, 10),
    "exp": (np.exp, -110, 90),
    "log": (np.log, 0, 3),
    "log2": (np.log2, 0, 3),
    "log10": (np.log10, 0, 3),
    "cbrt": (np.cbrt, -30, 30),
    "erf": (erf, -5, 5),
    "erfc": (erfc, -5, 11),
    "degrees": (np.degrees, -10, 10),
    "radians": (np.radians, -720, 720),
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def samples(type_name, low, high, seed=0):
    """Points in an interval, and of every magnitude and sign."""
    random = np.random.default_rng(seed)
    limits = np.finfo(type_name)
    magnitudes = 2.0 ** random.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, 1000)
    scattered = magnitudes * random.choice([-1, 1], magnitudes.size)
    return np.concatenate([random.uniform(low, high, 3001), scattered]).astype(type_name)


def assert_accurate(expression, actual, exact, *operands):
    rounded = exact.astype(actual.dtype)
    ulp = np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max / 2))
    ulps = np.nan_to_num(np.abs(actual - exact) / ulp, nan=np.inf)
    ulps[(actual == rounded) | (np.isnan(actual) & np.isnan(rounded))] = 0
    worst = ulps.argmax()
    assert ulps[worst] <= MAX_ULPS, (
        f"{expression} at {[x[worst] for x in operands]} is {actual[worst]}, not {exact[worst]}"
    )


@pytest.mark.parametrize("name", UNARY)
def test_function_of_one_argument(name, type_name):
    reference, low, high = UNARY[name]
    a = np.concatenate([samples(type_name, low, high), edge_values(type_name)])
    (actual,) = evaluate([f"kp.{name}(a)"], type_name, a=a).values()
    assert_accurate(name, actual, reference(a.astype(np.longdouble)), a)


def test_sine_and_cosine_next_to_their_zeros(type_name):
    a = (np.arange(-2000, 2001) * (np.pi / 2)).astype(type_name)
    sine, cosine = evaluate(["kp.sin(a)", "kp.cos(a)"], type_name, a=a).values()
    assert_accurate("sin", sine, np.sin(a.astype(np.longdouble)), a)
    assert_accurate("cos", cosine, np.cos(a.astype(np.longdouble)), a)


def test_functions_of_two_arguments(type_name):
    edge_a, edge_b = combinations(edge_values(type_name), edge_values(type_name))
    a = np.concatenate([samples(type_name, -1, 20), edge_a])
    b = np.concatenate([samples(type_name, -12, 12, seed=1), edge_b])
    wide_a, wide_b = a.astype(np.longdouble), b.astype(np.longdouble)
    exact = {
        "kp.atan2(a, b)": np.arctan2(wide_a, wide_b),
        "kp.pow(a, b)": np.power(wide_a, wide_b),
        "a ** b": np.power(wide_a, wide_b),
        "a ** 2.0": wide_a * wide_a,
        "a ** 3": wide_a * wide_a * wide_a,
        "a ** -1.0": 1 / wide_a,
        "2.0 ** b": np.exp2(wide_b),
    }
    for expression, actual in evaluate(exact, type_name, a=a, b=b).items():
        assert_accurate(expression, actual, exact[expression], a, b)


def newton_step(x, residual):
    """Improves x, at which erf exceeds the wanted value by `residual`."""
    wide = x.astype(np.longdouble)
    return wide - residual * np.sqrt(np.pi) / 2 * np.exp(wide * wide)


def test_inverse_error_functions(type_name):
    random = np.random.default_rng(0)
    a = random.uniform(-1, 1, 2001).astype(type_name)
    b = np.append(random.uniform(0, 2, 1001), 10 ** random.uniform(-30, 0, 1000)).astype(type_name)
    x, y = evaluate(["kp.erfinv(a)", "kp.erfcinv(b)"], type_name, a=a, b=b).values()

    def residual(x, erf_wanted, erfc_wanted):
        # Whichever of erf(x), erfc(x) and erfc(-x) is small keeps its relative accuracy.
        tails = np.where(x > 0, erfc_wanted - erfc(x), erfc(-x) - (2 - erfc_wanted))
        return np.where(np.abs(x) < 0.5, erf(x) - erf_wanted, tails)

    wide_a, wide_b = a.astype(np.longdouble), b.astype(np.longdouble)
    assert_accurate("erfinv", x, newton_step(x, residual(x, wide_a, 1 - wide_a)), a)
    assert_accurate("erfcinv", y, newton_step(y, residual(y, 1 - wide_b, wide_b)), b)


def test_inverse_error_functions_at_the_ends_of_their_domains(type_name):
    a = np.array([-1, 0, 1, -1.5, 1.5, np.nan], type_name)
    for actual in evaluate(["kp.erfinv(a)", "kp.erfcinv(1.0 - a)"], type_name, a=a).values():
        np.testing.assert_array_equal(actual, [-np.inf, 0, np.inf, np.nan, np.nan, np.nan])


def test_a_value_does_not_depend_on_its_place_in_the_launch(type_name):
    """Whole and partial vectors use one routine, so a replayed branch goes the same way."""
    expressions = ["kp.exp(a)", "kp.sin(a)", "kp.log(a)", "kp.tanh(a)"]
    a = np.random.default_rng(0).uniform(0.1, 5, 64).astype(type_name)
    whole = evaluate(expressions, type_name, a=a)
    for start in (1, 27, 61):
        for expression, actual in evaluate(expressions, type_name, a=a[start:]).items():
            np.testing.assert_array_equal(actual, whole[expression][start:], expression)
