"""A kernel that cannot be compiled says where and why, each time, and harms no other."""

import linecache
import re
import textwrap

import numpy as np
import pytest

import kernpkg as kp

from .support import define, launch

HEADER = """\
table = np.zeros(3, np.float32)
stiffness = 2.0

@kp.func
def scaled(value: float, factor: float = 2.0):
    return value * factor

@kp.func
def nothing(value: float):
    pass

@kp.func
def clear(value: kp.ref[float]):
    value = 0.0

@kp.struct
class Body:
    mass: float

@kp.kernel
def broken(x: kp.array[float], grid: kp.array2d[int], n: int, wide: kp.float64):
    i = kp.tid()
"""

# The kernel's last lines, of which the very last is at fault; the class; what the message says.
MISTAKES = [
    ("x[i] = stifness", KeyError, "stifness.*stiffness"),
    ("speed = 1.0\nx[i] = sped", KeyError, "sped.*speed"),
    ("x[i] = kp.sqrtt(1.0)", AttributeError, "sqrtt.*sqrt"),
    ("n = x.shap[0]", AttributeError, "shap.*shape"),
    ("value = 1.0\nvalue = n", TypeError, "value.*int32|int32.*value"),
    ("return 1", TypeError, "return"),
    ("x[i] = x[i] * n", RuntimeError, "float32.*int32"),
    ("x[i] = x[i] + wide", RuntimeError, "float32.*float64"),
    ("x[i] = kp.min(x[i], wide)", RuntimeError, "float32.*float64"),
    ("x[i] = x[i] if n > 0 else n", kp.Error, "float32.*int32"),
    ("x[i] = wide", kp.Error, "float64"),
    ("n = n * 0.5", kp.Error, "int32"),
    ("grid[i, 0] = 1.5", kp.Error, "int32"),
    ("grid[i, 0] = 2**40", kp.Error, "int32"),
    ("x[i] = x[i] << 1", kp.Error, "float32"),
    ("x[i] = kp.sin(n)", RuntimeError, "sin"),
    ("x[i] = kp.sin(1.0, 2.0)", RuntimeError, "sin"),
    ("x[i] = x + 1.0", kp.Error, "array"),
    ("x[1.5] = 0.0", kp.Error, "ind(ex|ices)"),
    ("x[i, i] = 0.0", kp.Error, "ind(ex|ices)|dimension"),
    ("grid[i] = 0", kp.Error, "ind(ex|ices)|dimension"),
    ("x[i] = table", TypeError, "global"),
    ("v = kp.vec3()\nx[i] = v[3]", IndexError, "3.*vec3f"),
    ("m = kp.mat22()\nm[0, -3] = 1.0", IndexError, "-3.*mat22f"),
    ("x[i] = kp.vec2().z", AttributeError, "vec2f.*`z`"),
    ("v = kp.vec3()[:n]", ValueError, "known while compiling"),
    ("v = kp.vec3()[2:1]", ValueError, "empty"),
    ("v = x[::0]", ValueError, "zero"),
    ("v = kp.vec3(*x[:n])", ValueError, "constant"),
    ("v = kp.vec3(*n)", TypeError, "int32"),
    ("v = kp.vec3(1.0, 2.0)", kp.Error, "3 components.*2"),
    ("v = kp.vec2(wide, wide)", kp.Error, "float32.*float64"),
    ("v = kp.vec3(kp.vec2())", kp.Error, "vec3f.*vec2f"),
    ("v = kp.vector()", kp.Error, "length"),
    ("v = kp.vector(length=10**9)", ValueError, "65536"),
    ("v = kp.vec3(1.0, length=4)", kp.Error, "vec3f.*another type, vec4f"),
    ("m = kp.mat22(1.0, dtype=kp.float64)", kp.Error, "mat22f.*another type, mat22d"),
    ("m = kp.matrix(1.0, shape=2)", kp.Error, "`shape` must be a tuple of two"),
    ("m = kp.mat22(kp.vec2(), kp.vec2())", kp.Error, "matrix_from_rows"),
    ("v = kp.vec3() * kp.vec3()", kp.Error, "vec3f and vec3f.*cw_mul"),
    ("v = kp.vec3() + 1.0", kp.Error, "vec3f and the float"),
    ("v = kp.vec3() * wide", kp.Error, "vec3f and float64"),
    ("v = kp.mat22() * kp.vec3()", kp.Error, "mat22f and vec3f"),
    ("x[i] = kp.dot(kp.vec2(), kp.vec3())", kp.Error, r"(?s)\(vec2f, vec3f\).*dot\(a: Vector"),
    ("v = kp.vec3()\nv = kp.vec2()", TypeError, "vec3f.*vec2f"),
    ("kp.vec3().x = 1.0", kp.Error, "only assign"),
    ("body = Body()\nbody.mas = 1.0", AttributeError, "`mas`.*`mass`"),
    ("body = Body(weight=1.0)", kp.Error, "weight"),
    ("body = Body()\nbody.mass = wide", kp.Error, "float32.*float64"),
    ("body = Body() + Body()", kp.Error, "Body and Body"),
    ("clear(x[i] + 1.0)", kp.Error, "reference"),
    ("own = kp.zeros(n, dtype=float)", ValueError, "known while compiling"),
    ("own = kp.zeros((2**31, 2**31, 4), dtype=float)", ValueError, "too large"),
    ("x[i] = scaled(wide)", kp.Error, r"(?s)`value`.*\(float64\).*scaled\(value: float32"),
    ("n = n * 2654435761", kp.Error, "uint32"),
    ("v = kp.vec3()\nv[1:] = kp.vec3()", ValueError, "vec2f.*vec3f"),
    ("q = kp.quat_identity(3)", kp.Error, "quat_identity.*int32"),
    ("n = kp.address_of(i)", kp.Error, "no address"),
    ("n = n[0]", kp.Error, "int32"),
    ("n = grid.shape[7]", kp.Error, "7"),
    ("kp.atomic_and(x, i, 1.0)", kp.Error, "float32"),
    ("kp.atomic_add(grid, i, 1)", kp.Error, "atomic_add|ind(ex|ices)"),
    ("x[i] = scaled()", kp.Error, "value"),
    ("x[i] = scaled(1.0, 2.0, 3.0)", kp.Error, "scaled"),
    ("x[i] = scaled(1.0, facter=3.0)", kp.Error, "facter"),
    ("x[i] = scaled(1.0, value=3.0)", kp.Error, "value"),
    ("x[i] = scaled(wide)", kp.Error, "float64"),
    ("x[i] = nothing(1.0)", kp.Error, "nothing|no value|None"),
    ("x[i] = np.sum(1.0)", kp.Error, "sum"),
    ("x[i] = table[i]", TypeError, "argument|parameter"),
    ("a, b = 1, 2, 3", kp.Error, "2.*3|3.*2"),
    ("a, b, c, d, e = kp.tid()", kp.Error, "4|four"),
    ("for k in range(x[i]): pass", kp.Error, "range"),
    ("for k in n: pass", kp.Error, "range"),
    ("n = kp.static(n + 1)", kp.Error, "static"),
    ("x[i] = kp.select(n > 0, 1.0, 2.0)", kp.Error, "where"),
    ("kp.printf('%d %d', n)", kp.Error, "format|printf"),
    ("kp.printf('%d', wide)", kp.Error, "%d"),
    ("kp.printf('%s', n)", kp.Error, "%s"),
    ("kp.printf('%n', n)", kp.Error, "%n"),
    ("x[i] = x[i] * (1 / 2)", RuntimeError, "drops the fraction"),
    ("x[i] = x[i] ** (1 / 3)", RuntimeError, "drops the fraction"),
    ("x[i] = 4 / 3 * kp.pi", RuntimeError, "drops the fraction"),
    ("x[i] = kp.sqrt(1 / 2)", RuntimeError, "drops the fraction"),
    ("x[i] = i / n", RuntimeError, "drops the fraction"),
    ("x[i] = np.sqrt(x[i])", kp.Error, "kernels have kernpkg.sqrt"),
    ("x[i] = np.clip(x[i], 0.0, 1.0)", kp.Error, "kernels have kernpkg.clamp"),
    ("for k, value in enumerate(x): pass", kp.Error, "the class enumerate"),
    ("x[i] = float('inf')", kp.Error, "kernpkg.inf"),
    ("total = 0\ntotal += x[i]", RuntimeError, "total = 0.0"),
    ("x *= 2.0", RuntimeError, "one element at a time"),
    ("values = [1, 2]", RuntimeError, "list"),
    ("values = {1: 2}", RuntimeError, "dict"),
    ("f = lambda: 1", RuntimeError, "lambda"),
    ("n = int(n in (1, 2))", RuntimeError, r"\bin\b"),
    ("raise ValueError", RuntimeError, "raise"),
    ("import os", RuntimeError, "import"),
]


