"""The @struct decorator, and what structs do beyond holding their members."""

import copyreg
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, Self, get_origin, overload

import numpy as np

from kernpkg import _core
from kernpkg._core import ArgumentError, CompileError, CompileNameError, Module
from kernpkg._report import public
from kernpkg.types import type_repr


class Member:
    def __init__(self, label: str, annotation: Any) -> None:
        description = _core.describe_type(annotation)
        self.label = label
        self.type = description[2] if description and description[0] != "struct" else annotation

    def __repr__(self) -> str:
        return f"{self.label}: {type_repr(self.type)}"


class Definition:
    def __init__(self, made: type, cls: type, annotations: dict[str, Any], module: Any) -> None:
        self.made, self.cls = made, cls
        self.members = {name: Member(name, given) for name, given in annotations.items()}
        pairs = tuple(annotations.items())
        self.identity, self.module = _core.define_struct(made, cls.__name__, pairs, module)

    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which copies a class attribute by attribute."""
        annotations = {name: member.type for name, member in self.members.items()}
        # Which strings are one object shows in a pickle, and Dask needs pickles that repeat.
        module = None if self.module.name == self.made.__module__ else self.module.name
        return _definition_of, (self.made, self.cls, annotations, module)


def _definition_of(made: type, *details: Any) -> Definition:
    """A class that comes back to its own process is the one that left, and is defined already."""
    return vars(made).get("_definition_") or Definition(made, *details)


def reduce_layout(made: "StructType") -> tuple[Any, ...]:
    return _layout_of, (made._definition_,)


def _layout_of(definition: Definition) -> object:
    return vars(definition.made)["_layout_"]


def _reduce(value: object) -> tuple[Any, ...]:
    from kernpkg import _pickling

    return _pickling.reduce(value)


class StructType(type):
    """The class of structs. Kernels cannot tell identical definitions apart, so those are equal."""

    _definition_: Definition

    def __init__(cls, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        copyreg.pickle(type(cls), _reduce)  # pickle asks no class for its own __reduce__

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, StructType) and _identity(cls) == _identity(other)

    def __hash__(cls) -> int:
        return hash(cls.__name__)

    def __instancecheck__(cls, instance: object) -> bool:
        return StructType.__eq__(cls, type(instance)) or super().__instancecheck__(instance)

    @property
    def vars(cls) -> dict[str, Member]:
        """The members by name, in order."""
        return dict(cls._definition_.members)

    @property
    def key(cls) -> str:
        return cls.__qualname__.replace(".<locals>.", "__locals__").replace(".", "__")

    @property
    def cls(cls) -> type:
        """The class that was decorated."""
        return cls._definition_.cls

    @property
    def module(cls) -> Module:
        return cls._definition_.module


def _identity(cls: StructType) -> int:
    return cls._definition_.identity if hasattr(cls, "_definition_") else -id(cls)


class Struct(_core.StructBase, metaclass=StructType):
    __slots__ = ()
    _definition_: ClassVar[Definition]

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_definition_"):
            raise CompileError(
                f"`{cls.__name__}` cannot derive from the struct "
                f"`{cls._definition_.cls.__name__}`; give it a member of that type instead"
            )

    @classmethod
    def numpy_dtype(cls) -> np.dtype[Any]:
        """The structured dtype that has the same layout."""
        return _core.numpy_dtype_of(cls)

    def assign(self, other: Self) -> None:
        """Give each member the value that it has in `other`."""
        if not isinstance(other, type(self)):
            raise ArgumentError(
                f"assign() needs another {type(self).__name__}, not {type(other).__name__}"
            )
        _core.StructBase.__init__(self, **members_of(other))

    def to(self, device: Any) -> Self:
        """A copy whose arrays are on `device`. Those that are there already are shared."""
        target = _core.get_device(device)

        def move(value: Any) -> Any:
            if isinstance(value, Struct):
                return Struct.to(value, target)
            return value.to(target) if isinstance(value, _core.array) else value

        return type(self)(*map(move, members_of(self).values()))

    def __ctype__(self) -> Self:
        """What Launch.set_param_at_index_from_ctype takes, which is the struct itself."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self)

    def __repr__(self) -> str:
        members = ", ".join(
            f"{name}={value if isinstance(value, _core.ScalarBase) else repr(value)}"
            for name, value in members_of(self).items()
        )
        return f"{type(self).__name__}({members})"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._definition_.members]


def members_of(instance: Struct) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in instance._definition_.members}


@overload
def struct(c: type, *, module: str | Module | None = None) -> Any: ...
@overload
def struct(*, module: str | Module | None = None) -> Callable[[type], Any]: ...
@public
def struct(c: type | None = None, *, module: str | Module | None = None) -> Any:
    """Make a struct of a class's annotated names, laid out as C would.

    Calling the result gives an instance. Its arguments are members, by position or by name; the
    rest are zero, or None for an array.
    """
    if c is None:
        return public(lambda c: _define(c, module))
    return _define(c, module)


def _define(cls: type, module: str | Module | None) -> StructType:
    if not isinstance(cls, type) or isinstance(cls, StructType):
        raise ArgumentError(f"@struct needs a plain class, not {cls!r}")
    declared = getattr(cls, "__annotations__", {})
    annotations = {name: _resolve(cls, name, given) for name, given in declared.items()}
    members = {name: t for name, t in annotations.items() if get_origin(t) is not ClassVar}
    namespace = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {"__init__": _core.StructBase.__init__, "__slots__": ()}
    metaclass = StructType if type(cls) is type else type("StructType", (StructType, type(cls)), {})
    made: StructType = metaclass(cls.__name__, (cls, Struct), namespace)
    made._definition_ = Definition(made, cls, members, module)
    return made


def _resolve(cls: type, name: str, annotation: Any) -> Any:
    try:
        for _ in range(2):  # a quoted annotation is quoted again by `from __future__`
            if isinstance(annotation, str):
                annotation = eval(annotation, _visible_names(cls))
    except Exception as error:
        raise (CompileNameError if isinstance(error, NameError) else CompileError)(
            f"the annotation of member `{name}` of struct `{cls.__name__}` raised "
            f"{type(error).__name__}: {error}"
        ) from error
    if hasattr(type(annotation), "_refuse"):  # a feature of kernpkg._later, harmless to mention
        return _define(type(annotation.__name__, (), {"__module__": cls.__module__}), None)
    return annotation


def _visible_names(cls: type) -> dict[str, Any]:
    """The globals of a class's module, and the locals of the running functions that enclose it."""
    module_names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    running_names = None
    local_names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "builtins") == cls.__module__:
            running_names = running_names or frame.f_globals
            if cls.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
                local_names = {**frame.f_locals, **local_names}
        frame = frame.f_back
    return {**(running_names or module_names), **local_names}
