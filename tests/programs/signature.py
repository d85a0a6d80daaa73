"""Chooses what a random program works on: its style, types, grid and arrays.

An array's role is what keeps the program free of races:

- an "input" is only read, anywhere;
- an "own" array is touched by each thread at one place, which no other thread has;
- a "sum" takes atomics of one kind anywhere, whose results are unused and whose order cannot show.
"""

import collections
from dataclasses import dataclass, field

from .elements import BOOL, BYTE, INT, SCALARS, Type, tensor

# `variable` is the coordinate that runs along an axis, or None. `extent` is an expression.
Axis = collections.namedtuple("Axis", "variable extent")
TABLE = Axis(None, "m")

STYLES = {"stencil": 5, "scatter": 4, "reduction": 4, "divergent": 5, "compound": 3, "mixed": 3}
STYLES |= {"aliased": 3}
SCALAR_WEIGHTS = dict.fromkeys(SCALARS, 1) | {"float32": 5, "float64": 4, "uint8": 4, "int32": 2}


@dataclass
class Array:
    name: str
    role: str
    element: Type
    axes: list
    is_written: bool = False
    halo: int = 0  # elements beyond the extent of each axis that has a coordinate
    places: dict = field(default_factory=dict)  # an own array's index along each such axis
    update: str = ""  # a sum's kind of atomic
    twin: "Array | None" = None  # an earlier array with which this one may share memory


