"""Which type a literal takes, and arithmetic that is done while compiling."""

import math

import numpy as np
import pytest

import kernpkg as kp

from .support import INT_MIN, assert_same, check_expressions, launch


def test_literal_takes_the_other_operands_type_at_full_precision():
    a = np.array([1.0, 3.0, -7.0])
    expected = {
        "a * 0.1": a * 0.1,
        "0.1 + a": 0.1 + a,
        "a * 2": a * 2,
        "a * (1.0 / 3.0)": a * (1.0 / 3.0),
        "a * (6 / 3)": a * 2,
        "a * kp.pi": a * math.pi,
        "kp.max(a, 0.1)": np.maximum(a, 0.1),
        "a if a > 2 else 0.1": np.where(a > 2, a, 0.1),
        "kp.where(a > 2, 0.1, a)": np.where(a > 2, 0.1, a),
        "kp.float64(1.0 / 3.0)": 1.0 / 3.0,
        "0.1": 0.1,
    }
    check_expressions(expected, "float64", a=a)


def test_literal_does_not_widen_the_other_operand():
    a = np.array([1.0, 3.0, 0.1], np.float32)
    check_expressions({"kp.float64(a * 0.1)": a * np.float32(0.1)}, "float64", a=a)
    b = np.array([0, 100, 255], np.uint8)
    check_expressions({"int(b + 200)": [200, 44, 199]}, "int32", b=b)


def test_literals_as_wide_as_their_operand():
    a = np.array([0, 1, 2**63 + 5], np.uint64)
    expected = {
        "a ^ 0xFFFFFFFFFFFFFFFF": ~a,
        "a * 6364136223846793005": a * np.uint64(6364136223846793005),
        "a + (1 << 40)": a + np.uint64(2**40),
    }
    check_expressions(expected, "uint64", a=a)


def test_variable_made_from_a_literal_is_32_bits_if_it_fits():
    @kp.kernel
    def variables(reals: kp.array[kp.float64], wholes: kp.array[kp.int64]):
        tenth = 0.1
        largest = 2147483647
        larger = 3000000000
        reals[0] = kp.float64(tenth)
        wholes[0] = kp.int64(largest + 1)
        wholes[1] = larger + 1

    reals, wholes = np.zeros(1), np.zeros(2, np.int64)
    launch(variables, 1, reals, wholes)
    assert_same(reals, [np.float32(0.1)])
    assert_same(wholes, [INT_MIN, 3000000001])


def test_literal_assigned_to_a_variable_takes_its_type():
    @kp.kernel
    def variables(x: kp.array[kp.float64]):
        value = x[0]
        value = 0.1
        declared: kp.float64 = 0.2
        x[0] = value
        x[1] = declared

    x = np.zeros(2)
    launch(variables, 1, x)
    assert_same(x, [0.1, 0.2])


def test_folding_follows_the_kernels_rules():
    wholes = {"7 / 2": 3, "-7 / 2": -3, "-7 // 2": -4, "-7 % 2": -1, "-8 >> 1": -4, "2 ** 10": 1024}
    wholes |= {"65536 * 65536 // 1048576": 4096, "int(kp.uint8(300))": 44, "int(-2.7)": -2}
    wholes |= {"kp.clamp(0, 3, 2)": 2, "-2147483648": INT_MIN, "int(2 and 5)": 1}
    check_expressions(wholes, "int32")

    reals = {"-7.5 // 2.0": -4, "-7.5 % 2.0": -1.5, "kp.round(2.5)": 3, "kp.rint(2.5)": 2}
    reals |= {"kp.sign(-0.0)": 1, "kp.frac(-1.25)": -0.25, "kp.acos(2.0)": 0, "-0.0": -0.0}
    reals |= {"kp.clamp(kp.nan, 2.0, 3.0)": 2, "1.0 / 0.0": math.inf, "1e300 / 1e299": 10}
    check_expressions(reals, "float32")


@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_mathematical_constants(spell):
    constants = {
        "pi": math.pi,
        "tau": math.tau,
        "half_pi": math.pi / 2,
        "e": math.e,
        "phi": (1 + math.sqrt(5)) / 2,
        "ln2": math.log(2),
        "ln10": math.log(10),
        "log2e": math.log2(math.e),
        "log10e": math.log10(math.e),
        "inf": math.inf,
        "nan": math.nan,
    }
    check_expressions({f"kp.{spell(name)}": x for name, x in constants.items()}, "float64")


def test_a_literal_shifts_right_by_any_count_as_in_python():
    expected = {"(1 << 40) >> 70": 0, "-(1 << 40) >> 64": -1, "(1 << 63) >> 62": 2}
    check_expressions(expected, "int32")
