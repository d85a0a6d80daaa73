"""Records of types, of values and of the things that kernpkg has a name for."""

import importlib
import re
from typing import Any

import numpy as np

import kernpkg
from kernpkg import _core, _struct
from kernpkg._core import InvalidValueError
from kernpkg._pickling import Reduction, reads, record

_ARRAY_KINDS = "array", "indexedarray", "fabricarray", "indexedfabricarray"
_SUFFIXES = dict(
    zip(
        "b s i l ub us ui ul h f d".split(),
        "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split(),
        strict=True,
    )
)


class Portable:
    """Pickles as a record, in place of a class, which pickle would look up by name."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction

    def __reduce__(self) -> Reduction:
        return self._reduction


def portable(cls: Any) -> Any:
    reduction = reduce_value(cls)
    return Portable(reduction) if reduction else cls


def reduce_value(value: Any) -> Reduction | None:
    """None for anything that is not of this module's kinds."""
    if isinstance(value, _core.Tensor):
        return *record("tensor", portable(type(value)), bytes(value)), vars(value) or None
    if isinstance(value, _struct.Struct):
        return record("struct", type(value), _struct.members_of(value))
    if isinstance(value, _core.Device):
        return record("device", value.alias)
    if type(value).__name__ == "_Grad" and type(value).__module__ == _core.__name__:
        return record("grad", value.func)
    if name := _public_name(value):
        return record("name", "kernpkg", name)
    if isinstance(value, type(_core.ref)):
        return _reduce_annotation(value)
    if isinstance(value, type) and issubclass(value, _core.Tensor):
        kind, _, plain = _core.describe_type(value) or (None, None, None)
        if value is plain:  # and not a subclass, which goes by its own name
            return record("tensor type", kind, portable(plain.dtype), plain._shape_)
    return None


def _public_name(value: Any) -> str | None:
    if isinstance(value, type(_core.ref)) and value.dtype is None:
        return repr(value)  # `ref` or `array2d`, with no subscript yet
    is_ours = (
        isinstance(value, _core.Builtin)
        or (isinstance(value, _core.Function) and value.module.name.startswith("kernpkg.lib."))
        or any(value is each for each in (_core.Scalar, _core.Float, _core.Int))
    )
    name = getattr(value, "__name__", "") if is_ours else ""
    return name if name and getattr(kernpkg, name, None) is value else None


def _reduce_annotation(annotation: Any) -> Reduction:
    spelling = repr(annotation)
    plain = portable(annotation.dtype)
    if annotation.ndim:
        kind = next(k for k in _ARRAY_KINDS if spelling.removeprefix("ref[").startswith(k))
        plain = Portable(record("array type", kind, plain, annotation.ndim))
    return record("ref", plain) if spelling.startswith("ref[") else plain.__reduce__()


@reads("name")
def _find(module: str, qualified_name: str) -> Any:
    found = importlib.import_module(module)
    for name in filter(None, qualified_name.split(".")):
        found = getattr(found, name)
    return found


@reads("tensor type")
def _tensor_class(kind: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    if kind == "vector":
        return _core.vector(shape[0], dtype)
    if kind == "matrix":
        return _core.matrix(shape, dtype)
    return (_core.quaternion if kind == "quaternion" else _core.transformation)(dtype)


def tensor_class_named(name: str) -> Any:
    """The class whose `__name__` this is, such as vec5f or mat10x2[bool], or None."""
    parts = re.fullmatch(r"(vec|mat|quat|transform)(\d+x\d+|\d*)(?:(u?\w)|\[(\w+)\])", name)
    if not parts:
        return None
    stem, sizes, suffix, scalar = parts.groups()
    kind = {"vec": "vector", "mat": "matrix", "quat": "quaternion"}.get(stem, "transformation")
    lengths = sizes.split("x") if "x" in sizes or stem == "vec" else sizes or "00"
    dtype = Any if scalar == "Any" else getattr(_core, scalar or _SUFFIXES.get(suffix, ""), None)
    try:
        cls = _tensor_class(kind, dtype, tuple(int(each or 0) for each in lengths))
    except (_core.Error, ValueError):
        return None
    return cls if cls.__name__ == name else None


@reads("array type")
def _array_annotation(kind: str, dtype: Any, ndim: Any) -> Any:
    return getattr(kernpkg, kind)(dtype=dtype, ndim=ndim)


@reads("ref")
def _reference(referred: Any) -> Any:
    return _core.ref[referred]


@reads("tensor")
def _tensor(cls: Any, components: bytes) -> Any:
    value: Any = _core.Tensor.__new__(cls)
    memory = np.frombuffer(value, np.uint8)
    if len(components) != len(memory):
        raise InvalidValueError(
            f"this pickle has {len(components)} bytes for a {cls.__name__}, not {len(memory)}"
        )
    memory[:] = np.frombuffer(components, np.uint8)
    return value


@reads("struct")
def _struct_instance(cls: Any, members: dict[str, Any]) -> Any:
    return cls(**members)


@reads("device")
def device(alias: str) -> _core.Device:
    try:
        return _core.get_device(alias)
    except _core.DeviceError as error:
        raise _core.DeviceError(
            f'this pickle needs the device "{alias}": {error}. Move arrays with .to("cpu") before '
            "pickling them for a process that lacks it"
        ) from None


@reads("grad")
def _gradient(function: Any) -> Any:
    return _core.builtin_functions["grad"](function)
