"""Random statements, and the whole program that a seed selects.

A program's text defines the kernel `program`, and the function `serial`, which runs the same
threads one after another and can be called from Python.
"""

import random
import re
import textwrap

import numpy as np

from .elements import BOOL, INT
from .expressions import Expressions
from .signature import TABLE, Signature

# For each style: how many statements the body has, how deep they nest, and the weight of control.
SHAPES = {
    "stencil": ((0, 1), 1, 0.4),
    "scatter": ((1, 3), 1, 0.4),
    "reduction": ((0, 1), 1, 0.5),
    "divergent": ((1, 2), 2, 3.0),
    "compound": ((1, 2), 1, 0.5),
    "mixed": ((1, 3), 2, 0.8),
    "aliased": ((0, 1), 1, 0.5),
}
OPERATORS = {"add": ["+=", "+=", "-="], "and": ["&="], "or": ["|="], "xor": ["^="]}
BALLAST = "for c in range(16):\n    q += q // 3 - q // 5 + q // 7 - q // 9\n"


def indented(text):
    return textwrap.indent(text, "    ")


class Statements(Expressions):
    def __init__(self, signature):
        super().__init__(signature)
        self.result = None  # the type that the function returns
        self.large = []  # the functions that stay calls if they are called twice
        self.names = 0
        self.has_long_loop = False

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def written(self, role):
        return [each for each in self.signature.arrays if each.role == role and each.is_written]

    def function(self, name, type, context, parameters):
        self.variables, self.result = {"p": type, "q": INT}, type
        body = self.block(1) + f"return {self.expression(type, 1)}\n"
        if self.signature.size >= 5 and self.chance(0.5):
            body = BALLAST + body
            self.large.append((name, type, context))
        self.functions.append((name, type, context))
        self.variables, self.result = {}, None
        return f"@kp.func\ndef {name}(p: {type.name}, q: int, {parameters}):\n{indented(body)}"

    def body(self):
        """What each thread does. It ends by writing out its variables."""
        style, text = self.signature.style, ""
        outputs = [each for each in self.signature.arrays if each.is_written]
        names = {each.element: self.fresh("v") for each in outputs}
        if self.chance(0.7 if style in ("divergent", "mixed") else 0.15):
            names.setdefault(INT, self.fresh("v"))
        # Every array that is only read gets read, and what it gives reaches an output.
        unread = [each for each in self.signature.arrays if not each.is_written]
        tables = [each for each in unread if style == "reduction" and TABLE in each.axes]
        unread = [each for each in unread if each not in tables]
        for type, name in names.items():
            text += f"{name} = {self.load(unread.pop(0), type) if unread else self.leaf(type, 0)}\n"
            self.variables[name] = type
        if style == "stencil" and self.chance(0.3):
            array = self.signature.arrays[0]
            text += "".join(self.accumulation(array, place) for place in self.neighbours(array))
        elif style == "stencil":
            unread += [self.signature.arrays[0]] * min(self.signature.size, self.rng.randint(1, 4))
        text += "".join(map(self.accumulation, unread))
        if self.chance(0.04 * min(self.signature.size, 5)):
            name, type, size = self.fresh("local"), self.pick(list(names)), self.pick("2358")
            text += f"{name} = kp.zeros({size}, {type.name})\n"
            self.locals[name] = type, size
            text += self.assignment({name: 1})
        if style == "reduction":
            text += self.long_loop(2 if self.chance(0.3) else 1, tables)
        counts, depth, _ = SHAPES[style]
        if style == "aliased" or self.chance(0.4 if style == "scatter" else 0.05):
            text += self.round_trip()
            counts = 0, 1
        count = self.rng.randint(*counts) + self.signature.size // 9
        if self.signature.is_tiny:
            count, depth = counts[0], min(depth, self.signature.size)
        text += "".join(self.statement(depth) for _ in range(count))
        text += "".join(self.call(*function) for function in self.large * 2)
        for array in outputs:
            value = names[array.element]
            if array.element.is_number and array.element != INT and INT in names:
                value += f" + {array.element.name}({names[INT]})"
            if array.role == "sum":
                text += self.atomic(array, value)
            else:
                text += f"{self.element(array, -1)} = {value}\n"
        return text

    def block(self, depth):
        return "".join(
            self.statement(depth) for _ in range(1 + self.chance(0.1 * self.signature.size))
        )

    def statement(self, depth):
        style = self.signature.style
        kinds = {"assign": 6, "store": 2 * bool(self.written("own"))}
        kinds |= {"atomic": (12 if style == "scatter" else 3) * bool(self.written("sum"))}
        kinds = kinds if self.accesses_left > 0 else {"assign": 8}
        kinds |= {"exit": 3 if self.counters and style != "reduction" else 0.6}
        kinds |= {"swap": 0.5 * (len(self.variables) > 1), "call": 4 * bool(self.functions)}
        if depth:
            control = SHAPES[style][2]
            kinds |= {"if": 5 * control, "for": 4 * control, "while": 2 * control}
        match self.choose(kinds):
            case "assign":
                return self.assignment(dict.fromkeys([*self.variables, *self.locals], 1))
            case "swap":
                (a, of_a), (b, of_b) = self.rng.sample(list(self.variables.items()), 2)
                return f"{a}, {b} = {self.expression(of_a, 1)}, {self.leaf(of_b, 0)}\n"
            case "call":
                return self.call(*self.pick(self.functions))
            case "store":
                return self.store(self.pick(self.written("own")))
            case "atomic":
                array = self.pick(self.written("sum"))
                return self.atomic(array, self.expression(array.element, 1))
            case "exit":
                return f"if {self.condition(1)}:\n{indented(self.exit())}"
            case "if":
                return self.branch(depth)
            case "for":
                return self.for_loop(depth)
        return self.while_loop(depth)

    def call(self, name, type, context):
        names = [each for each, held in self.variables.items() if held == type]
        first = self.pick(names) if names else self.leaf(type, 0)
        call = f"{first} = " * bool(names) + f"{name}({first}, {self.leaf(INT, 0)}, {context})\n"
        return call if self.chance(0.6) else f"if {self.condition(0)}:\n{indented(call)}"

    def update(self, place, type):
        """Assigns to `place`, or to a part of it."""
        while not type.is_scalar and self.chance(0.35):
            place, type = self.part(place, type, -1)
        operators = ["=", "+=", "+=", "-="] if type != BOOL and not type.members else ["="]
        operators += ["*="] * type.is_number + ["^="] * (type.kind == "integer")
        return f"{place} {self.pick(operators)} {self.expression(type, self.pick([1, 1, 2]))}\n"

    def accumulation(self, array, source=None):
        place, type = self.pick(list(self.variables.items()))
        while type.members:
            place, type = self.part(place, type, -1)
        value = self.load(array, type, source)
        if type == BOOL:
            return f"{place} = {place} != {value}\n"
        if self.chance(0.5):
            value = f"{value} * {self.expression(type.scalar or type, 1)}"
        return f"{place} {self.pick(['+=', '+=', '-='])} {value}\n"

    def round_trip(self):
        """Reads and writes that a compiler must keep in order, since they may meet in memory."""
        if not self.written("own"):
            return self.scatter(self.written("sum")[0])
        owned = [each for each in self.signature.arrays if each.role == "own"]
        read = self.pick(owned)
        store = self.store(self.pick(self.written("own")))
        if self.chance(0.3):
            store = f"if {self.condition(0)}:\n{indented(store)}"
        if self.chance(0.4):
            body = indented(self.accumulation(read) + store)
            return f"{self.accumulation(read)}for {self.fresh('c')} in range(w & 3):\n{body}"
        return self.accumulation(read) + store + self.accumulation(read)

    def assignment(self, names):
        name = self.choose(names)
        if name in self.variables:
            return self.update(name, self.variables[name])
        type, size = self.locals[name]
        return self.update(f"{name}[{self.below(size, 0)}]", type)

    def store(self, array):
        type = array.element
        names = [name for name, held in self.variables.items() if held == type]
        if type.is_number and names and self.chance(0.15):  # no other thread can change the result
            call = self.atomic_call(self.pick(["add", "exch", "sub"]), array, self.leaf(type, 0))
            return f"{self.pick(names)} = {call}\n"
        return self.update(self.element(array, 0), type)

    def scatter(self, array):
        """What the adjoint of a stencil does."""
        name = next(name for name, held in self.variables.items() if held == array.element)
        return "".join(self.atomic(array, name, place) for place in self.neighbours(array))

    def atomic(self, array, value, place=None):
        type, text = array.element, ""
        scalar = type.scalar or type
        if scalar.kind == "float":  # small whole numbers, whose sums are exact in any order
            held = self.fresh("held")
            text = f"{held} = {value}\n"
            parts = [f"{held}{list(at) if at else ''}" for at in np.ndindex(type.shape)]
            parts = [f"{scalar.name}(int({part}) % 4)" for part in parts]
            value = f"{type.name}({', '.join(parts)})" if type.shape else parts[0]
        if array.update in OPERATORS:
            place = place or self.element(array, 0)
            return f"{text}{place} {self.pick(OPERATORS[array.update])} {value}\n"
        return f"{text}{self.atomic_call(array.update, array, value)}\n"

    def atomic_call(self, kind, array, value):
        return f"kp.atomic_{kind}({array.name}, {', '.join(self.indices(array, 0))}, {value})"

    def exit(self):
        before = self.statement(0) if self.chance(0.2) else ""
        if self.counters and self.chance(0.8):
            return before + self.pick(["break\n", "continue\n"])
        return before + (f"return {self.leaf(self.result, 0)}\n" if self.result else "return\n")

    def branch(self, depth):
        text = f"if {self.condition(1)}:\n{indented(self.block(depth - 1))}"
        if self.chance(0.2):
            text += f"elif {self.condition(0)}:\n{indented(self.statement(0))}"
        return text + self.otherwise(0.4)

    def otherwise(self, probability):
        return f"else:\n{indented(self.statement(0))}" if self.chance(probability) else ""

    def loop_body(self, counter, bound, depth, tables=()):
        """It always changes a variable, so that the loop is not dead."""
        self.counters[counter] = bound
        parts = list(map(self.accumulation, tables))
        parts = parts or [self.assignment(dict.fromkeys(self.variables, 1))]
        if self.chance(0.4 if bound == "m" else 0.75):
            parts.insert(self.pick([0, 1]), self.statement(depth - 1))
        del self.counters[counter]
        return indented("".join(parts))

    def long_loop(self, depth, tables=()):
        """Through a table, with the same trips in every thread."""
        self.has_long_loop = True
        counter = self.fresh("c")
        bounds = self.pick(["m"] * 5 + ["1, m", "0, m, 2", "m - 1, -1, -1", "w, m"])
        return f"for {counter} in range({bounds}):\n{self.loop_body(counter, 'm', depth, tables)}"

    def for_loop(self, depth):
        if not (self.counters or self.result) and self.chance(0.12):
            return self.long_loop(depth)
        counter, trips = self.fresh("c"), f"{self.leaf(INT, 0)} & {self.pick('337')}"
        v, n = self.coordinate()
        choices = {"2": "2", "3": "3", "-1, 2": None, "u & 3": None, "-d, d + 1": None}
        choices |= {trips: None, f"{trips}, 5, 2": None, f"{trips}, -1, -1": None}
        choices |= {f"{v}, min({v} + 3, {n})": n, f"max({v} - ({trips}), 0), {v}": n}
        choices |= {f"min({trips}, m)": "m", f"{v} % m, min({v} % m + ({trips}), m)": "m"}
        bounds = self.pick(list(choices))
        body = self.loop_body(counter, choices[bounds], depth)
        return f"for {counter} in range({bounds}):\n{body}{self.otherwise(0.1)}"

    def while_loop(self, depth):
        fuel = self.fresh("fuel")
        text = f"{fuel} = {self.pick(['int(5)', f'{self.leaf(INT, 0)} & 7'])}\n"
        if self.chance(0.3):
            text += f"while True:\n    if {fuel} == 0: break\n"
        else:
            text += f"while {fuel} > 0 and {self.condition(1)}:\n"
        return f"{text}    {fuel} -= 1\n{self.loop_body(fuel, None, depth)}{self.otherwise(0.1)}"


