"""The values that an option takes, from its type: checking them, parsing them and naming them."""

import operator
import os
import re
from collections.abc import Collection, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from kernpkg import _core, _report
from kernpkg._core import InvalidValueError

TRUTH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)
_LARGE = 2**31 - 1  # a limit that is not worth mentioning until it is passed


def suggestion(typed: str, candidates: Collection[str], cutoff: float = 0.6) -> str:
    import difflib

    nearest = difflib.get_close_matches(typed.lower(), candidates, n=1, cutoff=cutoff)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def _suits_c(text: str) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


class Text(str):
    """A value from the environment or an option string, which the option's type must parse."""


class Domain:
    """The values that one name accepts, as given by a type such as `bool | Literal["warn"]`."""

    def __init__(
        self,
        annotation: object,
        allowed: Collection[int] | None = None,
        names: Mapping[str, int] | None = None,
        lengths: range | None = None,
    ) -> None:
        is_union = get_origin(annotation) in (Union, UnionType)
        members = get_args(annotation) if is_union else (annotation,)
        self.types = [get_origin(member) or member for member in members]
        self.words = [w for each in members if get_origin(each) is Literal for w in get_args(each)]
        classes = [get_args(each)[0] for each in members if get_origin(each) is type]
        self.classes = {each.__name__: each for each in classes}
        self.allowed = allowed
        self.names = names or {}
        self.lengths = lengths
        tuples = [get_args(each)[0] for each in members if get_origin(each) is tuple]
        self.items = Domain(tuples[0], allowed) if tuples else None

    def parse(self, text: str) -> object:
        word = text.lower()
        if bool in self.types and word in TRUTH:
            return TRUTH[word]
        if NoneType in self.types and word == "none":
            return None
        if int in self.types and re.fullmatch(r"-?\d{1,100}", word):  # int() has a limit
            return int(word)
        if self.items:
            return [Text(item) for item in text.split()]
        return word if word in self.words else str(text)

    def convert(self, name: str, given: Any) -> Any:
        value: Any = self.parse(given) if isinstance(given, Text) else given
        if isinstance(value, os.PathLike) and os.PathLike in self.types:
            value = os.fsdecode(value)
        if isinstance(value, str) and self.items and str in self.items.types:
            value = value.split()

        if self.classes:  # NumPy's spellings will do too
            spelling = (
                str(value) if isinstance(value, str | np.dtype) else getattr(value, "__name__", "")
            )
            if spelling in self.classes:
                return self.classes[spelling]
        if value is None and NoneType in self.types:
            return None
        if isinstance(value, list | tuple):
            if self.items and (self.lengths is None or len(value) in self.lengths):
                return tuple(self.items.convert(name, item) for item in value)
        elif isinstance(value, bool | np.bool_ | _core.bool):
            if bool in self.types:
                return bool(value)
        elif isinstance(value, str):
            if value.lower() in self.names:
                return self.names[value.lower()]
            is_blank_path = not value and os.PathLike in self.types
            if value in self.words or (str in self.types and _suits_c(value) and not is_blank_path):
                return value
        elif hasattr(type(value), "__index__") and not isinstance(value, np.ndarray):
            number = operator.index(value)
            if int in self.types and (self.allowed is None or number in self.allowed):
                return number
            if bool in self.types and number in (0, 1):
                return bool(number)
            if isinstance(self.allowed, range) and number > self.allowed[-1] >= _LARGE:
                raise InvalidValueError(
                    f"option `{name}` takes an integer of at most {self.allowed[-1]}, not {number}"
                )

        hint = ""
        if isinstance(value, str):  # "gpu" is spelt more like "cpu" than like what it means
            typed = "cuda" if value.lower() == "gpu" else value
            hint = suggestion(typed, [*self.words, *self.names])
        raise InvalidValueError(f"option `{name}` takes {self}, not {given!r}{hint}")

    def __str__(self) -> str:
        choices = ["True", "False"] if bool in self.types else []
        if isinstance(self.allowed, range):
            top = f" to {self.allowed[-1]}" if self.allowed[-1] < _LARGE else " up"
            choices.append(f"an integer from {self.allowed[0]}{top}")
        elif int in self.types:
            choices += map(str, self.allowed) if self.allowed else ["an integer"]
        choices += (f'"{word}"' for word in (*self.words, *self.names))
        choices += self.classes
        if str in self.types:
            choices.append("a path" if os.PathLike in self.types else "a string")
        if self.lengths:
            choices.append(f"a tuple of {self.lengths[0]} to {self.lengths[-1]} of them")
        elif self.items:
            choices.append("a tuple of strings")
        if NoneType in self.types:
            choices.append("None")
        return _report.one_of(choices)
