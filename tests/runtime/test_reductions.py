"""Scattered reductions count every update, whichever way the runtime chooses to share the array."""

import numpy as np
import pytest

import kernpkg as kp

UPDATES = 600_000
REDUCTIONS = {
    "add": (kp.atomic_add, np.add),
    "min": (kp.atomic_min, np.fmin),
    "max": (kp.atomic_max, np.fmax),
    "and": (kp.atomic_and, np.bitwise_and),
    "or": (kp.atomic_or, np.bitwise_or),
    "xor": (kp.atomic_xor, np.bitwise_xor),
}


def scatter_kernel(atomic, dtype):
    @kp.kernel
    def scatter(where: kp.array[int], values: kp.array[dtype], bins: kp.array[dtype]):
        i = kp.tid()
        atomic(bins, where[i], values[i])

    return scatter


@kp.kernel
def count_2d(rows: kp.array[int], columns: kp.array[int], bins: kp.array2d[int]):
    i = kp.tid()
    bins[rows[i], columns[i]] += 1


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [
        *((name, dtype) for name in REDUCTIONS for dtype in ("int32", "uint32", "int64", "uint64")),
        *((name, dtype) for name in ("add", "min", "max") for dtype in ("float32", "float64")),
    ],
)
def test_every_reduction_at_every_size_of_array(reduction, dtype):
    atomic, reference = REDUCTIONS[reduction]
    kernel = scatter_kernel(atomic, getattr(kp, dtype))
    random = np.random.default_rng(0)
    values = random.integers(-9, 10, UPDATES).astype(dtype)
    for size in (1, 1000, 70_001, 4_000_000):
        where = random.integers(0, size, UPDATES, dtype=np.int32)
        bins = random.integers(-5, 6, size).astype(dtype)
        expected = bins.copy()
        reference.at(expected, where, values)
        kp.launch(kernel, dim=UPDATES, inputs=[where, values, bins])
        np.testing.assert_array_equal(bins, expected)


@pytest.mark.parametrize("reduction", ["add", "min", "max"])
def test_untouched_elements_keep_their_bits(reduction):
    kernel = scatter_kernel(REDUCTIONS[reduction][0], kp.float32)
    bins = np.array([1.0, np.nan, -0.0, np.inf, -np.inf], np.float32)
    before = bins[1:].tobytes()
    zeros = np.zeros(UPDATES, np.int32)
    kp.launch(kernel, dim=UPDATES, inputs=[zeros, np.ones(UPDATES, np.float32), bins])
    assert bins[1:].tobytes() == before


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-2], lambda a: a[3:9, 1:4]],
    ids=["dense", "transposed", "reversed", "window"],
)
def test_buffers_merge_into_any_layout(view):
    whole, expected = np.zeros((2, 20, 30), np.int32)
    random = np.random.default_rng(0)
    rows, columns = (random.integers(0, n, UPDATES, dtype=np.int32) for n in view(whole).shape)
    kp.launch(count_2d, dim=UPDATES, inputs=[rows, columns, view(whole)])
    np.add.at(view(expected), (rows, columns), 1)
    np.testing.assert_array_equal(whole, expected)


def test_indices_that_name_one_element_all_count():
    @kp.kernel
    def increment(x: kp.array[int]):
        x[kp.tid()] += 1

    cell = np.zeros(1, np.int32)
    alias = np.lib.stride_tricks.as_strided(cell, (UPDATES,), (0,))
    kp.launch(increment, dim=UPDATES, inputs=[alias])
    assert cell[0] == UPDATES


def test_one_array_passed_twice_gets_both_sets_of_updates():
    @kp.kernel
    def count_twice(where: kp.array[int], a: kp.array[int], b: kp.array[int]):
        i = kp.tid()
        a[where[i]] += 1
        b[where[i]] += 2

    bins = np.zeros(4, np.int32)
    kp.launch(count_twice, dim=UPDATES, inputs=[np.arange(UPDATES, dtype=np.int32) % 4, bins, bins])
    assert (bins == 3 * UPDATES // 4).all()


def test_atomics_on_a_misaligned_array_are_refused():
    kernel = scatter_kernel(kp.atomic_add, kp.int32)
    bins = np.zeros(17, np.uint8)[1:].view(np.int32)
    ones = np.ones(4, np.int32)
    with pytest.raises(ValueError, match="`bins`.*aligned to 4 bytes"):
        kp.launch(kernel, dim=4, inputs=[ones, ones, bins])
    assert not bins.any()


@pytest.mark.parametrize(
    ("reduction", "dtype"), [("add", "int64"), ("min", "float32"), ("and", "uint32")]
)
@pytest.mark.parametrize("length", [3, 5000], ids=["in buffers", "shared"])
def test_workers_totals_reach_only_their_elements(reduction, dtype, length):
    atomic, reference = REDUCTIONS[reduction]
    element = getattr(kp, dtype)

    @kp.kernel
    def reduce(values: kp.array[element], totals: kp.array[element]):
        atomic(totals, 1, values[kp.tid()])

    values = np.full(UPDATES, 7, dtype)
    values[[0, UPDATES // 2, -1]] = 6, 5, 3
    for _ in range(5):
        whole = np.full(2 * length, 15, dtype)
        kp.launch(reduce, dim=UPDATES, inputs=[values, whole[::2]])
        assert whole[2] == reference.reduce(values, initial=15)
        assert (np.delete(whole, 2) == 15).all()
