"""Fabric arrays: one array whose elements lie in many buckets."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernpkg import _core
from kernpkg._core import ArgumentError, Device, InvalidValueError, array
from kernpkg._indirect import Indirect, Kind, Ranked, as_array, as_indices, make
from kernpkg.types import type_size_in_bytes

MAX_SIZE = 2**31 - 1
BASES = {"b": _core.bool} | {
    f"{name[0]}{size}": getattr(_core, f"{name}{8 * size}")
    for name, sizes in [("int", (1, 2, 4, 8)), ("uint", (1, 2, 4, 8)), ("float", (2, 4, 8))]
    for size in sizes
}
_identities = itertools.count(1)


class fabricarray(Indirect):  # noqa: N801
    """An array of one axis that lies in buckets; or if `ndim` is 2, such an array of rows.

    `data` is a Fabric interface, or has one as `__fabric_arrays_interface__`, and `attrib` names
    one of its attributes. With no `data` it is an annotation. See also `from_buckets`.
    """

    __slots__ = ()
    __module__ = "kernpkg"
    _kind = Kind.FABRIC
    _buckets: array[Any]
    _facts: Any
    _rows: array[Any]
    _pointers: "fabricarray | None"

    def __new__(
        cls, data: Any = None, attrib: Any = None, dtype: Any = Any, ndim: int | None = None
    ) -> Any:
        if data is None:
            return _core._annotate_indirect(cls._kind, dtype, ndim)
        made = _from_interface(data, attrib)
        if ndim not in (None, made.ndim):
            raise InvalidValueError(f"attribute {attrib!r} has {made.ndim} dimensions, not {ndim}")
        return made

    @staticmethod
    def from_buckets(buckets: Iterable[Any], dtype: Any = None, device: Any = None) -> Any:
        """The arrays in `buckets`, end to end. They are shared, not copied, and are kept alive.

        A list of lists of arrays gives a jagged array, in which each of those is a row. `dtype`
        can take NumPy's last axes as vectors or matrices. It and `device` serve if there is no
        array to tell them by.
        """
        given = list(buckets) if isinstance(buckets, Iterable) else None
        if given is None or hasattr(buckets, "shape"):
            raise ArgumentError(f"`buckets` must be a list of arrays, not {type(buckets).__name__}")
        are_lists = {isinstance(bucket, list | tuple) for bucket in given}
        if len(are_lists) > 1:
            raise ArgumentError("either every bucket is an array, or every one is a list of rows")
        is_jagged = True in are_lists
        word = "row" if is_jagged else "bucket"
        pieces = itertools.chain(*given) if is_jagged else given
        arrays = [as_array(each, dtype, f"{word} {k}") for k, each in enumerate(pieces)]
        dtype = arrays[0].dtype if arrays else dtype or float
        device = arrays[0].device if arrays and device is None else _core.get_device(device)
        for k, each in enumerate(arrays):
            if each.ndim != 1:
                raise InvalidValueError(
                    f"{word} {k} is {each!r}, but must have one axis; for vectors, pass `dtype`"
                )
            if each.dtype != dtype or each.device != device:
                raise InvalidValueError(
                    f"{word} {k} is {each!r} on {each.device}, but all must be "
                    f"{array(dtype=dtype)!r} on {device}"
                )
        if not is_jagged:
            return _from_arrays(arrays, dtype, device)
        rows = _table([(row, 0, 0, 0) for row in arrays], dtype, device)
        return make(Kind.FABRIC, dtype, 2, rows, None, None)

    def _table(self) -> array[Any]:
        return self._buckets if self.ndim == 1 else self._rows

    def _sources(self) -> list[array[Any]]:
        return _core._arrays_in(self._table())

    def _may_repeat(self) -> bool:
        return self.ndim == 1 and bool(self._facts[-1])

    def _choices(self) -> list[tuple[array[Any] | None, int]]:
        if self._may_repeat():
            raise InvalidValueError(
                f"a derivative cannot be followed into {self!r}, whose buckets may overlap"
            )
        return [(None, len(self))]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length alone, even if it is jagged."""
        if self.ndim == 1:
            return (int(self.size),)
        return (len(self._rows),) if self._pointers is None else self._pointers.shape

    @property
    def device(self) -> Device:
        return self._table().device

    def __getitem__(self, indices: Any) -> Any:
        if not hasattr(indices, "shape"):
            raise ArgumentError(f"a fabric array takes an array of indices, not {indices!r}")
        return indexedfabricarray(self, indices)


class indexedfabricarray(Indirect):  # noqa: N801
    """The elements or rows of the fabric array `fa` that an array of int32 chooses."""

    __slots__ = ()
    __module__ = "kernpkg"
    _kind = Kind.INDEXED_FABRIC
    fa: fabricarray
    indices: array[Any]

    def __new__(
        cls, fa: Any = None, indices: Any = None, dtype: Any = None, ndim: int | None = None
    ) -> Any:
        if fa is None:
            return _core._annotate_indirect(cls._kind, dtype, ndim)
        if not isinstance(fa, fabricarray):
            raise ArgumentError(f"`fa` must be a fabricarray, not {type(fa).__name__}")
        if ndim not in (None, fa.ndim):
            raise InvalidValueError(f"`ndim` is {ndim}, but `fa` has {fa.ndim} dimensions")
        return make(cls._kind, fa.dtype, fa.ndim, fa, as_indices(indices, fa.device))

    def _sources(self) -> list[array[Any]]:
        return self.fa._sources()

    def _choices(self) -> list[tuple[array[Any] | None, int]]:
        return [(self.indices, length) for _, length in self.fa._choices()]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    @property
    def device(self) -> Device:
        return self.indices.device


