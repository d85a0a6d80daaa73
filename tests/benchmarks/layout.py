"""Figures as text, and rows as Markdown."""

import contextlib
import importlib.metadata
import os
import platform
from pathlib import Path

TITLES = {
    "kernpkg": "kernpkg",
    "limit": "Limit",
    "warp": "Warp",
    "numba": "Numba",
    "taichi": "Taichi",
}
DISTRIBUTIONS = {"warp": "warp-lang", "numba": "numba", "taichi": "taichi"}


def cpu_info():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_features():
    info = cpu_info()
    return (info.get("flags") or info.get("Features", "")).split()


def machine():
    info, features = cpu_info(), cpu_features()
    widths = {
        "avx512f": "AVX-512 (512",
        "avx2": "AVX2 (256",
        "sse2": "SSE2 (128",
        "asimd": "NEON (128",
    }
    vectors = next((f"{text}-bit vectors)" for key, text in widths.items() if key in features), "")
    threads = f"{len(os.sched_getaffinity(0))} threads"
    return ", ".join(filter(None, [info.get("model name", platform.machine()), vectors, threads]))


def title(library):
    if library in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # not in this run
            return f"{TITLES[library]} {importlib.metadata.version(DISTRIBUTIONS[library])}"
    return TITLES[library]


def verdict(is_met):
    return {None: "", True: "yes", False: "NO"}[is_met]


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def megabytes(count):
    return f"{count / 1e6:.1f} MB"


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
