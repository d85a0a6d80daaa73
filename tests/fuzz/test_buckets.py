"""A Fabric interface is refused with one of our errors, or gives the elements that it describes.

Addresses can only be trusted, so elements are read only while each bucket lies in our memory."""

import copy

import numpy as np
import pytest

import kernpkg as kp

from .mutation import EDGES, ODD_VALUES, mutated

pytestmark = pytest.mark.sanitized_only

MEMORY = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
# Few, as reading each compiles a kernel.
TYPES = [("u1", 1, ""), ("f4", 3, "position"), ("i8", 1, "")]
ARRAYS = [np.arange(2), np.zeros((2, 2)), np.int64(1)]
WORDS = ["b", "f2", "u8", "quat", "matrix", "text", "cuda:9"]


def describe(random):
    base, components, role = random.choice(TYPES)
    counts = random.choices([0, 1, 2, 9, 40], k=random.randint(0, 5))
    pointers = [MEMORY.ctypes.data + random.randrange(2048) for _ in counts]
    attribute = {"type": [True, base, components, 0, role], "pointers": pointers, "counts": counts}
    attribute["array_lengths"] = list(pointers)
    return {"version": 1, "device": "cpu", "attribs": {"a": attribute}}


def places(container):
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from places(container[key])


def spoil(random, interface):
    container, key = random.choice(list(places(interface)))
    old = container[key]
    if random.random() < 0.1:
        del container[key]
    elif isinstance(old, int) and random.random() < 0.7:
        container[key] = random.choice(EDGES) - random.choice([0, 0, 0, 64])
    elif isinstance(old, str) and random.random() < 0.7:
        container[key] = random.choice([mutated(random, old), random.choice(WORDS)])
    else:
        container[key] = copy.deepcopy(random.choice([*ODD_VALUES, *ARRAYS]))


def described_bytes(attribute):
    """None unless it is of one of TYPES, and lies in our memory."""
    _, base, components, depth, role = attribute["type"]
    if depth or (base, components, role) not in TYPES:
        return None
    pieces = []
    for pointer, count in zip(attribute["pointers"], attribute["counts"], strict=True):
        if count:
            start, size = int(pointer) - MEMORY.ctypes.data, int(count) * components * int(base[1])
            if not 0 <= start <= len(MEMORY) - size:
                return None
            pieces.append(MEMORY[start : start + size])
    return b"".join(pieces)


def test_interfaces(fuzz):
    def attempt(random):
        interface = describe(random)
        for _ in range(spoilt := random.choice([0, 1, 1, 2])):
            spoil(random, interface)
        try:
            made = kp.fabricarray(interface, "a")
        except kp.Error:
            assert spoilt
            return False
        attribute = interface["attribs"]["a"]
        assert len(made) == sum(int(count or 0) for count in attribute["counts"])
        if (expected := described_bytes(attribute)) is not None:
            assert made.numpy().tobytes() == expected
        return True

    fuzz(attempt, 400)