pytestmark = pytest.mark.front_end


def explanation(error, quoted):
    """The message without the source that it quotes, which would match anything."""
    return "\n".join(line for line in str(error).splitlines() if quoted not in line)


@pytest.mark.parametrize(("body", "kind", "pattern"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_mistake(body, kind, pattern):
    source = HEADER + textwrap.indent(body, "    ")
    kernel = define(source, np=np)["broken"]
    with pytest.raises(kind) as caught:
        launch(kernel, 1, np.zeros(1, np.float32), np.zeros((1, 1), np.int32), 1, 1.0)

    error, culprit = caught.value, body.splitlines()[-1]
    assert isinstance(error, kp.Error)
    assert error.lineno == len(source.splitlines())
    assert culprit in str(error)
    assert re.search(pattern, explanation(error, culprit)), str(error)


def underlined(error):
    """The source text above the carets."""
    lines = str(error).splitlines()
    (at,) = [k for k, line in enumerate(lines) if "^" in line and not line.strip(" ^~|")]
    marks = re.search(r"[\^~]+", lines[at])
    return lines[at - 1][marks.start() : marks.end()]


def test_message_gives_file_line_and_caret():
    @kp.kernel
    def typo(größe: float, out: kp.array[float]):
        out[0] = größe * größe + grüße  # noqa: F821

    with pytest.raises(kp.Error) as caught:
        launch(typo, 1, 1.0, np.zeros(1, np.float32))
    error = caught.value
    assert error.filename == __file__
    assert "+ grüße" in linecache.getline(__file__, error.lineno)
    assert re.search(rf"{re.escape(__file__)}\D+{error.lineno}\b", str(error))
    assert underlined(error) == "grüße"
    assert "größe" in explanation(error, "out[0]")


def test_error_in_a_function_points_into_the_function():
    @kp.func
    def helper(x: float):
        return kp.max(
            x,
            missing_name,  # noqa: F821
        )

    @kp.kernel
    def caller(out: kp.array[float]):
        out[0] = helper(1.0)

    with pytest.raises(kp.Error, match="helper") as caught:
        launch(caller, 1, np.zeros(1, np.float32))
    assert underlined(caught.value) == "missing_name"


def test_error_is_raised_at_each_launch_and_spares_other_kernels():
    kernels = define("""
@kp.kernel
def bad(out: kp.array[int]):
    out[0] = 5
    out[0] = undefined

@kp.kernel
def good(out: kp.array[int]):
    out[0] += 1
""")
    out, messages = np.zeros(1, np.int32), set()
    for _ in range(3):
        with pytest.raises(kp.Error) as caught:
            launch(kernels["bad"], 1, out)
        messages.add(str(caught.value))
        launch(kernels["good"], 1, out)
    assert len(messages) == 1
    assert out[0] == 3


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("return first(n - 1) if n > 0 else 0", "recurs"),
        ("return second(n)", "recurs"),
        ("return kp.tid()", "tid.*kernel|kernel.*tid"),
        ("return float(n)", "float32"),
        ("return n, n", "int32"),
    ],
)
def test_mistake_in_a_function(body, pattern):
    source = f"""
@kp.func
def first(n: int) -> int:
    {body}

@kp.func
def second(n: int) -> int:
    return first(n)

@kp.kernel
def caller(out: kp.array[int]):
    out[0] = first(out[0])
"""
    with pytest.raises(kp.Error) as caught:
        launch(define(source)["caller"], 1, np.zeros(1, np.int32))
    assert re.search(pattern, explanation(caught.value, body), re.IGNORECASE), str(caught.value)


def test_missing_annotation_is_refused_at_decoration():
    with pytest.raises(kp.Error, match="velocity"):

        @kp.kernel
        def untyped(out: kp.array[float], velocity):
            out[0] = velocity
