"""What the extension asks about a decorated function that Python answers in a line or two."""

import ast
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any


def cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def local_names(function: FunctionType) -> set[str]:
    return {*function.__code__.co_varnames, *function.__code__.co_cellvars}


def parameters(function: FunctionType, tree: ast.FunctionDef) -> list[tuple[object, ...]]:
    """For each parameter its node, followed by its default if it has one."""
    positional = tree.args.posonlyargs + tree.args.args
    pairs = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    defaults = {node.arg: value for node, value in pairs} | (function.__kwdefaults__ or {})
    return [
        (node, defaults[node.arg]) if node.arg in defaults else (node,)
        for node in positional + tree.args.kwonlyargs
    ]


def annotation(function: FunctionType, name: str) -> object:
    """An annotation, evaluated, with a tuple for ``tuple[A, B]``. Ellipsis if it says nothing."""
    value = _resolve(function, function.__annotations__.get(name, ...))
    return ... if name == "return" and value is Any else value


def _resolve(function: FunctionType, value: Any) -> object:
    for _ in range(2):  # a quoted annotation is quoted again by `from __future__`
        if isinstance(value, str):
            value = eval(value, function.__globals__, _enclosing_names(function))
    if getattr(value, "__origin__", None) is tuple:
        return tuple(_resolve(function, item) for item in value.__args__)
    return value


def _enclosing_names(function: FunctionType) -> dict[str, Any]:
    """The variables around a definition. One that only a string mentions is not in the closure, so
    the frames that are running the enclosing definitions are read too."""
    names: dict[str, Any] = {}
    code = function.__code__
    frame: FrameType | None = sys._getframe()
    while frame and code.co_qualname != code.co_name:
        if any(constant is code for constant in frame.f_code.co_consts):
            names = {**frame.f_locals, **names}
            code = frame.f_code
        frame = frame.f_back
    for name, cell in cells(function).items():
        if cell != CellType():
            names[name] = cell.cell_contents
    return names


def compile_static(function: FunctionType, tree: ast.expr) -> tuple[CodeType, tuple[str, ...]]:
    """The code of the argument of ``static``, and the names that it needs from outside."""
    code = compile(ast.Expression(tree), function.__code__.co_filename, "eval", dont_inherit=True)
    return code, tuple(dict.fromkeys(_free_names(tree, frozenset())))


def _free_names(node: ast.AST, bound: frozenset[str]) -> Iterator[str]:
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Load) and node.id not in bound:
            yield node.id
    elif isinstance(node, ast.Lambda):
        yield from _free_names(node.args, bound)
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        yield from _free_names(node.body, bound | own)
    else:
        for clause in getattr(node, "generators", ()):
            yield from _free_names(clause.iter, bound)
            bound |= {each.id for each in ast.walk(clause.target) if isinstance(each, ast.Name)}
        for child in ast.iter_child_nodes(node):
            yield from _free_names(child, bound)
