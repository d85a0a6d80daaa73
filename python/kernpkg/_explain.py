"""What `Kernel.explain` returns: the compiler's remarks, sorted by line and put into words."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from kernpkg._core import InvalidValueError
from kernpkg._phrases import TOPICS, describe, kinds_of

_LONGEST_LABEL = 28
_LIBRARY = os.path.join(os.path.dirname(__file__), "lib", "")


@dataclass(frozen=True)
class Note:
    """One decision of the compiler. The fields after `text` are None if it is about no one line."""

    topic: str
    """One of width, steady, loop, branch, exit, call, load, store, atomic, check and adjoint."""
    kind: str
    """What was decided, such as "contiguous", "gather" or "divergent"."""
    text: str
    """The same in words."""
    filename: str | None = None
    lineno: int | None = None
    function: str | None = None
    """The kernel or function that the line is in."""
    column: int | None = None
    """Where `code` starts in the line, in bytes of UTF-8."""
    source: str | None = None
    """The whole line, without its indentation."""
    code: str | None = None
    """The part of it that is meant, such as `a[i]`."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a kernel is as fast as it is. Print it, or look through its notes."""

    kernel: str
    device: str
    layout: str
    width: int
    """How many threads run in one vector; 1 on CUDA."""
    notes: tuple[Note, ...]
    """Those about the whole kernel, then the kernel's own lines, then each function's."""

    def find(
        self,
        topic: str | None = None,
        kind: str | None = None,
        *,
        code: str | None = None,
        lineno: int | None = None,
        function: str | None = None,
    ) -> list[Note]:
        """The notes that match all that is given."""
        if topic is not None and topic not in TOPICS:
            raise InvalidValueError(f"`topic` must be one of {', '.join(TOPICS)}, not {topic!r}")
        if kind is not None and kind not in (known := kinds_of(topic)):
            raise InvalidValueError(f"`kind` must be one of {', '.join(known)}, not {kind!r}")
        wanted = {
            "topic": topic,
            "kind": kind,
            "code": code,
            "lineno": lineno,
            "function": function,
        }
        return [
            note
            for note in self.notes
            if all(value in (None, getattr(note, name)) for name, value in wanted.items())
        ]

    def __repr__(self) -> str:
        adjoint = self.find("adjoint")
        lines = [f"kernel `{self.kernel}` on {self.device}, {self.layout} layout"]
        lines += _list([note for note in self.notes if note.topic != "adjoint"])
        if adjoint:
            lines += ["", "its adjoint, if every array of floats has a gradient", *_list(adjoint)]
        return "\n".join(lines)


def _list(notes: list[Note]) -> Iterator[str]:
    placed = []
    for note in notes:
        if note.lineno is None:
            yield f"  {note.text}"
        elif note.topic == "width":
            yield f"  {note.text} (line {note.lineno}, in {note.function})"
        else:
            placed.append(note)
    for (path, function), inside in groupby(placed, lambda note: (note.filename, note.function)):
        yield from ("", f"  {function}, in {path}")
        for (lineno, source), on_line in groupby(inside, lambda note: (note.lineno, note.source)):
            yield f"{lineno:>6} | {source}"
            yield from (f"       |     {row}" for row in _lay_out(list(on_line)))


def _lay_out(notes: list[Note]) -> list[str]:
    """A row for each piece of a line, with the words of all its notes."""
    rows = []
    for (_, code), about in groupby(notes, lambda note: (note.column, note.code or "")):
        label = code if len(code) <= _LONGEST_LABEL else code[: _LONGEST_LABEL - 3] + "..."
        rows.append(("" if code == notes[0].source else label, "; ".join(n.text for n in about)))
    width = max(len(label) for label, _ in rows)
    return [f"{label:{width}}  {text}" if label else text for label, text in rows]


class _Position(NamedTuple):
    path: str
    line: int
    function: str
    source: bytes
    column: int
    end_column: int


_Decisions = dict[tuple[str, str], list[Any]]  # the amounts of each topic and kind

_CONTROL = ("branch", "exit", "loop")
_ABOUT_LINES = {*_CONTROL, "width", "recomputed", "saved", "summed", "counted", "stacked"}


