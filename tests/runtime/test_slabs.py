"""Reductions that follow the thread's first index run in place, in slabs that never meet."""

import random

import numpy as np
import pytest

import kernpkg as kp
from kernpkg import _core
from language.support import define

ROWS = 100


def scatter(*indices, loop="for _ in range(1):"):
    updates = "".join(f"\n        a[{index}, j] += 1" for index in indices)
    header = "@kp.kernel\ndef k(a: kp.array2d[int], data: kp.array[int], n: int, r: int):"
    return define(f"{header}\n    i, j = kp.tid()\n    {loop}{updates}")["k"]


def rows_updated(kernel, first, last, rows=ROWS, reach=2):
    inputs = [np.zeros((rows, 3), np.int32), np.zeros(rows, np.int32), rows, reach]
    found = _core._rows_updated(kernel, (ROWS, 3), inputs, 3 * first, 3 * last + 3)
    return found["a"][1] if found else None


@pytest.mark.parametrize(
    ("index", "at_start", "at_end"),
    [
        ("i - 1", [(0, 8), (99, 99)], [(89, 98)]),
        ("i + r", [(2, 11)], [(92, 99)]),
        ("kp.clamp(i + 3, 0, a.shape[0] - 1)", [(3, 12)], [(93, 99)]),
        ("(i + 1) % n", [(1, 10)], [(0, 0), (91, 99)]),
        ("(i - 2 + n) % n", [(0, 7), (98, 99)], [(88, 97)]),
        ("(i + 1) & 63", [(1, 10)], [(27, 36)]),
        ("n - 1 if i == 0 else i - 1", [(0, 8), (99, 99)], [(89, 98)]),
        ("kp.abs(i - 1)", [(0, 8)], [(89, 98)]),
        ("n - 1 - i", [(90, 99)], [(0, 9)]),
        ("i // 2", [(0, 4)], [(45, 49)]),
        ("2 * i + j", [(0, 20)], []),
        ("i + kp.clamp(data[i], 0, r)", [(0, 11)], [(90, 99)]),
        ("i * 1000000000", [(0, 99)], [(0, 99)]),
        ("i + data[i]", None, None),
        ("data[i]", None, None),
    ],
)
def test_rows_of_the_first_and_last_ten_threads(index, at_start, at_end):
    kernel = scatter(index)
    assert (rows_updated(kernel, 0, 9), rows_updated(kernel, 90, 99)) == (at_start, at_end)


@pytest.mark.parametrize(
    ("loop", "rows"),
    [
        ("for d in range(-r, r + 1):", (38, 51)),
        ("for d in range(r, -1, -1):", (40, 51)),
        ("for d in range(-20, 20):", (20, 68)),
        ("for d in range(data[i]):", (0, 99)),
    ],
)
def test_rows_in_a_loop(loop, rows):
    assert rows_updated(scatter("i + d", loop=loop), 40, 49) == [rows]


def test_the_axis_is_the_one_that_follows_the_thread():
    @kp.kernel
    def k(a: kp.array2d[int]):
        i = kp.tid()
        a[0, i] += 1
        a[1, i + 1] += 1

    assert _core._rows_updated(k, 9, [np.zeros((2, 10), np.int32)], 3, 5) == {"a": (1, [(3, 5)])}


def test_an_index_too_long_to_follow_leaves_room_for_other_arrays():
    body = "".join(f"\n    a[i * {k} + {k}] += 1" for k in range(2, 80))
    source = "@kp.kernel\ndef k(a: kp.array[int], b: kp.array[int]):\n    i = kp.tid()"
    kernel = define(f"{source}{body}\n    b[i + 1] += 1")["k"]
    assert _core._rows_updated(kernel, 9, [*np.zeros((2, 10), np.int32)], 0, 2) == {
        "b": (0, [(1, 2)])
    }


