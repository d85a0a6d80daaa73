"""Loops whose lanes leave at different times and in different ways, against the same Python."""

import itertools

import numpy as np
import pytest

import kernpkg as kp

from .support import INT_MAX, INT_MIN, SIZES, assert_same, integers, launch

# Each is valid both as Python and as a func, and keeps to numbers on which the two agree.
# `x` differs between lanes and `u` does not.


def uniform_trips(x: int, u: int):
    total = 0
    for k in range(u):
        total += x * k
    return total


def varying_trips(x: int, u: int):
    total = 0
    for k in range(u, x):
        total += k
    return total


def collatz(x: int, u: int):
    steps = 0
    while x > 1:
        x = x // 2 if x % 2 == 0 else 3 * x + 1
        steps += 1
    return steps


def counter_read_after_a_varying_break(x: int, u: int):
    k = -1
    for k in range(u):
        if k * k > x:
            break
    return k


def uniform_value_left_behind_by_each_lane(x: int, u: int):
    power = 1
    while power < x:
        power *= 2
    return power


def continue_skips_a_uniform_update(x: int, u: int):
    count = 0
    for k in range(u):
        if (x >> k) & 1:
            continue
        count += 1
    return count


def continue_in_while(x: int, u: int):
    total = 0
    while x > 0:
        x -= 1
        if x % 3 == 0:
            continue
        if total > 20 * u:
            break
        total += x
    return total * 100 + x


def uniform_break_under_a_varying_branch(x: int, u: int):
    total = 0
    for k in range(20):
        if x % 2 == 1:
            total += 100
            if k == u:
                break
        total += 1
    return total


def nested_break_and_continue(x: int, u: int):
    total = 0
    for a in range(u):
        if (a + x) % 4 == 0:
            continue
        for b in range(a + x % 5):
            if b == 2:
                continue
            if a * b > x:
                break
            total += a * 10 + b
        if total > 5 * x:
            break
    return total


def return_from_nested_loops(x: int, u: int):
    for a in range(2, u):
        for b in range(a, x):
            if a * b == x:
                return a * 100 + b
            if a * b > x:
                break
    return -1


def while_true(x: int, u: int):
    k = 0
    while True:
        k += 1
        if k * 3 > x:
            break
        if k + x == 4 * u:
            return -k
    return k


def while_true_left_only_by_return(x: int, u: int):
    while True:
        if x % 7 == 0:
            return x
        x += 1


def for_else(x: int, u: int):
    for k in range(2, u):
        if x % k == 0:
            break
    else:
        k = -1
    return k


def while_else(x: int, u: int):
    while x > u:
        if x % 11 == 0:
            break
        x -= 3
    else:
        x += 1000
    return x


def else_breaks_the_outer_loop(x: int, u: int):
    total = 0
    for a in range(u):
        for b in range(3):
            if (x + a + b) % 4 == 0:
                break
        else:
            break
        total += 1 + b
    return total


def short_constant_loop_with_exits(x: int, u: int):
    total = 0
    for k in range(6):
        if (x + k) % 3 == 0:
            continue
        if x + k > 40:
            break
        total += k
    else:
        total += 100
    return total


def assigning_the_counter_or_bound_does_not_change_the_trips(x: int, u: int):
    total = 0
    for k in range(x):
        k *= 2  # noqa: PLW2901
        x -= 1
        total += k
    return total + x


def backwards(x: int, u: int):
    total = 0
    for k in range(x, u, -3):
        total = (total * 3 + k) % 1009
    for k in reversed(range(u, x, 4)):
        total = (total * 3 + k) % 1009
    return total


def swap_each_trip(x: int, u: int):
    left, right = 3, u
    for _ in range(x):
        left, right = right, left
    return left * 100 + right


def fibonacci(x: int, u: int):
    a, b = 0, 1
    for _ in range(x % 30):
        a, b = b, a + b
    return a


def becomes_varying_on_a_later_trip(x: int, u: int):
    a, b, c = 0, 1, 2
    for _ in range(u):
        a, b, c = b, c, x + a
    return a