def choose(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


class Signature:
    def __init__(self, rng):
        self.rng, self.style = rng, choose(rng, STYLES)
        # Compiling takes most of the time, so most programs are tiny: one input, one output, and
        # about one statement. The size is roughly how many accesses it may make beside its outputs.
        self.size = choose(rng, {1: 36, 2: 34, 3: 18, 5: 8, 9: 3, 40: 1})
        self.is_tiny = self.size <= 2
        rank = choose(rng, {1: 9, 2: 2 if self.style == "reduction" else 8, 3: 2, 4: 1})
        self.grid = [Axis(name, f"n{name}") for name in "ijkl"[:rank]]
        self.flat = Axis("t", "n") if rank > 1 else self.grid[0]
        # Then the launch has one axis, and each thread divides to find its coordinates.
        self.divides = rank > 1 and rng.random() < 0.2
        self.scalars = [SCALARS[choose(rng, SCALAR_WEIGHTS)] for _ in range(rng.choice([1, 1, 2]))]
        self.compounds = []
        if self.style == "compound" or rng.random() < 0.1 * (not self.is_tiny):
            self.add_compounds()
        self.arrays = []
        self.add_arrays()
        # m is a table's length, w is positive, and d is too unless the launch is to fail.
        integers = [*dict.fromkeys(axis.extent for axis in [*self.grid, self.flat]), *"muwd"]
        self.uniforms = dict.fromkeys(integers, INT) | {"s": self.element()}

    def add_compounds(self):
        rng, scalar = self.rng, self.scalars[0]
        scalar = BYTE if scalar == BOOL else scalar
        kind = choose(rng, {"vector": 5, "matrix": 1.5, "quaternion": 1, "struct": 3})
        if kind == "matrix":
            size = rng.choice([2, 2, 2, 3])
            self.compounds = [tensor("vector", scalar, size), tensor(kind, scalar, size, size)]
        elif kind == "quaternion":
            scalar = scalar if scalar.kind == "float" else SCALARS["float32"]
            self.compounds = [tensor("vector", scalar, 3), tensor(kind, scalar, 4)]
        else:
            self.compounds = [tensor("vector", scalar, choose(rng, {2: 4, 3: 5, 4: 3, 5: 1}))]
        if kind == "struct":
            members = [*self.scalars * 2, *self.compounds, rng.choice(list(SCALARS.values()))]
            members = tuple(rng.choices(members, k=rng.randint(1, 2 if self.is_tiny else 4)))
            self.compounds.append(Type("Item", "struct", members=members))

    def element(self):
        if self.compounds and self.rng.random() < 0.7:
            return self.rng.choice([*self.compounds, self.compounds[-1]])
        return self.rng.choice([*self.scalars * 3, INT])

    def add_arrays(self):
        rng, style = self.rng, self.style
        if style == "aliased":
            role = rng.choice(["own", "own", "sum"])
            self.add("input")
            self.add(role, is_written=True)
            self.add(role, is_written=role == "sum" or rng.random() < 0.5)
            return
        if self.is_tiny:
            self.add("input", has_table=style == "reduction" or rng.random() < 0.1)
            role = "sum" if style == "scatter" else "own"
            self.add(role, is_written=True, has_table=role == "sum" and rng.random() < 0.25)
            if role == "own" and rng.random() < 0.2:
                self.add(role)
            return
        self.add("input")
        if style == "reduction" or rng.random() < 0.4:
            self.add("input", has_table=style == "reduction" or rng.random() < 0.6)
        if style != "scatter" or rng.random() < 0.3:
            self.add("own", is_written=True)
            if rng.random() < 0.35:
                self.add("own", is_written=rng.random() < 0.4)
        if style == "scatter" or rng.random() < 0.25:
            for _ in range(rng.choice([1, 1, 1, 2])):
                self.add("sum", is_written=True, has_table=rng.random() < 0.3)

    def add(self, role, is_written=False, has_table=False):
        rng = self.rng
        array = Array(f"{role}{len(self.arrays)}", role, self.element(), [], is_written)
        earlier = [each for each in self.arrays if each.role == role]
        is_twin = self.style == "aliased" or rng.random() < 0.7
        if earlier and is_twin and not (has_table and role == "input"):
            twin = earlier[0]
            vars(array).update(vars(twin), name=array.name, is_written=is_written, twin=twin)
            if role == "own" and twin.element.kind == "integer" and rng.random() < 0.3:
                array.element = BYTE  # a part of the twin's element
        else:
            array.axes = self.axes(role, has_table)
            if role == "own":
                array.places = {axis: self.place(*axis) for axis in array.axes if axis.variable}
            elif rng.random() < 0.25:
                array.halo = 2
            if role == "sum":
                self.choose_update(array)
        self.arrays.append(array)

    def axes(self, role, has_table):
        rng = self.rng
        if has_table:
            along = rng.choice([self.flat, *self.grid])
            return rng.choice([[TABLE], [TABLE], [along, TABLE], [TABLE, along]])
        axes = [self.flat] if rng.random() < 0.2 else list(self.grid)
        if rng.random() < 0.08:
            rng.shuffle(axes)
        if role != "own" and rng.random() < 0.12:
            axes = [rng.choice(axes)]
        if len(axes) < 4 and rng.random() < 0.15:
            axes.append(Axis(None, rng.choice("2334")))
        return axes

    def place(self, v, n):
        others = [f"{n} - 1 - {v}", f"{v} - {n}", f"({v} + w) % {n}", f"{v} - 1", f"-1 - {v}"]
        return v if self.rng.random() < 0.85 else self.rng.choice(others)

    def choose_update(self, array):
        if array.element.members or array.element == BOOL:
            array.element = INT
        scalar = array.element.scalar or array.element
        updates = {"min": 1, "max": 1} if array.element.kind != "quaternion" else {}
        updates |= {"add": 12} if not scalar.is_half else {}  # their sums would round
        updates |= {"and": 0.5, "or": 0.5, "xor": 1} if scalar.kind == "integer" else {}
        if not updates:
            array.element, updates = INT, {"add": 1}
        array.update = choose(self.rng, updates)

    def parameters(self):
        """The annotation of each of the kernel's parameters."""
        arrays = {
            array.name: f"kp.array{len(array.axes)}d[{array.element.name}]" for array in self.arrays
        }
        return {name: type.name for name, type in self.uniforms.items()} | arrays
