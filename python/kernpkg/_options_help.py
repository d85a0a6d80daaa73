"""The text of help(kernpkg.config) and print(kernpkg.config), made from config.py."""

import ast
import inspect
import itertools
import textwrap
from enum import Enum
from types import ModuleType

from kernpkg._options import ENVIRONMENT_PREFIX, READ_ONLY, SCOPES, Option, options, origins
from kernpkg._report import one_of

DEVICES = {None: "every device", "cpu": "the CPU only", "cuda": "CUDA only"}


def docstrings(module: ModuleType) -> dict[str, str]:
    """The string under each annotated attribute, which Python keeps nowhere but in the source."""
    try:
        statements = ast.parse(inspect.getsource(module)).body
    except OSError:
        return {}
    found = {}
    for pair in itertools.pairwise(statements):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def alias_names(option: Option) -> list[str]:
    return [alias.name for alias in option.aliases if not alias.deprecated]


def spell(value: object) -> str:
    """As a user would write it."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    return value.__name__ if isinstance(value, type) else repr(value)


def describe_default(option: Option) -> str:
    return option.default_text or spell(option.default)


def describe_option(option: Option) -> str:
    places = one_of([SCOPES[scope] for scope in option.scopes])
    when = option.read if option.read == "initialisation" else f"each {option.read}"
    text = (
        f"Takes {option.domain}. Read at {when}, for {DEVICES[option.only]}. Set {places}; "
        f"in the environment it is {ENVIRONMENT_PREFIX}{option.name.upper()}."
    )
    return f"{text} Also called {one_of(alias_names(option))}." if alias_names(option) else text


def _fill(text: str) -> str:
    return textwrap.fill(text, 76, initial_indent=" " * 4, subsequent_indent=" " * 4)


def describe_entry(option: Option, texts: dict[str, str]) -> str:
    paragraphs = map(_fill, (texts.get(option.name, ""), describe_option(option)))
    return "\n".join([f"{option.name} = {describe_default(option)}", *paragraphs])


def describe_module(config: ModuleType) -> str:
    texts = docstrings(config)
    sections = [(vars(config)["__doc__"] or "").strip()]
    sections.append(f"override(options=None, /, **keywords)\n    {config.override.__doc__}".strip())
    for name in READ_ONLY:
        sections.append(f"{name} = {spell(getattr(config, name))}\n{_fill(texts.get(name, ''))}")
    sections += (describe_entry(option, texts) for option in options.values())
    return "\n\n".join(sections)


def describe_changes(config: ModuleType) -> str:
    """The global options that differ from their defaults, and where each was set."""
    lines = [
        f"  {name} = {spell(value)}  # from {origins[name]}; by default {spell(option.default)}"
        for name, option in options.items()
        if (value := getattr(config, name)) != option.default
    ]
    heading = "kernpkg.config:" if lines else "kernpkg.config: every option has its default"
    return "\n".join([heading, *lines])
