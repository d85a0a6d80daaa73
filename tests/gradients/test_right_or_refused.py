"""Programs whose gradient is easy to get wrong without a sign: it is right, or the call raises."""

import textwrap

import numpy as np
import pytest

import kernpkg as kp

from .support import check_gradient, check_kernel, define, gradients, uniform, variable
from .tape_support import LARGE, Floats, Holder, check, holding, seed_ones, square, varying

Doubles = kp.array[kp.float64]


def test_a_running_minimum_hands_on_what_it_returns():
    @kp.kernel
    def running(x: Doubles, lowest: Doubles, y: Doubles):
        kp.atomic_min(lowest, kp.tid(), x[0])
        y[kp.tid()] = kp.atomic_min(lowest, kp.tid(), x[1])

    check_kernel(running, 1, variable([2.0, 1.0]), variable([5.0]), variable([0.0]))


def test_a_load_under_a_lock_is_replayed_with_the_value_that_it_had():
    @kp.kernel
    def ranked(x: Floats, lock: kp.array[int], count: kp.array[int], y: Floats):
        while kp.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        rank = count[0]
        count[0] = rank + 1
        kp.atomic_exch(lock, 0, 0)
        y[kp.tid()] = x[kp.tid()] * float(rank)

    x, y = varying([1.0] * 4), varying([0.0] * 4)
    [gradient] = gradients(ranked, 4, [x, kp.zeros(1, dtype=int), kp.zeros(1, dtype=int)], y)
    assert sorted(gradient) == [0, 1, 2, 3] and gradient.tolist() == y.list()


def test_a_sum_keeps_its_order_when_a_held_array_is_the_total():
    @kp.kernel
    def compound(held: kp.array[Holder], rates: Floats, total: Floats):
        for k in range(rates.shape[0]):
            total[0] += held[0].values[0] * rates[k]

    total = varying([1.0])
    [gradient] = gradients(compound, 1, [holding(total), varying([1.0, 2.0])], total)
    assert gradient.tolist() == [3, 2]


HEADER = """
@kp.kernel
def case(x: kp.array[float], y: kp.array[float], also_y: kp.array[float], n: kp.array[int]):
    i = kp.tid()
"""
RACES = {
    "which thread won": "kp.atomic_min(y, i, x[i])\nalso_y[3 - i] += 1.0",
    "order of the threads": "also_y[3 - i] += x[i]\nx[i] = kp.atomic_add(y, i, 1.0)",
    r"later launch[\s\S]*= y\[0\]": (
        "while kp.atomic_cas(n, 0, 0, 1) != 0:\n    pass\n"
        "total = y[0]\ny[0] += x[i]\nkp.atomic_exch(n, 0, 0)\nx[i] = total"
    ),
    r"later launch[\s\S]*= y\[1\]": (
        "y[1] += x[i]\nif kp.atomic_add(n, 0, 1) == 3:\n    y[2] = y[1] * 2.0"
    ),
}


@pytest.mark.front_end
@pytest.mark.parametrize("reason", RACES)
def test_a_gradient_that_depends_on_the_order_of_threads_is_refused(reason):
    kernel = define(HEADER + textwrap.indent(RACES[reason], "    "))["case"]
    x, y = varying([1.0] * 4), varying([5.0] * 4)
    with kp.Tape() as tape:
        kp.launch(kernel, 4, [x, y, y, kp.zeros(1, dtype=int)])
    with pytest.raises(kp.CompileError, match=reason):
        seed_ones(tape, y)


OWN_ATOMICS = {
    "winner": "kp.atomic_min(y, i, x[i])\nalso_y[i] *= x[i]",
    "result": "also_y[i] *= x[i]\nx[i] = kp.atomic_add(y, i, x[i] * x[i]) * also_y[i]",
    "exchange": "x[i] = x[i] * kp.atomic_exch(also_y, i, x[i] * y[i])",
}


def with_own_atomic(case):
    source = HEADER.replace("[float]", "[kp.float64]") + textwrap.indent(OWN_ATOMICS[case], "    ")
    return define(source)["case"]


@pytest.mark.parametrize("case", OWN_ATOMICS)
@pytest.mark.cpu_only
def test_a_threads_element_is_its_own_in_an_array_passed_twice(case):
    kernel = with_own_atomic(case)

    def run(x, y):
        kp.launch(kernel, 19, [x, y, y[:], None])

    check_gradient(run, uniform(19, seed=1), uniform(19, seed=2))


@pytest.mark.front_end
@pytest.mark.parametrize("case", OWN_ATOMICS)
@pytest.mark.parametrize("part", [slice(1, 5), slice(3, None, -1), slice(0, 8, 2)], ids=str)
def test_it_is_not_in_views_that_only_overlap(case, part):
    kernel, x, y = with_own_atomic(case), uniform(4), uniform(8)
    kp.config.enforce_variable_access_ordered = "no_check"
    with kp.Tape() as tape:
        kp.launch(kernel, 4, [x, y[:4], y[part], None])
    with pytest.raises(kp.CompileError, match="order of the threads|which thread won"):
        seed_ones(tape, y)


