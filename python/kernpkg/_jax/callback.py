"""Python functions as XLA's handlers, and the memory that it lends them for one call."""

import ctypes
import functools
import gc
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kernpkg import _core
from kernpkg._core import Device, ExecutionError
from kernpkg._jax.convert import dtype_to_jax
from kernpkg._jax.primitive import register_target

RawBuffer = tuple[int, Any, tuple[int, ...]]  # an address, a scalar type and a shape


class Context(NamedTuple):
    """Where a callback runs. `stream` is the handle of XLA's CUDA stream, or None on the CPU."""

    device: Device
    stream: int | None


Handler = Callable[[list[RawBuffer], list[RawBuffer], dict[str, Any], Context], None]

_Pointer = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_handlers: dict[str, Handler] = {}


def register_handler(name: str, handler: Handler) -> None:
    """XLA takes a name only once, so a later handler replaces the earlier one here."""

    def serve(operands: Any, results: Any, attributes: Any, place: Any) -> None:
        _handlers[name](operands, results, attributes, Context(*place))

    def make_pointer(is_cuda: bool) -> Any:
        pointer = _Pointer(functools.partial(_core._xla_serve, serve, is_cuda))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))  # XLA has it for good
        return pointer

    if name not in _handlers:
        register_target(name, make_pointer)
    _handlers[name] = handler


def describe_failure(error: BaseException) -> bytes:
    """The message of the exception that JAX raises in its place."""
    summary = "".join(traceback.format_exception_only(error))
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{summary}\nIt was raised in a callback:\n{frames}".encode(errors="backslashreplace")


@contextmanager
def lending(
    borrower: str, may_keep: bool = False
) -> Iterator[Callable[..., _core.array[Any, Any]]]:
    """Gives `_core._borrow` for a loan (see pyext/interop/loan.h) that lasts for the block."""
    loan = _core._begin_loan()
    borrow = functools.partial(_core._borrow, loan)
    own_references = sys.getrefcount(loan)
    try:
        yield borrow
    finally:
        _core._end_loan(loan)
    if may_keep or sys.getrefcount(loan) == own_references:
        return
    gc.collect()
    if sys.getrefcount(loan) > own_references:
        raise ExecutionError(
            f"{borrower} has kept a graph or another library's view of an argument, whose memory "
            "JAX takes back when it returns; keep a copy"
        )


class FfiBuffer:
    """An operand or a result of a callback. Launches take it as they do a NumPy or CuPy array."""

    def __init__(self, flat: _core.array[Any, Any], shape: tuple[int, ...]) -> None:
        self._flat, self._size = flat, flat.size
        self.shape, self.dtype = shape, np.dtype(dtype_to_jax(flat.dtype))

    @property
    def _array(self) -> _core.array[Any, Any]:
        if self._flat.size != self._size:
            raise ExecutionError("JAX took this buffer back when its callback returned")
        return self._flat

    @property
    def data(self) -> int:
        return self._array.ptr or 0

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not self._flat.device.is_cpu:
            raise AttributeError("__array_interface__")
        view = self._array.numpy()  # as `data` it becomes the base, so that the loan knows of it
        return {"version": 3, "data": view, "typestr": view.dtype.str, "shape": self.shape}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        own = self._array.__cuda_array_interface__
        return {**own, "shape": self.shape, "strides": None, "stream": None}


def register_callback(name: str, function: Callable[..., object]) -> None:
    def handle(
        operands: list[RawBuffer], results: list[RawBuffer], attributes: Any, context: Context
    ) -> None:
        with lending(f"callback `{name}`") as borrow:

            def wrap(buffers: list[RawBuffer], is_writable: bool) -> list[FfiBuffer]:
                return [
                    FfiBuffer(
                        borrow(at, scalar, (math.prod(shape),), context.device, is_writable),
                        shape,
                    )
                    for at, scalar, shape in buffers
                ]

            function(wrap(operands, False), wrap(results, True), attributes, context)

    register_handler(name, handle)
