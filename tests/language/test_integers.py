"""Integer and boolean operators and built-ins, against Python's unbounded integers."""

import operator

import numpy as np
import pytest

import kernpkg as kp

from .support import (
    INT_MAX,
    INTEGERS,
    SIGNED,
    check_expressions,
    combinations,
    edge_values,
    exactly,
    launch,
    truncated_quotient,
    truncated_remainder,
    wrap,
)

COMPARISONS = {
    "a < b": operator.lt,
    "a <= b": operator.le,
    "a == b": operator.eq,
    "a != b": operator.ne,
    "a > b": operator.gt,
    "a >= b": operator.ge,
}
DIVISIONS = {"/": truncated_quotient, "//": operator.floordiv, "%": truncated_remainder}


def check_against_python(references, **operands):
    expected = {text: exactly(f, *operands.values()) for text, f in references.items()}
    check_expressions(expected, operands["a"].dtype.name, **operands)


def edge_pairs(type_name):
    return combinations(edge_values(type_name), edge_values(type_name))


@pytest.mark.parametrize("type_name", INTEGERS)
def test_arithmetic_wraps(type_name):
    a, b = edge_pairs(type_name)
    references = {
        "a + b": operator.add,
        "a - b": operator.sub,
        "a * b": operator.mul,
        "a & b": operator.and_,
        "a | b": operator.or_,
        "a ^ b": operator.xor,
        "kp.min(a, b)": min,
        "kp.max(a, b)": max,
        "-a": lambda a, b: -a,
        "+a": lambda a, b: a,
        "~a": lambda a, b: ~a,
        "kp.abs(a)": lambda a, b: abs(a),
        "kp.sign(a)": lambda a, b: -1 if a < 0 else 1,
        "kp.step(a)": lambda a, b: int(a < 0),
        "kp.nonzero(a)": lambda a, b: int(a != 0),
        "kp.clamp(a, b, 100)": lambda a, b: min(max(a, b), 100),
    }
    check_against_python(references, a=a, b=b)


def test_operators_have_names():
    a, b = combinations(edge_values("int32"), np.array([1, 2, 5, 31], np.int32))
    references = {
        "kp.add(a, b)": operator.add,
        "kp.sub(a, b)": operator.sub,
        "kp.mul(a, b)": operator.mul,
        "kp.div(a, b)": truncated_quotient,
        "kp.floordiv(a, b)": operator.floordiv,
        "kp.mod(a, b)": truncated_remainder,
        "kp.bit_and(a, b)": operator.and_,
        "kp.bit_or(a, b)": operator.or_,
        "kp.bit_xor(a, b)": operator.xor,
        "kp.lshift(a, b)": operator.lshift,
        "kp.rshift(a, b)": operator.rshift,
        "kp.invert(a)": lambda a, b: ~a,
        "kp.neg(a)": lambda a, b: -a,
        "kp.pos(a)": lambda a, b: a,
        "int(kp.unot(a))": lambda a, b: int(not a),
        "min(a, b)": min,
        "max(a, b)": max,
        "abs(a)": lambda a, b: abs(a),
    }
    check_against_python(references, a=a, b=b)


@pytest.mark.parametrize("type_name", INTEGERS)
def test_division_by_a_varying_divisor(type_name):
    values = edge_values(type_name)
    a, b = combinations(values, values[values != 0])
    check_against_python({f"a {symbol} b": f for symbol, f in DIVISIONS.items()}, a=a, b=b)


