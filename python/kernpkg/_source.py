"""Finds the text of a decorated function.

Python does not keep it, so it is looked for where it may be: on disk, in ``linecache``, on the
command line. None of those is trusted. A text is accepted only when compiling it gives the
function's own code, so an edited file cannot pass for the one that was imported. Only the
function's lines are parsed, so the size of its file hardly matters.
"""

import ast
import re
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from kernpkg._core import ArgumentError

Source = tuple[str, int, ast.FunctionDef | str, list[str]]

# Flags of a code object.
_ASYNCHRONOUS = 0x80 | 0x200
_FUTURE_ANNOTATIONS = 0x1000000

# Any other loader is an import hook, which may add code of its own, as type checkers' hooks do.
_FAITHFUL_LOADERS = ("_frozen_importlib", "importlib", "zipimport", "_pytest")


class _Text:
    """One version of a file, a notebook cell or a command."""

    def __init__(self, text: str, file: str | None = None, data: bytes = b"") -> None:
        self.file, self.data = file, data
        # Not splitlines(), which also breaks at characters that Python's parser does not.
        self.lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self._functions: list[CodeType] | None = None
        self._outline: tuple[list[ast.Lambda], set[str]] | None = None

    def functions(self, like: CodeType) -> list[CodeType]:
        """All the code in the text, which is compiled once, and only when this is asked."""
        if self._functions is None:
            self._functions = list(_nested_code(_compile("\n".join(self.lines), like)))
        return self._functions

    def outline(self, like: CodeType) -> tuple[list[ast.Lambda], set[str]]:
        """Its lambdas, and the names that it imports. A lambda's line cannot be parsed alone."""
        if self._outline is None:
            nodes = list(ast.walk(_compile("\n".join(self.lines), like, ast.PyCF_ONLY_AST)))
            aliases = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
            lambdas = [node for node in nodes if isinstance(node, ast.Lambda)]
            self._outline = lambdas, {alias.partition(".")[0] for alias in aliases}
        return self._outline


# A text lasts as long as some code that came from it. So a kernel factory still works after its
# file has been edited, and a program that keeps generating source does not grow.
_kept: dict[int, tuple[weakref.ref[CodeType], _Text]] = {}  # by id, since code compares by value
_newest_versions: weakref.WeakValueDictionary[str, _Text] = weakref.WeakValueDictionary()
_executed: weakref.WeakValueDictionary[str, _Text] = weakref.WeakValueDictionary()


def _keep_for(code: CodeType, text: _Text) -> None:
    key, forget = id(code), _kept.pop
    _kept[key] = weakref.ref(code, lambda _: forget(key, None)), text


def exec_source(text: str, globals: dict[str, Any]) -> None:
    """Run ``text`` in ``globals`` as ``exec`` does, but keep it, so that it may define kernels."""
    import hashlib
    import linecache

    if not isinstance(text, str):
        raise ArgumentError(f"exec_source() takes the text as a str, not {type(text).__name__}")
    path = f"<exec_source {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    if not (kept := _executed.get(path)):
        kept = _executed[path] = _Text(text)
        weakref.finalize(kept, linecache.cache.pop, path, None)
    linecache.cache[path] = (len(text), None, [line + "\n" for line in kept.lines], path)
    code = compile(text, path, "exec", dont_inherit=True)
    for each in _nested_code(code):
        _keep_for(each, kept)
    exec(code, globals)


def capture(function: FunctionType, takes_lambda: bool = False) -> Source:
    """The function's path, first line, tree and lines. In place of a tree, why there is none."""
    if known := vars(function).get("_unpickled"):
        return cast(Source, known)
    takes_lambda |= "_adopted" in vars(function)
    code = function.__code__
    place = code.co_filename, code.co_firstlineno
    is_lambda = code.co_name == "<lambda>"
    if (is_lambda and not takes_lambda) or code.co_flags & _ASYNCHRONOUS:
        return *place, "a lambda or an async def cannot be compiled; write a plain def", []
    has_file = False
    for text in _texts(function):
        has_file |= text.file == code.co_filename
        try:
            if is_lambda:
                tree = _find_lambda(function, text)
            else:
                block, tree = _parse_block(text.lines, code)
                tree = tree if tree and _is_source_of(function, text, block, tree) else None
            if tree:
                _keep_for(code, text)
                return *place, tree, text.lines[code.co_firstlineno - 1 : tree.end_lineno]
        except (SyntaxError, ValueError):
            continue
    if has_file:
        problem = (
            f"the file has changed since `{code.co_name}` was loaded from it; "
            "reload the module or restart Python"
        )
    else:
        problem = (
            f"Python has kept no source text for `{code.co_name}`; put it in a file, "
            "or run its text with kernpkg.exec_source(text, globals())"
        )
    return *place, problem, []


