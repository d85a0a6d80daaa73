"""Our own formulas for float32 functions, which vectors use on a CPU with FMA."""

import numpy as np
import pytest

from .support import assert_same, combinations, edge_values, evaluate

pytestmark = pytest.mark.cpu_only

# The reference, and the bound in ULPs that tools/ulps.py finds, rounded up. It cannot try atan2.
FUNCTIONS = {
    "kp.exp(a)": (np.exp, 1.1),
    "kp.log(a)": (np.log, 1.3),
    "kp.log2(a)": (np.log2, 2.2),
    "kp.sin(a)": (np.sin, 1.6),
    "kp.cos(a)": (np.cos, 1.6),
    "kp.tanh(a)": (np.tanh, 2.7),
    "kp.asin(a)": (lambda x: np.arcsin(np.clip(x, -1, 1)), 2.4),
    "kp.acos(a)": (lambda x: np.arccos(np.clip(x, -1, 1)), 1.3),
    "kp.atan(a)": (np.arctan, 2.2),
    "kp.atan2(a, 0.75)": (lambda x: np.arctan2(x, 0.75), 3),
}
EDGES = edge_values("float32")
ORDINARY = np.random.default_rng(0).uniform(0.01, 3, 500).astype(np.float32)
MIXED = np.concatenate([ORDINARY, -ORDINARY, EDGES])


def assert_all_same(actual, expected):
    for (expression, values), wanted in zip(actual.items(), expected, strict=True):
        assert_same(values, wanted, expression)


def test_accuracy_across_all_floats(target):
    """The C library, which other targets and rare operands use, promises only 4 ULPs."""
    a = np.arange(0, 2**32, 20_011).astype(np.uint32).view(np.float32)
    a = a[np.isfinite(a)]
    is_ours = (abs(a) >= 2.0**-126) & (abs(a) <= 2**17) & (target.startswith("avx"))
    is_ours &= target.endswith("vector")
    for expression, actual in evaluate(FUNCTIONS, "float32", a=a).items():
        reference, bound = FUNCTIONS[expression]
        with np.errstate(all="ignore"):
            exact = reference(a.astype(np.float64))
            rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        assert_same(actual[~finite], rounded[~finite], expression)
        ulps = abs(actual[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))
        assert (ulps <= np.where(is_ours[finite], bound, 4)).all(), expression


def test_zeros_infinities_and_subnormals():
    a = np.array([0, -0.0, 1e-45, -1e-45, 1e-39, np.inf, -np.inf, np.nan], np.float32)
    exact = [name for name in FUNCTIONS if "log" not in name and "atan2" not in name]
    for expression, actual in evaluate(exact, "float32", a=a).items():
        with np.errstate(all="ignore"):
            assert_same(actual, FUNCTIONS[expression][0](a.astype(np.float64)), expression, a=a)


def test_angles_along_the_axes():
    ends = np.array([0, -0.0, np.inf, -np.inf, np.nan], np.float32)
    a, b = combinations(ends, np.append(ends, np.float32([2, -2])))
    a, b = np.append(a, b), np.append(b, a)
    (actual,) = evaluate(["kp.atan2(a, b)"], "float32", a=a, b=b).values()
    assert_same(actual, np.arctan2(a.astype(np.float64), b.astype(np.float64)), a=a, b=b)


def test_a_lane_does_not_depend_on_a_rare_neighbour():
    alone = evaluate(FUNCTIONS, "float32", a=ORDINARY)
    a = np.stack([ORDINARY, np.resize(EDGES, ORDINARY.size)], axis=1).ravel()
    among_edges = evaluate(FUNCTIONS, "float32", a=a)
    assert_all_same(alone, (values[::2] for values in among_edges.values()))


def test_a_uniform_operand_gives_what_a_varying_one_does():
    a = MIXED[::25]
    varying = np.array(list(evaluate(FUNCTIONS, "float32", a=a).values()))
    for k, value in enumerate(a):
        assert_all_same(evaluate(FUNCTIONS, "float32", a=value), varying[:, k])


def test_many_uses_give_what_few_do():
    """So many share a routine for each function."""
    operands = {name: np.roll(MIXED, shift) for shift, name in enumerate("abcd")}
    many = [text.replace("(a", f"({name}") for name in operands for text in FUNCTIONS]
    few = evaluate(FUNCTIONS, "float32", a=MIXED).values()
    expected = (np.roll(values, shift) for shift in range(len(operands)) for values in few)
    assert_all_same(evaluate(many, "float32", **operands), expected)