def random_index(choose, depth):
    """As source for a kernel, and for NumPy."""
    if depth == 0:
        leaf = choose(["i", "i", "i", "j", "n", "r", "data[i]", *"1 2 7 -3 64 2147483600".split()])
        return (leaf, leaf) if leaf[0].isalpha() else (f"int({leaf})", f"np.int32({leaf})")
    operands = [random_index(choose, choose([0, depth - 1])) for _ in range(4)]
    divisor, bits = choose(["n", "3", "8"]), choose("0135")
    forms = choose(
        [
            *(f"{{0}} {symbol} {{1}}" for symbol in "++--*&|^"),
            *(f"{{0}} {symbol} {bits}" for symbol in ("<<", ">>", "&")),
            *("-{0}", f"{{0}} // {divisor}"),
            (f"{{0}} % {divisor}", f"np.fmod({{0}}, {divisor})"),
            (f"{{0}} / {divisor}", f"({{0}} - np.fmod({{0}}, {divisor})) // {divisor}"),
            ("{0} % ({1} | 1)", "np.fmod({0}.astype(np.int64), {1} | 1).astype(np.int32)"),
            ("kp.min({0}, {1})", "np.minimum({0}, {1})"),
            ("kp.max({0}, {1})", "np.maximum({0}, {1})"),
            ("kp.abs({0})", "np.abs({0})"),
            *(
                (f"int(kp.{name}({{0}}))", f"{{0}}.astype(np.{name}).astype(np.int32)")
                for name in ("int8", "uint8", "uint32", "int64")
            ),
            *(
                (f"{{2}} if {test} else {{3}}", f"np.where({same}, {{2}}, {{3}})")
                for test, same in [
                    *((f"{{0}} {symbol} {{1}}",) * 2 for symbol in ("<", "<=", "==", "!=")),
                    ("{0} < {1} and {1} < n", "({0} < {1}) & ({1} < n)"),
                    ("{0} < {1} or not {1} < n", "({0} < {1}) | ~({1} < n)"),
                ]
            ),
        ]
    )
    forms = (forms, forms) if isinstance(forms, str) else forms
    return tuple(f"({forms[k].format(*(each[k] for each in operands))})" for k in range(2))


def test_random_indices_never_leave_their_rows():
    choose, narrowed = random.Random(0).choice, 0
    for _ in range(500):
        index, same = random_index(choose, choose([1, 2, 3, 4]))
        kernel = scatter(index, "i + 1000")
        for first, count, rows in [(0, 3, 100), (40, 9, 64), (93, 7, 100), (0, 60, 300)]:
            found = rows_updated(kernel, first, first + count - 1, rows)
            if found is None:
                break
            i, j = np.indices((count, 3), np.int32).reshape(2, -1)
            data = np.random.default_rng(0).integers(-300, 300, ROWS, np.int32)
            names = {"i": i + first, "j": j, "n": np.int32(rows), "r": np.int32(2), "data": data}
            with np.errstate(over="ignore"):
                indices = np.ravel(eval(same, {"np": np, **names}))
            touched = set(indices[(indices >= -rows) & (indices < rows)] % rows)
            allowed = {row for low, high in found for row in range(low, high + 1)}
            assert touched <= allowed, index
            narrowed += 0 < len(allowed) < rows / 2
    assert narrowed > 200


