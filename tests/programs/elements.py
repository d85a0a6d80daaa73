"""The types that a random program uses: how each is spelled, its parts, and data for it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
POOL_SIZE = 4099


@dataclass(frozen=True)
class Type:
    name: str
    kind: str  # "bool", "integer", "float", "vector", "matrix", "quaternion" or "struct"
    scalar: "Type | None" = None  # of a tensor's components
    shape: tuple = ()
    members: tuple = ()  # the types of a struct's m0, m1, ...

    @property
    def is_number(self):
        return self.kind in ("integer", "float")

    @property
    def is_scalar(self):
        return not (self.shape or self.members)

    @property
    def is_half(self):
        return self.name.removeprefix("kp.") in HALVES

    def look_up(self, names):
        """kernpkg's class for it, among a program's globals."""
        return getattr(names["kp"], self.name[3:]) if self.is_scalar else names[self.name]

    def holds(self, other):
        return other in (self, self.scalar) or any(each.holds(other) for each in self.members)

    @functools.cached_property
    def dtype(self):
        """NumPy's type with the same layout. A bfloat16 is its bits."""
        if self.members:
            return np.dtype([(f"m{k}", m.dtype) for k, m in enumerate(self.members)], align=True)
        if self.shape:
            return np.dtype((self.scalar.dtype, self.shape))
        return np.dtype("uint16" if self.name == "kp.bfloat16" else self.name.removeprefix("kp."))

    def definition(self):
        if self.members:
            members = "".join(f"    m{k}: {m.name}\n" for k, m in enumerate(self.members))
            return f"@kp.struct\nclass {self.name}:\n{members}"
        size = {"vector": f"{self.shape[0]}, ", "matrix": f"{self.shape}, ", "quaternion": ""}
        return f"{self.name} = kp.types.{self.kind}({size[self.kind]}{self.scalar.name})\n"

    def scalars_in(self, array):
        """The type and a view of each kind of scalar in a NumPy array of this type."""
        if not self.members:
            yield self.scalar or self, array
        for k, member in enumerate(self.members):
            yield from member.scalars_in(array[f"m{k}"])


SCALARS = {name: Type(f"kp.{name}", "integer") for name in INTEGERS}
SCALARS |= {name: Type(f"kp.{name}", "float") for name in FLOATS}
SCALARS |= {"bool": Type("kp.bool", "bool")}
INT, BOOL, BYTE = SCALARS["int32"], SCALARS["bool"], SCALARS["uint8"]


def tensor(kind, scalar, *shape):
    return Type(f"{kind}{shape[0]}_{scalar.name.removeprefix('kp.')}", kind, scalar, shape)


@functools.cache
def pool(scalar, flavour):
    """Values to draw from. "whole" ones have exact sums, and "wild" ones include every edge."""
    rng = np.random.default_rng(0)
    if scalar.kind == "bool":
        return rng.random(POOL_SIZE) < 0.5
    if scalar.kind == "integer":
        limits = np.iinfo(scalar.dtype)
        values = rng.integers(max(limits.min, -5), 30, POOL_SIZE).astype(scalar.dtype)
        edges = [limits.min, limits.min + 1, limits.max, limits.max // 2 + 1, limits.max - 1]
        wide = rng.integers(limits.min, limits.max, POOL_SIZE, scalar.dtype)
    else:
        values = rng.integers(-8, 9, POOL_SIZE).astype(float)
        if flavour != "whole":
            values = np.where(rng.random(POOL_SIZE) < 0.3, values / 2, rng.normal(0, 4, POOL_SIZE))
        edges = [-0.0, math.inf, -math.inf, math.nan, 2.0**31, -(2.0**63), 6e-8, 1e-40, 1e-310]
        wide = values * 10.0 ** rng.integers(-12, 20, POOL_SIZE)
    if flavour == "wild":
        chance = rng.random(POOL_SIZE)
        values = np.where(chance < 0.25, wide, values)
        edges = rng.choice(np.array(edges, values.dtype), POOL_SIZE)
        values = np.where(chance < 0.08, edges, values)
    with np.errstate(over="ignore"):
        if scalar.name == "kp.bfloat16":
            return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        return values.astype(scalar.dtype)


def draw(rng, element, count, flavour):
    """The bytes of `count` elements."""
    data = np.zeros(count, element.dtype)
    for scalar, view in element.scalars_in(data):
        start = rng.randrange(POOL_SIZE)
        places = np.arange(start, start + view.size).reshape(view.shape)
        view[...] = pool(scalar, flavour)[places % POOL_SIZE]
    return data.reshape(-1).view(np.uint8)


def level_nans(element, array):
    """Gives every NaN the same bits, since the language promises neither sign nor payload."""
    for scalar, view in element.scalars_in(array):
        if scalar.name == "kp.bfloat16":
            view[view & 0x7FFF > 0x7F80] = 0x7FC0
        elif scalar.kind == "float":
            view[np.isnan(view)] = math.nan
