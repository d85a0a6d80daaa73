"""Checking, storing and resolving the options that config.py declares.

This runs at import, so it uses only modules that NumPy has already loaded.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ContextDecorator
from enum import Enum
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, get_args

from kernpkg import _core, _report
from kernpkg._core import ArgumentError, Error, InvalidValueError, OptionError
from kernpkg._foreign_options import (
    DEPRECATED,
    NO_COUNTERPART,
    NO_EFFECT,
    NO_EFFECT_IN_MODULES,
    ONLY_GLOBAL,
)
from kernpkg._options_domain import Domain, Text, suggestion

Values = dict[str, Any]

ENVIRONMENT_PREFIX = "KERNPKG_"
SCOPES = {"G": "globally", "M": "for a module", "K": "for a kernel"}
RIVALS = ("cuda_max_registers", "launch_bounds")  # CUDA takes only one for a kernel
READ_ONLY = ("version", "default_up")
DEFAULT_TYPES = ("default_fp", "default_ip")


class Alias:
    """Another name for an option. `values` maps the alias's own values to the option's."""

    def __init__(
        self, name: str, values: Mapping[Any, Any] | None = None, *, deprecated: bool = False
    ) -> None:
        self.name = name
        self.values = values
        self.deprecated = deprecated

    def to_option(self, value: object) -> object:
        if self.values is None:
            return value
        domain = Domain(bool)
        domain.words = [word for word in self.values if isinstance(word, str)]
        return self.values[domain.convert(self.name, value)]

    def from_option(self, value: object) -> object:
        if self.values is None:
            return value
        return next(own for own, meant in self.values.items() if meant == value)


class Option:
    """What config.py says about an option, besides its type, default and docstring."""

    # Filled by install().
    name: str
    default: object
    domain: Domain

    def __init__(
        self,
        read: Literal["initialisation", "compile", "launch"],
        scopes: str,
        *aliases: Alias,
        default_text: str | None = None,
        only: Literal["cpu", "cuda"] | None = None,
        allowed: Collection[int] | None = None,
        names: Mapping[str, int] | None = None,
        lengths: range | None = None,
        check: Callable[[Any], None] | None = None,
    ) -> None:
        self.read = read
        self.scopes = scopes
        self.aliases = aliases
        self.default_text = default_text  # for a default that depends on the machine
        self.only = only
        self.allowed = allowed
        self.names = names
        self.lengths = lengths
        self.check = check

    def convert(self, name: str, given: object) -> object:
        value = self.domain.convert(name, given)
        if self.check and value is not None:
            try:
                self.check(value)
            except (Error, ValueError) as error:
                raise InvalidValueError(f"option `{name}` cannot be {value!r}: {error}") from None
        return type(self.default)(value) if isinstance(self.default, Enum) else value


options: dict[str, Option] = {}
aliases: dict[str, tuple[Option, Alias]] = {}
origins: dict[str, str] = {}  # where each global option was last set
_inert = NO_EFFECT | DEPRECATED
_warned: set[str] = set()
_settled: set[str] = set()
_config: ModuleType


def _unknown(name: object) -> OptionError:
    if name in READ_ONLY:
        follows = "; it follows `default_ip`" if name == "default_up" else ""
        return OptionError(f"option `{name}` is read-only{follows}")
    if isinstance(name, str) and name in NO_COUNTERPART:
        return OptionError(f"kernpkg has no option `{name}`: {NO_COUNTERPART[name]}")
    typed = str(name)
    if typed in options["arch"].domain.words:
        hint = f"; did you mean `arch={typed!r}`?"
    elif whole := _spelt_out(typed):
        hint = f"; did you mean `{whole}`?"
    else:
        hint = suggestion(typed, [*options, *aliases, *NO_EFFECT])
    return OptionError(f"unknown option `{name}`{hint}")


def _spelt_out(short: str) -> str | None:
    """The option that this is a short name for, as `cache_dir` is for `kernel_cache_dir`."""
    wholes = (name for name in options if f"_{short}_" in f"_{name}_")
    return next((name for name in wholes if len(name) <= 2 * len(short)), None)


def find(name: str) -> Option:
    """By any of its names."""
    if name in _inert:
        raise OptionError(f"option `{name}` is accepted, but has no effect in kernpkg")
    if name not in options and name not in aliases:
        raise _unknown(name)
    return options.get(name) or aliases[name][0]


def _warn_about(name: str, scope: str = "G") -> None:
    if name in NO_EFFECT:
        message = f"option `{name}` has no effect in kernpkg"
    elif name in ONLY_GLOBAL and scope != "G":
        message = f"option `{name}` has no effect {SCOPES[scope]}; set it globally"
    elif name in DEPRECATED:
        message = f"option `{name}` is deprecated and has no effect"
    elif name in aliases and aliases[name][1].deprecated:
        message = f"option `{name}` is deprecated; use `{aliases[name][0].name}`"
    else:
        return
    if name not in _warned and log_level() <= _report.WARNING:
        _warned.add(name)
        _report.log(_report.WARNING, message)


def log_level() -> int:
    level: int = _config.log_level
    if _config.verbose:
        return min(level, _report.DEBUG)
    return max(level, _report.WARNING) if _config.quiet else level


def _entries(given: object) -> Iterator[tuple[str, object]]:
    """The names and values in a mapping, or in a string such as "verify_fp, max_unroll=4"."""
    if isinstance(given, Mapping):
        yield from given.items()
    elif isinstance(given, str):
        for entry in filter(str.strip, given.split(",")):
            name, equals, text = entry.partition("=")
            text = re.sub(r"""\A(["'])([^"']*)\1\Z""", r"\2", text.strip())
            yield name.strip(), Text(text) if equals else True
    elif given is not None:
        raise ArgumentError(f"options are a dict or a string, not {type(given).__name__}")


def _check(name: str, value: object, scope: str) -> tuple[str, object]:
    """The canonical name and value. In a narrow scope None stands for the wider scope's value."""
    if name in _inert:
        return name, Domain(bool | int | None).parse(value) if isinstance(value, Text) else value
    if name in ONLY_GLOBAL:
        parsed = Domain(bool | int | None).parse(value) if isinstance(value, Text) else value
        return name, bool(parsed) if scope == "G" else parsed
    if name not in options and name not in aliases:
        raise _unknown(name)
    option, alias = aliases.get(name) or (options[name], Alias(name))
    if scope not in option.scopes:
        places = _report.one_of([SCOPES[each] for each in option.scopes])
        raise OptionError(f"option `{name}` can be set {places}, but not {SCOPES[scope]}")
    if value is None and scope != "G":
        return option.name, None
    return option.name, option.convert(name, alias.to_option(value))


def _check_all(entries: list[tuple[str, object]], scope: str, origin: str = "") -> Values:
    """Stores nothing, so that one bad entry leaves every option as it was."""
    values: Values = {}
    spellings: dict[str, str] = {}
    for name, given in entries:
        try:
            canonical, value = _check(name, given, scope)
            if canonical in values:
                first = spellings[canonical]
                how = f", as `{first}` and `{name}`" if first != name else ""
                raise ArgumentError(f"option `{canonical}` is given twice{how}")
        except Error as error:
            if origin:
                error.args = (f"in the environment variable {origin}{name.upper()}: {error}",)
            raise
        spellings[canonical], values[canonical] = name, value
    return values


def _check_rivals(values: Values) -> None:
    if all(values.get(name) is not None for name in RIVALS):
        raise InvalidValueError(
            "options `{}` and `{}` cannot both be set, as each limits registers".format(*RIVALS)
        )


def _store(name: str, value: object) -> None:
    """Aliases get entries too, because patching tools restore only what they find in the dict."""
    vars(_config)[name] = value
    for alias in options[name].aliases if name in options else ():
        if not alias.deprecated:
            vars(_config)[alias.name] = alias.from_option(value)
    if name == "default_ip":
        vars(_config)["default_up"] = _core.uint64 if value is _core.int64 else _core.uint32


def _check_not_settled(values: Values) -> None:
    settled = dict.fromkeys(_settled, "the first use of a device")
    if _core.has_used_default_types():
        settled |= dict.fromkeys(DEFAULT_TYPES, "any kernel, function, struct or array is made")
    for name in sorted(settled.keys() & values.keys()):
        if values[name] != getattr(_config, name):
            raise OptionError(
                f"option `{name}` has already taken effect; set it before {settled[name]}, or in "
                f"the environment as {ENVIRONMENT_PREFIX}{name.upper()}"
            )


def _announce() -> None:
    """To the parts that keep an option of their own."""
    _report.shows_callers = _config.verbose_warnings
    _report.keeps_frames = _config.print_full_traceback
    _report.allows_colors = _config.allow_terminal_colors
    _report.insists_on_colors = "allow_terminal_colors" in origins
    _core.options_changed(
        log_level(),
        _config.legacy_scalar_return_types,
        _config.default_fp is _core.float64,
        _config.default_ip is _core.int64,
        _config.kernel_cache_max_bytes,
    )


def _set_globally(entries: list[tuple[str, object]], origin: str = "") -> None:
    values = _check_all(entries, "G", origin)
    _check_not_settled(values)
    _check_rivals({name: values.get(name, getattr(_config, name)) for name in RIVALS})
    for (spelling, _), (name, value) in zip(entries, values.items(), strict=True):
        _store(name, value)
        origins[name] = f"${origin}{spelling.upper()}" if origin else _report.caller()
    _announce()
    for name, _ in entries:
        _warn_about(name)


@_report.public
def init(options: Mapping[str, object] | str | None = None, /, **keywords: object) -> None:
    """Set global options, from keywords, a dict, or a string such as "verify_fp, max_unroll=4".

    Calling it is optional, and a later call changes only the options that it names.
    """
    _set_globally([*_entries(options), *keywords.items()])


class Overriding(ContextDecorator):
    """What `config.override` gives. It can be entered again, even inside itself."""

    def __init__(self, given: object, keywords: Values) -> None:
        self._entries = [*_entries(given), *keywords.items()]
        self._names = list(_check_all(self._entries, "G"))
        self._before: list[tuple[Values, dict[str, str]]] = []
        for name in options.keys() & self._names:
            if options[name].read == "initialisation":
                raise OptionError(f"option `{name}` is read once, so it cannot be set for a while")

    def __enter__(self) -> None:
        values = {name: getattr(_config, name) for name in self._names}
        places = {name: origins[name] for name in values.keys() & origins.keys()}
        _set_globally(self._entries)
        self._before.append((values, places))

    def __exit__(self, *raised: object) -> None:
        values, places = self._before.pop()
        for name, value in values.items():
            _store(name, value)
            origins.pop(name, None)
        origins.update(places)
        _announce()


def override(overrides: Values, given: object, scope: str) -> None:
    """Merge options into a module's or a kernel's. The extension calls this and the next three."""
    entries = list(_entries(given))
    values = _check_all(entries, scope)
    _check_rivals(overrides | values)
    for name, value in values.items():
        if value is None:
            overrides.pop(name, None)
        else:
            overrides[name] = value
    for name, _ in entries:
        _warn_about(name, scope)


def module_options(overrides: Values | None) -> Values:
    """The value in one module of every option that a module can set."""
    names = [*(name for name in options if "M" in options[name].scopes), *NO_EFFECT_IN_MODULES]
    return {name: getattr(_config, name) for name in names} | (overrides or {})


def resolve(module: Values | None, kernel: Values | None) -> Values:
    """The value of every option for one kernel."""
    values = {name: getattr(_config, name) for name in options}
    for narrower in filter(None, (module, kernel)):
        if not narrower.keys().isdisjoint(RIVALS):
            values |= dict.fromkeys(RIVALS)
        values |= narrower
    values["kernel_cache_dir"] = _cache_directory(values["kernel_cache_dir"])
    return values


def settle(*names: str) -> None:
    """The extension has acted on these options, so they can no longer change."""
    _settled.update(names)


def check_version(wanted: str) -> None:
    """For `require_version`."""
    parts = wanted.removeprefix("v").split(".")
    if len(parts) > 3 or not all(part.isdecimal() for part in parts):
        raise InvalidValueError('a version is written as "1", "1.2" or "1.2.3"')
    needed = [int(part) for part in parts]
    ours = [int(part) for part in re.findall(r"\d+", _core.__version__)[:3]]
    if ours[0] != needed[0] or ours < needed:
        verdict = "older" if ours < needed else "of another major version"
        raise InvalidValueError(f"this is kernpkg {_core.__version__}, which is {verdict}")


def site_directories() -> list[bytes]:
    """Where pip may have put NVIDIA's libraries. Never the working directory."""
    return [os.fsencode(path) for path in sys.path if isinstance(path, str) and os.path.isabs(path)]


def _cache_directory(chosen: str | None) -> str | None:
    if chosen is not None:
        return os.path.expanduser(chosen)
    # The XDG specification says to ignore a relative path. With no home either, nothing is cached.
    homes = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((os.path.join(home, "kernpkg") for home in homes if os.path.isabs(home)), None)


def check_cache_directory() -> None:
    """The extension calls this once it has tried to store a kernel."""
    chosen = _config.kernel_cache_dir
    if chosen is None or log_level() > _report.WARNING or os.path.isdir(os.path.expanduser(chosen)):
        return
    message = (
        f"option `kernel_cache_dir` is {chosen}, where no folder can be made; nothing is cached"
    )
    if message not in _warned:
        _warned.add(message)
        _report.log(_report.WARNING, message)


def _environment(ignored: list[str]) -> Iterator[tuple[str, object]]:
    for variable in os.environ:
        if not variable.startswith(ENVIRONMENT_PREFIX):
            continue
        name, text = variable.removeprefix(ENVIRONMENT_PREFIX).lower(), os.environ[variable].strip()
        if name in options or name in aliases or name in _inert or name in NO_COUNTERPART:
            # A shell's way to unset is to leave empty, unless empty is a value of its own.
            if text or name == "cpu_compiler_flags":
                yield name, Text(text)
        elif _is_misspelt(name):  # others belong to builds and scripts, and are not our business
            yield name, text
        elif whole := _spelt_out(name):  # too likely to be someone else's for an error
            meant = ENVIRONMENT_PREFIX + whole.upper()
            if text and meant not in os.environ:
                ignored.append(f"{variable} is ignored; did you mean {meant}?")


def _is_misspelt(name: str) -> bool:
    return bool(suggestion(name, [*options, *aliases], cutoff=0.8))


class Config(ModuleType):
    """The class of kernpkg.config. Values lie in the module's dict, so reading one runs no code."""

    @_report.public
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if name not in aliases:
            raise _unknown(name)
        option, alias = aliases[name]
        _warn_about(name)
        return alias.from_option(getattr(self, option.name))

    @_report.public
    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            _set_globally([(name, value)])

    def __delattr__(self, name: str) -> None:
        raise OptionError(f"option `{name}` cannot be deleted")

    def __dir__(self) -> list[str]:
        return [*READ_ONLY, *options]

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as cloudpickle sends the plain modules that a function mentions."""
        return import_module, (self.__name__,)

    def __str__(self) -> str:
        from kernpkg import _options_help

        return _options_help.describe_changes(self)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        from kernpkg import _options_help

        return _options_help.describe_module(self)


@_report.public
def install(module_name: str) -> None:
    """Collect a module's options, take over its attributes, and read the environment."""
    global _config
    _config = sys.modules[module_name]
    for name, annotation in _config.__annotations__.items():
        match get_args(annotation):
            case (declared, Option() as option):
                option.name, option.default = name, getattr(_config, name)
                option.domain = Domain(declared, option.allowed, option.names, option.lengths)
                options[name] = option
                aliases.update({alias.name: (option, alias) for alias in option.aliases})
                _store(name, option.default)
    vars(_config).update(_inert)
    _config.__class__ = Config
    ignored: list[str] = []
    _set_globally(list(_environment(ignored)), ENVIRONMENT_PREFIX)
    if log_level() <= _report.WARNING:
        for message in ignored:
            _report.log(_report.WARNING, message)
