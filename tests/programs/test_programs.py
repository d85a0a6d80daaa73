"""Random programs give the evaluator's results however they are compiled."""

import pytest

from .comparison import Comparison
from .configurations import CONFIGURATIONS, turn_of
from .generator import Program

ON_THE_CPU = [name for name, each in CONFIGURATIONS.items() if each.device == "cpu"]


@pytest.mark.parametrize("seed", range(100))
def test_program_on_its_own_configuration(seed):
    name = turn_of(seed)
    program = Program(seed)
    print(program.source())  # pytest shows it on failure
    Comparison(program).check(name if name in ON_THE_CPU else "default")
