"""Random integer kernels, each with a twin in plain Python that computes the same thing.

A program is built as one text in which {{kernel||python}} marks where the two spellings differ.
Threads write only their own elements or use commutative atomics, so their order does not matter.
"""

import random
import re
import textwrap

from .support import INT_MAX, INT_MIN, truncated_quotient, truncated_remainder

TABLE_SIZE = 64
BIN_COUNT = 8
# Every function takes the same context, which lets any statement appear anywhere.
SCALARS = ("i", "n", "u", "w")
ARRAYS = ("x", "table", "own", "total", "bins", "peaks", "flags")
CONTEXT = ", ".join(SCALARS + ARRAYS)
PARAMETERS = ", ".join(
    [f"{name}: int" for name in SCALARS] + [f"{name}{{{{: kp.array[int]||}}}}" for name in ARRAYS]
)

# With 0 <= i < n = len(x) and w > 0, all of these are in range.
NEARLY_LINEAR = (
    "i",
    "i - 1",
    "n - 1 - i",
    "max(i - w, 0)",
    "min(i + 1, n - 1)",
    "(i + w) % n",
    "i // w",
    "i % w",
    "i >> 1",
    "min(2 * i, n - 1)",
    "w % n",
)
HELPERS = {
    "wrap": lambda value: (value - INT_MIN) % 2**32 + INT_MIN,
    "where": lambda condition, a, b: a if condition else b,
    "quotient": truncated_quotient,
    "remainder": truncated_remainder,
}


def either(kernel, python):
    return f"{{{{{kernel}||{python}}}}}"


def wrapped(expression):
    return f"{either('', 'wrap')}({expression})"


def spelled(text, side):
    return re.sub(r"\{\{(.*?)\|\|(.*?)\}\}", rf"\{side}", text)


