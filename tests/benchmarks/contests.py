"""Rows that time kernpkg against something else: NumPy, a copy, or a plain array.

Each `contest_*.py` beside this file declares its own:

    @contest("Scan 100 million", target="80% of a copy", least=0.8)
    def scan(libraries):
        ...  # make the data, and check that the results agree
        return {"kernpkg": call, "a copy": other_call}

`least` is the speed-up to reach over the fastest of the others, and `libraries` are those that
were asked for. Where a call spoils its input, give a pair: the call, and an untimed reset.
`most_seconds` limits our time, and `most_extra_seconds` how far that exceeds the fastest other.

Usage: contests.py OUTPUT NAME LIBRARY...
"""

import importlib
import math
import pickle
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

LEAST_ROUNDS, SECONDS = 5, 2.0


class Contest(NamedTuple):
    label: str
    target: str
    least: float
    most_seconds: float
    most_extra_seconds: float
    prepare: Callable


def contest(label, target, least, most_seconds=math.inf, most_extra_seconds=math.inf):
    return lambda prepare: Contest(label, target, least, most_seconds, most_extra_seconds, prepare)


def find():
    """Every contest by name."""
    paths = sorted(Path(__file__).parent.glob("contest_*.py"))
    members = [item for path in paths for item in vars(importlib.import_module(path.stem)).items()]
    return {name: value for name, value in members if isinstance(value, Contest)}


def best_seconds(runners):
    """They take turns, so that a busy spell on the machine does not fall on one alone."""
    pairs = {name: x if isinstance(x, tuple) else (x, "pass") for name, x in runners.items()}
    times = {name: [] for name in runners}
    while len(times["kernpkg"]) < LEAST_ROUNDS or sum(map(sum, times.values())) < SECONDS:
        for name, (call, reset) in pairs.items():
            times[name] += timeit.repeat(call, reset, number=1, repeat=2)
    return {name: min(each) for name, each in times.items()}


if __name__ == "__main__":
    import contests  # whose Contest is the one that the other files see

    output, name, *libraries = sys.argv[1:]
    Path(output).write_bytes(pickle.dumps(best_seconds(contests.find()[name].prepare(libraries))))
