"""Races kernpkg against Warp and Numba, checks that their results agree, and prints a table."""

import argparse
import importlib.util
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import contests
import numpy as np
from report import machine, render, render_contests, render_gradients
from workloads import DIFFERENTIABLE, STYLE_WORKLOADS, VECTOR_WORKLOADS, WORKLOADS

HERE = Path(__file__).resolve().parent
# What each library installs, besides NumPy.
PACKAGES = {"kernpkg": ["kernpkg"], "warp": ["warp"], "numba": ["numba", "llvmlite"]}
ROUNDS = 4
OTHERS = ("launch", "vec3", "startup", "compile", "size", "memory")
BACKWARD = {f"backward_{name}": name for name in DIFFERENTIABLE}
CONTESTS = contests.find()
GROUPS = {
    "contests": list(CONTESTS),
    "gradients": [*BACKWARD, "tape_memory"],
    "throughput": [name for name in WORKLOADS if name not in VECTOR_WORKLOADS + STYLE_WORKLOADS],
    "styles": STYLE_WORKLOADS,
    "vectors": VECTOR_WORKLOADS,
}
CACHE_VARIABLES = ("KERNPKG_KERNEL_CACHE_DIR", "WARP_CACHE_PATH", "NUMBA_CACHE_DIR")


def in_subprocess(library, cache, script, *arguments):
    environment = os.environ | dict.fromkeys(CACHE_VARIABLES, str(cache)) | {"KERNEL_LIB": library}
    if library == "numba":
        # Unbound, two of OpenMP's spinning threads can share a core and cost 4 ms a call.
        environment.setdefault("OMP_PROC_BIND", "true")
    with tempfile.NamedTemporaryFile() as output:
        command = [sys.executable, HERE / script, output.name, *arguments]
        # Warp talks as it starts and compiles. What kernpkg prints was asked for, by an option.
        chatter = subprocess.PIPE if library == "warp" else sys.stderr
        done = subprocess.run(
            command, env=environment, stdout=chatter, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode:
            sys.exit(f"{done.stdout or ''}{script} failed for {library}")
        return pickle.load(output)


def startup(library):
    cold, warm = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(in_subprocess(library, cache, "startup.py"))
            warm += [in_subprocess(library, cache, "startup.py") for _ in range(2)]
    return {
        "cold": min(run["launch"] for run in cold),
        "warm": min(run["import"] + run["launch"] for run in warm),
        "result": warm[-1]["result"],
    }


def large_kernel(library):
    """Cold compiles: ours at three sizes, and Warp's with and without adjoints."""

    def best(runs, *arguments):
        figures = []
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as cache:
                figures.append(in_subprocess(library, cache, "large_kernel.py", *arguments))
        return min(figures, key=lambda run: run["seconds"])

    if library == "warp":
        return best(2, "1") | {"forward": best(2, "1", "forward")["seconds"]}
    run = best(3, "1")
    copies = {count: best(3, str(count))["seconds"] for count in (2, 4)}
    return run | {"forward": run["seconds"], "copies": copies}


def installed_bytes(library):
    folders = [Path(importlib.util.find_spec(name).origin).parent for name in PACKAGES[library]]
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if path.suffix != ".pyc")


def race(libraries, kernels, script="measure.py", rounds=ROUNDS):
    """The libraries take turns, so that a busy spell on the machine does not fall on one alone."""
    figures = {library: {} for library in libraries}
    with tempfile.TemporaryDirectory() as cache:
        for turn in range(rounds if kernels else 0):
            print(f"{script}, round {turn + 1} of {rounds}...", file=sys.stderr)
            for library, best in figures.items():
                for name, run in in_subprocess(library, cache, script, *kernels).items():
                    best[name] = min(best.get(name, run), run, key=lambda run: run["seconds"])
    return figures


def measure_others(library, names):
    print(f"Launches and start-up of {library}...", file=sys.stderr)
    timed = [name for name in names if name not in ("startup", "compile", "size")]
    with tempfile.TemporaryDirectory() as cache:
        figures = in_subprocess(library, cache, "measure.py", *timed)
    if "startup" in names:
        figures["startup"] = startup(library)
    if "compile" in names and library != "numba":
        figures["compile"] = large_kernel(library)
    if "size" in names:
        figures["size"] = installed_bytes(library)
    return figures


def tape_memory():
    """Each in a fresh process, which has no freed memory to use again."""
    names = [f"{kind}:{scale}" for kind in ("overwrites", "trips") for scale in (1, 10)]
    with tempfile.TemporaryDirectory() as cache:
        return {x: in_subprocess("kernpkg", cache, "measure_gradients.py", x)[x] for x in names}


def hold_contest(name, libraries):
    print(f"{CONTESTS[name].label}...", file=sys.stderr)
    with tempfile.TemporaryDirectory() as cache:
        return in_subprocess("kernpkg", cache, "contests.py", name, *libraries)


def check_gradients(figures, name):
    """Array by array, since their gradients differ in size."""
    runs = {library: f[name]["gradients"] for library, f in figures.items() if name in f}
    for k, arrays in enumerate(zip(*runs.values(), strict=True)):
        label = f"gradient {k} of {name}"
        results = {x: {label: {"result": array}} for x, array in zip(runs, arrays, strict=True)}
        check_agreement(results, label, 1e-3, WORKLOADS[name]().outliers)


def check_agreement(figures, name, tolerance, outliers):
    results = [(library, f[name]["result"]) for library, f in figures.items() if name in f]
    for (first, expected), (library, result) in itertools.pairwise(results):
        close = np.isclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())
        if (differing := 1 - close.mean()) > outliers:
            sys.exit(f"{name}: {first} and {library} disagree on {differing:.3%} of the result")


def main():
    everything = [*WORKLOADS, *OTHERS, *GROUPS["gradients"], *CONTESTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*everything, *GROUPS],
        default=everything,
        metavar="NAME",
        help="any of %(choices)s",
    )
    parser.add_argument("--libs", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    options = parser.parse_args()
    chosen = {name for choice in options.only for name in GROUPS.get(choice, [choice])}
    kernels = [name for name in WORKLOADS if name in chosen]
    others = [name for name in OTHERS if name in chosen]

    figures = race(options.libs, kernels)
    for library in options.libs if others else []:
        figures[library] |= measure_others(library, others)
    for name in kernels:
        workload = WORKLOADS[name]()
        check_agreement(figures, name, workload.tolerance, workload.outliers)
    if "startup" in others:
        check_agreement(figures, "startup", tolerance=1e-2, outliers=0)
    if "compile" in others:  # a path that grazes an edge may go either way
        check_agreement(figures, "compile", tolerance=1e-2, outliers=0.02)

    differentiated = [name for choice, name in BACKWARD.items() if choice in chosen]
    libraries = [library for library in options.libs if library != "numba"]
    backward = race(libraries, differentiated, "measure_gradients.py", rounds=2)
    for name in differentiated:
        check_gradients(backward, name)
    memory = tape_memory() if "tape_memory" in chosen and "kernpkg" in libraries else {}

    tables = [render(figures, kernels, others)] if kernels or others else [machine()]
    if libraries and (differentiated or memory):
        tables.append(render_gradients(backward, differentiated, memory))
    if held := [name for name in CONTESTS if name in chosen and "kernpkg" in options.libs]:
        tables.append(render_contests({CONTESTS[x]: hold_contest(x, options.libs) for x in held}))
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