def _texts(function: FunctionType) -> Iterator[_Text]:
    """Each text that the function may have come from, the likeliest first."""
    code = function.__code__
    path = code.co_filename
    if executed := _executed.get(path):
        yield executed
    yield from _file_versions(path)
    # A script that was named by a relative path may since have changed directory.
    if (module_path := function.__globals__.get("__file__")) and module_path != path:
        yield from _file_versions(str(module_path))
    if path == "<string>" and sys.argv[:1] == ["-c"]:
        for argument in sys.orig_argv[1:]:
            yield _Text(argument.partition("c")[2] if argument.startswith("-") else argument)

    import linecache

    # Notebooks, doctests and zip files; then the prompt, which newer Pythons file separately.
    yield _Text("".join(linecache.getlines(path, function.__globals__)))
    if lines_from_code := getattr(linecache, "_getlines_from_code", None):
        yield _Text("".join(lines_from_code(code)))


def _file_versions(path: str) -> Iterator[_Text]:
    """What the file holds now, then what it held earlier. Timestamps are too coarse to go by."""
    newest = _newest_versions.get(path)
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
        if not newest or newest.data != data:
            newest = _newest_versions[path] = _Text(_decode(data), path, data)
    except (OSError, SyntaxError, ValueError):
        pass
    if newest:
        yield newest
    kept = dict.fromkeys(text for _, text in reversed(_kept.copy().values()))
    yield from (text for text in kept if text.file == path and text is not newest)


def _decode(data: bytes) -> str:
    if any(b"coding" in line for line in data.split(b"\n", 2)[:2]):
        from importlib.util import decode_source

        return decode_source(data)
    return data.removeprefix(b"\xef\xbb\xbf").decode()


def _compile(source: str | ast.Module, like: CodeType, flags: int = 0) -> Any:
    flags |= like.co_flags & _FUTURE_ANNOTATIONS
    # Python has already given its warnings about this text. Unlike catch_warnings, a filter for one
    # made-up file leaves other threads alone.
    filters: Any = warnings.filters
    silence = ("ignore", None, Warning, re.compile("<kernel source>"), 0)
    filters.insert(0, silence)
    try:
        return compile(source, "<kernel source>", "exec", flags, dont_inherit=True)
    finally:
        filters.remove(silence)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _indentation(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].rpartition("\f")[2])


def _parse_block(lines: list[str], code: CodeType) -> tuple[str, ast.FunctionDef | None]:
    """A module with only the definition of `code` in it, at its own lines, and the definition."""
    first = code.co_firstlineno - 1
    if not 0 <= first < len(lines):
        return "", None
    indentation = _indentation(lines[first])
    prefix = "\n" * first
    if indentation:
        # The enclosing function lets the definition keep its columns and its closure.
        prefix = f"{prefix[1:]}def enclosing({', '.join(code.co_freevars)}):\n"

    last_with_code = max(line or 0 for _, _, line in code.co_lines())
    for end in range(max(last_with_code, first + 1), len(lines) + 1):
        line = lines[end] if end < len(lines) else None
        if line is not None and (_indentation(line) > indentation or line.lstrip()[:1] in "#"):
            continue
        block = prefix + "\n".join(lines[first:end]) + "\n"
        try:
            body = _compile(block, code, ast.PyCF_ONLY_AST).body
        except SyntaxError as error:
            # Lines that have no code may go on in the margin, inside brackets or a string.
            if "unterminated" in error.msg or "never closed" in error.msg or error.lineno == end:
                continue
            raise
        tree = (body[0].body if indentation else body)[0] if body else None
        found = isinstance(tree, ast.FunctionDef) and tree.name == code.co_name
        return block, tree if found else None
    return "", None


