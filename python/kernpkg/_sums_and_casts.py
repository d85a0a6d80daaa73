"""The arguments of the utilities that are kernels. The kernels are in `lib/_utils.py`."""

import math
import operator
from typing import Any

import kernpkg as kp
from kernpkg._core import (
    ArgumentError,
    DeviceError,
    InvalidValueError,
    _adopt,
    _is_differentiated,
    _scratch,
)
from kernpkg._floats import Array, components
from kernpkg._report import public
from kernpkg.lib import _utils as kernels


@public
def array_sum(
    values: Any, out: Any = None, value_count: int | None = None, axis: int | None = None
) -> Any:
    """Sum the first `value_count` elements of an array of float32 or float64, or of their vectors
    or matrices: all of them in row-major order, or else along `axis`.

    With neither `out` nor `axis`, it returns a NumPy scalar or array. Otherwise it returns `out`,
    or a new array, whose shape is (1,) or else that of `values` with 1 along `axis`.
    """
    call = _Call("array_sum()", values=values, out=out)
    source = call.arrays["values"]
    count, shape = call.read_sum(source, source.dtype, "value_count", value_count, axis)
    return call.deliver(_sum([source], count, axis, source.dtype, shape, call), out, axis)


@public
def array_inner(
    a: Any, b: Any, out: Any = None, count: int | None = None, axis: int | None = None
) -> Any:
    """Sum the products of the elements of `a` and `b`, and of their components.

    The other arguments and the result are those of `array_sum`, but the result holds scalars.
    """
    call = _Call("array_inner()", a=a, b=b, out=out)
    a, b = call.arrays["a"], call.arrays["b"]
    call.check_dtype("b", a.dtype)
    if a.size != b.size or (axis is not None and a.shape != b.shape):
        raise InvalidValueError(
            f"array_inner() needs arrays of one {'size' if axis is None else 'shape'}, "
            f"but their shapes are {a.shape} and {b.shape}"
        )
    scalar = kernels.scalar_type(a)
    count, shape = call.read_sum(a, scalar, "count", count, axis)
    return call.deliver(_sum([a, b], count, axis, scalar, shape, call), out, axis)