@pytest.mark.parametrize(
    "function",
    [
        uniform_trips,
        varying_trips,
        collatz,
        counter_read_after_a_varying_break,
        uniform_value_left_behind_by_each_lane,
        continue_skips_a_uniform_update,
        continue_in_while,
        uniform_break_under_a_varying_branch,
        nested_break_and_continue,
        return_from_nested_loops,
        while_true,
        while_true_left_only_by_return,
        for_else,
        while_else,
        else_breaks_the_outer_loop,
        short_constant_loop_with_exits,
        assigning_the_counter_or_bound_does_not_change_the_trips,
        backwards,
        swap_each_trip,
        fibonacci,
        becomes_varying_on_a_later_trip,
    ],
)
def test_agrees_with_python(function):
    compiled = kp.func(function)

    @kp.kernel
    def apply(x: kp.array[int], u: int, out: kp.array[int]):
        i = kp.tid()
        out[i] = compiled(x[i], u)

    for n, u in itertools.product(SIZES, (0, 1, 9)):
        x, out = integers(n, 0, 60, seed=n), np.zeros(n, np.int32)
        launch(apply, n, x, u, out)
        assert_same(out, [function(value, u) for value in x.tolist()], f"u={u}", x=x)


RANGES = [
    *itertools.product((-5, 0, 7), (-6, 0, 7, 20), (-7, -1, 1, 2, 30)),
    # The counter would overflow if it were stepped and then compared.
    (INT_MAX - 5, INT_MAX, 4),
    (INT_MIN + 5, INT_MIN, -4),
    (INT_MIN, INT_MAX, 2**30),
    (INT_MAX, INT_MIN, INT_MIN),
]


@kp.func
def walk(start: int, stop: int, step: int):
    trips, last = 0, 0
    for k in range(start, stop, step):
        trips += 1
        last = k
    return trips, last


def walk_in_python(*bounds):
    values = range(*bounds)
    return len(values), values[-1] if values else 0


def test_range_with_varying_bounds():
    @kp.kernel
    def ranges(bounds: kp.array2d[int], out: kp.array2d[int]):
        i = kp.tid()
        out[i, 0], out[i, 1] = walk(bounds[i, 0], bounds[i, 1], bounds[i, 2])

    out = np.zeros((len(RANGES), 2), np.int32)
    launch(ranges, len(RANGES), np.array(RANGES, np.int32), out)
    assert_same(out, [walk_in_python(*bounds) for bounds in RANGES])


def test_range_with_uniform_bounds():
    @kp.kernel
    def ranges(start: int, stop: int, step: int, out: kp.array2d[int]):
        i = kp.tid()
        out[i, 0], out[i, 1] = walk(start, stop, step)

    out = np.zeros((9, 2), np.int32)
    for bounds in RANGES:
        launch(ranges, 9, *bounds, out)
        assert_same(out, walk_in_python(*bounds), f"range{bounds}")


def test_return_from_a_loop_ends_the_thread():
    @kp.kernel
    def fill(stop: kp.array[int], out: kp.array2d[int]):
        i = kp.tid()
        for k in range(out.shape[0] - 1):
            if k == stop[i]:
                return
            out[k, i] = 1
        out[-1, i] = 1

    for n in SIZES:
        stop, out = integers(n, 0, 8, seed=n), np.zeros((7, n), np.int32)
        launch(fill, n, stop, out)
        assert_same(out, np.array([0, 1, 2, 3, 4, 5, 5])[:, None] < stop)