def _as_written(topic: str, kind: str, at: _Position) -> tuple[str, str] | None:
    """The compiler sees only branches and loads. This names them as they are in the source."""
    if kind in ("blended", "recomputed") and at.path.startswith(_LIBRARY):
        return None  # the arithmetic of a built-in such as svd3 would bury the user's lines
    if topic == "branch":
        if re.match(rb"(el)?if\b", at.source[at.column :]):  # the statement, and not its test
            return "exit", kind
        if not re.search(rb"\b(if|elif|and|or|where)\b", at.source.partition(b"#")[0]):
            return None  # part of a built-in, or the test before a loop
    if kind == "unused":
        return ("store", "merged") if re.match(rb"\s*=[^=]", at.source[at.end_column :]) else None
    return topic, kind


def _gather(rows: Iterable[tuple[Any, ...]]) -> dict[_Position | None, _Decisions]:
    """Copies of one line, from unrolling or inlining, come together here."""
    places: dict[_Position | None, _Decisions] = {}
    for stage, topic, kind, amount, place in rows:
        at, key = None, None
        if place:
            path, line, function, source, column, end_column = place
            at = _Position(path, line, function, source or b"", column, end_column)
        if stage == "adjoint":
            key = ("adjoint", f"adds_{kind}") if at and topic == "atomic" else None
        elif at:
            key = _as_written(topic, kind, at)
        elif topic in ("width", "steady") or kind in ("disabled", "empty", "refused"):
            key = topic, kind
        if key:
            if at and _ABOUT_LINES.intersection(key):
                at = at._replace(column=0, end_column=len(at.source))
            places.setdefault(at, {}).setdefault(key, []).append(amount)
    return places


def _condense(decisions: _Decisions) -> _Decisions:
    """Drops what another decision at the same place implies."""

    def drop(topic: str, *kinds: str) -> None:
        for kind in kinds:
            decisions.pop((topic, kind), None)

    for topic in _CONTROL:
        if decisions.pop((topic, "steady"), None) and (topic, "uniform") not in decisions:
            drop(topic, "divergent")
            decisions[topic, "edges"] = [0]
        if any((topic, kind) in decisions for kind in ("uniform", "edges", "divergent")):
            drop(topic, "blended")  # the selects that merge its variables
    if any(topic == "exit" for topic, _ in decisions):
        drop("branch", "blended")
    # These two are built from plain accesses and other atomics.
    for topic, prefix in (("atomic", ""), ("adjoint", "adds_")):
        if (topic, prefix + "slabs") in decisions:
            drop(topic, prefix + "buffer")
        if any((topic, prefix + kind) in decisions for kind in ("own", "exact")):
            drop(topic, *(prefix + kind for kind in ("each", "retried", "together", "buffer")))
            drop(topic, prefix + "register", "adds_own")
            if not prefix:
                drop("load", *(kind for _, kind in list(decisions)))
    hoisted = decisions.get(("check", "hoisted"), ())
    for kind in ("per_vector", "per_thread"):
        faults = decisions.get(("check", kind), ())
        decisions["check", kind] = [fault for fault in faults if fault not in hoisted]
    return decisions


def _notes_at(at: _Position | None, decisions: _Decisions, is_cuda: bool) -> Iterator[Note]:
    where: tuple[Any, ...] = ()
    if at:
        texts = at.source, at.source[at.column : at.end_column]
        where = (*at[:3], at.column, *(text.decode(errors="replace").strip() for text in texts))
    for topic, kind in sorted(decisions, key=lambda key: TOPICS.index(key[0])):
        for amount in dict.fromkeys(decisions[topic, kind]):
            yield Note(topic, kind, describe(topic, kind, amount, is_cuda), *where)


def explain(
    name: str, device: Any, layout: str, width: int, rows: list[tuple[Any, ...]]
) -> Explanation:
    """`rows` are as pyext/kernels/explain.c makes them."""
    places = _gather(rows)

    def order(at: _Position | None) -> tuple[Any, ...]:
        if at is None:
            return ()
        return at.function != name, at.path, at.function, at.line, at.column, -at.end_column

    notes = (
        note
        for at in sorted(places, key=order)
        for note in _notes_at(at, _condense(places[at]), device.is_cuda)
    )
    return Explanation(name, str(device), layout, width, tuple(notes))
