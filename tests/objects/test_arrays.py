"""Making arrays, and the memory behind them."""

import array
import ctypes
import functools
import gc
import inspect
import io
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernpkg as kp

from .test_scalars import NAMES

BASE = np.arange(24, dtype=np.float32).reshape(4, 6)
LAYOUTS = {
    "contiguous": lambda base: base,
    "transposed": lambda base: base.T,
    "reversed": lambda base: base[::-1, ::-2],
    "column": lambda base: base[:, 2],
    "broadcast": lambda base: np.broadcast_to(base[0], (3, 6)),
}


def test_attributes():
    a = kp.zeros((2, 3, 4), dtype=kp.int16)
    assert (a.shape, a.strides, a.ndim, a.size) == ((2, 3, 4), (24, 8, 2), 3, 24)
    assert (len(a), a.capacity, a.is_contiguous, a.requires_grad) == (2, 48, True, False)
    assert a.device is kp.get_device("cpu")
    assert a.ptr == a.numpy().ctypes.data
    assert repr(a) == "array(shape=(2, 3, 4), dtype=int16)"
    assert str(a) == str(a.numpy())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.usefixtures("each_device")
def test_makers_give_every_dtype(name):
    dtype = getattr(kp, name)
    blank = kp.empty((2, 3), dtype)
    made = {
        0: [kp.zeros((2, 3), dtype), kp.zeros_like(blank), kp.full((2, 3), 0, dtype)],
        1: [kp.ones((2, 3), dtype), kp.ones_like(blank), kp.full_like(blank, 1)],
    }
    for value, arrays in made.items():
        for each in arrays:
            assert_array_equal(each.numpy(), np.full((2, 3), value, name), strict=True)
    assert (kp.empty_like(blank).shape, kp.empty_like(blank).dtype) == ((2, 3), dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, kp.float32),
        (2, kp.int32),
        (True, kp.bool),
        (kp.int8(3), kp.int8),
        (np.float64(0.1), kp.float64),
    ],
)
@pytest.mark.usefixtures("each_device")
def test_full_takes_its_dtype_from_the_value(value, dtype):
    a = kp.full(2, value)
    assert a.dtype is dtype
    assert_array_equal(a.numpy(), [value, value])


@pytest.mark.usefixtures("each_device")
def test_full_keeps_the_sign_of_zero():
    assert np.signbit(kp.full(2, -0.0).numpy()).all()


@pytest.mark.parametrize(
    "shape", [3, (3,), [3], np.int64(3), np.array([3]), np.array(3), kp.int32(3)]
)
def test_shape_spellings(shape):
    assert kp.zeros(shape).shape == (3,)


@pytest.mark.parametrize("shape", [0, (0, 3), (2, 0, 3)])
@pytest.mark.usefixtures("each_device")
def test_empty_arrays(shape):
    a = kp.ones(shape)
    a.fill_(2.0)
    assert (a.size, a.ptr, a.list()) == (0, None, [])
    assert kp.clone(a).numpy().shape == np.empty(shape).shape


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        (-1, ValueError, "negative"),
        ((), ValueError, "1 to 4 dimensions"),
        ((1,) * 5, ValueError, "1 to 4 dimensions"),
        ((2**32, 2**32), ValueError, "too large"),
        ((0, 2**40, 2**40), ValueError, "too large"),
        (2**64, OverflowError, "64 bits"),
        (2.0, TypeError, "integer"),
        ((2, None), TypeError, "shape"),
        (2**60, MemoryError, "cannot allocate"),
        (2**61 - 1, MemoryError, "cannot allocate"),
    ],
)
def test_bad_shapes(shape, error, message):
    with pytest.raises(error, match=message) as caught:
        kp.zeros(shape)
    assert isinstance(caught.value, kp.Error)


@pytest.mark.usefixtures("each_device")
def test_memory_is_aligned_to_64_bytes():
    arrays = [
        make(size, dtype=kp.uint8) for size in (1, 7, 999, 1 << 22) for make in (kp.zeros, kp.empty)
    ]
    assert [a.ptr % 64 for a in arrays] == [0] * len(arrays)


