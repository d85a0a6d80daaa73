"""Arithmetic with a constant, or on small values, for which there is a shorter way."""

import re

import numpy as np
import pytest

import kernpkg as kp

from .support import (
    FLOATS,
    check_expressions,
    combinations,
    edge_values,
    exactly,
    truncated_remainder,
)


@pytest.mark.parametrize("type_name", ["int8", "int32", "int64"])
def test_a_remainder_by_a_power_of_two_compared_with_a_constant(type_name):
    a = np.append(edge_values(type_name), np.arange(-20, 20, dtype=type_name))
    expected = {}
    for divisor, wanted in [(2, 0), (2, 1), (2, -1), (8, 3), (8, 8), (64, 0), (6, 0)]:
        rest = np.array([truncated_remainder(x, divisor) for x in a.tolist()])
        expected[f"int(a % {divisor} == {wanted})"] = rest == wanted
        expected[f"int(a % {divisor} != {wanted})"] = rest != wanted
    check_expressions(expected, "int32", a=a)


@pytest.mark.cpu_only
@pytest.mark.parametrize("type_name", ["int32", "uint32"])
def test_products_with_the_neighbours_of_powers_of_two(type_name):
    a = edge_values(type_name)
    factors = [3, 5, 6, 7, 255, 2**30 + 1, 2**31 - 1, int(np.iinfo(type_name).max) - 2]
    check_expressions({f"a * {k}": exactly(k.__mul__, a) for k in factors}, type_name, a=a)


@pytest.mark.cpu_only
@pytest.mark.parametrize("type_name", FLOATS)
def test_a_constant_bound_replaces_a_nan(type_name):
    a = edge_values(type_name)
    expected = {
        "min(a, 1.5)": np.fmin(a, 1.5),
        "min(-2.0, a)": np.fmin(a, -2),
        "max(a, -kp.inf)": np.fmax(a, -np.inf),
        "max(2.5, a)": np.fmax(a, 2.5),
        "max(a, kp.nan)": a,
        "kp.clamp(a, 2.0, 3.0)": np.fmin(np.fmax(a, 2), 3),
    }
    check_expressions(expected, type_name, a=a)


@pytest.mark.cpu_only
@pytest.mark.parametrize("type_name", FLOATS)
def test_casts_to_wide_integers_where_few_floats_are_large(type_name):
    a = np.linspace(-1000, 1000, 400).astype(type_name)
    a[[5, 100, 200, 300]] = [2.0**31, -(2.0**31), 3e9, -(2.0**40)]
    whole = a.astype(np.int64)
    expected = {"kp.int64(a)": whole, "kp.int64(kp.uint32(a))": whole % 2**32}
    expected["kp.int64(kp.uint64(a))"] = whole
    check_expressions(expected, "int64", a=a)


# Each is at or just past what 16 bits hold, for one type of bytes or the other.
ON_BYTES = [
    "min(abs(a - 2 * b) + abs(3 * b - a), 255)",
    "(77 * a + 179 * b + 255) >> 8",
    "(77 * a + 179 * b + 256) >> 8",
    "(a * b) // 255",
    "(a * b - 1) >> 1",
    "(a * b * 2) >> 3",
    "(a - b) // 9",
    "max(a - b, -7) * 129",
    "min(a - b, 7) * 129",
    "(-(a << 8)) >> 2",
    "abs(a << 8) >> 1",
    "(a - b) >> 17",
]


@pytest.mark.cpu_only
@pytest.mark.parametrize("type_name", ["uint8", "int8"])
def test_arithmetic_on_widened_bytes(type_name, target):
    if target.endswith("vector"):
        kp.config.cpu_simd_width = 32
    x, y = combinations(np.arange(256).astype(type_name), edge_values(type_name))
    names = {"a": x.astype(int), "b": y.astype(int), "min": np.minimum, "max": np.maximum}
    expected = {
        re.sub(r"\b([ab])\b", r"int(\1)", text): eval(text, dict(names)) for text in ON_BYTES
    }
    difference = (names["a"] - names["b"]) % 2**32
    expected["int((kp.uint32(a) - kp.uint32(b)) >> kp.uint32(4))"] = difference >> 4
    check_expressions(expected, "int32", a=x, b=y)
