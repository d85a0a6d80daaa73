"""Random programs give the evaluator's results however they are compiled."""

import collections
import re

import pytest

from .comparison import Comparison, Mismatch
from .configurations import CONFIGURATIONS, applies, turn_of
from .elements import SCALARS
from .generator import Program
from .reduction import fails, reduced

ON_THE_CPU = [name for name, each in CONFIGURATIONS.items() if each.device == "cpu"]
ON_CUDA = [name for name in CONFIGURATIONS if name not in ON_THE_CPU]


def check(seed, *names):
    program = Program(seed)
    print(program.source())  # pytest shows it on failure
    comparison = Comparison(program)
    for name in names:
        if applies(name, seed):
            comparison.check(name)


@pytest.mark.parametrize("seed", range(100))
def test_a_program_in_its_turn(seed):
    check(seed, turn_of(seed) if turn_of(seed) in ON_THE_CPU else "default")


@pytest.mark.parametrize("seed", range(100, 140))
def test_the_evaluator_against_python(seed):
    check(seed, "python" if applies("python", seed) else "default")


@pytest.mark.parametrize("seed", [160, 161])
def test_a_program_on_every_cpu_configuration(seed):
    check(seed, *ON_THE_CPU)


@pytest.mark.parametrize("seed", [160, 161])
def test_a_program_on_cuda(seed, cuda):
    check(seed, *ON_CUDA)


def test_the_programs_use_the_whole_language():
    text = "".join(Program(seed).source() for seed in range(300))
    wanted = [rf"array\dd\[kp\.{name}\]" for name in SCALARS if name != "int32"]
    wanted += ["kp.struct", "types.vector", "types.matrix", "types.quaternion", "kp.zeros"]
    wanted += ["elif ", "while ", "break", "continue", "return\n", "= function0", "kp.atomic_"]
    wanted += ["i, j, k, l = kp.tid", "t = kp.tid", r"range\(m\)", " // w"]
    assert [pattern for pattern in wanted if not re.search(pattern, text)] == []


def test_some_launches_fail_in_each_way():
    errors = collections.Counter()
    for seed in range(200):
        comparison = Comparison(Program(seed))
        flawed = [launch for launch in comparison.launches if launch.flaw]
        errors.update(outcome.error for outcome in comparison.outcomes("evaluator", flawed))
    assert errors["BoundsError"] > 50 and len(errors) == 3, errors


class Miscompiled(Program):
    """Its kernel skips the last thread."""

    def source(self):
        head, kernel = super().source().split("def program")
        return f"{head}def program{kernel.replace('thread(', 'if i < ni - 1: thread(', 1)}"


def test_a_difference_is_reported_and_reduced():
    program = Miscompiled(22)
    program.body, program.body_is_in_kernel = "needless = 1\n" + program.body, False
    with pytest.raises(Mismatch, match=r"default against evaluator: \w+\[.*\] is .*, not "):
        Comparison(program).check("default")
    smaller = reduced(program, "default")
    assert "needless" not in smaller.body
    assert fails(smaller, "default")
