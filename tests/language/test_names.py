"""Globals, closures, `constant`, `static`, and names that generated code must not trip over."""

import enum
import math
import types

import numpy as np
import pytest

import kernpkg as kp

from .support import assert_same, define, integers, launch

GRAVITY = 9.81
COUNT = 3
ENABLED = False
WIDE = kp.constant(kp.int64(2**40))
HALF = kp.constant(0.5)
SETTINGS = types.SimpleNamespace(inner=types.SimpleNamespace(rate=0.25))


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 4


def test_globals_and_their_attributes():
    @kp.kernel
    def read(x: kp.float64, out: kp.array[kp.float64]):
        out[0] = x * GRAVITY
        out[1] = x * COUNT
        out[2] = kp.float64(WIDE + 1)
        out[3] = x * HALF
        out[4] = x * SETTINGS.inner.rate
        out[5] = x * math.pi
        out[6] = kp.float64(Colour.RED + Colour.BLUE)

    out = np.zeros(7)
    launch(read, 1, 3.0, out)
    assert_same(out, [3 * 9.81, 9, 2**40 + 1, 1.5, 0.75, 3 * math.pi, 5])


def test_each_closure_has_its_own_values():
    def make(COUNT, transform):
        @kp.kernel(module="unique")
        def apply(x: kp.array[float]):
            i = kp.tid()
            x[i] = transform(x[i]) + float(COUNT)

        return apply

    @kp.func
    def double(x: float):
        return 2.0 * x

    kernels = [make(10, double), make(20, double), make(10, kp.abs)]
    for kernel, expected in zip(kernels, [4, 14, 13], strict=True):
        x = np.full(9, -3, np.float32)
        launch(kernel, 9, x)
        assert_same(x, expected)


def test_values_are_read_once_at_the_first_launch():
    @kp.kernel
    def fill(out: kp.array[int]):
        out[kp.tid()] = value

    value = 1
    out = np.zeros(40, np.int32)
    launch(fill, 20, out[:20])
    value = 2
    kp.config.max_unroll = 3  # compiles again, as does the strided argument
    launch(fill, 20, out[:19:-1])
    assert_same(out, 1)


def test_locals_and_parameters_hide_globals_and_built_ins():
    @kp.kernel
    def shadow(GRAVITY: int, min: int, out: kp.array[int]):
        COUNT = 100
        len = 7
        out[0] = GRAVITY + COUNT + min + len

    out = np.zeros(1, np.int32)
    launch(shadow, 1, 1000, 20, out)
    assert out[0] == 1127


def test_static_is_evaluated_at_decoration():
    kernels = []
    for k in range(3):

        @kp.kernel
        def fill(out: kp.array[int]):
            out[0] = kp.static(sum(range(k + 3)))  # noqa: B023

        kernels.append(fill)

    out = np.zeros(3, np.int32)
    for k, kernel in enumerate(kernels):
        launch(kernel, 1, out[k:])
    assert_same(out, [3, 6, 10])


def test_dead_branches_are_not_compiled():
    options = {"mode": "fast"}

    @kp.kernel
    def choose(out: kp.array[int]):
        if ENABLED:
            out[0] = no_such_name  # noqa: F821
        elif kp.static(options["mode"] == "exact"):
            out[0] = [1.5]
        else:
            out[0] = 3

    out = np.zeros(1, np.int32)
    launch(choose, 1, out)
    assert out[0] == 3


@pytest.mark.parametrize("count", [0, 3, 20])
def test_static_of_a_loop_counter_unrolls_the_loop(count):
    @kp.func
    def halve(x: int):
        return x // 2

    @kp.func
    def negate(x: int):
        return -x

    stages = [halve, negate, kp.abs]
    offsets = [k * k for k in range(count)]

    @kp.kernel
    def pipeline(x: kp.array[int]):
        i = kp.tid()
        for k in range(kp.static(len(offsets))):
            x[i] = kp.static(stages[k % 3])(x[i]) + kp.static(offsets[k])

    x = integers(17)
    expected = x.copy()
    for k, offset in enumerate(offsets):
        expected = [expected // 2, -expected, abs(expected)][k % 3] + offset
    launch(pipeline, 17, x)
    assert_same(x, expected)


@pytest.mark.parametrize("max_unroll", [0, 4, 64])
def test_unrolling_does_not_change_the_result(max_unroll):
    kp.config.max_unroll = max_unroll

    @kp.kernel
    def nested(out: kp.array[int]):
        i = kp.tid()
        total = 0
        for a in range(COUNT):
            for b in range(20, a, -3):
                total += (a + i) * b
        out[i] = total + 1000 * b

    out = np.zeros(17, np.int32)
    launch(nested, 17, out)
    terms = [(a + np.arange(17)) * b for a in range(3) for b in range(20, a, -3)]
    assert_same(out, sum(terms) + 5000)


def test_names_that_are_not_ascii_or_are_keywords_elsewhere():
    source = """
@kp.func
def 加倍(double: float, void: float):
    return 2.0 * double + void

@kp.func
def sinf(i32: float):
    return i32 + 1.0

@kp.kernel
def kp_entry(größe: int, new: kp.array[float], ptr: kp.array[float], δt: float):
    \"\"\"A docstring with "quotes", a \\\\ and a %s.\"\"\"
    label = kp.tid()
    if label < größe:
        struct = 加倍(new[label], δt)
        ptr[label] = sinf(struct) + kp.sin(δt - 0.5)
"""
    x, out = integers(17, dtype=np.float32), np.zeros(17, np.float32)
    launch(define(source)["kp_entry"], 20, 17, x, out, 0.5)
    assert_same(out, 2 * x + 1.5)


def test_names_imported_from_the_package():
    source = """
from kernpkg import array, atomic_add as bump, float64, kernel, sqrt, static, tid

@kernel
def roots(out: array[float64]):
    bump(out, tid(), sqrt(float64(tid() * static(2 + 2))))
"""
    out = np.zeros(17)
    launch(define(source)["roots"], 17, out)
    assert_same(out, np.sqrt(4 * np.arange(17)))
