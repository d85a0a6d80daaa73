"""`@func`: arguments, results, and calls from lanes that have diverged."""

import numpy as np
import pytest

import kernpkg as kp

from .support import SIZES, assert_same, define, integers, launch


@kp.func
def affine(x: float, scale: float = 2.0, shift: float = 1):
    return x * scale + shift


def test_defaults_and_keywords():
    @kp.kernel
    def calls(x: kp.array[float], out: kp.array2d[float]):
        i = kp.tid()
        out[0, i] = affine(x[i])
        out[1, i] = affine(x[i], 3)
        out[2, i] = affine(x[i], shift=5.0)
        out[3, i] = affine(shift=x[i], x=4.0, scale=affine(x[i]))

    x, out = integers(33, dtype=np.float32), np.zeros((4, 33), np.float32)
    launch(calls, 33, x, out)
    assert_same(out, [2 * x + 1, 3 * x + 1, 2 * x + 5, 4 * (2 * x + 1) + x])


def test_several_results_of_different_types():
    @kp.func
    def split(x: kp.float64) -> tuple[int, kp.float64, bool]:
        if x < 0.0:
            return 0, 0.1, False
        return int(x), kp.frac(x), True

    @kp.kernel
    def calls(x: kp.array[kp.float64], out: kp.array2d[kp.float64]):
        i = kp.tid()
        whole, fraction, valid = split(x[i])
        out[0, i], out[1, i], out[2, i] = kp.float64(whole), fraction, kp.float64(valid)

    for n in SIZES:
        x, out = integers(n, seed=n) / 8, np.zeros((3, n))
        launch(calls, n, x, out)
        assert_same(out, np.where(x < 0, [[0], [0.1], [0]], [*divmod(x, 1), np.ones(n)]))


def test_scalars_are_passed_by_value_and_arrays_by_reference():
    @kp.func
    def fill(row: kp.array[int], value: int):
        for k in range(row.shape[0]):
            if value % 5 == 0:
                return
            row[k] = value
            value += 1

    @kp.kernel
    def calls(out: kp.array2d[int], after: kp.array[int]):
        i = kp.tid()
        fill(out[i], i)
        after[i] = i

    for n in SIZES:
        out, after = np.zeros((n, 3), np.int32), np.zeros(n, np.int32)
        launch(calls, n, out, after)
        values = np.arange(n)[:, None] + np.arange(3)
        assert_same(out, values * np.cumprod(values % 5 != 0, axis=1))
        assert_same(after, np.arange(n))


def test_function_returns_an_array():
    @kp.func
    def pick(a: kp.array[int], b: kp.array[int], first: bool):
        if first:
            return a
        return b

    @kp.kernel
    def calls(a: kp.array[int], b: kp.array[int]):
        i = kp.tid()
        pick(a, b, i % 3 == 0)[i] = 1

    for n in SIZES:
        a, b = np.zeros(n, np.int32), np.zeros(n, np.int32)
        launch(calls, n, a, b)
        assert_same(a, np.arange(n) % 3 == 0)
        assert_same(b, np.arange(n) % 3 != 0)


def test_return_in_a_loop_leaves_only_the_function():
    @kp.func
    def smallest_factor(x: int):
        for k in range(2, x):
            if x % k == 0:
                return k
        return x

    @kp.kernel
    def count_factors(out: kp.array[int]):
        i = kp.tid()
        rest = i + 1
        while rest > 1:
            rest //= smallest_factor(rest)
            out[i] += 1

    expected = np.zeros(1001, np.int32)
    for k in range(2, 1001):
        expected[k] = 1 + expected[k // next(d for d in range(2, k + 1) if k % d == 0)]
    for n in SIZES:
        out = np.zeros(n, np.int32)
        launch(count_factors, n, out)
        assert_same(out, expected[1 : n + 1])


# Too long to be inlined at several sites, so it stays a call that takes a mask.
ROUNDS = "".join(
    f"    h = (h * {2 * k + 3} + table[(h >> {k % 7}) & 15]) & 0xFFFF\n"
    f"    if h % 61 == {k}:\n"
    f"        return h, {k}\n"
    for k in range(40)
)
LARGE = f"""
@kp.func
def scramble(h: int, divisor: int, table: kp.array[int], calls: kp.array[int], i: int):
    calls[i] += 1
    h += 1000 // divisor
{ROUNDS}
    return h, -1

@kp.kernel
def callers(x: kp.array[int], u: int, table: kp.array[int], calls: kp.array[int]):
    i = kp.tid()
    value, rounds = scramble(u, 7, table, calls, i)
    if x[i] != 0:
        value, rounds = scramble(value, x[i], table, calls, i)
    for k in range(x[i] & 3):
        if rounds == -1 and k == 1:
            break
        value, rounds = scramble(value + i, u, table, calls, i)
    if u == 0 and x[i] > 1000:
        value, rounds = scramble(0, u, table, calls, -5000)
    x[i] = value * 100 + rounds
"""


def test_large_function_called_from_several_divergent_sites():
    class Interpreted:
        array = list
        func = kernel = staticmethod(lambda function: function)

    python = {"kp": Interpreted}
    exec(LARGE, python)
    callers = define(LARGE)["callers"]

    table = integers(16, 0, 1000)
    for n in SIZES:
        # With u = 0, no lane may reach a site that would divide by it.
        for u, x in [(3, integers(n, -3, 6, seed=n)), (0, integers(n, -3, 6) * 4)]:
            expected, expected_calls = x.tolist(), [0] * n
            for i in range(n):
                Interpreted.tid = lambda i=i: i
                python["callers"](expected, u, table.tolist(), expected_calls)
            calls = np.zeros(n, np.int32)
            launch(callers, n, x, u, table, calls)
            assert_same(x, expected)
            assert_same(calls, expected_calls)

    with pytest.raises(ZeroDivisionError):
        launch(callers, 9, np.arange(9, dtype=np.int32), 0, table, np.zeros(9, np.int32))


def test_deep_call_tree_is_not_expanded():
    """Inlining it all would make 2**24 copies of the leaf."""
    source = "@kp.func\ndef level_0(x: int):\n    return x + 1\n"
    for k in range(1, 25):
        source += f"""
@kp.func
def level_{k}(x: int):
    if (x >> {k}) & 1:
        return level_{k - 1}(x) + 1
    return level_{k - 1}(x) * 1
"""
    source += """
@kp.kernel
def top(x: kp.array[int]):
    x[kp.tid()] = level_24(x[kp.tid()])
"""
    x = integers(17, 0, 2**25)
    expected = [value + 1 + (value >> 1).bit_count() for value in x.tolist()]
    launch(define(source)["top"], 17, x)
    assert_same(x, expected)
