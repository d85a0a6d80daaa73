"""The stub of kernpkg.config and the manual's table of options, from config.py."""

import ast
import inspect
import re

from kernpkg import _foreign_options, _options_help, config
from kernpkg._options import ENVIRONMENT_PREFIX, Alias, Option, options

from .text import INDENT, docstring, function

SOURCE = ast.parse(inspect.getsource(config))
TEXTS = _options_help.docstrings(config)
DECLARED = {
    statement.target.id: statement.annotation
    for statement in SOURCE.body
    if isinstance(statement, ast.AnnAssign)
}
HEADER = """
from collections.abc import Mapping
from contextlib import AbstractContextManager
from enum import IntEnum
from os import PathLike
from typing import Any, Final, Literal, TypeAlias, TypedDict, Unpack

_Path: TypeAlias = str | PathLike[str]
"""
# Other tools' options, which can be set and do nothing.
INERT = _foreign_options.NO_EFFECT | _foreign_options.DEPRECATED
SETTER = (
    "(options: Mapping[str, object] | str | None = None, /, **keywords: Unpack[_GlobalOptions])"
)


def _type_of(option: Option, alias: Alias | None = None) -> str:
    if alias and alias.values:
        words = [repr(word) for word in alias.values if isinstance(word, str)]
        return f"bool | Literal[{', '.join(words)}]" if words else "bool"
    declared = ast.unparse(DECLARED[option.name].slice.elts[0])
    if "_core." in declared:
        return "type[float]" if "float" in declared else "type[int]"
    # It takes names or lists too, but holds only the declared type. Any lets both through.
    return f"{declared} | Any" if option.names or option.domain.items else declared


def _types(scope: str) -> dict[str, str]:
    """The type of each name that can be set in a scope."""
    found = {}
    for option in options.values():
        if scope in option.scopes:
            found[option.name] = _type_of(option)
            found |= {alias.name: _type_of(option, alias) for alias in option.aliases}
    if scope != "G":  # None stands for the wider scope's value
        found = {name: f"{each.removesuffix(' | None')} | None" for name, each in found.items()}
    return found | dict.fromkeys(INERT, "Any")


def _keywords(name: str, scope: str) -> str:
    fields = "".join(f"{INDENT}{key}: {each}\n" for key, each in _types(scope).items())
    return f"class {name}(TypedDict, total=False):\n{fields}"


def _option(option: Option) -> str:
    text = f"{TEXTS[option.name]}\n\n{_options_help.describe_option(option)}"
    default = _options_help.describe_default(option)
    lines = [f"{option.name}: {_type_of(option)}\n", docstring(f"{text} Default: {default}.")]
    for alias in option.aliases:
        kind = "A deprecated" if alias.deprecated else "Another"
        lines.append(f"{alias.name}: {_type_of(option, alias)}\n")
        lines.append(docstring(f"{kind} name for `{option.name}`."))
    return "".join(lines)


def stub() -> str:
    parts = [docstring(ast.get_docstring(SOURCE)), HEADER]
    parts += (ast.unparse(each) + "\n" for each in SOURCE.body if isinstance(each, ast.ClassDef))
    for name in DECLARED:
        if name in options:
            parts.append(_option(options[name]))
        else:
            parts += (
                f"{name}: Final[{type(getattr(config, name)).__name__}]\n",
                docstring(TEXTS[name]),
            )
    parts += (f"{name}: Any\n{docstring('Accepted, and has no effect.')}" for name in INERT)
    parts += _keywords("_GlobalOptions", "G"), _keywords("_KernelOptions", "K")
    signature = f"{SETTER} -> AbstractContextManager[None]"
    parts.append(function("override", [(signature, config.override.__doc__)]))
    return "".join(parts)


def with_table(page: str) -> str:
    """The manual's page, with its table made afresh."""
    headings = "Option", "Takes", "Default", "Scope", "Read at", "Device", "Variable", "Effect"
    rows = [f"| {' | '.join(headings)} |", "|-" * len(headings) + "|"]
    for name, option in options.items():
        aliases = (f"`{alias}`" for alias in _options_help.alias_names(option))
        names = "<br>".join([f"**`{name}`**", *aliases])
        default = option.default_text or f"`{_options_help.spell(option.default)}`"
        device = {None: "any", "cpu": "CPU", "cuda": "CUDA"}[option.only]
        facts = str(option.domain), default, option.scopes, option.read, device
        cells = names, *facts, f"`{ENVIRONMENT_PREFIX}{name.upper()}`", TEXTS[name]
        rows.append(f"| {' | '.join(cells)} |")
    return re.sub(r"(?s)\| Option \|.*?(?=\n\n)", lambda _: "\n".join(rows), page, count=1)