@pytest.mark.parametrize("type_name", INTEGERS)
def test_division_by_a_uniform_divisor(type_name):
    """Lanes divide through a multiplier, whose rounding shows next to multiples of the divisor."""
    limits = np.iinfo(type_name)
    references = {f"a {symbol} b": f for symbol, f in DIVISIONS.items()}
    for b in edge_values(type_name).tolist():
        if b != 0:
            multiples = (b, -b, limits.max // b * b, limits.min // b * b)
            near = [wrap(m + offset, type_name) for m in multiples for offset in (-1, 0, 1)]
            a = np.array(edge_values(type_name).tolist() + near, type_name)
            check_against_python(references, a=a, b=a.dtype.type(b))


@pytest.mark.parametrize("type_name", INTEGERS)
def test_division_by_a_literal(type_name):
    divisors = [1, 2, 7, 64] + ([-1, -3, -8] if type_name in SIGNED else [])
    references = {
        f"a {symbol} {b}": lambda a, f=f, b=b: f(a, b)
        for symbol, f in DIVISIONS.items()
        for b in divisors
    }
    check_against_python(references, a=edge_values(type_name))


@pytest.mark.parametrize("type_name", INTEGERS)
def test_shift_counts_are_taken_modulo_the_width(type_name):
    a, b = edge_pairs(type_name)
    width = max(32, np.iinfo(type_name).bits)
    references = {
        "a << b": lambda a, b: a << b % width,
        "a >> b": lambda a, b: a >> b % width,
        "a << 3": lambda a, b: a << 3,
        "a >> 9": lambda a, b: a >> 9,
        "a << 33": lambda a, b: a << 33 % width,
        "a >> 65": lambda a, b: a >> 65 % width,
    }
    check_against_python(references, a=a, b=b)


@pytest.mark.parametrize("type_name", INTEGERS)
def test_power(type_name):
    def power(a, b):
        if b >= 0:
            return pow(a, b, 2**64)
        return a ** (b % 2) if abs(a) == 1 else 0

    a, b = edge_pairs(type_name)
    a[(a == 0) & (b < 0)] = 2  # that would divide by zero
    references = {"a ** b": power, "a ** 0": lambda a, b: 1, "a ** 3": lambda a, b: a**3}
    check_against_python(references, a=a, b=b)


@pytest.mark.parametrize(
    ("left", "right"),
    [(name, name) for name in INTEGERS]
    + [("int8", "uint8"), ("uint32", "int32"), ("int64", "uint64"), ("uint64", "int16")]
    + [("int32", "int64"), ("uint16", "uint32")],
)
def test_comparisons_are_exact(left, right):
    a, b = combinations(edge_values(left), edge_values(right))
    expected = {text: list(map(f, a.tolist(), b.tolist())) for text, f in COMPARISONS.items()}
    check_expressions(expected, "bool", a=a, b=b)


def test_overflow_is_not_assumed_away():
    a = edge_values("int32")
    expected = {
        "a + 1 > a": a != INT_MAX,
        "a * 2 // 2 == a": (a >= -(2**30)) & (a < 2**30),
        "kp.abs(a) >= 0": a != -(2**31),
    }
    check_expressions(expected, "bool", a=a)


def test_thread_index_arithmetic_wraps_inside_a_vector():
    i = np.arange(70, dtype=np.int32)
    expected = {
        "kp.int64(i + 2147483644)": exactly(lambda i: i + 2147483644, i),
        "kp.int64(i * 1073741824)": exactly(lambda i: i * 2**30, i),
        "kp.int64(kp.int8(i + 100))": [wrap(k + 100, "int8") for k in range(70)],
        "kp.int64(kp.uint32(i - 3))": [wrap(k - 3, "uint32") for k in range(70)],
    }
    check_expressions(expected, "int64", a=i)


def test_booleans():
    a, b, c = combinations(*[np.array([False, True])] * 3)
    expected = {
        "a and b": a & b,
        "a or b": a | b,
        "not a": ~a,
        "a == b": a == b,
        "a != b": a != b,
        "a and b or c": a & b | c,
        "a and (b or not c)": a & (b | ~c),
        "b if a else c": np.where(a, b, c),
        "kp.where(a, b, c)": np.where(a, b, c),
        "a and True": a,
        "False or a": a,
    }
    check_expressions(expected, "bool", a=a, b=b, c=c)


def test_logic_on_integers_gives_a_bool():
    a, b = combinations(*[np.array([0, 2, -5, 256], np.int32)] * 2)
    expected = {"a and b": (a != 0) & (b != 0), "a or b": (a != 0) | (b != 0), "not a": a == 0}
    check_expressions(expected, "bool", a=a, b=b)


def test_chained_comparisons():
    a, b, c = combinations(*[np.arange(3, dtype=np.int32)] * 3)
    expected = {"a < b < c": (a < b) & (b < c), "0 < a == b >= c": (a > 0) & (a == b) & (b >= c)}
    check_expressions(expected, "bool", a=a, b=b, c=c)


def test_wrapping_idiom_is_exact_for_any_operands():
    @kp.kernel
    def k(a: kp.array[int], n: int, out: kp.array[int]):
        i = kp.tid()
        out[i] = (a[i] + n) % n

    a = np.concatenate([np.arange(-40, 40), edge_values("int32")]).astype(np.int32)
    for n in (1, 7, 16, -7, 2**29, 2**30, 2**31 - 1, -(2**31)):
        out = np.zeros_like(a)
        launch(k, len(a), a, n, out)
        np.testing.assert_array_equal(out, np.fmod((a + np.int32(n)).astype(np.int64), n))