fabricarrayarray = Ranked(fabricarray, 2)
indexedfabricarrayarray = Ranked(indexedfabricarray, 2)


def _table(entries: Sequence[tuple[Any, ...]], dtype: Any, device: Device) -> array[Any]:
    """An array of KpBucket."""
    bucket = _core._annotate_indirect(Kind.BUCKET, dtype, 1)
    return array([_core._make_indirect(bucket, each) for each in entries], bucket, device=device)


def _from_arrays(arrays: list[array[Any]], dtype: Any, device: Device) -> Any:
    arrays = [each for each in arrays if each.size]
    bounds = list(itertools.accumulate(map(len, arrays), initial=0))
    if bounds[-1] > MAX_SIZE:
        raise InvalidValueError(f"a fabric array has at most {MAX_SIZE} elements, not {bounds[-1]}")
    spans = list(map(_core._addresses_of, arrays))
    order = sorted(range(len(arrays)), key=spans.__getitem__)
    entries = [*zip(arrays, bounds, bounds[1:], order, strict=False), (None, 0, bounds[-1], 0)]
    facts = _facts(arrays, sorted(spans), type_size_in_bytes(dtype))
    return make(Kind.FABRIC, dtype, 1, bounds[-1], facts, _table(entries, dtype, device), None)


def _facts(arrays: list[array[Any]], spans: list[tuple[int, int]], item_bytes: int) -> list[int]:
    """A KpBucketFacts. The spans are in order."""
    strides = {abs(each.strides[0]) for each in arrays if len(each) > 1}
    begins, ends = zip(*spans or [(0, 0)], strict=True)
    return [
        next(_identities),
        begins[0],
        max(ends),
        functools.reduce(operator.or_, (*begins, *strides)),
        any(each.strides[0] != item_bytes for each in arrays if len(each) > 1),
        any(map(operator.lt, begins[1:], ends)) or min(strides, default=item_bytes) < item_bytes,
    ]


def _entry(mapping: Any, key: Any, what: str) -> Any:
    if not isinstance(mapping, Mapping):
        raise InvalidValueError(f"{what} must be a dict, not {type(mapping).__name__}")
    if key not in mapping:
        raise InvalidValueError(f"{what} has no {key!r}; it has {list(mapping)}")
    return mapping[key]


def _integers(attribute: Any, key: str, what: str) -> list[int]:
    given = _entry(attribute, key, what)
    try:
        numbers = [0 if each is None else operator.index(each) for each in given]
    except TypeError:
        raise InvalidValueError(f"{key!r} of {what} must be a list of integers") from None
    if not all(0 <= each < 2**63 for each in numbers):
        raise InvalidValueError(f"{key!r} of {what} has a number that is negative or too large")
    return numbers


def _is_among(given: Any, *numbers: int) -> bool:
    return not getattr(given, "shape", ()) and given in numbers


def _element_type(description: Any, what: str) -> tuple[Any, int]:
    """The dtype, and the depth of its arrays."""
    match description:
        case [usable, str(base), int(count), depth, str(role)] if (
            base in BASES
            and count > 0
            and _is_among(depth, 0, 1)
            and not getattr(usable, "shape", ())
        ):
            scalar, side = BASES[base], math.isqrt(count)
        case _:
            raise InvalidValueError(
                f"the type of {what} must be (usable, base, components, depth, role), with a base "
                f"among {' '.join(BASES)} and a depth of 0 or 1, not {description!r}"
            )
    if not usable or role in ("text", "path"):
        raise _core.ExecutionError(f"{what} has the type {description!r}, which kernels cannot use")
    if count == 1:
        return scalar, depth
    if role == "quat" and count == 4:
        return _core.quaternion(scalar), depth
    if role not in ("matrix", "transform", "frame"):
        return _core.vector(count, scalar), depth
    if side * side != count:
        raise InvalidValueError(f"{what} is a {role} of {count} numbers, which make no square")
    return _core.matrix((side, side), scalar), depth


def _from_interface(data: Any, attrib: Any) -> Any:
    if not isinstance(attrib, str):
        raise InvalidValueError(f"`attrib` must be the name of an attribute, not {attrib!r}")
    interface, what = getattr(data, "__fabric_arrays_interface__", data), f"attribute {attrib!r}"
    if not _is_among(version := _entry(interface, "version", "the Fabric interface"), 1):
        raise InvalidValueError(
            f"the Fabric interface has version {version!r}, and only 1 is known"
        )
    device = _core.get_device(_entry(interface, "device", "the Fabric interface"))
    attribute = _entry(_entry(interface, "attribs", "the Fabric interface"), attrib, "'attribs'")
    dtype, depth = _element_type(_entry(attribute, "type", what), what)
    counts = _integers(attribute, "counts", what)

    def bucketed(key: str, dtype: Any) -> Any:
        pointers = _integers(attribute, key, what)
        if len(pointers) != len(counts):
            raise InvalidValueError(f"{what} has {len(pointers)} {key} but {len(counts)} counts")
        arrays: list[Any] = []
        for k, (pointer, count) in enumerate(zip(pointers, counts, strict=True)):
            if count and not pointer:
                raise InvalidValueError(
                    f"bucket {k} of {what} has {count} elements, but is null in {key!r}"
                )
            if count:
                arrays.append(array(ptr=pointer, shape=count, dtype=dtype, device=device))
                arrays[-1]._owners = data, interface
        return _from_arrays(arrays, dtype, device)

    if not depth:
        return bucketed("pointers", dtype)
    described = bucketed("pointers", _core.uint64), bucketed("array_lengths", _core.uint64)
    return make(Kind.FABRIC, dtype, 2, _table([], dtype, device), *described)
