"""Random kernels agree with the same programs run by Python.

RANDOM_PROGRAMS=5000 tries that many seeds; `-k "seed123-"` then picks one of them.
"""

import functools
import os

import numpy as np
import pytest

from .random_programs import ARRAYS, BIN_COUNT, TABLE_SIZE, Generator
from .support import INT_MAX, INT_MIN, assert_same, define, integers, launch

COUNT = int(os.environ.get("RANDOM_PROGRAMS", "60"))

# Threads, the two uniform values, and the stride of the arrays, which picks the kernel's variant.
LAUNCHES = [(1, 2, 1, 1), (13, 0, 4, 1), (37, -7, 16, 1), (100, 3, 3, 1), (45, 5, 2, 2)]


def inputs(seed, n):
    x = integers(n, -5, 30, seed=seed)
    x[5::7] = integers(x[5::7].size, INT_MIN, INT_MAX, seed=seed)
    rest = [integers(size, seed=seed + 1) for size in (TABLE_SIZE, n, 1, *[BIN_COUNT] * 3)]
    return [x, *rest]


@functools.cache  # every target has the same answers
def program_and_answers(seed):
    program, answers = Generator(seed), []
    for n, u, w, _ in LAUNCHES:
        answers.append([array.tolist() for array in inputs(seed, n)])
        program.run(n, u, w, *answers[-1])
    return program.kernel_source, answers


@pytest.mark.parametrize("seed", range(COUNT), ids="seed{}-".format)
def test_random_program(seed):
    source, answers = program_and_answers(seed)
    print(f"seed {seed}:\n{source}")  # pytest shows it on failure
    kernel = define(source)["program"]
    for (n, u, w, stride), expected in zip(LAUNCHES, answers, strict=True):
        arrays = [np.repeat(array, stride)[::stride] for array in inputs(seed, n)]
        launch(kernel, n, n, u, w, *arrays)
        for name, array, values in zip(ARRAYS, arrays, expected, strict=True):
            assert_same(array, values, f"{name} with n={n}, u={u}, w={w}")
