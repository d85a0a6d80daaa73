"""Floating-point operators and built-ins whose results are exact, against NumPy."""

import numpy as np
import pytest

import kernpkg as kp

from .support import FLOATS, check_expressions, combinations, edge_values, evaluate, integers

pytestmark = pytest.mark.parametrize("type_name", FLOATS)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edge_pairs(type_name):
    return combinations(edge_values(type_name), edge_values(type_name))


def test_arithmetic_follows_ieee(type_name):
    a, b = edge_pairs(type_name)
    expected = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "a / b": a / b,
        "a // b": np.floor(a / b),
        "a % b": np.fmod(a, b),
        "kp.copysign(a, b)": np.copysign(a, b),
        "-a": -a,
        "+a": a,
        "kp.abs(a)": np.abs(a),
        "kp.sqrt(a)": np.sqrt(a),
        "math.sqrt(a)": np.sqrt(a),
    }
    check_expressions(expected, type_name, a=a, b=b)


def test_simplification_keeps_nan_and_negative_zero(type_name):
    a = edge_values(type_name)
    expected = {
        "a + 0.0": a + 0.0,
        "a - 0.0": a - 0.0,
        "0.0 - a": 0.0 - a,
        "a * 0.0": a * 0.0,
        "a * 1.0": a,
        "a * -1.0": -a,
        "a - a": a - a,
        "a / a": a / a,
        "a / 3.0": a / 3.0,
        "a / 0.0": a / 0.0,
        "(a + 1.0) - 1.0": (a + 1.0) - 1.0,
    }
    check_expressions(expected, type_name, a=a)


def test_rounding(type_name):
    a = edge_values(type_name)
    half_away_from_zero = np.trunc(a) + np.copysign(np.abs(a - np.trunc(a)) >= 0.5, a)
    expected = {
        "kp.floor(a)": np.floor(a),
        "kp.ceil(a)": np.ceil(a),
        "kp.trunc(a)": np.trunc(a),
        "kp.rint(a)": np.rint(a),
        "kp.round(a)": half_away_from_zero,
        "kp.frac(a)": a - np.trunc(a),
    }
    check_expressions(expected, type_name, a=a)


def test_sign_step_and_nonzero(type_name):
    a = edge_values(type_name)
    expected = {
        "kp.sign(a)": np.where(a < 0, -1, 1),
        "kp.step(a)": a < 0,
        "kp.nonzero(a)": a != 0,
    }
    check_expressions(expected, type_name, a=a)


def test_min_max_and_clamp_skip_nan(type_name):
    a, b = edge_pairs(type_name)
    expected = {
        "kp.min(a, b)": np.fmin(a, b),
        "kp.max(a, b)": np.fmax(a, b),
        "kp.min(a, 1.0)": np.fmin(a, 1),
        "kp.max(1.0, a)": np.fmax(1, a),
        "kp.clamp(a, 2.0, 3.0)": np.fmin(np.fmax(a, 2), 3),
        "kp.clamp(a, b, 2.0)": np.fmin(np.fmax(a, b), 2),
    }
    for expression, actual in evaluate(expected, type_name, a=a, b=b).items():
        # Either zero is a right answer for min(0.0, -0.0).
        np.testing.assert_array_equal(actual, expected[expression], expression)


def test_comparisons_and_classes(type_name):
    a, b = edge_pairs(type_name)
    expected = {
        "a < b": a < b,
        "a <= b": a <= b,
        "a == b": a == b,
        "a != b": a != b,
        "a > b": a > b,
        "a >= b": a >= b,
        "not a < b": ~(a < b),
        "a == a": ~np.isnan(a),
        "kp.isnan(a)": np.isnan(a),
        "kp.isinf(a)": np.isinf(a),
        "kp.isfinite(a)": np.isfinite(a),
    }
    check_expressions(expected, "bool", a=a, b=b)


def test_comparisons_may_mix_types(type_name):
    a, b = combinations(np.array([-1.5, 0, 2, 2.5, np.nan], type_name), integers(9, -2, 4))
    c = b.astype(np.float64) / 2
    expected = {"a < b": a < b, "b == a": b == a, "a >= c": a >= c}
    check_expressions(expected, "bool", a=a, b=b, c=c)


def test_interpolation(type_name):
    t = np.arange(-8, 25, dtype=type_name) / 16  # few enough bits that nothing rounds
    a, b = integers(t.size, dtype=type_name) + 0.5, integers(t.size, 200, 300, type_name)
    s = np.clip(t, 0, 1)
    expected = {
        "kp.lerp(a, b, t)": a + (b - a) * t,
        "kp.smoothstep(1.0, 3.0, 1.0 + 2.0 * t)": s * s * (3 - 2 * s),
    }
    check_expressions(expected, type_name, a=a, b=b, t=t)


def test_without_fuse_fp_a_product_is_rounded_before_it_is_added(type_name):
    kp.config.fuse_fp = False
    a, b, c = np.random.default_rng(0).normal(size=(3, 1000)).astype(type_name)
    expected = {"a * b + c": a * b + c, "c - a * a": c - a * a, "b * c - a": b * c - a}
    check_expressions(expected, type_name, a=a, b=b, c=c)


def test_fuse_fp_rounds_once_where_the_cpu_can(type_name, target):
    # (1 + e)(1 - e) - 1 is -e**2, which rounding the product loses.
    e = np.finfo(type_name).eps
    a, b = np.full(33, 1 + e, type_name), np.full(33, 1 - e, type_name)
    expected = 0.0 if target.startswith("sse2") else -e * e
    check_expressions({"a * b - 1.0": expected}, type_name, a=a, b=b)


def test_fast_math_stays_close(type_name):
    kp.config.fast_math = True
    a, b = np.random.default_rng(0).uniform(0.5, 4, (2, 1000)).astype(type_name)
    expected = {"a / b + a / 3.0": a / b + a / 3, "kp.exp(a) / kp.sqrt(b)": np.exp(a) / np.sqrt(b)}
    for expression, actual in evaluate(expected, type_name, a=a, b=b).items():
        np.testing.assert_allclose(actual, expected[expression], rtol=1e-5, err_msg=expression)
