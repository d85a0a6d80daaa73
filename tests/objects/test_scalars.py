"""Scalar types, as dtypes and as values on the host."""

import copy
import fractions
import math
import operator
import pickle

import numpy as np
import pytest

import kernpkg as kp

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMES = ["bool", *INTEGERS, "float32", "float64"]


@pytest.mark.parametrize("name", NAMES)
def test_default_is_zero_and_repr_names_the_type(name):
    value = getattr(kp, name)()
    assert not value
    assert value.value == 0
    assert repr(value) == f"{name}({np.dtype(name).type(0)})"
    assert np.asarray(value).dtype == name


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_hold_their_whole_range_and_wrap_past_it(name):
    cast, limits = getattr(kp, name), np.iinfo(name)
    assert cast(limits.min).value == limits.min
    assert operator.index(cast(limits.max)) == limits.max
    assert cast(-1).value == (-1 if limits.min else limits.max)


@pytest.mark.parametrize(
    ("cast", "given", "expected"),
    [
        (kp.uint8, 300, 44),
        (kp.int32, -1.7, -1),
        (kp.int32, kp.float64(2.5), 2),
        (kp.int64, np.uint8(200), 200),
        (kp.int32, np.array(5), 5),
        (kp.bool, 2, True),
        (kp.bool, 0.0, False),
        (kp.float32, 0.1, float(np.float32(0.1))),
        (kp.float32, np.float16(0.5), 0.5),
        (kp.float64, 0.1, 0.1),
        (kp.float64, 10**30, 1e30),
        (kp.float64, fractions.Fraction(1, 4), 0.25),
    ],
)
def test_constructor_casts(cast, given, expected):
    value = cast(given).value
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize("given", ["1", None, [1], 1j, np.complex64(1), np.str_("1"), np.ones(1)])
def test_constructor_takes_only_numbers(given):
    with pytest.raises(kp.ArgumentError, match=r"must be a number \(float32\)"):
        kp.float32(given)


@pytest.mark.parametrize(("cast", "bits"), [(kp.int64, 64), (kp.float64, 20_000)])
def test_huge_integer_is_refused(cast, bits):
    with pytest.raises(OverflowError, match="outside the range"):
        cast(2**bits)


def test_conversions():
    assert "abc"[kp.uint8(1)] == "b"
    assert int(kp.float32(-2.5)) == -2
    assert float(kp.uint64(2**63)) == 2.0**63
    assert np.array([kp.int16(1), kp.int16(2)]).dtype == np.int16
    with pytest.raises(TypeError):
        operator.index(kp.float32(1))


def test_float32_prints_its_shortest_digits():
    value = kp.float32(0.1)
    assert (str(value), f"{value}", f"{value:.3f}") == ("0.1", "0.1", "0.100")


def test_values_are_immutable_and_can_be_copied():
    value = kp.uint64(2**64 - 1)
    with pytest.raises(AttributeError):
        value.value = 1
    for twin in copy.deepcopy(value), pickle.loads(pickle.dumps(value)):
        assert (type(twin), twin.value) == (kp.uint64, value.value)


def test_hash_is_that_of_the_plain_number():
    assert hash(kp.int8(-1)) == hash(-1)
    assert hash(kp.float32(0.5)) == hash(0.5)
    assert hash(kp.float32(math.nan)) == hash(kp.float32(math.nan))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("kp.int32(-7) // 2", "int32(-4)"),
        ("kp.int32(-7) / 2", "int32(-3)"),
        ("-7 % kp.int32(2)", "int32(-1)"),
        ("kp.uint8(200) + kp.uint8(100)", "uint8(44)"),
        ("1 - kp.int16(3)", "int16(-2)"),
        ("kp.float32(3) * 2", "float32(6.0)"),
        ("kp.float64(1) * 0.1", "float64(0.1)"),
        ("kp.float32(2) ** 3.0", "float32(8.0)"),
        ("(kp.uint32(5) << 2 | 3) ^ 1", "uint32(22)"),
        ("kp.int8(-8) >> 1 & -3", "int8(-4)"),
        ("~kp.uint8(1)", "uint8(254)"),
        ("-kp.float32(0)", "float32(-0.0)"),
        ("abs(kp.float32(-0.0))", "float32(0.0)"),
        ("abs(kp.int64(-3))", "int64(3)"),
        ("kp.int32(3) == kp.int64(3)", "True"),
        ("kp.float32(0.1) == 0.1", "True"),
        ("kp.uint8(3) < 300", "True"),
        ("kp.int64(3) < 10**30", "True"),
        ("kp.float32(math.nan) != math.nan", "True"),
        ("kp.int32(1) == 'one'", "False"),
    ],
)
def test_operators_follow_the_rules_of_kernels(expression, expected):
    assert repr(eval(expression)) == expected


def test_operators_raise_what_a_kernel_would():
    with pytest.raises(ZeroDivisionError):
        kp.int32(1) // 0
    with pytest.raises(kp.Error, match="float32.*float64"):
        kp.float32(1) + kp.float64(1)
    with pytest.raises(TypeError):
        kp.float32(1) + "1"


def test_named_constants():
    assert (kp.pi, kp.e, kp.tau, kp.inf) == (math.pi, math.e, math.tau, math.inf)
    assert math.isnan(kp.nan) and math.isnan(kp.NAN)
    assert kp.phi**2 == pytest.approx(kp.phi + 1)
    assert kp.ln2 * kp.log2e == pytest.approx(1) == kp.ln10 * kp.log10e
    assert kp.HALF_PI == kp.half_pi == kp.PI / 2


def test_constant_passes_numbers_through():
    for value in 1, 2.5, True, kp.uint8(1), np.float32(1):
        assert kp.constant(value) is value
    with pytest.raises(TypeError, match="not list"):
        kp.constant([1])
