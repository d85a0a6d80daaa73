"""Runs a program of scalars as Python, with one kernpkg call for each operation.

The evaluator shares the front end and the builder with compiled kernels. This shares neither's
handling of control flow, variables and memory, nor any rewriting of expressions.
"""

import ast
import operator

import numpy as np

import kernpkg as kp

from .elements import SCALARS
from .launches import value_of

NAMES = {"kp": kp}
ATOMICS = {"add": operator.add, "sub": operator.sub, "min": kp.min, "max": kp.max}
ATOMICS |= {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
ATOMICS |= {"exch": lambda old, new: new}
UPDATES = {ast.Add: "add", ast.Sub: "sub", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}


def typed(value):
    """Built-ins give `int32` and `float32` as Python's own types, which have other rules."""
    return {int: kp.int32, float: kp.float32}.get(type(value), lambda same: same)(value)


class Array:
    def __init__(self, element, data):
        self.element, self.data = element, data
        self.shape = tuple(map(kp.int32, data.shape))

    def place(self, index):
        indices = index if isinstance(index, tuple) else (index,)
        return tuple(each if isinstance(each, slice) else int(each) for each in indices)

    def __getitem__(self, index):
        try:
            part = self.data[(*self.place(index), ...)]
        except IndexError:  # in the arm of a `where` that is not chosen
            part = np.zeros((), self.data.dtype)
        return Array(self.element, part) if part.ndim else value_of(self.element, part, NAMES)

    def __setitem__(self, index, value):
        if self.element.name == "kp.bfloat16":
            value = np.float32(float(value)).view(np.uint32) >> 16
        self.data[self.place(index)] = getattr(value, "value", value)


def atomic(kind, array, *arguments):
    *index, value = arguments
    old = array[tuple(index)]
    array[tuple(index)] = ATOMICS[kind](old, value)
    return old


def call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class Translator(ast.NodeTransformer):
    def visit_FunctionDef(self, node):
        node.decorator_list = []
        node.args.args = [ast.arg(parameter.arg) for parameter in node.args.args]
        return self.generic_visit(node)

    def visit_Call(self, node):
        self.generic_visit(node)
        if (name := getattr(node.func, "attr", "")).startswith("atomic_"):
            return call("atomic", ast.Constant(name.removeprefix("atomic_")), *node.args)
        return call("local_array", *node.args) if name == "zeros" else call("typed", node)

    def visit_AugAssign(self, node):
        """An atomic reads its element only once its operand is known."""
        target = self.generic_visit(node).target
        if not isinstance(target, ast.Subscript) or type(node.op) not in UPDATES:
            return node
        indices = getattr(target.slice, "elts", [target.slice])
        kind = ast.Constant(UPDATES[type(node.op)])
        return ast.Expr(call("atomic", kind, target.value, *indices, node.value))


def local_array(size, dtype):
    element = SCALARS[dtype.__name__]
    return Array(element, np.zeros(size, element.dtype))


def serial_in_python(program):
    """A function that runs a launch of the program on a NumPy copy of its memory."""
    names = {
        "kp": kp,
        "typed": typed,
        "local_array": local_array,
        "atomic": atomic,
        "int": kp.int32,
    }
    names |= {"min": kp.min, "max": kp.max, "abs": kp.abs}
    names["range"] = lambda *bounds: map(kp.int32, range(*map(int, bounds)))
    tree = ast.fix_missing_locations(Translator().visit(ast.parse(program.source())))
    exec(compile(tree, "<program>", "exec"), names)

    def run(launch, memory):
        values = {name: kp.int32(value) for name, value in launch.integers.items()}
        values |= {name: Array(v.element, v.within(memory)) for name, v in launch.views.items()}
        if type := program.signature.uniforms.get("s"):
            values["s"] = value_of(type, launch.s, NAMES)
        names["serial"](*(values[name] for name in program.signature.parameters()))

    return run
