"""Measures what a library costs besides its kernels: launches, start-up, compiles and memory."""

import importlib.util
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from race import CACHE, ENTRANTS, HERE, check_agreement, environment

NAMES = ("launch", "vec3", "startup", "compile", "size", "memory")
# What each library installs, besides NumPy.
PACKAGES = {"kernpkg": ["kernpkg"], "warp": ["warp"], "numba": ["numba", "llvmlite"]}


def in_subprocess(library, cache, script, *arguments):
    with tempfile.NamedTemporaryFile() as output:
        done = subprocess.run(
            [sys.executable, HERE / script, output.name, *arguments],
            env=environment(library, cache),
            stdout=subprocess.PIPE if ENTRANTS[library].talks else sys.stderr,
            stderr=subprocess.STDOUT,
            text=True,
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


def measure_library(library, names):
    print(f"Launches and start-up of {library}...", file=sys.stderr)
    timed = [name for name in names if name not in ("startup", "compile", "size")]
    figures = in_subprocess(library, CACHE, "measure_launches.py", *timed)
    if "startup" in names:
        figures["startup"] = startup(library)
    if "compile" in names and library != "numba":
        figures["compile"] = large_kernel(library)
    if "size" in names:
        figures["size"] = installed_bytes(library)
    return figures


def measure(libraries, names):
    """{library: {name: figure}}"""
    figures = {x: measure_library(x, names) for x in libraries if x in PACKAGES and names}
    # A path that grazes an edge may go either way.
    for name, outliers in [("startup", 0), ("compile", 0.02)]:
        if results := {x: f[name].pop("result") for x, f in figures.items() if name in f}:
            check_agreement(name, results, 1e-2, outliers)
    return figures


def tape_memory():
    """Each in a fresh process, which has no freed memory to use again."""
    names = [f"{kind}:{scale}" for kind in ("overwrites", "trips") for scale in (1, 10)]
    return {x: in_subprocess("kernpkg", CACHE, "measure_tapes.py", x) for x in names}
