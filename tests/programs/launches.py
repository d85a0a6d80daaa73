"""Random launches of a program: its sizes, and where its arrays lie in one block of memory."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

import kernpkg as kp

from .elements import Type, draw, level_nans
from .signature import choose

COUNT = 4
GAP = 64  # bytes between arrays, in which a stray write shows
SHORT = (1, 2, 2, 3, 3, 3, 4, 4)
ROUND_WIDTHS = (5, 6, 7, 8, 9, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65)
LONG = (70, 96, 127, 129, 200, 259)
TABLES = (1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 100, 257, 1000)
# The evaluator's time goes with the trips of all threads together.
USUAL_TRIPS, MANY_TRIPS = 400, 12_000


@dataclass(frozen=True)
class View:
    element: Type
    offset: int
    shape: tuple
    strides: tuple

    def within(self, memory):
        return np.ndarray(self.shape, self.element.dtype, memory, self.offset, self.strides)

    def __str__(self):
        return f"offset {self.offset}, shape {self.shape}, strides {self.strides}"


class Launch:
    """`flaw` is None, or how the launch may fail: by a "short" array, or a "zero" divisor."""

    def __init__(self, rng, program, is_short, is_strided, shares, trips, flaw):
        self.rng, self.signature, self.flaw = rng, program.signature, flaw
        self.is_large = trips == MANY_TRIPS
        self.choose_sizes(program, is_short, trips)
        self.integers |= {"u": rng.randint(-3, 6), "w": rng.choice([1, 2, 3, 4, 5, 8, 16, 19])}
        self.integers["d"] = 0 if flaw == "zero" else rng.randint(1, 2)
        self.flavour = rng.choice(["tame", "wild"])
        if type := self.signature.uniforms.get("s"):
            self.s = draw(rng, type, 1, "tame").view(type.dtype.base)
        self.pieces, self.size, self.views = [], 0, {}
        arrays = self.signature.arrays
        shortened = rng.choice(arrays) if flaw == "short" else None
        for array in arrays:
            if array.name not in self.views:
                twins = [each for each in arrays if each.twin is array]
                shared = twins if shares and not shortened else []
                self.lay_out(array, shared, is_strided, array is shortened)
        self.memory = np.concatenate([*self.pieces, np.zeros(GAP, np.uint8)])

    def choose_sizes(self, program, is_short, trips):
        rng, grid = self.rng, self.signature.grid
        table = rng.choice([m for m in TABLES if program.has_long_loop or m < 40])
        threads = max(1, 2 * trips // table) if program.has_long_loop else trips
        last = rng.choice(SHORT if is_short else rng.choice([ROUND_WIDTHS, ROUND_WIDTHS, LONG]))
        if len(grid) > 1 and last < 9 and not is_short and rng.random() < 0.8:
            last += 8
        if len(grid) == 1 and (trips == MANY_TRIPS or last > threads):
            last = rng.randint(threads // 2 + 1, threads + 1)
        elif len(grid) == 1 and rng.random() < 0.15:
            last = rng.choice(SHORT)
        sizes, room = [last], max(1, threads // last)
        for left in range(len(grid) - 1, 0, -1):
            most = max(2, round(room ** (1 / left)))
            sizes.insert(0, most if trips == MANY_TRIPS else rng.randint(1, min(most, 24)))
            room = max(1, room // sizes[0])
        self.integers = {axis.extent: size for axis, size in zip(grid, sizes, strict=True)}
        self.integers |= {self.signature.flat.extent: math.prod(sizes), "m": table}
        self.dim = (math.prod(sizes),) if self.signature.divides else tuple(sizes)

    def lay_out(self, array, twins, is_strided, is_shortened):
        rng, rank = self.rng, len(array.axes)
        shape = [
            int(self.integers.get(axis.extent, axis.extent)) + array.halo * bool(axis.variable)
            for axis in array.axes
        ]
        # In a shorter array, two threads would share the last element without either failing.
        wraps = any(place == f"{axis.variable} - 1" for axis, place in array.places.items())
        if is_shortened and max(shape) > 1 and not wraps:
            shape[rng.choice([k for k in range(rank) if shape[k] > 1])] -= 1
        order, steps = list(range(rank)), [1] * rank
        padding = [rng.choice([0, 0, 0, 1, 3]) for _ in shape]
        if is_strided and (array.is_written or rng.random() < 0.6):
            steps = [rng.choice([1, 1, -1, -1, 2, 3, -2]) for _ in shape]
            steps[-1] = rng.choice([-1, 2, 3]) if rank == 1 else steps[-1]
            order = rng.choice([order, order[::-1], rng.sample(order, rank)])

        # A twin is the same array, or one that starts a few elements further along an axis.
        moved, shift = rng.randrange(rank), rng.choice([0, 0, 1, 2]) if twins else 0
        if shift and array.axes[moved] in array.places:  # only the gaps belong to no other thread
            steps[moved], shift = (2, 1) if is_strided else (steps[moved], 0)
        padding[moved] += shift

        bytes, offset, strides, distance = array.element.dtype.itemsize, 0, [0] * rank, 0
        for k in reversed(order):
            strides[k] = steps[k] * bytes
            offset += (shape[k] - 1) * -strides[k] if steps[k] < 0 else 0
            distance = shift * bytes if k == moved else distance
            bytes *= shape[k] * abs(steps[k]) + padding[k]
        if is_strided and array.role == "input" and rng.random() < 0.1:
            strides[rng.randrange(rank)] = 0

        gap = GAP + -self.size % GAP + rng.randrange(4) * array.element.dtype.base.alignment
        flavour = "whole" if array.role == "sum" else self.flavour
        data = draw(rng, array.element, bytes // array.element.dtype.itemsize, flavour)
        view = View(array.element, self.size + gap + offset, tuple(shape), tuple(strides))
        self.pieces += [np.full(gap, 0xA5, np.uint8), data]
        self.size += gap + bytes
        self.views[array.name] = view
        for twin in twins:
            self.views[twin.name] = replace(
                view, element=twin.element, offset=view.offset + distance
            )

    def arguments(self, names, block):
        """For a copy of `memory` in the array `block`. `names` are the program's globals."""
        values = dict(self.integers)
        if type := self.signature.uniforms.get("s"):
            values["s"] = value_of(type, self.s, names)
        for name, view in self.views.items():
            values[name] = kp.array(
                ptr=block.ptr + view.offset,
                dtype=view.element.look_up(names),
                shape=view.shape,
                strides=view.strides,
                device=block.device,
            )
        return [values[name] for name in self.signature.parameters()]

    def settle(self, memory, has_failed):
        """Removes from a result what the language leaves open."""
        for array in self.signature.arrays:
            view = self.views[array.name]
            if array.is_written and has_failed:
                view.within(memory)[...] = 0
            elif array.is_written:
                level_nans(array.element, view.within(memory))

    def __str__(self):
        integers = ", ".join(f"{name}={value}" for name, value in self.integers.items())
        views = "".join(f"\n  {name}: {view}" for name, view in self.views.items())
        return f"dim={self.dim}, {integers}{views}"


