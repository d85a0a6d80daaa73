"""Vectors, matrices, quaternions and transforms: constructors, operators and built-ins."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import kernpkg as kp

from .support import INTEGERS, define, integers, launch

COUNT = 21


def type_of(array):
    """Of one of the array's rows."""
    scalar, shape = getattr(kp, array.dtype.name), array.shape[1:]
    if len(shape) == 2:
        return kp.types.matrix(shape, scalar)
    return kp.types.vector(shape[0], scalar) if shape else scalar


def check(expected, types=None, rtol=0.0, **operands):
    """Each key of `expected` is an expression of one row of each operand, all in one kernel."""
    types = {name: type_of(x) for name, x in operands.items()} | (types or {})
    results = [np.zeros(np.shape(value), np.asarray(value).dtype) for value in expected.values()]
    names = {f"{name}_type": dtype for name, dtype in types.items()}
    names |= {f"result_type{k}": type_of(result) for k, result in enumerate(results)}
    parameters = [f"{name}_all: kp.array[{name}_type]" for name in operands]
    parameters += [f"out{k}: kp.array[result_type{k}]" for k in range(len(results))]
    body = ["i = kp.tid()", *(f"{name} = {name}_all[i]" for name in operands)]
    body += [f"out{k}[i] = {expression}" for k, expression in enumerate(expected)]
    source = f"@kp.kernel\ndef expressions({', '.join(parameters)}):\n    " + "\n    ".join(body)
    launch(define(source, **names)["expressions"], COUNT, *operands.values(), *results)
    for (expression, value), result in zip(expected.items(), results, strict=True):
        np.testing.assert_allclose(result, value, rtol=rtol, atol=rtol, err_msg=expression)


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (COUNT, *shape)).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0, low=1):
    return integers((COUNT, *shape), low, 6, dtype, seed)


def each(value, dtype=np.float32):
    return np.tile(np.array(value, dtype), (COUNT, *[1] * np.ndim(value)))


def check_arithmetic(dtype, n):
    a, b = whole(n, dtype=dtype), whole(n, dtype=dtype, seed=1)
    m, s = whole(n, n, dtype=dtype, seed=2), whole(dtype=dtype, seed=3)
    expected = {
        "a + b": a + b,
        "a - b": a - b,
        "-a": -a,
        "a % b": a % b,
        "a * s + s * b": a * s[:, None] + s[:, None] * b,
        "2 * m": 2 * m,
        "m * a": np.einsum("nij,nj->ni", m, a),
        "a @ m": np.einsum("ni,nij->nj", a, m),
        "m * kp.transpose(m)": m @ m.transpose(0, 2, 1),
        "kp.dot(a, b)": np.einsum("ni,ni->n", a, b),
        "kp.outer(a, b)": a[:, :, None] * b[:, None, :],
        "kp.cw_mul(a, b)": a * b,
        "kp.trace(m)": np.einsum("nii->n", m),
        "kp.get_diag(m)": np.einsum("nii->ni", m),
        "kp.diag(a)": a[:, :, None] * np.eye(n, dtype=dtype),
        "kp.min(a, b)": np.minimum(a, b),
        "kp.max(a)": a.max(axis=1),
        "kp.argmin(a)": a.argmin(axis=1).astype(np.uint32),
        "kp.argmax(a)": a.argmax(axis=1).astype(np.uint32),
        "a == kp.max(a, b)": (a >= b).all(axis=1),
        "a != kp.max(a, b)": (a < b).any(axis=1),
    }
    check(expected, a=a, b=b, m=m, s=s)


@pytest.mark.parametrize(("dtype", "n"), [("float32", 3), ("int16", 2), ("float64", 9)])
def test_arithmetic(dtype, n):
    check_arithmetic(dtype, n)


@pytest.mark.front_end
@pytest.mark.parametrize("dtype", [*INTEGERS, "float16"])
def test_arithmetic_of_each_scalar_type(dtype):
    check_arithmetic(dtype, 2)


@pytest.mark.front_end
@pytest.mark.parametrize("n", [1, 8, 70])
def test_arithmetic_of_each_size(n):
    check_arithmetic("float32", n)


def test_rectangular_products():
    a, b = whole(2, 3), whole(3, 4, seed=1)
    tall, wide = whole(12, 2, seed=2), whole(2, 12, seed=3)
    expected = {
        "a * b": a @ b,
        "tall * wide": tall @ wide,
        "wide * (tall * wide)": wide @ tall @ wide,
    }
    check(expected, a=a, b=b, tall=tall, wide=wide)


