"""Conversions between scalar types."""

import numpy as np
import pytest

import kernpkg as kp

from .support import (
    FLOATS,
    INT_MIN,
    INTEGERS,
    assert_same,
    check_expressions,
    edge_values,
    launch,
    wrap,
)


def one_operand_per_type(type_names):
    return {f"from_{name}": np.resize(edge_values(name), 41) for name in type_names}


@pytest.mark.parametrize("type_name", INTEGERS)
def test_integer_to_integer_keeps_the_low_bits(type_name):
    operands = one_operand_per_type(INTEGERS) | {"from_bool": np.arange(41) % 3 == 0}
    expected = {
        f"kp.{type_name}({name})": [wrap(value, type_name) for value in operand.tolist()]
        for name, operand in operands.items()
    }
    check_expressions(expected, type_name, **operands)


@pytest.mark.parametrize("type_name", [*FLOATS, "bool"])
def test_anything_to_float_or_bool_is_as_in_numpy(type_name):
    operands = one_operand_per_type(INTEGERS + FLOATS) | {"from_bool": np.arange(41) % 3 == 0}
    with np.errstate(over="ignore"):
        expected = {f"kp.{type_name}({name})": x.astype(type_name) for name, x in operands.items()}
    check_expressions(expected, type_name, **operands)


@pytest.mark.parametrize("type_name", INTEGERS)
def test_float_to_integer_truncates(type_name):
    limits = np.iinfo(type_name)
    values = [0.0, -0.0, 0.99, -0.99, 1.5, 2.5, 100.75, limits.max * 0.75, limits.min]
    values += [-1.5, -100.75] if limits.min else []
    a, b = np.array(values, np.float32), np.array(values, np.float64)
    expected = {
        f"kp.{type_name}(a)": [int(x) for x in a],
        f"kp.{type_name}(b)": [int(x) for x in b],
    }
    check_expressions(expected, type_name, a=a, b=b)


@pytest.mark.parametrize("type_name", FLOATS)
def test_float_that_int32_cannot_hold_gives_int_min(type_name):
    a = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, 2.0**31, 1e30], type_name)
    expected = {"int(a)": INT_MIN, "int(3e9)": INT_MIN, "int(kp.nan)": INT_MIN}
    check_expressions(expected, "int32", a=a)


def test_python_types_mean_the_32_bit_ones():
    a = np.array([2**24 + 1, 2**32 + 5, -1], np.int64)
    expected = {
        "kp.float64(float(a))": a.astype(np.float32),
        "kp.float64(int(a))": a.astype(np.int32),
        "kp.float64(bool(a))": 1,
    }
    check_expressions(expected, "float64", a=a)


def test_cast_to_the_type_of_a_value_or_an_array():
    @kp.kernel
    def convert(x: kp.array[kp.float64], out: kp.array[kp.uint8]):
        i = kp.tid()
        out[i] = out.dtype(x[i] * type(x[i])(i))

    x, out = np.full(17, 2.5), np.zeros(17, np.uint8)
    launch(convert, 17, x, out)
    assert_same(out, np.arange(17) * 5 // 2)


@pytest.mark.parametrize(("real", "whole"), [("float32", "uint32"), ("float64", "int64")])
def test_cast_reinterprets_bits(real, whole):
    a = edge_values(real)
    check_expressions({f"kp.cast(a, kp.{whole})": a.view(whole)}, whole, a=a)
    check_expressions({f"kp.cast(a, kp.{real})": a}, real, a=a.view(whole))