def value_of(type, data, names):
    """A kernpkg value from NumPy data that holds one."""
    constructor = type.look_up(names)
    if type.members:
        return constructor(*(value_of(m, data[f"m{k}"], names) for k, m in enumerate(type.members)))
    numbers = data.ravel()
    if (type.scalar or type).name == "kp.bfloat16":
        numbers = (numbers.astype(np.uint32) << 16).view(np.float32)
    return constructor(*numbers.tolist())


def launches(program):
    """Most programs keep to one kind of layout, since each kind costs another compile."""
    rng = random.Random(f"launches {program.seed}")
    kinds = {"dense": 10, "strided": 4, "short": 8 * (len(program.signature.grid) > 1), "all": 0.5}
    habit, shares = choose(rng, kinds), rng.random() < 0.7
    flaws = ["short"] + ["zero"] * 3 * ("(d)" in program.functions + program.body)
    for number in range(COUNT):
        kind = rng.choice(["dense", "strided", "short"]) if habit == "all" else habit
        is_strided = kind == "strided" or (kind == "short" and rng.random() < 0.3)
        trips = MANY_TRIPS if number == 1 and rng.random() < 0.1 else USUAL_TRIPS
        flaw = rng.choice(flaws) if number == 2 else None
        yield Launch(rng, program, kind == "short", is_strided, shares, trips, flaw)
