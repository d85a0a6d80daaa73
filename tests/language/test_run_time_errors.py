"""A kernel that goes wrong raises, says where, touches nothing else, and can be launched again."""

import contextlib
import linecache
import logging.handlers
import re

import numpy as np
import pytest

import kernpkg as kp

from .support import FLOATS, INTEGERS, MANY, SIZES, assert_same, contenders, integers, launch


@contextlib.contextmanager
def fails(kind, source, *words):
    """Requires an error that names and quotes a line of this file, in which `source` appears."""
    with pytest.raises(kind) as caught:
        yield
    error = caught.value
    assert isinstance(error, kp.Error)
    assert error.filename == __file__
    assert source in linecache.getline(__file__, error.lineno)
    for word in (source, *words):
        assert word in str(error)


@kp.kernel
def gather(x: kp.array[int], index: kp.array[int], out: kp.array[int]):
    i = kp.tid()
    out[i] = x[index[i]]


@kp.kernel
def scatter(index: kp.array[int], out: kp.array[int]):
    out[index[kp.tid()]] = 1


@kp.kernel
def count(index: kp.array[int], out: kp.array[int]):
    out[index[kp.tid()]] += 1


def test_index_error_gives_kernel_index_and_shape():
    @kp.kernel
    def stray(x: kp.array2d[float], out: kp.array[float]):
        i = kp.tid()
        out[i] = x[1, 1000 * (i // 20) + 234]

    with fails(IndexError, "x[1, 1000", "stray", "1234", "(3, 567)"):
        launch(stray, 21, np.zeros((3, 567), np.float32), np.zeros(21, np.float32))


@pytest.mark.parametrize("bad", [10, -11, 2**31 - 1, -(2**31)])
def test_one_bad_index_in_any_lane(bad):
    x = np.arange(10, dtype=np.int32)
    for n in (*SIZES, MANY):
        for at in {0, n // 2, n - 1}:
            index, out = integers(n, -10, 10), np.zeros(n, np.int32)
            good, index[at] = index[at], bad
            with fails(IndexError, "x[index[i]]", str(bad)):
                launch(gather, n, x, index, out)
            for kernel in (scatter, count):
                padded = np.zeros(30, np.int32)
                with fails(IndexError, "out[index[kp.tid()]]", str(bad)):
                    launch(kernel, n, index, padded[10:20])
                assert not padded[:10].any() and not padded[20:].any()

            index[at] = good
            launch(gather, n, x, index, out)
            assert_same(out, x[index])


def test_failed_launch_leaves_no_deferred_sums_for_the_next():
    index = integers(MANY, 0, 10)
    with pytest.raises(IndexError):
        launch(count, MANY + 1, index, np.zeros(10, np.int32))
    out = np.zeros(10, np.int32)
    launch(count, MANY, index, out)
    assert_same(out, np.bincount(index))


def test_launch_one_longer_than_the_array():
    @kp.kernel
    def fill(out: kp.array2d[int]):
        i, j = kp.tid()
        out[i, j] = 1

    for n in (0, *SIZES):
        for shape in [(3, n + 1), (4, max(n, 1))]:
            padded = np.zeros((4, n + 70), np.int32)
            with fails(IndexError, "out[i, j]"):
                launch(fill, shape, padded[:3, :n])
            assert not padded[3].any() and not padded[:, n:].any()


def test_uniform_index_and_row_view():
    @kp.kernel
    def pick(x: kp.array2d[int], row: int, column: int, slot: int, out: kp.array[int]):
        line = x[row]
        value = line[column]
        kp.atomic_add(out, slot, value)

    x, out = np.ones((3, 4), np.int32), np.zeros(2, np.int32)
    with fails(IndexError, "x[row]"):
        launch(pick, 17, x, 3, 0, 0, out)
    with fails(IndexError, "line[column]"):
        launch(pick, 17, x, 0, 4, 0, out)
    with fails(IndexError, "atomic_add(out, slot"):
        launch(pick, 17, x, 0, 0, 2, out)
    launch(pick, 17, x, -3, -4, -1, out)
    assert_same(out, [0, 17])


@pytest.mark.parametrize(
    ("type_name", "bad"),
    [("int64", 2**32), ("int64", -(2**32)), ("uint32", 2**32 - 1), ("uint64", 2**64 - 1)],
)
def test_wide_index_is_not_truncated_into_range(type_name, bad):
    index_type = getattr(kp, type_name)

    @kp.kernel
    def look_up(index: kp.array[index_type], out: kp.array[int]):
        out[index[kp.tid()]] = 1

    with fails(IndexError, "out[index"):
        launch(look_up, 3, np.array([0, bad, 1], type_name), np.zeros(4, np.int32))


def test_loop_that_runs_past_the_end():
    @kp.func
    def total(x: kp.array[int], trips: int):
        result = 0
        for k in range(trips):
            result += x[k]
        return result

    @kp.kernel
    def sums(x: kp.array[int], trips: int, out: kp.array[int]):
        out[kp.tid()] = total(x, trips)

    x, out = np.ones(50, np.int32), np.zeros(17, np.int32)
    with fails(IndexError, "result += x[k]", "50"):
        launch(sums, 17, x, 51, out)
    launch(sums, 17, x, 50, out)
    assert_same(out, 50)


def test_each_lane_is_checked_against_its_own_array():
    @kp.kernel
    def either(long: kp.array[int], short: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        chosen = short if i % 8 == 3 else long
        out[i] = chosen[i]

    long, short, out = np.ones(40, np.int32), np.ones(4, np.int32), np.zeros(40, np.int32)
    launch(either, 11, long, short, out)
    with fails(IndexError, "chosen[i]", "11", "(4,)"):
        launch(either, 12, long, short, out)


def test_where_checks_the_arm_that_it_chooses():
    @kp.kernel
    def ahead(x: kp.array[int], out: kp.array[int]):
        i = kp.tid()
        out[i] = kp.where(i > 2, x[i + 1], 0)

    with fails(IndexError, "x[i + 1]"):
        launch(ahead, 17, np.zeros(17, np.int32), np.zeros(17, np.int32))


def test_error_ends_threads_that_would_loop_for_ever():
    @kp.kernel
    def wait(flag: kp.array[int], out: kp.array[int]):
        if kp.tid() == 0:
            out[5] = 1
        while kp.atomic_add(flag, 0, 0) == 0:
            pass

    with fails(IndexError, "out[5]"):
        launch(wait, contenders(), np.zeros(1, np.int32), np.zeros(1, np.int32))


@pytest.mark.parametrize("type_name", INTEGERS)
def test_integer_division_by_zero(type_name):
    element = getattr(kp, type_name)

    @kp.kernel
    def divide(a: kp.array[element], b: kp.array[element], c: element, out: kp.array[element]):
        i = kp.tid()
        out[i] = element(100) // a[i]
        out[i] += element(100) % b[i]
        out[i] += out[i] / c

    for n in SIZES:
        good, out = np.full(n, 7, type_name), np.zeros(n, type_name)
        bad = good.copy()
        bad[-1] = 0
        with fails(ZeroDivisionError, "// a[i]", "divide"):
            launch(divide, n, bad, good, 2, out)
        with fails(ZeroDivisionError, "% b[i]"):
            launch(divide, n, good, bad, 2, out)
        with fails(ZeroDivisionError, "/ c"):
            launch(divide, n, good, good, 0, out)
        launch(divide, n, good, good, 2, out)
        assert_same(out, 24)


def test_range_with_a_step_of_zero():
    @kp.kernel
    def walk(step: kp.array[int], out: kp.array[int]):
        for _ in range(0, 6, step[kp.tid()]):
            out[kp.tid()] += 1

    with fails(ValueError, "range(0, 6", "step"):
        launch(walk, 17, np.arange(-16, 1, dtype=np.int32), np.zeros(17, np.int32))


def test_function_that_runs_off_its_end():
    @kp.func
    def partial(x: int):
        if x < 20:
            return x

    @kp.kernel
    def call(out: kp.array[int]):
        out[kp.tid()] = partial(kp.tid())

    out = np.zeros(21, np.int32)
    launch(call, 20, out)
    assert_same(out[:20], np.arange(20))
    with pytest.raises(kp.Error, match="partial"):
        launch(call, 21, out)


def test_assert_is_checked_only_in_debug_mode():
    @kp.kernel
    def checked(x: kp.array[int]):
        i = kp.tid()
        if x[i] != -1:
            assert x[i] >= 0, "must not be negative: 100%"
        x[i] = 1

    launch(checked, 17, np.full(17, -5, np.int32))
    kp.config.mode = "debug"
    for n in SIZES:
        x = np.arange(n, dtype=np.int32) - 1
        launch(checked, n, x)
        assert_same(x, 1)
        x[-1] = -5
        with fails(AssertionError, "assert x[i] >= 0", "must not be negative: 100%"):
            launch(checked, n, x)


@pytest.mark.parametrize("type_name", FLOATS)
def test_verify_fp(type_name):
    element = getattr(kp, type_name)

    @kp.kernel
    def invert(x: kp.array[element], skip: int, out: kp.array[element], total: kp.array[element]):
        i = kp.tid()
        if i != skip:
            value = x[i]
            out[i] = 1.0 / value
            total[0] += 1.0 / (value - 2.0)

    out, total = np.zeros(1000, type_name), np.zeros(1, type_name)
    launch(invert, 1, np.zeros(1, type_name), -1, out, total)
    assert out[0] == np.inf

    kp.config.verify_fp = True
    culprits = [(np.nan, "value = x[i]"), (-np.inf, "value = x[i]"), (0, "out[i]"), (2, "total[0]")]
    for n in SIZES:
        for value, source in culprits:
            x, total = np.ones(n, type_name), np.zeros(1, type_name)
            x[-1] = value
            launch(invert, n, x, n - 1, out, total)
            assert total[0] == 1 - n
            with fails(FloatingPointError, source):
                launch(invert, n, x, -1, out, total)


@pytest.fixture
def log():
    """The records that kernpkg logs during the test."""
    handler = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("kernpkg").addHandler(handler)
    yield handler.buffer
    logging.getLogger("kernpkg").removeHandler(handler)


def test_warn_skips_the_access_and_a_load_reads_zero(log):
    kp.config.check_out_of_bound = "warn"

    @kp.kernel
    def lenient(x: kp.array[int], out: kp.array2d[int], counts: kp.array[int]):
        i = kp.tid()
        out[0, i] = x[i + 2] + x[5000]
        out[1, i + 2] = 7
        counts[i - 3] += 1

    for n in SIZES:
        x = np.arange(1, n + 1, dtype=np.int32)
        out, counts = np.full((2, n + 70), -1, np.int32), np.zeros(9, np.int32)
        launch(lenient, n, x, out[:, :n], counts[4:5])
        assert_same(out[0, :n], np.append(x, [0, 0])[2:])
        assert_same(out[1, :n], np.where(np.arange(n) < 2, -1, 7))
        assert_same(out[:, n:], -1)
        assert_same(counts, np.eye(9)[4] * np.isin([2, 3], range(n)).sum())

    assert 1 <= len(log) <= len(SIZES)
    assert log[0].levelno == logging.WARNING
    assert re.search(r"test_run_time_errors\.py.*lenient", log[0].getMessage(), re.DOTALL)


def test_results_are_the_same_without_checks():
    kp.config.check_out_of_bound = False
    for n in SIZES:
        x, index, out = integers(10), integers(n, -10, 10), np.zeros(n, np.int32)
        launch(gather, n, x, index, out)
        assert_same(out, x[index])