@public
def array_cast(in_array: Any, out_array: Any, count: int | None = None) -> None:
    """Convert the first `count` elements of `in_array` as a cast in a kernel does, and write them
    to the start of `out_array`. Both are taken as rows of scalars, so their shapes may differ."""
    call = _Call("array_cast()", in_array=in_array, out_array=out_array)
    source, target = call.arrays.values()
    count = call.read_count("count", count, source.size)
    is_alike = source.ndim == target.ndim and _shape_of(source.dtype) == _shape_of(target.dtype)
    if is_alike and source.ndim > 1 and count < source.size:
        raise InvalidValueError(
            "array_cast() cannot cast a part of an array of several dimensions to another; "
            "slice or flatten them"
        )
    is_copy = kp.types.types_equal(source.dtype, target.dtype)
    if not is_copy and any(kp.types.type_is_struct(each.dtype) for each in (source, target)):
        raise ArgumentError(f"array_cast() cannot convert {source!r} to {target!r}")
    needed, room = (
        (count, target.size)
        if is_copy
        else (count * components(source), target.size * components(target))
    )
    if room < needed:
        raise InvalidValueError(
            f"`out_array` of array_cast() is too small: it has {room} "
            f"{'elements' if is_copy else 'scalars'}, and needs {needed}"
        )
    if count and is_copy:
        kp.copy(target, source, count=count)
    elif count:
        kernels.cast(
            _front(source, count), _front(target, -(-needed // components(target))), needed
        )


def _front(array: Array, count: int) -> Array:
    """The rows that hold its first `count` elements: all that a strided array need copy."""
    return array[: -(-count * len(array) // array.size)]


def _shape_of(dtype: Any) -> tuple[int, ...]:
    return getattr(dtype, "_shape_", ())


class _Call:
    """The arrays of one call, which are on one device, and the checks that name them."""

    def __init__(self, function: str, **given: object) -> None:
        self.function = function
        self.arrays = {
            name: _adopt(value, None, f"`{name}` of {function}")
            for name, value in given.items()
            if value is not None or name != "out"
        }
        (first, home), *others = ((name, each.device) for name, each in self.arrays.items())
        for name, device in others:
            if device != home:
                raise DeviceError(
                    f"{function} needs its arrays on one device, but `{first}` is on {home} and "
                    f"`{name}` is on {device}"
                )

    def check_dtype(self, name: str, dtype: Any) -> None:
        if not kp.types.types_equal(given := self.arrays[name].dtype, dtype):
            raise ArgumentError(
                f"`{name}` of {self.function} must hold {dtype.__name__}, not {given.__name__}"
            )

    def read_integer(self, name: str, value: Any, low: int, high: int) -> int:
        if not hasattr(value, "__index__"):
            raise ArgumentError(
                f"`{name}` of {self.function} must be an integer, not {type(value).__name__}"
            )
        if not low <= (integer := operator.index(value)) <= high:
            raise InvalidValueError(
                f"`{name}` of {self.function} must be from {low} to {high}, not {integer}"
            )
        return integer

    def read_count(self, name: str, value: Any, size: int) -> int:
        return size if value is None else self.read_integer(name, value, 0, size)

    def read_sum(
        self, source: Array, dtype: Any, name: str, count: int | None, axis: int | None
    ) -> tuple[int, tuple[int, ...]]:
        """The number of terms, and the shape of the result."""
        if kernels.scalar_type(source) not in (kp.float32, kp.float64):
            raise ArgumentError(
                f"{self.function} needs float32 or float64, or vectors or matrices of them, not "
                f"{source.dtype.__name__}"
            )
        size, shape = source.size, [1]
        if axis is not None:
            axis = self.read_integer("axis", axis, -source.ndim, source.ndim - 1)
            shape = list(source.shape)
            size, shape[axis] = shape[axis], 1
        if (out := self.arrays.get("out")) is not None:
            self.check_dtype("out", dtype)
            if out.shape != tuple(shape):
                raise InvalidValueError(
                    f"`out` of {self.function} must have the shape {tuple(shape)}, not {out.shape}"
                )
        count = self.read_count(name, count, size)
        if (scalars := count * math.prod(shape[axis or 0 :]) * components(source)) >= 2**31:
            raise InvalidValueError(
                f"{self.function} cannot add across {scalars} scalars, as the most is 2**31 - 1; "
                "sum the array in parts"
            )
        return count, tuple(shape)

    def deliver(self, result: Array, out: Any, axis: int | None) -> Any:
        if out is not None:
            kp.copy(self.arrays["out"], result)
            return out
        return result.numpy()[0] if axis is None else result


def _sum(
    factors: list[Array],
    count: int,
    axis: int | None,
    dtype: Any,
    shape: tuple[int, ...],
    call: _Call,
) -> Array:
    first = factors[0]
    if not count or not first.size:
        return _scratch(kp.zeros, shape, dtype, device=first.device)
    # A Python number is a constant, like anything that is read from an array.
    is_number = axis is None and "out" not in call.arrays
    is_followed = not is_number and any(map(_is_differentiated, factors))
    if axis is None:
        rows, parts = 1, [kernels.dense(_front(each, count)).flatten()[:count] for each in factors]
    else:
        leading = (slice(None),) * (axis % first.ndim)
        rows = math.prod(shape[: len(leading)])
        parts = [kernels.dense(each[(*leading, slice(count))]) for each in factors]
    a, b = kernels.scalars(parts[0]), kernels.scalars(parts[1]) if parts[1:] else None
    size, width = math.prod(shape), components(first)
    if b is None:
        sums = kernels.sum_columns(a, None, rows, size // rows * width, is_followed)
        return sums.reshape((size, *_shape_of(dtype))).view(dtype).reshape(shape)
    if size > rows and width > 1:  # the components do not lie beside the axis
        a, b = kernels.sum_columns(a, b, rows, size // rows * width, is_followed), None
        rows = size
    return kernels.sum_columns(a, b, rows, size // rows, is_followed).reshape(shape)
