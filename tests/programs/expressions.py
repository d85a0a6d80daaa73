"""Random expressions of a given type.

Only operations that round exactly are used, so every target must give the same bits. No index is
out of range and no divisor is zero, unless the launch shortens an array or passes 0 for `d`.
"""

import math

import numpy as np

from .elements import BOOL, INT, tensor
from .signature import choose

FLOAT_LITERALS = ("0.0", "-0.0", "1.0", "-1.0", "2.0", "0.5", "0.25", "0.1", "-2.5", "3.0", "255.0")
ROUNDINGS = ("floor", "ceil", "trunc", "rint", "round", "frac")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Expressions:
    def __init__(self, signature):
        self.signature, self.rng, self.pick = signature, signature.rng, signature.rng.choice
        self.variables = {}  # that may be assigned, with their types
        self.counters = {}  # of the enclosing loops, with the extent that each stays below, if any
        self.locals = {}  # arrays of the thread's own, with their types and lengths
        self.functions = []  # the name, the result's type, and the text of the context
        self.accesses_left = signature.size

    def choose(self, weights):
        return choose(self.rng, weights)

    def chance(self, probability):
        return self.rng.random() < probability

    def coordinate(self):
        """Mostly the one along which lanes run."""
        grid = self.signature.grid
        return self.pick([*grid, grid[-1], self.signature.flat])

    def near(self, v, n, halo):
        """An index that follows the coordinate `v`, and fits an axis of `n + halo` elements."""
        if self.chance(0.3 if self.signature.style in ("stencil", "scatter") else 0.6):
            return v
        if halo and self.chance(0.7):
            return f"{v} + {self.rng.randint(1, halo)}"
        step = self.pick(["1", "1", "1", "2", "w", self.signature.grid[-1].extent])
        shift = self.pick([*self.counters, *self.counters, "u", "1", "-1"])
        common = [
            f"max({v} - {step}, 0)",
            f"min({v} + {step}, {n} - 1)",
            f"kp.clamp({v} + {shift}, 0, {n} - 1)",
            f"({v} + {step}) % {n}",
            f"({v} + {n} - 1) % {n}",
            f"{v} - 1",
        ]
        rare = [f"{n} - 1 - {v}", f"-1 - {v}", f"{v} - {n}", f"({v} - {step}) % {n}", "0", "-1"]
        rare += [f"{v} // w", f"{v} % w % {n}", f"{v} >> 1", f"min(2 * {v}, {n} - 1)", f"u % {n}"]
        rare += [f"({v} + 1 if {v} + 1 < {n} else 0)", f"abs({v} - 1) % {n}", f"{v} * 3 % {n}"]
        return self.pick(common if self.chance(0.7) else rare)

    def below(self, extent, depth):
        """Any index that fits. A remainder may be negative, and then counts from the end."""
        fitting = [name for name, bound in self.counters.items() if bound == extent]
        if fitting and self.chance(0.85):
            counter = self.pick(fitting)
            return counter if self.chance(0.8) else f"{extent} - 1 - {counter}"
        if extent.isdigit() and self.chance(0.7):
            return str(self.rng.randrange(-1, int(extent)))
        if depth < 0 or self.chance(0.2):
            return self.pick(["0", f"u % {extent}", f"{self.coordinate().variable} % {extent}"])
        index = self.expression(INT, depth - 1)
        return self.pick([f"{index} % {extent}", f"kp.clamp({index}, 0, {extent} - 1)"])

    def indices(self, array, depth):
        indices = []
        self.accesses_left -= 1 if array.element.is_scalar else 1.5
        for number, axis in enumerate(array.axes):
            if axis in array.places:
                indices.append(array.places[axis])
            elif not axis.variable or self.chance(0.08):
                indices.append(self.below(axis.extent, depth))
            elif not array.halo and self.chance(0.3):
                indices.append(self.near(axis.variable, f"{array.name}.shape[{number}]", 0))
            else:
                indices.append(self.near(*axis, array.halo))
        return indices

    def neighbours(self, array):
        """Two or three elements in a row, all with one rule for the edges."""
        indices = [axis.variable or "0" for axis in array.axes]
        along = [k for k, axis in enumerate(array.axes) if axis.variable]
        if not along:
            return [self.element(array, 0)]
        (v, n), places = array.axes[along[-1]], []
        rules = [f"kp.clamp({v} + {{}}, 0, {n} - 1)", f"({v} + {n} + {{}}) % {n}"]
        rule = f"{v} + 1 + {{}}" if array.halo else self.pick(rules)
        for offset in self.rng.sample([-1, 0, 1], self.pick([2, 2, 3])):
            indices[along[-1]] = rule.format(offset) if offset or array.halo else v
            places.append(f"{array.name}[{', '.join(indices)}]")
        self.accesses_left -= len(places)
        return places

    def element(self, array, depth):
        name, indices = array.name, self.indices(array, depth)
        if array.twin and array.role != "own" and self.chance(0.05):
            name = f"({name} if {self.condition(-1)} else {array.twin.name})"
        if array.role != "own" and self.chance(0.02):
            name += "[::-1]"
        return f"{name}[{('][' if self.chance(0.05) else ', ').join(indices)}]"

    def part(self, text, type, depth, wanted=None):
        """One member, row or component, on the way to a `wanted` if there is one."""
        if type.members:
            members = list(enumerate(type.members))
            k, member = self.pick([each for each in members if each[1].holds(wanted)] or members)
            return f"{text}.m{k}", member
        indices = [self.below(str(extent), depth) for extent in type.shape]
        return f"{text}[{', '.join(indices)}]", type.scalar

    def places(self, type, depth):
        """What can be read, each with its type and a weight. The text is made only if chosen."""
        signature = self.signature
        for name, held in self.variables.items():
            yield (lambda name=name: name), held, 3
        for array in signature.arrays:
            if array.role != "sum" and self.accesses_left > 0:
                weight = 6 if array.role == "input" else 2
                weight *= 3 if any(a.extent in self.counters.values() for a in array.axes) else 1
                yield (lambda array=array: self.element(array, depth)), array.element, weight
        for name, (held, size) in self.locals.items():
            yield (lambda name=name, size=size: f"{name}[{self.below(size, depth)}]"), held, 3
        integers = [self.coordinate().variable, self.pick("uuwm"), *self.counters]
        yield (lambda: self.pick(integers)), INT, 3 if type == INT else 1
        yield (lambda: "s"), signature.uniforms["s"], 0.7

    def leaf(self, type, depth):
        """`depth` limits the indices inside it: below 0 they hold no further loads."""
        places = [
            (spell, held, weight * (3 if held.holds(type) else 1))
            for spell, held, weight in self.places(type, depth)
            if type.is_scalar or held.holds(type)
        ]
        if not places or self.chance(0.1):
            return self.literal(type) if type.is_scalar else self.construction(type, 0)
        spell, held, _ = self.rng.choices(places, [weight for *_, weight in places])[0]
        return self.converted(spell(), held, type, depth)

    def converted(self, text, held, type, depth):
        """A `type` that depends on `text`, which is a `held`."""
        while held != type and not held.is_scalar:
            text, held = self.part(text, held, depth, type)
        if held == type:
            return text
        if type.is_scalar:
            return f"{type.name}({text})"
        parts = type.members or [type.scalar] * math.prod(type.shape)
        texts = [
            self.converted(text, held, parts[0], depth),
            *(self.leaf(p, -1) for p in parts[1:]),
        ]
        return f"{type.name}({', '.join(texts)})"

    def load(self, array, type, place=None):
        return self.converted(place or self.element(array, 0), array.element, type, 0)

    def literal(self, type):
        if type == BOOL:
            return f"kp.bool({self.pick([True, False])})"
        if type.kind == "float":
            return f"{type.name}({self.pick(FLOAT_LITERALS)})"
        limits = np.iinfo(type.dtype)
        large = [limits.min, limits.max, limits.max // 3, limits.max // 2 + 1, 100]
        small = self.rng.randint(max(limits.min, -4), 9)
        return f"{type.name}({self.pick(large) if self.chance(0.2) else small})"

    def expression(self, type, depth):
        depth = min(depth, self.signature.size)
        if depth <= 0 or self.chance(0.15):
            return self.leaf(type, depth)
        functions = [each for each in self.functions if each[1] == type]
        kinds = {
            "operation": 14,
            "conditional": 1,
            "where": 1,
            "guarded": 0.6 * (self.accesses_left > 0),
        }
        kinds |= {"call": 6 * bool(functions), "cast": 1.5 * type.is_scalar}
        depth -= 1
        match self.choose(kinds):
            case "conditional":
                a, b = self.several(type, depth)
                return f"({a} if {self.condition(depth)} else {b})"
            case "where":
                return f"kp.where({self.condition(depth)}, {', '.join(self.several(type, depth))})"
            case "guarded":
                return self.guarded(type, depth)
            case "call":
                name, _, context = self.pick(functions)
                return f"{name}({self.expression(type, depth)}, {self.leaf(INT, 0)}, {context})"
            case "cast":
                other = self.pick([*self.signature.scalars, INT, BOOL])
                return f"{type.name}({self.expression(other, depth + (other != type))})"
        if type == BOOL:
            return self.condition(depth)
        return {"integer": self.integer, "float": self.real}.get(type.kind, self.compound)(
            type, depth
        )

    def several(self, type, depth, count=2):
        return [self.expression(type, depth) for _ in range(count)]

    def guarded(self, type, depth):
        """A load that would fail if it were not lazy."""
        array = self.signature.arrays[0]
        if not any(axis.variable for axis in array.axes):
            return self.leaf(type, depth)
        self.accesses_left -= 1
        indices = [axis.variable or "0" for axis in array.axes]
        number = self.pick([k for k, axis in enumerate(array.axes) if axis.variable])
        index = indices[number] = f"{indices[number]} + {self.pick(['1', '2', '-1', 'u'])}"
        text = self.converted(f"{array.name}[{', '.join(indices)}]", array.element, type, -1)
        test, other = f"0 <= {index} < {array.axes[number].extent}", self.expression(type, depth)
        return self.pick([f"({text} if {test} else {other})", f"kp.where({test}, {text}, {other})"])

    def integer(self, type, depth):
        a = self.expression(type, depth)
        kind = self.choose({"ring": 9, "bits": 3, "shift": 2, "divide": 2, "extreme": 2, "one": 1})
        if kind == "one":
            return f"{self.pick(['-', '~', 'abs', 'kp.sign', 'kp.nonzero'])}({a})"
        b = self.literal(type) if self.chance(0.25) else self.expression(type, depth)
        match kind:
            case "ring":
                return f"({a} {self.pick('+++-**')} {b})"
            case "bits":
                return f"({a} {self.pick('&|^')} {b})"
            case "shift":
                return f"({a} {self.pick(['<<', '>>'])} {b})"
            case "divide":
                uniform = f"{type.name}({self.pick(['w', 'd', '3', '7', '8', 'u | 1'])})"
                divisor = self.pick(
                    [uniform, uniform, f"({b} | 1)", f"(({b} & 7) + {type.name}(d))"]
                )
                return f"({a} {self.pick(['/', '//', '%'])} {divisor})"
        return f"{self.pick(['min', 'max'])}({a}, {b})"

    def real(self, type, depth):
        a = self.expression(type, depth)
        kind = self.choose({"field": 14, "one": 3, "extreme": 2, "rare": 1})
        if kind == "one":
            names = ["-", "abs", "kp.sqrt", "kp.sign", "kp.step", f"kp.{self.pick(ROUNDINGS)}"]
            return f"{self.pick(names)}({a})"
        b = self.literal(type) if self.chance(0.2) else self.expression(type, depth)
        if kind == "field":
            return f"({a} {self.pick('++++--***/')} {b})"
        if kind == "extreme":  # of two zeros either may win, and the sum hides which
            return f"({self.pick(['min', 'max'])}({a}, {b}) + 0.0)"
        sign = f"{type.name}({self.leaf(INT, -1)})"  # never a NaN, whose sign is not promised
        return self.pick([f"({a} % {b})", f"({a} // {b})", f"kp.copysign({a}, {sign})"])

    def construction(self, type, depth):
        if type.members:
            parts = [self.expression(member, depth) for member in type.members]
        elif type.kind != "quaternion" and self.chance(0.3):
            parts = [self.expression(type.scalar, depth)]
        else:
            parts = self.several(type.scalar, -1, math.prod(type.shape))
        return f"{type.name}({', '.join(parts)})"

    def compound(self, type, depth):
        if type.members or self.chance(0.15):
            return self.construction(type, depth)
        size, scalar, known = type.shape[0], type.scalar, self.signature.compounds
        others = {"S": scalar, "V": tensor("vector", scalar, size)}
        others |= {"M": tensor("matrix", scalar, size, size), "Q": tensor("quaternion", scalar, 4)}
        forms = ["(T + T)", "(T + T)", "(T - T)", "(T * S)", "(S * T)", "(-T)"]
        if type.kind == "vector":
            forms += ["kp.cw_mul(T, T)", "(T * kp.dot(T, T))", *["kp.cross(T, T)"] * (size == 3)]
            forms += ["kp.normalize(T)" if scalar.kind == "float" else "kp.max(T, T)"]
            forms += ["(M * T)", "(T * M)", "M[u % 2]"] * (others["M"] in known)
            forms += ["kp.quat_rotate(Q, T)"] * (3 * (others["Q"] in known))
        elif type.kind == "matrix":
            forms += ["(T * T)", "kp.transpose(T)", "kp.outer(V, V)", "kp.diag(V)"]
        else:
            forms += ["(T * T)", "kp.quat_inverse(T)", "kp.normalize(T)"]
        others["T"] = type
        return "".join(
            self.expression(others[letter], depth) if letter in others else letter
            for letter in self.pick(forms)
        )

    def condition(self, depth):
        """Uniform, following the thread's index, or following the data."""
        kinds = {"edge": 3, "uniform": 2, "compare": 6, "bit": 3, "logic": 2 * (depth > 0)}
        match self.choose(kinds if depth >= 0 else {"edge": 1, "uniform": 1}):
            case "edge":
                v, n = self.coordinate()
                tests = [f"{v} > 0", f"{v} < {n} - 1", f"0 < {v} < {n} - 1", f"{v} >= w"]
                tests += [f"{v} == 0", f"{v} % 3 != 1", f"{v} & 1 == 0", f"{v} != u"]
                return f"({self.pick(tests)})"
            case "uniform":
                return f"({self.pick(['u', 'w', *self.counters])} > {self.rng.randint(0, 3)})"
            case "bit":
                return f"({self.expression(INT, depth)} & {self.pick([1, 2, 3, 5])} == 0)"
            case "logic":
                a, b = self.condition(depth - 1), self.condition(depth - 1)
                return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"({a} != {b})"])
        type = self.pick([*self.signature.scalars, INT])
        if type == BOOL:
            return self.leaf(BOOL, depth)
        other = type if self.chance(0.9) else INT
        a, b = self.expression(type, depth), self.expression(other, depth - 1)
        if type.kind == "float" and self.chance(0.08):
            return f"kp.{self.pick(['isnan', 'isfinite'])}({a})"
        return f"({a} {self.pick(COMPARISONS)} {b})"