def test_lanes_that_have_left_do_not_read_on():
    @kp.kernel
    def tail_sums(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        k = i
        while k < x.shape[0] and x[k] != 0:
            out[i] += 60 // x[k]
            k += 1

    for n in SIZES:
        x, out = integers(n, 0, 7, seed=n), np.zeros(n, np.int32)
        launch(tail_sums, n, x, out)
        assert_same(out, [sum(60 // v for v in itertools.takewhile(bool, x[i:])) for i in range(n)])


def test_inactive_lanes_do_not_keep_a_loop_running():
    @kp.kernel
    def count_down(x: kp.array[kp.int64], out: kp.array[int]):
        i = kp.tid()
        value = x[i]
        if value % 2 == 1:
            while value != 1:  # endless for an even number, and for the zero of an unused lane
                value -= 2
                out[i] += 1

    for n in SIZES:
        x, out = integers(n, 0, 50, np.int64), np.zeros(n, np.int32)
        launch(count_down, n, x, out)
        assert_same(out, np.where(x % 2, x // 2, 0))


def test_grid_stride_loop():
    @kp.kernel
    def double(threads: int, x: kp.array[int]):
        for k in range(kp.tid(), x.shape[0], threads):
            x[k] *= 2

    for n in SIZES:
        x = integers(777)
        launch(double, n, n, x)
        assert_same(x, 2 * integers(777))


def test_loop_over_an_array():
    @kp.kernel
    def sums(x: kp.array[float], rows: kp.array2d[float], out: kp.array[float]):
        i = kp.tid()
        total = 0.0
        for value in x:
            total += value
        for value in rows[i]:
            total += value
        out[i] = total

    for n in SIZES:
        x, rows = integers(n, dtype=np.float32), integers((n, 5), dtype=np.float32)
        out = np.zeros(n, np.float32)
        launch(sums, n, x, rows, out)
        assert_same(out, x.sum() + rows.sum(axis=1))


def test_float_sum_keeps_its_order():
    @kp.kernel
    def column_sums(x: kp.array2d[float], out: kp.array[float]):
        i = kp.tid()
        total = 0.0
        for k in range(x.shape[0]):
            total += x[k, i]
        out[i] = total

    x = np.random.default_rng(0).normal(size=(300, 17)).astype(np.float32)
    out = np.zeros(17, np.float32)
    launch(column_sums, 17, x, out)
    assert_same(out, np.cumsum(x, axis=0)[-1])


def test_reversed_ranges_may_span_more_than_their_type_holds():
    @kp.kernel
    def ends(bounds: kp.array2d[kp.int8], out: kp.array2d[int]):
        i = kp.tid()
        digest = 0
        for k in reversed(range(bounds[i, 0], bounds[i, 1], bounds[i, 2])):
            out[i, 0] += 1
            digest += out[i, 0] * int(k)
        out[i, 1] = digest

    rows = list(
        itertools.product([-127, -3, 0, 126], [-128, -4, 0, 127], [-127, -7, -1, 1, 3, 127])
    )
    out = np.zeros((len(rows), 2), np.int32)
    launch(ends, len(rows), np.array(rows, np.int8), out)
    ranges = [range(*row)[::-1] for row in rows]
    assert_same(out, [[len(r), sum(n * k for n, k in enumerate(r, 1))] for r in ranges])


@pytest.mark.parametrize("max_unroll", [0, 16])
def test_one_arm_reads_what_the_other_assigned_on_an_earlier_trip(max_unroll):
    kp.config.max_unroll = max_unroll

    @kp.kernel
    def since_reset(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        for k in range(4):
            if k % (x[i] + 1) == 0:
                mark = 10 * k + i
            else:
                out[i] += mark

    x, out = integers(33, 0, 4), np.zeros(33, np.int32)
    launch(since_reset, 33, x, out)
    marks = [[10 * (k - k % n) + i for k in range(4) if k % n] for i, n in enumerate(x + 1)]
    assert_same(out, [sum(row) for row in marks])


def test_reversed_range_may_start_at_the_limit_of_its_type():
    @kp.kernel
    def k(stop: kp.int8, count: kp.uint8, out: kp.array[int]):
        for a in reversed(range(kp.int8(-128), stop)):
            out[0] = 1000 * out[0] + int(a)
        for b in reversed(range(count)):
            out[1] = 10 * out[1] + int(b)

    out = np.zeros(2, np.int32)
    launch(k, 1, -126, 4, out)
    assert out.tolist() == [-127128, 3210]