def test_bitwise_operators():
    a, b = whole(3, dtype=np.int32, low=-9), whole(3, dtype=np.int32, seed=1)
    expected = {"a & b": a & b, "a | b": a | b, "a ^ b": a ^ b, "~a": ~a}
    check(expected | {"a << b": a << b, "a >> b": a >> b}, a=a, b=b)


def test_geometry():
    a, b, t = random(3), random(3, seed=1), random(seed=2)
    a[0] = 0
    length = np.linalg.norm(a, axis=1)
    expected = {
        "kp.cross(a, b)": np.cross(a, b),
        "kp.skew(a) * b": np.cross(a, b),
        "kp.length(a)": length,
        "kp.length_sq(a)": length**2,
        "kp.normalize(a)": a / np.where(length, length, 1)[:, None],
        "kp.lerp(a, b, t)": a + (b - a) * t[:, None],
        "kp.cw_div(a, b)": a / b,
        "a / t": a / t[:, None],
        "1.0 / b": 1 / b,
        "kp.abs(a)": abs(a),
        "kp.sign(b)": np.sign(b),
        "kp.where(t > 0.0, a, b)": np.where(t[:, None] > 0, a, b),
        "a if t > 0.0 else b": np.where(t[:, None] > 0, a, b),
    }
    check(expected, rtol=1e-5, a=a, b=b, t=t)


def test_tests_for_special_values():
    a = random(2, 2)
    a[1, 1, 0], a[2, 0, 1] = np.nan, np.inf
    expected = {
        "kp.isnan(a)": np.isnan(a).any(axis=(1, 2)),
        "kp.isinf(a)": np.isinf(a).any(axis=(1, 2)),
        "kp.isfinite(a)": np.isfinite(a).all(axis=(1, 2)),
        "kp.argmax(a[1])": np.nanargmax(a[:, 1], axis=1).astype(np.uint32),
    }
    check(expected, a=a)


@pytest.mark.parametrize(("n", "dtype"), [(2, np.float64), (3, np.float32), (4, np.float32)])
def test_inverse_and_determinant(n, dtype):
    m = random(n, n, dtype=dtype) + 5 * np.eye(n, dtype=dtype)
    inverse = np.linalg.inv(m)
    m[0], inverse[0] = 1, 0
    expected = {"kp.inverse(m)": inverse, "kp.determinant(m)": np.linalg.det(m)}
    check(expected, rtol=50 * np.finfo(dtype).eps, m=m)


def test_products_of_quaternions_and_transforms():
    first, second = Rotation.random(COUNT, rng=1), Rotation.random(COUNT, rng=2)
    p, q = first.as_quat(), second.as_quat()
    u, v = random(3, dtype=float), random(3, dtype=float, seed=1)
    expected = {
        "kp.vec4d(p * q)": (first * second).as_quat(),
        "(kp.transformd(u, p) * kp.transformd(v, q)).p": u + first.apply(v),
        "kp.vec4d((kp.transformd(u, p) * kp.transformd(v, q)).q)": (first * second).as_quat(),
        "kp.vec4d(kp.normalize(p * 0.0))": each([0, 0, 0, 1], float),
        "kp.dot(p, q)": (p * q).sum(axis=1),
    }
    check(expected, {"p": kp.quatd, "q": kp.quatd}, rtol=1e-12, p=p, q=q, u=u, v=v)


@pytest.mark.front_end
def test_constructors():
    a, s = random(3), random(seed=1)
    joined = np.column_stack([a, s])
    expected = {
        "kp.vec3()": each([0, 0, 0]),
        "kp.vec3(s)": np.column_stack([s, s, s]),
        "kp.vec3(1, 2, 3)": each([1, 2, 3]),
        "kp.vec3d(0.1, 0.2, 0.3)": each([0.1, 0.2, 0.3], float),
        "kp.vec3d(a)": a.astype(float),
        "kp.vec3i(a)": a.astype(np.int32),
        "kp.vec4(a, s)": joined,
        "kp.vec4(*a, s)": joined,
        "kp.vec4(kp.quat(a, s))": joined,
        "kp.vec4(kp.quaternion(w=s, x=a.x, y=a.y, z=a.z))": joined,
        "kp.spatial_vector(a, -a)": np.column_stack([a, -a]),
        "kp.vector(s, 2)": np.column_stack([s, each(2)]),
        "kp.vector(1, 2)": each([1, 2], np.int32),
        "kp.types.vector(s, length=5)": np.column_stack([s] * 5),
        "kp.types.vector(length=2, dtype=kp.uint8)": each([0, 0], np.uint8),
        "kp.mat22(2.0)": each([[2, 2], [2, 2]]),
        "kp.mat22(((1, 2), (3, 4)))": each([[1, 2], [3, 4]]),
        "kp.matrix(1.0, 2.0, 3.0, shape=(3, 1))": each([[1], [2], [3]]),
        "kp.mat22d(kp.mat22(2.0), shape=(2, 2))": each([[2, 2], [2, 2]], float),
        "kp.vec3(s, length=3, dtype=float)": np.column_stack([s, s, s]),
        "kp.identity(n=3, dtype=kp.float64)": each(np.eye(3), float),
        "kp.matrix_from_rows(a, -a)": np.stack([a, -a], axis=1),
        "kp.matrix_from_cols(a, -a)": np.stack([a, -a], axis=2),
        "kp.vector(*kp.transform())": each([0, 0, 0, 0, 0, 0, 1]),
        "kp.vector(*kp.transform(p=a))": np.column_stack([a, each([0, 0, 0, 1])]),
        "type(a)(a.dtype(len(a)))": each([3, 3, 3]),
        "kp.cast(a, kp.vec3ui)": a.view(np.uint32),
    }
    check(expected, a=a, s=s)