class Program:
    def __init__(self, seed):
        self.seed, rng = seed, random.Random(seed)
        self.signature = signature = Signature(rng)
        self.coordinates = ", ".join(axis.variable for axis in signature.grid)
        self.indices = list(dict.fromkeys(a.variable for a in [*signature.grid, signature.flat]))
        self.declare()
        writer = Statements(signature)
        self.functions = "".join(
            writer.function(f"function{k}", signature.element(), self.context, self.declared)
            for k in range(writer.choose({0: 6 if signature.size > 1 else 200, 1: 1, 2: 0.3}))
        )
        self.body = writer.body()
        self.has_long_loop = writer.has_long_loop
        self.body_is_in_kernel = rng.random() < 0.15
        for name in set("muwds") - set(re.findall(r"\w+", self.functions + self.body)):
            del signature.uniforms[name]
        self.declare()

    def declare(self):
        """Every function takes the same context, which lets any statement appear anywhere."""
        parameters = self.signature.parameters()
        self.parameters = ", ".join(f"{name}: {type}" for name, type in parameters.items())
        self.parameters = self.parameters.replace("kp.int32", "int")
        self.context = ", ".join([*self.indices, *parameters])
        self.declared = "".join(f"{name}: int, " for name in self.indices) + self.parameters

    def source(self):
        signature, grid = self.signature, self.signature.grid
        number = "i"
        for v, n in grid[1:]:
            number = f"({number}) * {n} + {v}".replace("(i)", "i")
        numbering = f"t = {number}\n" * (len(grid) > 1)
        call = f"thread({self.context})\n"

        start = f"{self.coordinates} = kp.tid()\n{numbering}"
        if signature.divides:
            start, rest = "t = kp.tid()\n", "t"
            for v, n in grid[:0:-1]:
                start, rest = f"{start}{v} = {rest} % {n}\n", f"{rest} // {n}"
            start += f"i = {rest}\n"
        kernel = start + (self.body if self.body_is_in_kernel else call)

        serial = numbering + call
        for v, n in reversed(grid):
            serial = f"for {v} in range({n}):\n{indented(serial)}"
        return (
            "".join(type.definition() for type in signature.compounds)
            + self.functions
            + f"@kp.func\ndef thread({self.declared}):\n{indented(self.body)}"
            + f"@kp.kernel\ndef program({self.parameters}):\n{indented(kernel)}"
            + f"@kp.func\ndef serial({self.parameters}):\n{indented(serial)}"
        )
