"""Plain, augmented and tuple assignment, and the order in which things are evaluated."""

import numpy as np

import kernpkg as kp

from .support import SIZES, assert_same, integers, launch


def test_augmented_assignment_to_variables_and_elements():
    @kp.kernel
    def update(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        value = x[i]
        value += 7
        value *= 5
        value -= 3
        value //= 2
        value **= 2
        value %= 1000
        value <<= 4
        value >>= 1
        value |= 5
        value &= 0xFFE
        value ^= 0x55
        out[i] = value
        x[i] += 7
        x[i] *= 5
        x[i] -= 3
        x[i] //= 2
        x[i] **= 2
        x[i] %= 1000
        x[i] <<= 4
        x[i] >>= 1
        x[i] |= 5
        x[i] &= 0xFFE
        x[i] ^= 0x55

    for n in SIZES:
        x, out = integers(n), np.zeros(n, np.int32)
        expected = (((((x + 7) * 5 - 3) // 2) ** 2 % 1000 << 4 >> 1 | 5) & 0xFFE) ^ 0x55
        launch(update, n, x, out)
        assert_same(out, expected)
        assert_same(x, expected)


def test_swap_of_elements():
    @kp.kernel
    def reverse(x: kp.array[int]):
        i = kp.tid()
        x[i], x[-1 - i] = x[-1 - i], x[i]

    for n in SIZES:
        x = np.arange(2 * n + 1, dtype=np.int32)
        launch(reverse, n, x)
        assert_same(x, np.arange(2 * n + 1)[::-1])


def test_swaps_under_divergence_sort():
    @kp.kernel
    def sort_three(x: kp.array2d[float]):
        i = kp.tid()
        a, b, c = x[i, 0], x[i, 1], x[i, 2]
        if a > b:
            a, b = b, a
        if c < a:
            a, b, c = c, a, b
        elif c < b:
            b, c = c, b
        x[i, 0], x[i, 1], x[i, 2] = a, b, c

    for n in SIZES:
        x = integers((n, 3), dtype=np.float32)
        expected = np.sort(x)
        launch(sort_three, n, x)
        assert_same(x, expected)


def test_tuple_targets_are_assigned_from_left_to_right():
    @kp.kernel
    def assign(out: kp.array[int]):
        k = 0
        k, out[k] = 2, 5

    out = np.zeros(3, np.int32)
    launch(assign, 1, out)
    assert_same(out, [0, 0, 5])


def test_parameter_is_each_threads_own_copy():
    @kp.kernel
    def bump(base: int, out: kp.array[int]):
        i = kp.tid()
        base += i
        out[i] = base

    for n in SIZES:
        out = np.zeros(n, np.int32)
        launch(bump, n, 100, out)
        assert_same(out, 100 + np.arange(n))


@kp.func
def increment(x: kp.array[int], i: int):
    x[i] += 1
    return x[i]


def test_operands_are_evaluated_from_left_to_right():
    @kp.kernel
    def order(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        out[i] = x[i] * 100 + increment(x, i) * 10 + x[i]

    x, out = np.full(17, 3, np.int32), np.zeros(17, np.int32)
    launch(order, 17, x, out)
    assert_same(out, 344)


def test_index_of_an_augmented_assignment_is_evaluated_once():
    @kp.kernel
    def once(cursor: kp.array[int], out: kp.array2d[int]):
        i = kp.tid()
        out[i, increment(cursor, i)] *= 5

    cursor, out = np.zeros(17, np.int32), np.ones((17, 3), np.int32)
    launch(once, 17, cursor, out)
    assert_same(cursor, 1)
    assert_same(out, [1, 5, 1])


def test_load_sees_a_store_through_another_parameter():
    @kp.kernel
    def reread(a: kp.array[int], b: kp.array[int], trips: int, out: kp.array[int]):
        i = kp.tid()
        total = a[i]
        for _ in range(trips):
            b[i] = b[i] + 1
            total += a[i]
        out[i] = total

    for n in SIZES:
        x, out = integers(n), np.zeros(n, np.int32)
        launch(reread, n, x, x.copy(), 3, out)
        assert_same(out, 4 * x)
        launch(reread, n, x, x, 3, out)
        assert_same(out, 4 * integers(n) + 6)


def test_recurrence_through_the_cells_of_a_row():
    @kp.kernel
    def running_sum(x: kp.array2d[int]):
        i = kp.tid()
        for k in range(1, x.shape[1]):
            x[i, k] += x[i, k - 1]

    for n in SIZES:
        x = integers((n, 11))
        expected = np.cumsum(x, axis=1)
        launch(running_sum, n, x)
        assert_same(x, expected)