STENCILS = {
    "clamped": (["kp.max(i - 1, 0)", "kp.min(i + 1, n - 1)"], lambda i, n: [i - 1, i + 1], "clip"),
    "wrapped": (["i - 2", "(i + r) % n"], lambda i, n: [i - 2, i + 2], "wrap"),
    "one row": (["i", "kp.min(i, n)"], lambda i, n: [i, i], "clip"),
    "coarser": (["i // 2", "(i + 1) // 2"], lambda i, n: [i // 2, (i + 1) // 2], "clip"),
    "far": (["i % n", "(i + n // 2) % n"], lambda i, n: [i, i + n // 2], "wrap"),
    "gathered": (["i % 5", "kp.min(i, 9)"], lambda i, n: [i % 5, np.minimum(i, 9)], "clip"),
}


@pytest.mark.parametrize("name", STENCILS)
def test_every_update_counts(name):
    indices, expected_rows, mode = STENCILS[name]
    kernel = scatter(*indices)
    for rows, columns in [(1001, 300), (4, 70_000), (7, 50_000), (100_000, 2)]:
        expected = np.zeros(rows, np.int32)
        for each in expected_rows(np.arange(rows), rows):
            np.add.at(expected, np.arange(rows).take(each, mode=mode), 3)
        for a in (np.zeros((rows, columns), np.int32), np.zeros((columns, rows), np.int32).T[::-1]):
            for _ in range(3):  # the later ones are scheduled from the times of the earlier
                kp.launch(kernel, a.shape, [a, expected, rows, 2])
            assert (a == expected[:, None]).all()


def test_rows_that_share_their_memory_all_count():
    row = np.zeros(500, np.int32)
    a = np.lib.stride_tricks.as_strided(row, (2000, 500), (0, 4))
    kp.launch(scatter("i", "i - 1"), a.shape, [a, row[:0], 0, 0])
    assert (row == 4000).all()


def test_slabs_beside_buffers_and_a_total():
    @kp.kernel
    def k(
        near: kp.array[int], anywhere: kp.array[int], folded: kp.array[int], total: kp.array[int]
    ):
        i = kp.tid()
        near[i] += 1
        near[i - 1] += 1
        anywhere[i ^ 5] += 1
        folded[i % 10_000] += 1
        total[0] += 1

    count = 1_000_000
    arrays = [np.zeros(length, np.int32) for length in (count, count, 10_000, 1)]
    for _ in range(3):
        kp.launch(k, count, arrays)
    assert [set(a.tolist()) for a in arrays] == [{6}, {3}, {300}, {3 * count}]


def test_a_stencil_updates_the_array_itself():
    """Ones that gathered in a buffer would move 2**24, which each alone is too small to do."""

    @kp.kernel
    def spread(a: kp.array2d[float]):
        i, j = kp.tid()
        a[i, j] += 1.0
        a[i - 1, j] += 1.0

    a = np.full((1000, 1000), 2**24, np.float32)
    for _ in range(20):
        kp.launch(spread, a.shape, [a])
    assert (a == 2**24).all()


def test_a_fault_in_one_slab_is_raised():
    a = np.zeros((1000, 1000), np.int32)
    with pytest.raises(IndexError, match="1000"):
        kp.launch(scatter("i", "i + 1"), a.shape, [a, a[0, :0], 0, 0])


@kp.struct
class Shape:
    width: int
    height: int


@kp.func
def sample(u: kp.array[float], shape: Shape, x: int, y: int):
    return u[kp.clamp(y, 0, shape.height - 1) * shape.width + kp.clamp(x, 0, shape.width - 1)]


def test_a_flattened_grid_with_its_shape_in_a_struct():
    @kp.kernel
    def k(shape: Shape, a: kp.array[int]):
        x, y = kp.tid() % shape.width, kp.tid() // shape.width
        a[kp.min(y + 1, shape.height - 1) * shape.width + x] += 1

    inputs = [Shape(10, 8), np.zeros(80, np.int32)]
    assert _core._rows_updated(k, 80, inputs, 20, 40) == {"a": (0, [(30, 49)])}
    assert [note.kind for note in k.explain().find("atomic")] == ["slabs"]


def test_the_adjoint_of_a_stencil():
    @kp.kernel
    def around(shape: Shape, u: kp.array[float], out: kp.array[float]):
        x, y = kp.tid() % shape.width, kp.tid() // shape.width
        out[kp.tid()] = sample(u, shape, x - 1, y) + 2.0 * sample(u, shape, x, y + 1)

    assert {note.kind for note in around.explain().find("adjoint")} == {"adds_slabs"}
    seed = np.random.default_rng(0).integers(0, 9, (701, 603)).astype(np.float32)
    y, x = np.indices(seed.shape)
    expected = np.zeros_like(seed)
    np.add.at(expected, (y, np.maximum(x - 1, 0)), seed)
    np.add.at(expected, (np.minimum(y + 1, 700), x), 2 * seed)
    u, out = (kp.zeros(seed.size, float, requires_grad=True) for _ in range(2))
    with kp.Tape() as tape:
        kp.launch(around, seed.size, [Shape(603, 701), u, out])
    for _ in range(3):
        tape.backward(grads={out: kp.array(seed.ravel())})
    np.testing.assert_array_equal(u.grad.numpy(), 3 * expected.ravel())