class Generator:
    """Writes one program. `kernel_source` defines the kernel `program`; `run` is its twin."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.functions = []
        self.names = 0
        parts = [self.function(f"function_{k}") for k in range(self.random.randint(0, 2))]
        text = "\n".join([*parts, self.kernel()])
        self.kernel_source, self.python_source = spelled(text, 1), spelled(text, 2)

    def run(self, n, u, w, *arrays):
        """Runs threads 0 to n - 1 in Python, on lists."""
        namespace = dict(HELPERS)
        exec(self.python_source, namespace)
        for i in range(n):
            namespace["program"](i, n, u, w, *arrays)

    def function(self, name):
        self.begin(["p", "q"], in_function=True)
        body = self.block(2) + f"return {self.expression(2)}\n"
        self.functions.append(name)
        header = f"{either('@kp.func', '')}\ndef {name}(p: int, q: int, {PARAMETERS}):\n"
        return header + indented(body)

    def kernel(self):
        self.begin(["a", "b", "c", "d"], in_function=False)
        # The variables start constant, uniform, linear and varying.
        body = either("i = kp.tid()", "") + "\na, b, c, d = 1, u, i, x[i]\n"
        body += self.block(3) + self.block(3)
        body += f"own[i] ^= {wrapped('a + 3 * b + 5 * c + 7 * d')}\n"
        parameters = either("", "i, ") + PARAMETERS.removeprefix("i: int, ")
        return f"{either('@kp.kernel', '')}\ndef program({parameters}):\n{indented(body)}"

    def begin(self, variables, in_function):
        self.variables, self.in_function = variables, in_function
        self.counters = []  # of the enclosing loops

    def choose(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def literal(self):
        large = (INT_MAX, INT_MIN, 0x55555555, 1_000_003)
        small = self.random.randint(-4, 9)
        # The cast keeps arithmetic between literals in 32 bits.
        return f"int({self.random.choice(large) if self.random.random() < 0.15 else small})"

    def leaf(self):
        pick = self.random.choice
        match self.choose({"variable": 6, "context": 3, "literal": 2, "load": 3}):
            case "variable":
                return pick(self.variables + self.counters)
            case "context":
                return pick(SCALARS)
            case "literal":
                return self.literal()
        return f"x[{pick(NEARLY_LINEAR)}]" if self.random.random() < 0.8 else "own[i]"

    def expression(self, depth):
        if depth == 0 or self.random.random() < 0.2:
            return self.leaf()
        pick = self.random.choice
        a, b = self.expression(depth - 1), self.expression(depth - 1)
        kinds = {"arithmetic": 8, "bits": 3, "shift": 1, "divide": 2, "extreme": 2, "unary": 1}
        kinds |= {"conditional": 2, "gather": 2, "guarded": 1, "where": 2}
        kinds |= {"call": 2 if self.functions else 0}
        match self.choose(kinds):
            case "arithmetic":
                return wrapped(f"{a} {pick('++--*')} {b}")
            case "bits":
                return f"({a} {pick('&|^')} {b})"
            case "shift":
                return wrapped(
                    f"{a} {pick(['<<', '>>'])} {either('', '(31 & ')}{b}{either('', ')')}"
                )
            case "divide":
                return self.division(a, pick(["w", "int(3)", "int(-8)", f"({b} | 1)"]))
            case "extreme":
                return f"{pick(['min', 'max'])}({a}, {b})"
            case "unary":
                return wrapped(f"{pick(['-', '~', 'abs'])}({a})")
            case "conditional":
                return f"({a} if {self.condition(depth - 1)} else {b})"
            case "where":
                return f"{either('kp.', '')}where({self.condition(depth - 1)}, {a}, {b})"
            case "gather":
                return f"table[({a} & {2 * TABLE_SIZE - 1}) - {TABLE_SIZE}]"
            case "guarded":  # faults unless it is lazy
                k = pick(self.variables + self.counters)
                return pick(
                    [
                        f"(x[{k}] if 0 <= {k} < n else {a})",
                        either(
                            f"kp.where(0 <= {k} < n, x[{k}], n)", f"(x[{k}] if 0 <= {k} < n else n)"
                        ),
                        f"({self.division(a, k)} if {k} != 0 else {b})",
                    ]
                )
        return f"{pick(self.functions)}({a}, {b}, {CONTEXT})"

    def division(self, a, b):
        symbol, name = self.random.choice([("//", None), ("/", "quotient"), ("%", "remainder")])
        if name is None:
            return wrapped(f"{a} // {b}")
        return wrapped(f"{either('', name)}({a}{either(f' {symbol}', ',')} {b})")

    def condition(self, depth):
        pick = self.random.choice
        match self.choose({"compare": 4, "bit": 4, "uniform": 2, "logic": 3 if depth else 0}):
            case "compare":
                symbol = pick(["<", "<=", ">", ">=", "!="])
                return f"{self.expression(depth)} {symbol} {self.expression(depth)}"
            case "bit":
                return f"{self.expression(depth)} & {pick([1, 2, 3, 5])} == 0"
            case "uniform":
                return f"{pick(['u', 'w', *self.counters])} > {self.random.randint(0, 3)}"
        a, b = self.condition(depth - 1), self.condition(depth - 1)
        return pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])

    def block(self, depth):
        return "".join(self.statement(depth) for _ in range(self.random.randint(1, 3)))

    def statement(self, depth):
        pick = self.random.choice
        kinds = {"assign": 6, "swap": 1, "store": 2, "atomic": 2}
        kinds |= {"exit": 4 if self.counters else 1}
        if depth:
            kinds |= {"if": 5, "for": 4, "while": 2}
        match self.choose(kinds):
            case "assign":
                return f"{pick(self.variables)} = {self.expression(2)}\n"
            case "swap":
                a, b = self.random.sample(self.variables, 2)
                return f"{a}, {b} = {b}, {wrapped(f'{a} + {self.leaf()}')}\n"
            case "store":
                return f"own[i] = {wrapped(f'own[i] * 31 + {self.expression(1)}')}\n"
            case "atomic":
                return self.atomic()
            case "exit":
                before = self.statement(0) if self.random.random() < 0.3 else ""
                return f"if {self.condition(1)}:\n" + indented(before + self.exit())
            case "if":
                return (
                    f"if {self.condition(1)}:\n"
                    + indented(self.block(depth - 1))
                    + (self.otherwise(depth, 0.5))
                )
            case "for":
                return self.for_loop(depth)
        return self.while_loop(depth)

    def otherwise(self, depth, chance):
        return "else:\n" + indented(self.block(depth - 1)) if self.random.random() < chance else ""

    def exit(self):
        if self.counters and self.random.random() < 0.8:
            return self.random.choice(["break\n", "continue\n"])
        return f"return {self.expression(1)}\n" if self.in_function else "return\n"

    def atomic(self):
        # Through variables, since a call in either could update the same element.
        at, value = self.fresh("at"), self.fresh("value")
        text = f"{at}, {value} = {self.expression(1)} & {BIN_COUNT - 1}, {self.expression(1)}\n"
        updates = [
            (f"total[0] += {value}", f"total[0] = wrap(total[0] + {value})"),
            (f"bins[{at}] -= {value}", f"bins[{at}] = wrap(bins[{at}] - {value})"),
            (f"kp.atomic_max(peaks, {at}, {value})", f"peaks[{at}] = max(peaks[{at}], {value})"),
            (f"kp.atomic_xor(flags, {at}, {value})", f"flags[{at}] ^= {value}"),
            (f"own[i] += {value}", f"own[i] = wrap(own[i] + {value})"),
        ]
        return text + either(*self.random.choice(updates)) + "\n"

    def loop_body(self, counter, depth):
        self.counters.append(counter)
        body = self.block(depth - 1)
        self.counters.pop()
        return body

    def for_loop(self, depth):
        counter, trips = self.fresh("k"), f"{self.expression(1)} & 3"
        bounds = ["3", "u & 3", trips, f"{trips}, 5, 2", f"{trips}, -1, -1", "i, min(i + 3, n)"]
        header = f"for {counter} in range({self.random.choice(bounds)}):\n"
        return header + indented(self.loop_body(counter, depth)) + self.otherwise(depth, 0.2)

    def while_loop(self, depth):
        fuel = self.fresh("fuel")
        text = f"{fuel} = {self.random.choice(['4', f'{self.leaf()} & 3'])}\n"
        if self.random.random() < 0.3:
            text += f"while True:\n    if {fuel} == 0:\n        break\n"
        else:
            text += f"while {fuel} > 0 and {self.condition(1)}:\n"
        body = f"{fuel} -= 1\n" + self.loop_body(fuel, depth)
        return text + indented(body) + self.otherwise(depth, 0.2)


def indented(text):
    return textwrap.indent(text, "    ")
