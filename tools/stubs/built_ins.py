"""The stub of the built-ins and the manual's tables of them, from the compiler and kernpkg.lib."""

import ast
import collections
import importlib
import inspect
import re
from collections.abc import Iterator
from typing import NamedTuple

import kernpkg
from kernpkg import _LAZY, _core, types
from kernpkg.lib._index import MODULES

from . import named_types
from .library import GROUP_OF_MODULE
from .text import docstring, function

FIRST_OF_GROUP = {
    "min": "Scalars",
    "vector": "Vectors and matrices",
    "add": "Operators",
    "atomic_add": "Atomics",
    "tid": "Utilities",
}

HEADER = '''"""The functions that kernels call. At run time they are in kernpkg itself."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from kernpkg._core import array
from kernpkg._indirect import Indirect
from kernpkg._named_types import Matrix22, Matrix33, Matrix44, Vector3, {named}
from kernpkg._tensors import Matrix, Number, Quaternion, Row, Tensor, Vector
{structs}
T = TypeVar("T")
AnyTensor = TypeVar("AnyTensor", bound=Tensor[Any])
AnyVector = TypeVar("AnyVector", bound=Vector[Any])
AnyVector3 = TypeVar("AnyVector3", bound=Vector3[Any])
AnyMatrix = TypeVar("AnyMatrix", bound=Matrix[Any])
Direction = TypeVar("Direction", bound=Vector[float] | Quaternion)

class ThreadIndex(int):
    """An `int`, which can also be unpacked into one for each axis."""
    def __iter__(self) -> Iterator[int]: ...

class Adjoints:
    def __getitem__(self, parameter: T, /) -> T: ...
    def __setitem__(self, parameter: T, value: T, /) -> None: ...
'''

# How a checker spells the words of a signature.
SPELLINGS = {
    "Float": "float",
    "Int": "int",
    "float32": "float",
    "int32": "int",
    "int64": "int",
    "uint32": "int",
    "uint64": "int",
    "Scalar": "Number",
    "array": "array[Any] | Indirect",
    "tuple": "tuple[int, ...]",
    "type": "type[Any]",
    "Function": "Callable[..., Any]",
    "Matrix": "Matrix[Any]",
    "Vector": "Vector[Any]",
    "mat22": "Matrix22[Any]",
    "mat33": "Matrix33[Any]",
    "mat44": "Matrix44[Any]",
}
PRECISIONS = _core.float32, _core.float64, _core.float16
SQUARE = named_types.sizes(_core.Matrix)


def _number_or_tensor(signature: str) -> list[str]:
    return [signature.replace("T", each) for each in ("Number", "AnyTensor")]


def _square_of(parameters: str) -> list[str]:
    """Only some sizes have names; the last overload is for the others."""
    named = [f"({parameters}) -> Matrix{n}{n}".replace("#", str(n)) for n in SQUARE]
    return [*named, f"({parameters}) -> Any".replace("Vector#", "Vector")]


_EXTREME = [
    "(a: Vector[Number]) -> Number",
    *_number_or_tensor("(a: T, b: T, *others: T) -> T"),
]
_CONSTRUCTORS = ("vector", "matrix", "quaternion", "transformation", "identity")

# The compiler's signatures do not say how a result's type follows from the arguments'. These do.
# A name such as Vector3 is the library's: it gives one overload for each precision.
REFINED = {
    "min": _EXTREME,
    "max": _EXTREME,
    **dict.fromkeys(("abs", "sign", "pos", "neg", "invert"), _number_or_tensor("(x: T) -> T")),
    "lerp": _number_or_tensor("(a: T, b: T, t: float) -> T"),
    "matrix_from_rows": _square_of("first: Vector#, *others: Vector#"),
    "matrix_from_cols": _square_of("first: Vector#, *others: Vector#"),
    "diag": _square_of("vec: Vector#"),
    "outer": _square_of("a: Vector#, b: Vector#"),
    "skew": ["(vec: Vector3) -> Matrix33", "(vec: Vector) -> Any"],
    "get_diag": ["(mat: Matrix[Row]) -> Row"],
    "trace": ["(a: Matrix) -> float"],
    **dict.fromkeys(("transpose", "inverse", "inverse_approx"), ["(a: AnyMatrix) -> AnyMatrix"]),
    "dot": [
        "(a: Vector[Number], b: Vector[Number]) -> Number",
        "(a: Quaternion, b: Quaternion) -> float",
    ],
    "ddot": ["(a: AnyMatrix, b: AnyMatrix) -> float"],
    "cross": ["(a: AnyVector3, b: AnyVector3) -> AnyVector3"],
    "length": ["(a: Vector[float] | Quaternion) -> float"],
    "length_sq": ["(a: Vector[Number]) -> Number", "(a: Quaternion) -> float"],
    "normalize": ["(a: Direction) -> Direction"],
    **dict.fromkeys(("cw_mul", "cw_div"), ["(a: AnyTensor, b: AnyTensor) -> AnyTensor"]),
    "smooth_normalize": ["(v: AnyVector, delta: float = 1.0) -> AnyVector"],
    "unot": ["(a: float) -> bool"],
    # With Any in the union, a variable that starts as the index can be given any other integer.
    "tid": ["() -> ThreadIndex | Any"],
    "where": ["(cond: Any, value_if_true: T, value_if_false: T) -> T"],
    "cast": ["(a: Any, dtype: type[T]) -> T"],
    "static": ["(expr: T) -> T"],
}