@pytest.mark.front_end
def test_nor_if_the_two_parameters_index_it_along_different_axes():
    @kp.kernel
    def mirrored(x: kp.array2d[float], sums: kp.array2d[float], also: kp.array2d[float]):
        i, j = kp.tid()
        also[j, i] += x[i, j]
        x[i, j] = kp.atomic_add(sums, i, j, 1.0)

    x, sums = varying(np.ones((2, 2))), varying(np.ones((2, 2)))
    with pytest.raises(kp.CompileError, match="order of the threads"):
        gradients(mirrored, (2, 2), [x, sums], sums)


@pytest.mark.front_end
def test_a_transposed_element_is_another_threads():
    @kp.kernel
    def mirrored(x: kp.array2d[float], sums: kp.array2d[float]):
        i, j = kp.tid()
        sums[j, i] += x[i, j]
        x[i, j] = kp.atomic_add(sums, i, j, 1.0)

    with pytest.raises(kp.CompileError, match="order of the threads"):
        gradients(mirrored, (2, 2), [varying(np.ones((2, 2)))], varying(np.ones((2, 2))))


@pytest.mark.front_end
def test_a_slot_from_a_counter_is_no_signal():
    @kp.kernel
    def compact(x: Floats, count: kp.array[int], y: Floats):
        slot = kp.atomic_add(count, 0, 1)
        if slot < 2:
            y[slot] = y[slot] * x[kp.tid()]

    [gradient] = gradients(
        compact, 3, [varying([2.0] * 3), kp.zeros(1, dtype=int)], varying([3, 3])
    )
    assert sorted(gradient) == [0, 3, 3]


@pytest.mark.cpu_only
def test_a_maximum_finds_its_winner_through_a_function_too_large_to_inline():
    @kp.func
    def power(x: kp.float64, exponent: kp.float64):
        ballast = x
        for _ in range(kp.static(16)):
            ballast = kp.sin(ballast) + kp.cos(ballast) * kp.exp(ballast)
        return kp.where(ballast > 1e9, ballast, kp.pow(x, exponent))

    @kp.kernel
    def highest(x: Doubles, y: kp.array2d[kp.float64]):
        i = kp.tid()
        for k in range(kp.static(3)):
            kp.atomic_max(y, k, i, power(x[i], kp.float64(k + 2)))

    x = uniform(100, low=1.0, high=2.0)
    [gradient] = gradients(highest, 100, [x], variable(np.zeros((3, 100))))
    np.testing.assert_allclose(gradient, np.polyval([4, 3, 2, 0], x.numpy()))


@pytest.mark.front_end
def test_a_maximum_is_not_replayed_with_other_rounding():
    @kp.kernel(module="unique")
    def highest(x: Floats, y: Floats):
        kp.atomic_max(y, kp.tid(), x[kp.tid()] * x[kp.tid()] + 0.1)

    x, y = varying([1.1]), varying([0.0])
    with kp.Tape() as tape:
        kp.launch(highest, 1, [x, y])
    kp.set_module_options({"fuse_fp": False}, highest.module)
    with pytest.raises(RuntimeError, match="options of kernel `highest` have changed"):
        seed_ones(tape, y)


@pytest.mark.front_end
def test_a_footprint_checks_the_indices_of_a_branch_that_is_not_taken():
    @kp.kernel(module="unique", module_options={"check_out_of_bound": False})
    def guarded(x: Floats, at: kp.array[int], names: kp.array[int]):
        if x[kp.tid()] > 5.0:
            j = names[at[kp.tid()]]
            x[j] = x[j] * x[j]

    x = varying(np.ones(LARGE))
    with kp.Tape() as tape:
        kp.launch(guarded, 1, [x, kp.array([2**31 - 1], dtype=int), kp.zeros(1, dtype=int)])
    seed_ones(tape, x)
    check(x.grad, np.ones(LARGE))


@pytest.mark.front_end
@pytest.mark.parametrize("way", ["fill", "view", "copy to a view"])
def test_a_seed_comes_too_late_for_what_was_written_without_a_gradient(way):
    x, y = varying([1.0, 2.0]), kp.zeros(2)
    with kp.Tape() as tape:
        kp.launch(square, 2, [x, y[:] if way == "view" else y])
        if way == "fill":
            y.zero_()
        elif way == "copy to a view":
            kp.copy(y[:1], x[1:])
    with pytest.raises(RuntimeError, match="requires_grad=True before recording"):
        seed_ones(tape, y)
    assert y.grad is None


@pytest.mark.front_end
def test_a_backward_pass_inside_another_shares_its_overwritten_array():
    x = varying([1.0, 2.0])
    with kp.Tape() as inner:
        inner.record_func(x.zero_, [])
        kp.launch(square, 2, [x, x])
    with kp.Tape() as outer:
        outer.record_func(inner.backward, [])
        kp.launch(square, 2, [x, x])
    seed_ones(outer, x)
    assert x.list() == [1, 16]
    check(x.grad, [4, 32])
