"""Runs a program's launches in two ways, and reports the first difference."""

import collections

import numpy as np

import kernpkg as kp
from language.support import define

from .configurations import CONFIGURATIONS, REFERENCES
from .launches import launches
from .plain_python import serial_in_python

# A race that can be proved is the generator's mistake, or a false alarm.
OPTIONS = {"fuse_fp": False, "cache_kernels": False, "enforce_variable_access_ordered": True}

Outcome = collections.namedtuple("Outcome", "memory error")


class Mismatch(AssertionError):
    pass


class Comparison:
    def __init__(self, program):
        self.program, self.launches = program, list(launches(program))
        self.names = define(program.source(), __name__=f"program_{program.seed}")
        self.expected = {}

    def run(self, name, launch):
        configuration = REFERENCES.get(name) or CONFIGURATIONS[name]
        block, error = kp.array(launch.memory, device=configuration.device), None
        arguments = launch.arguments(self.names, block)
        try:
            if name == "evaluator":
                self.names["serial"](*arguments)
            else:
                kp.launch(self.names["program"], launch.dim, arguments, device=block.device)
                kp.synchronize_device(block.device)
        except (IndexError, ZeroDivisionError) as raised:
            if not launch.flaw:
                raise Mismatch(f"{name} raised {raised}\nwith {launch}") from None
            error = type(raised).__name__
        memory = block.numpy()
        launch.settle(memory, error is not None)
        return Outcome(memory, error)

    def outcomes(self, name, launches):
        options = (REFERENCES.get(name) or CONFIGURATIONS[name]).options
        with kp.config.override(**OPTIONS | options):
            return [self.run(name, launch) for launch in launches]

    def check(self, name):
        """Raises Mismatch if the configuration differs from its reference."""
        if name == "python":
            self.check_evaluator()
        else:
            self.check_compiled(name)

    def check_compiled(self, name):
        reference = CONFIGURATIONS[name].reference
        if reference not in self.expected:
            self.expected[reference] = self.outcomes(reference, self.launches)
        cases = list(zip(self.launches, self.expected[reference], strict=True))
        if "check_out_of_bound" in CONFIGURATIONS[name].options:
            cases = [(launch, expected) for launch, expected in cases if launch.flaw != "short"]
        outcomes = self.outcomes(name, [launch for launch, _ in cases])
        for (launch, expected), actual in zip(cases, outcomes, strict=True):
            if problem := difference(launch, actual, expected):
                raise Mismatch(f"{name} against {reference}: {problem}\nwith {launch}")

    def check_evaluator(self):
        """Compares it with Python, on the launches that are small and do not fail."""
        run = serial_in_python(self.program)
        chosen = [each for each in self.launches if not each.flaw and not each.is_large]
        for launch, actual in zip(chosen, self.outcomes("evaluator", chosen), strict=True):
            run(launch, memory := launch.memory.copy())
            launch.settle(memory, has_failed=False)
            if problem := difference(launch, actual, Outcome(memory, None)):
                raise Mismatch(f"evaluator against Python: {problem}\nwith {launch}")


def difference(launch, actual, expected):
    if actual.error != expected.error:
        return f"it raised {actual.error}, not {expected.error}"
    if np.array_equal(actual.memory, expected.memory):
        return None
    differs = actual.memory != expected.memory
    for name, view in launch.views.items():
        for index in np.ndindex(view.shape):
            start = view.offset + np.dot(index, view.strides)
            if differs[start : start + view.element.dtype.itemsize].any():
                values = [view.within(each.memory)[index] for each in (actual, expected)]
                return f"{name}{list(index)} is {values[0]}, not {values[1]}"
    return f"byte {np.flatnonzero(differs)[0]} differs, outside every array"
