"""Has the entrants take turns at each kernel, and checks that their results agree."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from workloads import COMPUTE_BOUND, WORKLOADS

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build" / "bench-cache"
CACHE_VARIABLES = {
    "kernpkg": "KERNPKG_KERNEL_CACHE_DIR",
    "warp": "WARP_CACHE_PATH",
    "numba": "NUMBA_CACHE_DIR",
    "taichi": "TI_OFFLINE_CACHE_FILE_PATH",
}
GRADIENT_TOLERANCE = 1e-3
# OpenMP's threads spin for some milliseconds after a call, which would slow the next entrant.
SETTLING_SECONDS = 0.02


class Entrant(NamedTuple):
    library: str
    runner: str
    variables: dict = {}
    talks: bool = False  # as it starts and compiles. What kernpkg prints was asked for.


ENTRANTS = {
    "kernpkg": Entrant("kernpkg", "for_kernels"),
    "limit": Entrant("ispc", "limits"),
    "unchecked": Entrant("kernpkg", "for_kernels", {"KERNPKG_CHECK_OUT_OF_BOUND": "0"}),
    "one_core": Entrant("kernpkg", "for_kernels", {"KERNPKG_CPU_MAX_NUM_THREADS": "1"}),
    "warp": Entrant("warp", "for_kernels", talks=True),
    # Unbound, two of OpenMP's spinning threads can share a core and cost 4 ms a call.
    "numba": Entrant("numba", "for_numba", {"OMP_PROC_BIND": "true"}),
    "taichi": Entrant("taichi", "for_taichi", talks=True),
}


def environment(name, cache=CACHE):
    entrant = ENTRANTS[name]
    caches = {variable: str(Path(cache, x)) for x, variable in CACHE_VARIABLES.items()}
    return os.environ | entrant.variables | caches | {"KERNEL_LIB": entrant.library}


@contextmanager
def entered(name):
    """Starts an entrant's process, and gives a function that asks it for a figure."""
    entrant = ENTRANTS[name]
    with (
        tempfile.TemporaryFile("w+") as talk,
        subprocess.Popen(
            [sys.executable, HERE / "entrant.py", entrant.runner],
            env=environment(name),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=talk if entrant.talks else None,
        ) as process,
    ):

        def answer(subject):
            if not process.stdout.peek():
                talk.seek(0)
                sys.exit(f"{talk.read()}{name} failed on {subject}")
            return pickle.load(process.stdout)

        def ask(direction, kernel):
            process.stdin.write(pickle.dumps((direction, kernel)))
            process.stdin.flush()
            return answer(f"{kernel}, {direction}")

        answer("starting")  # or its imports would run beside the first timings
        yield ask


def check_agreement(label, results, tolerance, outliers):
    """Each entrant's array against the first's, to a share of its largest magnitude."""
    (first, expected), *others = results.items()
    bound = tolerance * np.abs(expected).max()
    for name, result in others:
        if (differing := 1 - np.isclose(result, expected, rtol=0, atol=bound).mean()) > outliers:
            sys.exit(f"{label}: {first} and {name} disagree on {differing:.3%} of the result")


def hold_heat(entrants, direction, kernel, workload):
    runs = {}
    for name, ask in entrants.items():
        if (name != "one_core" or kernel in COMPUTE_BOUND) and (run := ask(direction, kernel)):
            runs[name] = run
            time.sleep(SETTLING_SECONDS)
    tolerance = workload.tolerance if direction == "forward" else GRADIENT_TOLERANCE
    # Array by array, since they differ in size.
    for k, arrays in enumerate(zip(*(run.pop("arrays") for run in runs.values()), strict=True)):
        results = dict(zip(runs, arrays, strict=True))
        check_agreement(f"{kernel}, {direction}, array {k}", results, tolerance, workload.outliers)
    return runs


def race(names, heats, rounds):
    """{(direction, kernel): {entrant: its best run}}. With turns at each kernel and several rounds,
    a busy spell on the machine falls on no entrant or kernel alone."""
    figures = {heat: {} for heat in heats}
    with ExitStack() as stack:
        entrants = {name: stack.enter_context(entered(name)) for name in names if heats}
        for turn in range(rounds if heats else 0):
            print(f"Kernels, round {turn + 1} of {rounds}...", file=sys.stderr)
            for (direction, kernel), best in figures.items():
                runs = hold_heat(entrants, direction, kernel, WORKLOADS[kernel]())
                for name, run in runs.items():
                    best[name] = {k: min(x, best.get(name, run)[k]) for k, x in run.items()}
    return figures
