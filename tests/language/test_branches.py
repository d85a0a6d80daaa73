"""Branches, lazy operators and `where`, when lanes disagree about the way to go."""

import numpy as np

import kernpkg as kp

from .support import SIZES, assert_same, integers, launch


def test_nested_branches():
    @kp.kernel
    def classify(x: kp.array[int], mode: int, out: kp.array[int]):
        i = kp.tid()
        value = x[i]
        if value < -50:
            value = -1
        elif value < 0:
            if mode == 1:
                value *= 2
            elif value % 2 == 0:
                value = 7
        elif mode:
            pass
        else:
            value += 1000
        out[i] = value

    for n in SIZES:
        x, out = integers(n, seed=n), np.zeros(n, np.int32)
        for mode in (0, 1, 2):
            launch(classify, n, x, mode, out)
            small = 2 * x if mode == 1 else np.where(x % 2 == 0, 7, x)
            assert_same(out, np.select([x < -50, x < 0], [-1, small], x if mode else x + 1000))


def test_only_lanes_in_the_branch_store():
    @kp.kernel
    def mark(
        chosen: kp.array[bool], a: kp.array[kp.int8], b: kp.array[kp.int16], c: kp.array[kp.float64]
    ):
        i = kp.tid()
        if chosen[i]:
            a[i] = 1
            b[i] = 2
            c[i] = 3.0

    for n in SIZES:
        for chosen in (integers(n) > 0, np.zeros(n, bool), np.ones(n, bool), np.arange(n) == n - 1):
            arrays = [np.full(n + 40, 9, dtype) for dtype in (np.int8, np.int16, np.float64)]
            launch(mark, n, chosen, *arrays)
            for value, array in enumerate(arrays, 1):
                assert_same(array[:n], np.where(chosen, value, 9))
                assert_same(array[n:], 9)


def test_early_return():
    @kp.kernel
    def stages(x: kp.array[int], stop: bool, out: kp.array[int]):
        i = kp.tid()
        if i >= x.shape[0]:
            return
        out[i] = 1
        if x[i] > 0:
            if x[i] > 50:
                return
            out[i] = 2
        if stop:
            return
        out[i] += 10

    for n in SIZES:
        x, out = integers(n, seed=n), np.zeros(n, np.int32)
        for stop in (False, True):
            launch(stages, n + 37, x, stop, out)
            assert_same(out, np.where(x > 50, 1, np.where(x > 0, 2, 1) + (0 if stop else 10)))


