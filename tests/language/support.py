"""Sizes, edge values and comparisons shared by the language tests."""

import itertools
import math

import numpy as np

import kernpkg as kp

from .moving import moved_to

# Either side of every vector width and its multiples.
SIZES = (1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65, 1000)
# Enough threads that the launch is shared between cores, and a multiple of no vector width.
MANY = 200_003

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float32", "float64")

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


def contenders():
    """Many threads, for a test in which they all spin on one address. A GPU has all of MANY
    running at once, so that would take quadratic time."""
    return MANY if kp.get_device().is_cpu else 2003


def launch(kernel, dim, *arguments):
    """Runs a kernel on NumPy arrays and scalars, on the current device, which `target` sets."""
    device = kp.get_device()
    with moved_to(device, arguments) as inputs:
        kp.launch(kernel, dim=dim, inputs=inputs, device=device)
        kp.synchronize_device(device)


def define(source, **names):
    """Executes generated source, which sees `kp`, `math` and `names`, and returns its globals."""
    namespace = {"__name__": "generated", "kp": kp, "math": math, **names}
    kp.exec_source(source, namespace)
    return namespace


def evaluate(expressions, result_type, **operands):
    """Each expression's value for each element of the operands, from one kernel.

    An operand is an array, read at the thread's index, or a NumPy scalar that all threads share.
    """
    parameters, body = [], ["i = kp.tid()"]
    for name, operand in operands.items():
        if operand.ndim:
            parameters.append(f"{name}_all: kp.array[kp.{operand.dtype.name}]")
            body.append(f"{name} = {name}_all[i]")
        else:
            parameters.append(f"{name}: kp.{operand.dtype.name}")
    parameters.append(f"out: kp.array2d[kp.{result_type}]")
    body += [f"out[{row}, i] = {expression}" for row, expression in enumerate(expressions)]
    source = f"@kp.kernel\ndef expressions({', '.join(parameters)}):\n    " + "\n    ".join(body)

    count = max((operand.size for operand in operands.values()), default=1)
    out = np.zeros((len(expressions), count), result_type)
    launch(define(source)["expressions"], count, *operands.values(), out)
    return dict(zip(expressions, out, strict=True))


def check_expressions(expected, result_type, **operands):
    """Requires each expression, a key of `expected`, to give exactly its value there."""
    for expression, actual in evaluate(expected, result_type, **operands).items():
        assert_same(actual, expected[expression], expression, **operands)


def assert_same(actual, expected, label="result", **operands):
    """Exact equality in `actual`'s type. NaNs are all alike, but the two zeros differ."""
    if isinstance(expected, np.ndarray):
        expected = expected.astype(actual.dtype)
    expected = np.broadcast_to(np.array(expected, actual.dtype), actual.shape)
    same = actual == expected
    if actual.dtype.kind == "f":
        same &= np.signbit(actual) == np.signbit(expected)
        same |= np.isnan(actual) & np.isnan(expected)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        given = "".join(f", {name}={x[at] if x.ndim else x}" for name, x in operands.items())
        raise AssertionError(
            f"{label} is {actual[at]}, not {expected[at]}, at {at} of {actual.shape}{given}"
            f" ({np.count_nonzero(~same)} differ)"
        )


def integers(shape, low=-100, high=100, dtype=np.int32, seed=0):
    """Reproducible whole numbers in [low, high). As floats, their sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def edge_values(type_name):
    """The values of a type at which arithmetic goes wrong, and a few ordinary ones."""
    if type_name in FLOATS:
        limits = np.finfo(type_name)
        whole = 2.0**limits.nmant  # from here on every value is an integer
        values = [0.0, limits.smallest_subnormal, limits.tiny, 0.1, 0.5 - limits.epsneg / 2, 0.5]
        values += [1.0, 1.25, 1.5, 2.0, 2.5, 3.5, 7.5, whole - 0.5, whole + 1, 3e9, 1e19]
        values += [limits.max, math.inf]
        return np.array([*values, *(-x for x in values), math.nan], type_name)
    limits = np.iinfo(type_name)
    values = {0, 1, 2, 3, 7, 8, 31, 32, 33, 64, 100, limits.max // 3, limits.max // 2 + 1}
    values |= {-x for x in values} | {limits.min, limits.min + 1, limits.max - 1, limits.max}
    return np.array(sorted(x for x in values if x >= limits.min), type_name)


def combinations(*arrays):
    """One array per argument, which together hold every combination of their elements."""
    return [grid.ravel() for grid in np.meshgrid(*arrays, indexing="ij")]


def wrap(value, type_name="int32"):
    """A Python integer reduced into a type's range, as overflow does."""
    limits = np.iinfo(type_name)
    return (value - limits.min) % 2**limits.bits + limits.min


def exactly(function, *operands):
    """`function` of each element as Python integers, wrapped into the first operand's type."""
    columns = (x.tolist() for x in np.broadcast_arrays(*operands))
    rows = zip(*columns, strict=True)
    return [wrap(value, operands[0].dtype) for value in itertools.starmap(function, rows)]


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def truncated_remainder(a, b):
    return a - b * truncated_quotient(a, b)