@pytest.mark.parametrize("n", [4, 11])
def test_reading_components_and_slices(n):
    m, k = random(n, n), integers(COUNT, -n, n)
    rows = np.arange(COUNT)
    expected = {
        "m[1, -1]": m[:, 1, -1],
        "m[-1][2]": m[:, -1, 2],
        "m[k]": m[rows, k],
        "m[:, k]": m[rows, :, k],
        "m[k, -1 - k]": m[rows, k, -1 - k],
        "m[k][::-1][k]": m[rows, k, -1 - k],
        "m[1:3, ::2]": m[:, 1:3, ::2],
        "m[::-1][:, 1].y": m[:, -2, 1],
        "m[-99:99]": m,
        "m_all[i][k][1:]": m[rows, k, 1:],
        "m_all[i][2:, k]": m[rows, 2:, k],
    }
    check(expected, m=m, k=k)


CHANGES = """
{m}[0, 1] = 9.0
{m}[k] = {m}[-1] * 2.0
{m}[1][k] += 3.0
{m}[:, k] -= {m}[2]
{m}[1:3, :2] = kp.mat22(1.0, 2.0, 3.0, 4.0)
{m}[1:] = {m}[:-1]
{m}[0].y *= 2.0
{m}[0, 0], {m}[3, k] = {m}[3, k], {m}[0, 0]
"""


@pytest.mark.parametrize("n", [4, 9])
def test_changing_components_of_a_variable_and_of_an_element(n):
    body = CHANGES.format(m="m") + CHANGES.format(m="stored[i]") + "copied[i] = m"
    source = "@kp.kernel\ndef change(stored: kp.array[T], ks: kp.array[int], copied: kp.array[T]):"
    source += f"\ni = kp.tid()\nk = ks[i]\nm = stored[i]{body}".replace("\n", "\n    ")
    stored, ks = whole(n, n), integers(COUNT, -n, n)
    expected, copied = stored.copy(), np.zeros_like(stored)
    for m, k in zip(expected, ks, strict=True):
        m[0, 1] = 9
        m[k] = m[-1] * 2
        m[1, k] += 3
        m[:, k] -= m[2].copy()
        m[1:3, :2] = [[1, 2], [3, 4]]
        m[1:] = m[:-1].copy()
        m[0, 1] *= 2
        m[0, 0], m[3, k] = m[3, k], m[0, 0]
    launch(define(source, T=type_of(stored))["change"], COUNT, stored, ks, copied)
    np.testing.assert_array_equal(stored, expected)
    np.testing.assert_array_equal(copied, expected)


@pytest.mark.parametrize("n", [2, 9])
def test_tensors_are_values_in_loops_branches_and_calls(n):
    matrix = kp.types.matrix((n, n), float)

    @kp.func
    def bumped(m: matrix):
        m[0, 0] += 1.0
        return m

    @kp.kernel
    def iterate(start: kp.array[matrix], step: matrix, out: kp.array2d[matrix]):
        i = kp.tid()
        a = start[i]
        b = a
        b[0, 1] = 0.0
        for trip in range(i % 4):
            a, b = b * step, a
            if trip == 1:
                kept = bumped(a)
        out[i, 0] = a
        out[i, 1] = b
        out[i, 2] = kept

    start, step = whole(n, n), whole(n, n, seed=1)[0]
    out = np.ones((COUNT, 3, n, n), np.float32)
    launch(iterate, COUNT, start, matrix(step), out)
    for i, a in enumerate(start):
        b, kept = a.copy(), np.zeros((n, n))
        b[0, 1] = 0
        for trip in range(i % 4):
            a, b = b @ step, a
            if trip == 1:
                kept = a.copy()
                kept[0, 0] += 1
        np.testing.assert_array_equal(out[i], [a, b, kept])