def test_inactive_lanes_never_fault():
    @kp.kernel
    def guarded(index: kp.array[int], table: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        k = index[i]
        if 0 < k < table.shape[0]:
            out[i] = table[k] + 1000 // k + 1000 % k

    table = integers(10)
    for n in SIZES:
        index = np.resize(np.array([0, 3, 2**31 - 1, 9, -(2**31), 10, 1], np.int32), n)
        out = np.zeros(n, np.int32)
        launch(guarded, n, index, table, out)
        assert_same(out, [table[k] + sum(divmod(1000, k)) if 0 < k < 10 else 0 for k in index])


def test_uniform_work_in_a_branch_that_no_lane_takes_never_faults():
    @kp.kernel
    def guarded(x: kp.array[int], far: int, zero: int, out: kp.array[int]):
        i = kp.tid()
        value = x[i]
        if value > 1000:
            value = x[far] + value // zero + far % zero
            out[0] = -1
        out[i] = value

    for n in SIZES:
        x, out = integers(n), np.zeros(n, np.int32)
        launch(guarded, n, x, 2_000_000_000, 0, out)
        assert_same(out, x)


def test_uniform_store_by_one_lane():
    @kp.kernel
    def find(x: kp.array[int], wanted: int, out: kp.array[int]):
        i = kp.tid()
        if x[i] == wanted:
            out[0] = i

    for n in SIZES:
        x, out = np.arange(n, dtype=np.int32) * 3, np.zeros(1, np.int32)
        for at in (0, n // 2, n - 1):
            launch(find, n, x, 3 * at, out)
            assert out[0] == at


def test_lazy_operators_guard_loads_and_divisions():
    @kp.kernel
    def lazy(x: kp.array[int], out: kp.array2d[int]):
        i = kp.tid()
        n = x.shape[0]
        out[0, i] = int(i < n and x[i] > 0)
        out[1, i] = int(i >= n or x[i] == 0 or 12 % x[i] == 0)
        out[2, i] = x[i] if i < n else -1
        out[3, i] = int(i < n > x[i])

    for n in SIZES:
        x, out = integers(n, -2, 9, seed=n), np.zeros((4, n + 20), np.int32)
        launch(lazy, n + 20, x, out)
        assert_same(out[:, :n], [x > 0, [v == 0 or 12 % v == 0 for v in x], x, n > x])
        assert_same(out[:, n:], [[0], [1], [-1], [0]])


@kp.func
def counted(calls: kp.array[int], i: int, weight: int, value: bool):
    calls[i] += weight
    return value


def test_lazy_operators_skip_side_effects():
    @kp.kernel
    def lazy(x: kp.array[int], calls: kp.array[int], out: kp.array[bool]):
        i = kp.tid()
        first = x[i] > 0 and counted(calls, i, 1, True)
        second = x[i] > 50 or counted(calls, i, 10, False)
        out[i] = counted(calls, i, 100, first) if x[i] & 1 else counted(calls, i, 1000, second)

    for n in SIZES:
        x, calls, out = integers(n, seed=n), np.zeros(n, np.int32), np.zeros(n, bool)
        launch(lazy, n, x, calls, out)
        assert_same(calls, (x > 0) + 10 * (x <= 50) + np.where(x & 1, 100, 1000))
        assert_same(out, np.where(x & 1, x > 0, x > 50))


def test_where_calls_both_arms():
    @kp.kernel
    def eager(calls: kp.array[int], out: kp.array[bool]):
        i = kp.tid()
        out[i] = kp.where(i % 3 == 0, counted(calls, i, 1, True), counted(calls, i, 10, False))

    calls, out = np.zeros(33, np.int32), np.zeros(33, bool)
    launch(eager, 33, calls, out)
    assert_same(calls, 11)
    assert_same(out, np.arange(33) % 3 == 0)


def test_two_wheres_may_guard_the_same_load_or_divisor():
    @kp.kernel
    def twice(x: kp.array[int], out: kp.array2d[int]):
        i = kp.tid()
        out[0, i] = kp.where(i + 1 < len(x), x[i + 1], 0) + kp.where(i < 8, 2 * x[i + 1], 0)
        out[1, i] = kp.where(i != 0, 8 // i, 0) + kp.where(i != 0, 8 % i, 0)

    x, out = integers(9), np.zeros((2, 9), np.int32)
    launch(twice, 9, x, out)
    assert_same(out, [[*(3 * x[1:]), 0], [0, *(8 // i + 8 % i for i in range(1, 9))]])


def test_an_unused_where_still_guards_its_arms():
    @kp.kernel
    def unused(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        _following = kp.where(i + 1 < len(x), x[i + 1], 0)
        out[i] = x[i]

    x, out = integers(9), np.zeros(9, np.int32)
    launch(unused, 9, x, out)
    assert_same(out, x)


def test_a_load_does_not_follow_nested_wheres_past_a_store():
    @kp.kernel
    def overwrite(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        old, total = x[i], 0
        for k in range(len(x)):
            total += kp.where(k == i, old, 0)
        x[i] = 1000
        out[i] = kp.where(i >= len(x), 0, total)

    x, out = integers(9), np.zeros(9, np.int32)
    launch(overwrite, 9, x.copy(), out)
    assert_same(out, x)


def test_where_does_not_check_a_load_in_the_arm_it_does_not_choose():
    @kp.kernel
    def neighbours(x: kp.array[float], far: int, out: kp.array2d[float]):
        i = kp.tid()
        out[0, i] = kp.where(i + 1 < x.shape[0], x[i + 1], 0.5)
        out[1, i] = kp.where(i + 2 >= x.shape[0], 0.5, 2.0 * x[i + 2] + 1.0)
        out[2, i] = kp.where(far < x.shape[0], x[far], x[i])

    for n in SIZES:
        x, out = integers(n, 1, 99, np.float32), np.zeros((3, n), np.float32)
        launch(neighbours, n, x, 2_000_000_000, out)
        assert_same(out[0], np.append(x, 0.5)[1:])
        assert_same(out[1], np.append(2 * x + 1, [0.5, 0.5])[2:])
        assert_same(out[2], x)


def test_name_from_a_branch_not_taken_reads_as_zero():
    @kp.kernel
    def leak(x: kp.array[float], trips: int, out: kp.array2d[float]):
        i = kp.tid()
        if x[i] > 0.0:
            positive = x[i]
        for _ in range(trips):
            looped = x[i]
        out[0, i] = positive
        out[1, i] = looped

    for n in SIZES:
        x, out = integers(n, dtype=np.float32), np.ones((2, n), np.float32)
        launch(leak, n, x, 0, out)
        assert_same(out, [np.maximum(x, 0), np.zeros(n)])


def test_array_is_true_unless_it_is_none():
    @kp.kernel
    def optional(weights: kp.array[float], out: kp.array[float]):
        i = kp.tid()
        out[i] = 1.0
        if weights:
            out[i] = weights[i]

    weights, out = integers(17, dtype=np.float32), np.zeros(17, np.float32)
    launch(optional, 17, None, out)
    assert_same(out, 1)
    launch(optional, 17, weights, out)
    assert_same(out, weights)