@pytest.mark.unsanitized("measures resident memory")
def test_large_zeros_touch_no_memory(run_script):
    done = run_script("""
        import resource
        import kernpkg as kp

        a = kp.zeros((5, 2**29), dtype=kp.uint8)
        print(a.size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
    """)
    size, resident = map(int, done.stdout.split())
    assert size == 5 * 2**29
    assert resident < size / 2


def test_strides_can_be_chosen():
    a = kp.ones((2, 3), strides=(4, 8))
    assert (a.numpy().flags.f_contiguous, a.is_contiguous, a.capacity) == (True, False, 24)
    backwards = kp.array(shape=3, dtype=int, strides=(-4,))
    backwards.assign([1, 2, 3])
    assert ctypes.c_int32.from_address(backwards.ptr - 8).value == 3
    with pytest.raises(ValueError, match="do not match"):
        kp.zeros((2, 3), strides=(4,))
    with pytest.raises(ValueError, match="overflow"):
        kp.zeros(4, strides=(2**62,))


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([1.5], None, np.array([1.5])),
        ([[1, 2]], None, np.array([[1, 2]])),
        ([1.5, -1.5], int, np.array([1, -1], np.int32)),
        ([kp.float32(2)], None, np.array([2], np.float32)),
        (range(2), float, np.array([0, 1], np.float32)),
        (b"ab", None, np.array([97, 98], np.uint8)),
        (np.array(3.0), None, np.array([3.0])),
        (np.array([1, 2], ">i4"), None, np.array([1, 2], np.int32)),
        (np.array([0.5], np.float16), float, np.array([0.5], np.float32)),
        (kp.ones(2), kp.int64, np.array([1, 1])),
        ([], float, np.empty(0, np.float32)),
    ],
)
@pytest.mark.usefixtures("each_device")
def test_from_data(data, dtype, expected):
    assert_array_equal(kp.array(data, dtype=dtype).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": 3}, r"zeros\(\) or full\(\)"),
        ({"data": [[1], [1, 2]]}, "the data cannot be used"),
        ({"data": ["a"], "dtype": float}, "the data cannot be used"),
        ({"data": [1j]}, "complex128"),
        ({"data": np.zeros((1,) * 5)}, "5 dimensions"),
        ({"data": [1, 2, 3], "shape": (2, 2)}, "the shape cannot be used"),
        ({"data": [1], "ptr": 8}, "not both"),
        ({"shape": 3}, "needs `data` or a `dtype`"),
        ({"dtype": int, "ptr": 8}, "needs a `shape`"),
        ({"dtype": int, "ptr": 0, "shape": 1}, "null"),
        ({"dtype": int, "ptr": 8, "shape": 3, "capacity": 8}, "span 12 bytes"),
        ({"data": [1], "retain_grad": True}, "needs requires_grad"),
        ({"data": [1], "device": "cuda:99"}, "cannot use the device"),
        ({"data": [1], "dtpye": int}, "no parameter `dtpye`"),
    ],
)
def test_bad_constructor_arguments(arguments, message):
    with pytest.raises(kp.Error, match=message):
        kp.array(**arguments)