def _find_lambda(function: FunctionType, text: _Text) -> ast.FunctionDef | None:
    """The lambda, as a definition. Of those on its line, it is the one that gives its code."""
    code = function.__code__
    lambdas, imported = text.outline(code)
    names = [name for name in code.co_names if name.isidentifier()]
    # As below, the code depends on which names were imported where it was compiled.
    guesses: tuple[list[str], ...] = (
        [name for name in names if name in imported],
        [name for name in names if isinstance(function.__globals__.get(name), ModuleType)],
        [],
    )
    enclosing = f"def enclosing({', '.join(code.co_freevars)}): return\n"
    matches = []
    for node in (each for each in lambdas if each.lineno == code.co_firstlineno):
        for guess in guesses:
            module: Any = ast.parse(enclosing + "".join(f"import {name}\n" for name in guess))
            module.body[0].body[0].value = node
            outer = next(_nested_code(_compile(module, code)))
            own = [each for each in outer.co_consts if isinstance(each, CodeType)][-1]
            if _contains([own], code):
                matches.append((list(own.co_positions()) == list(code.co_positions()), node))
                break
    if not matches:
        return None
    # Python folds 1 / 2 into 0.5, where a kernel would not, so equal code does not settle it.
    node = max(matches, key=lambda match: match[0])[1]
    fields: Any = {"name": "<lambda>", "args": node.args, "decorator_list": [], "returns": None}
    body = ast.copy_location(ast.Return(node.body), node.body)
    return ast.copy_location(ast.FunctionDef(body=[body], **fields), node)


def _is_source_of(function: FunctionType, text: _Text, block: str, tree: ast.FunctionDef) -> bool:
    code, names = function.__code__, function.__globals__
    # A call through a name that the file imports compiles differently, so guess which those are.
    imports = "".join(
        f"import {name}\n"
        for name in code.co_names
        if name.isidentifier() and isinstance(names.get(name), ModuleType)
    )
    for guess in dict.fromkeys([imports, ""]):
        candidates = list(_nested_code(_compile(block + guess, code)))
        if _contains(candidates, code):
            return True

    # Where the code was changed as it was imported, no text can give it exactly.
    own = next(each for each in candidates if each.co_firstlineno == code.co_firstlineno)
    if "@pytest_ar" in code.co_names:
        return _operands(own, tree) == _operands(code, tree)
    loader = getattr(names.get("__loader__"), "__module__", "")
    if loader and not loader.startswith(_FAITHFUL_LOADERS) and text.file == code.co_filename:
        return _operands(own, tree) <= _operands(code, tree)
    return _contains(text.functions(code), code)


def _contains(candidates: Iterable[CodeType], code: CodeType) -> bool:
    return any(
        each.co_firstlineno == code.co_firstlineno
        and each.replace(co_flags=code.co_flags, co_linetable=code.co_linetable) == code
        for each in candidates
    )


def _operands(code: CodeType, tree: ast.FunctionDef) -> set[tuple[object, str]]:
    """Each name, number and operator in the code, with its place. Asserts are left out."""
    import dis

    asserts = {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
    placed: set[int | None] = {*dis.hasconst, *dis.hasname, *dis.hascompare, dis.opmap["BINARY_OP"]}
    # Since Python 3.14, the commonest constants are not in the table of constants.
    placed.update(dis.opmap.get(name) for name in ("LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"))
    operands: set[tuple[object, str]] = set()
    for step in dis.get_instructions(code):
        if not step.positions or step.positions.lineno in asserts:
            continue
        if step.opcode in placed and isinstance(step.argval, str | int | float):
            operands.add((step.positions, repr(step.argval)))
        elif step.opcode in dis.haslocal:  # two may share an instruction, and so a column
            variables = step.argval if isinstance(step.argval, tuple) else [step.argval]
            operands.update((step.positions.lineno, name) for name in variables)
    return operands