class Row(NamedTuple):
    group: str
    name: str
    signature: str
    text: str


def _compiler_rows() -> Iterator[Row]:
    group = ""
    for name, builtin in _core.builtin_functions.items():
        group = FIRST_OF_GROUP.get(name, group)
        signature, text = builtin.__doc__.split("\n\n")
        yield Row(group, name, signature.removeprefix(name), text)


def _library_rows() -> Iterator[Row]:
    for module in dict.fromkeys(MODULES.values()):
        members = importlib.import_module(module)
        for node in ast.parse(inspect.getsource(members)).body:
            if (
                isinstance(node, ast.FunctionDef)
                and node.name in MODULES
                and ast.get_docstring(node)
            ):
                parameters = ast.unparse(node.args).replace("=", " = ")
                signature = f"({parameters}) -> {ast.unparse(node.returns)}"
                text = " ".join(ast.get_docstring(node).split())
                for name in MODULES:  # a function may have two
                    if getattr(members, name, None) is getattr(members, node.name):
                        yield Row(GROUP_OF_MODULE[module.rpartition(".")[2]], name, signature, text)


ROWS = [*_compiler_rows(), *_library_rows()]


def with_tables(page: str) -> str:
    """The manual's page, with the table under each group's heading made afresh."""
    tables = collections.defaultdict(lambda: "| Built-in | Gives |\n|-|-|\n")
    for row in ROWS:
        cells = (cell.replace("|", "\\|") for cell in (f"`{row.name}{row.signature}`", row.text))
        tables[row.group] += f"| {' | '.join(cells)} |\n"
    for group, table in tables.items():
        start = page.index("| Built-in |", page.index(f"\n## {group}\n"))
        page = page[:start] + table + re.sub(r"\A(\|.*\n)+", "", page[start:])
    return page


def _in_precision(scalar: type) -> dict[str, str]:
    """The named type for each of the library's generic ones."""
    shapes = {
        **{f"Vector{n}": types.vector(n, scalar) for n in SQUARE},
        **{f"Matrix{n}{n}": types.matrix((n, n), scalar) for n in SQUARE},
        "Quaternion": types.quaternion(scalar),
        "Transform": types.transformation(scalar),
    }
    return {word: named_types.name_of(shapes[word]) for word in shapes}


def _spelt(signature: str, spellings: dict[str, str]) -> str:
    signature = re.sub(r"\bref\[(\w+)\]", r"\1", signature)
    signature = re.sub(r"= kp\.\w+", "= ...", signature)
    signature = re.sub(r"(\*\w+)(?=[,)])", r"\1: Any", signature)
    # A word before a colon is a parameter, and one before a bracket is already a checker's.
    return re.sub(r"\b\w+\b(?![:[])", lambda word: spellings.get(word[0], word[0]), signature)


def _expanded(signature: str, is_from_library: bool) -> list[str]:
    """The overloads that a checker needs for one signature."""
    parameters, result = signature.split(" -> ")
    words = _in_precision(_core.float32)
    pattern = rf"\b({'|'.join(words)})\b" if is_from_library else r"\b(Vector|Matrix)\d"
    if re.search(pattern, parameters):
        return [_spelt(signature, SPELLINGS | _in_precision(each)) for each in PRECISIONS]
    if not re.search(pattern, result):
        return [_spelt(signature, SPELLINGS)]
    # Numbers or a dtype decide the result's precision, and a checker sees only `float`.
    by_default = [f"() -> {words[result]}"] if parameters == "(dtype: Any = float)" else []
    return [*by_default, _spelt(f"{parameters.replace(' = float', '')} -> Any", SPELLINGS)]


def _parameter_names(signature: str) -> set[str]:
    return set(re.findall(r"[(* ](\w+):", signature))


def _overloads(row: Row) -> Iterator[tuple[str, str]]:
    signatures = REFINED.get(row.name, [row.signature])
    if set().union(*map(_parameter_names, signatures)) != _parameter_names(row.signature):
        raise ValueError(f"REFINED no longer agrees with {row.name}{row.signature}")
    for signature in signatures:
        if row.name in _CONSTRUCTORS:  # the arguments' values give the size, and may be Any
            parameters = re.sub(r"\b(Scalar|type|tuple)\b", "Any", signature.split(" -> ")[0])
            signature = f"{parameters.replace('int = ...', 'Any = ...')} -> Any"
        for overload in _expanded(signature, row.name in MODULES):
            yield overload, row.text


def stub() -> str:
    overloads = collections.defaultdict(list)
    for row in ROWS:
        known = dict(overloads[row.name])  # a checker cannot tell an int32 from an int64
        overloads[row.name] += (each for each in _overloads(row) if each[0] not in known)
    [(_, text)] = overloads.pop("adjoint")  # it is indexed, not called
    body = "".join(function(name, each) for name, each in overloads.items())
    body += f"adjoint: Adjoints\n{docstring(text)}"
    signatures = " ".join(signature for each in overloads.values() for signature, _ in each)
    named = {*re.findall(r"\w+\b(?!:)", signatures)} & {*named_types.TYPES}
    structs = "".join(
        f"from {home} import {name}\n"
        for name, home in _LAZY.items()
        if home.startswith(("kernpkg.lib.", "kernpkg._geometry."))
        and isinstance(getattr(kernpkg, name), type)
        and re.search(rf"\b{name}\b", signatures)
    )
    return HEADER.format(named=", ".join(named), structs=structs) + body