def test_calls_are_checked_like_python_calls():
    with pytest.raises(TypeError, match="two values for `shape`"):
        kp.zeros(1, shape=2)
    with pytest.raises(TypeError, match="needs the argument `src`"):
        kp.copy(kp.zeros(1))
    with pytest.raises(TypeError, match="at most 1 argument,"):
        kp.get_device("cpu", 0)
    assert kp.zeros(**{"".join(["sha", "pe"]): 2}).shape == (2,)
    assert list(inspect.signature(kp.full).parameters)[:3] == ["shape", "value", "dtype"]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_copies_are_contiguous_and_separate(layout, device):
    source = layout(BASE)
    for make in kp.array, kp.clone, functools.partial(kp.from_numpy, dtype=float):
        a = make(source, device=device)
        assert a.is_contiguous and a.device == device
        assert not np.shares_memory(a, source)
        assert_array_equal(a.numpy(), source, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_copy_false_shares_any_layout(layout):
    source = layout(BASE)
    a = kp.array(source, dtype=float, copy=False)
    assert (a.ptr, a.shape, a.strides) == (source.ctypes.data, source.shape, source.strides)
    assert a.is_contiguous == source.flags.c_contiguous
    assert a.list() == source.ravel().tolist()


def test_copy_false_warns_when_it_must_convert(caplog):
    kp.array(BASE, shape=24, copy=False)
    kp.array([1.0], dtype=float, copy=False)
    assert not caplog.records
    assert kp.array(np.ones(2), dtype=float, copy=False).list() == [1.0, 1.0]
    assert "do not share memory" in caplog.text


@pytest.mark.parametrize(
    "make", [lambda: bytearray(2), lambda: array.array("d", [0, 0]), (ctypes.c_int16 * 2)]
)
def test_other_buffers_are_shared(make):
    buffer = make()
    kp.array(buffer, copy=False).fill_(7)
    assert list(buffer) == [7, 7]


def test_shared_buffer_cannot_be_resized_under_the_array():
    buffer = bytearray(4)
    a = kp.array(buffer, copy=False)
    with pytest.raises(BufferError):
        buffer.clear()
    del a
    buffer.clear()


def test_read_only_memory_stays_read_only():
    a = kp.array(b"abcd", copy=False)
    for write in a.zero_, lambda: a.fill_(1), lambda: a.assign([1]), lambda: kp.copy(a, a):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert memoryview(a).readonly
    with pytest.raises(ValueError):
        a.numpy().flags.writeable = True
    assert kp.clone(a).numpy().flags.writeable


def test_from_address():
    host = np.arange(6, dtype=np.int32)
    a = kp.array(ptr=host.ctypes.data, dtype=int, shape=3, strides=(8,), capacity=24)
    a.fill_(9)
    assert (host.tolist(), a.capacity) == ([9, 1, 9, 3, 9, 5], 24)


@pytest.mark.parametrize("export", [kp.array.numpy, kp.array.__array__, np.asarray, memoryview])
def test_exports_alias_the_memory_and_keep_it_alive(export):
    a = kp.zeros(3, dtype=int)
    exported, alive = export(a), weakref.ref(a.numpy().base)
    exported[1] = 5
    assert a.list() == [0, 5, 0]
    del a
    gc.collect()
    assert alive() is not None
    del exported
    assert alive() is None


def test_round_trips_through_numpy_keep_nothing_older_alive():
    a = kp.zeros(1)
    first = weakref.ref(a)
    a = kp.array(a.numpy(), copy=False)
    older = weakref.ref(a.numpy().base)
    for _ in range(3):
        a = kp.array(a.numpy(), copy=False)
    assert first() is None
    assert a.numpy().base is older()


def test_buffer_protocol_respects_layout():
    assert memoryview(kp.array(BASE.T, copy=False)).tolist() == BASE.T.tolist()
    assert io.BytesIO().write(kp.array(BASE)) == BASE.nbytes
    with pytest.raises(ValueError, match="contiguous"):
        io.BytesIO().write(kp.array(BASE.T, copy=False))


def test_indexing_on_the_host_points_to_numpy():
    with pytest.raises(RuntimeError, match=r"\.numpy\(\)"):
        kp.zeros(1)[0]
    with pytest.raises(RuntimeError, match=r"\.numpy\(\)"):
        kp.zeros(1)[0] = 1.0


def test_no_references_leak():
    source = np.ones((2, 3), np.float32)
    watched = source, kp.get_device(), kp.array, kp.float32, source.dtype

    def exercise():
        a = kp.array(source, copy=False)
        kp.copy(kp.clone(a), a, count=2)
        a.assign(kp.full_like(memoryview(a), kp.float32(1)))
        with pytest.raises(ValueError):
            kp.array(source, shape=5)

    counts = []
    for _ in range(3):
        exercise()
        gc.collect()
        counts.append([sys.getrefcount(each) for each in watched])
    assert counts[1] == counts[2]
