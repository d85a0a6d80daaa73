"""What meshes, trees and grids share: an id, by which a kernel finds a record of their arrays.

`csrc/ir/directory.h` has the layout of a directory. A launch looks up the directories that its
kernel needs, as `pyext/launches/directories.h` says, and holds what it finds. So an id lasts as
long as its structure, or as a launch, a tape or a graph that used it.
"""

import heapq
import itertools
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernpkg import _core
from kernpkg._core import Device, array

_SLOT_BITS = 24  # the low bits of an id, which no two structures have at once
_serials, _new_slots = itertools.count(1), itertools.count()
_free_slots: list[int] = []


@dataclass
class _Stamp:
    """A hash of where a record's arrays lie: as last published, and as kernels find it."""

    published: int
    stored: "array[Any]"


class _Entry(NamedTuple):
    """The extension reads the first three."""

    device: Device
    directory: "weakref.ref[array[Any]]"  # of this one alone
    record: "weakref.ref[array[Any]]"
    owner: "weakref.ref[Structure]"
    words: tuple[int, int, int]  # the id, the kind and the record's address
    stamp: _Stamp


_entries: dict[int, _Entry] = _core._structures
_answers: "dict[Device, list[array[Any]]]" = _core._whole_directories
# The last directory of all a device's structures, after the ids that it lists.
_wholes: "dict[Device, tuple[list[int], array[Any]]]" = {}
# By the `id()` of their records.
_owners: "weakref.WeakValueDictionary[int, Structure]" = weakref.WeakValueDictionary()


def _entries_on(device: Device) -> list[_Entry]:
    return [entry for entry in list(_entries.values()) if entry.device is device]


def _note_change(device: Device) -> None:
    _answers.pop(device, None)


def _strike(id: int) -> None:
    del _entries[id]
    heapq.heappush(_free_slots, id % (1 << _SLOT_BITS))


def _make_directory(rows: list[tuple[int, int, int]], device: Device) -> "array[Any]":
    words = np.array(rows, dtype=np.int64).reshape(-1, 3)
    mask = 0
    if len(rows) > 1:
        mask = (1 << int((words[:, 0] % (1 << _SLOT_BITS)).max()).bit_length()) - 1
    table = np.zeros(1 + 3 * (mask + 1), dtype=np.int64)
    table[0] = mask
    table[1:].reshape(-1, 3)[words[:, 0] & mask] = words
    return array(table, device=device)


def whole_directory(device: Device) -> "list[array[Any]]":
    """A directory for any id, and then what it leads to."""
    answer = _answers.setdefault(device, [])  # which a change meanwhile takes out again
    rows, arrays, has_orphans = [], [], False
    for entry in _entries_on(device):
        directory, record = entry.directory(), entry.record()
        if directory is not None and record is not None:
            rows.append(entry.words)
            arrays += [directory, record]
            has_orphans |= entry.owner() is None
    ids, whole = [row[0] for row in rows], _wholes.get(device)
    if not whole or whole[0] != ids:
        whole = ids, _make_directory(rows, device)
        if device.is_capturing:  # it is filled only when the graph runs
            return [whole[1], *arrays]
        _wholes[device] = whole
    if not has_orphans:  # which the answer would keep from ever ending
        answer[:] = whole[1], *arrays
    return [whole[1], *arrays]


def pin_records(device: Device, arrays: "list[array[Any]]") -> None:
    """Captures a check that the records among `arrays` still lead where they do now."""
    from kernpkg.lib._stamps import check_stamp

    wanted = set(map(id, arrays))
    for entry in _entries_on(device):
        if id(entry.record()) in wanted:
            arguments = [entry.stamp.stored, entry.stamp.published]
            _core.launch(check_stamp, 1, arguments, device=device, record_tape=False)


def reaches_gradient(device: Device, id: int | None) -> bool:
    """Whether the structure with that id, or for None any, has an array with a gradient."""
    entries = _entries_on(device)
    named = [entry for entry in entries if entry.words[0] == id]
    owners = (owner for entry in named or entries if (owner := entry.owner()) is not None)
    gradients = (each for owner in owners for each in owner._gradients().values())
    return any(each is not None for each in gradients)


def follow_gradients(arrays: "list[array[Any]]") -> None:
    """Before a launch that may be differentiated, brings the records among `arrays` up to date."""
    for each in arrays:
        if (owner := _owners.get(id(each))) is not None:
            owner._follow_gradients()


class Structure:
    """The base of a class whose objects kernels find by their `id`."""

    def __init__(self, record_type: Any, device: Device | str | None) -> None:
        self._device = device = _core.get_device(device)
        if device.is_capturing:
            raise RuntimeError(
                f"cannot make a {type(self).__name__} while a graph is being captured on {device}; "
                "make it before, and capture its updates"
            )
        self._record = _core.zeros(1, dtype=record_type, device=device)
        _owners[id(self._record)] = self
        self._captured: list[Any] = []
        self._stamp = _Stamp(0, _core.zeros(1, dtype=_core.int64, device=device))
        try:
            slot = heapq.heappop(_free_slots)
        except IndexError:
            slot = next(_new_slots)
        self._id = next(_serials) << _SLOT_BITS | slot
        words = self._id, _core._record_kind(self._record), _core._addresses_of(self._record)[0]
        self._directory = _make_directory([words], device)

        references = weakref.ref(self._directory), weakref.ref(self._record), weakref.ref(self)
        _entries[self._id] = _Entry(device, *references, words, self._stamp)
        _note_change(device)
        weakref.finalize(self, _note_change, device)
        # The program's own exit handlers may still query it.
        weakref.finalize(self._directory, _strike, self._id).atexit = False

    @property
    def id(self) -> int:
        """What to pass for a kernel's `uint64` parameter. No other structure ever has it."""
        return self._id

    @property
    def device(self) -> Device:
        """Where it lies, and where the kernels that query it must run."""
        return self._device

    def _publish(self, record: Any) -> None:
        """Makes `record` what kernels see from now on."""
        copy = array([record], dtype=self._record.dtype, device="cpu")
        if self._device.is_capturing:
            # A replay puts it back, whatever has been published since, and may be the last to run.
            self._captured.append(copy)
        self._record.fill_(record)
        places = ((_core._addresses_of(a), a.shape, a.strides) for a in _core._arrays_in(copy))
        self._stamp.published = hash(tuple(places))
        self._stamp.stored.fill_(self._stamp.published)

    def _gradients(self) -> "dict[str, array[Any] | None]":
        """Those of the user's arrays that its record has, by name."""
        return {}

    def _follow_gradients(self) -> None:
        """A record has the addresses of its arrays' gradients, which a user's array can change."""

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {type(self).__name__} cannot be copied or pickled, since its id belongs to this "
            "object; make another from its arrays"
        )