@pytest.mark.front_end
def test_a_large_matrix_is_handled_by_loops(capsys):
    matrix = kp.types.matrix((64, 64), float)
    kp.config.print_ir = True

    @kp.kernel
    def square(m: kp.array[matrix]):
        m[kp.tid()] = m[kp.tid()] * m[kp.tid()] + kp.identity(64, float)

    m = whole(64, 64)
    expected = m @ m + np.eye(64)
    launch(square, COUNT, m)
    np.testing.assert_array_equal(m, expected)
    stages = capsys.readouterr().out.split("; after ")[1:]
    assert 0 < max(stage.count("\n") for stage in stages) < 1024


def test_threads_update_components_of_one_element():
    @kp.kernel
    def tally(total: kp.array[kp.vec3], own: kp.array[kp.mat44]):
        i = kp.tid()
        total[0][i % 3] += 1.0
        total[1].y -= 2.0
        total[2] += kp.vec3(1.0, 2.0, 3.0)
        kp.atomic_max(total, 3, kp.vec3(float(i), -float(i), 0.0))
        if i < 16:
            own[0][i // 4, i % 4] = float(i)

    n = 3000
    total, own = np.zeros((4, 3), np.float32), np.zeros((1, 4, 4), np.float32)
    launch(tally, n, total, own)
    assert total.tolist() == [[n / 3] * 3, [0, -2 * n, 0], [n, 2 * n, 3 * n], [n - 1, 0, 0]]
    assert own.ravel().tolist() == list(range(16))


@pytest.mark.parametrize("statement", ["out[i, 0] = v[k]", "m[0, k] = 1.0", "stored[0][k] += 1.0"])
def test_index_out_of_range(statement):
    source = f"""
@kp.kernel
def index(ks: kp.array[int], stored: kp.array[kp.vec3], out: kp.array2d[float]):
    i = kp.tid()
    k = ks[i]
    v = stored[1]
    m = kp.mat33()
    {statement}
    out[i, 1] = kp.where(k < 3 and k >= -3, v[k], m[1, 1])
"""
    kernel = define(source)["index"]
    stored, out = np.ones((2, 3), np.float32), np.zeros((5, 2), np.float32)
    for bad in (3, -4):
        with pytest.raises(IndexError, match=f"index {bad} .* 3") as caught:
            launch(kernel, 5, np.array([0, 2, -3, bad, 1], np.int32), stored, out)
        assert statement in str(caught.value)
    assert stored[1].tolist() == [1, 1, 1]


def test_an_index_that_is_guarded_raises_nothing():
    @kp.kernel
    def guarded(n: int, v: kp.vec3, out: kp.array[float]):
        i = kp.tid()
        out[i] = kp.where(i < 3, v[i], -1.0)
        for k in range(5):
            if k < n:
                out[i] += v[k]

    out = np.zeros(5, np.float32)
    launch(guarded, 5, 3, kp.vec3(1.0, 2.0, 4.0), out)
    assert out.tolist() == [8, 9, 11, 6, 6]


def test_warn_skips_a_component_and_reads_zero():
    kp.config.check_out_of_bound = "warn"

    @kp.kernel
    def skip(k: int, out: kp.array[kp.mat22]):
        m = kp.mat22(1.0)
        m[0, k] = 5.0
        m[0, 0] = m[0, k]
        out[0] = m
        out[0][0, k] = 7.0

    out = np.zeros((1, 2, 2), np.float32)
    launch(skip, 1, 2, out)
    assert out.tolist() == [[[0, 1], [1, 1]]]


@pytest.mark.front_end
def test_global_tensors_and_static():
    gravity, table = kp.vec3(0.0, -9.8, 0.0), kp.types.vector(100, int)(*range(100))

    @kp.kernel
    def read(v: kp.vec2d, out: kp.array[float]):
        out[0] = gravity.y + float(table[kp.tid() + 70])
        out[1] = kp.static(gravity * 2.0)[1]
        if kp.static(len(v) == 2 and v.dtype == kp.float64):
            x, y = v
            for component in v:
                out[2] += float(component + x * y)

    out = np.zeros(3, np.float32)
    launch(read, 1, kp.vec2d(2.0, 3.0), out)
    np.testing.assert_allclose(out, [60.2, -19.6, 17], rtol=1e-6)
