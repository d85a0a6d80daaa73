"""Lays the measurements out as Markdown. Each takes the form {library: {name: figure}}."""

import importlib.metadata
import os
import platform
import statistics
from pathlib import Path

TITLES = {"kernpkg": "kernpkg", "warp": "Warp", "numba": "Numba"}
DISTRIBUTIONS = {"kernpkg": "kernpkg", "warp": "warp-lang", "numba": "numba"}

# A kernel is "behind" when it is slower by more than the noise between runs.
LEVEL = 0.9
FLAT_BYTES = 2**20


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    features = (info.get("flags") or info.get("Features", "")).split()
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
    try:
        return f"{TITLES[library]} {importlib.metadata.version(DISTRIBUTIONS[library])}"
    except importlib.metadata.PackageNotFoundError:  # built in place
        return TITLES[library]


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def megabytes(count):
    return f"{count / 1e6:.1f} MB"


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


class Report:
    def __init__(self, figures):
        self.figures = figures
        self.ours = figures.get("kernpkg")
        self.peers = [library for library in figures if library != "kernpkg" and self.ours]
        names = [*map(title, figures), *(f"vs {TITLES[peer]}" for peer in self.peers)]
        self.rows = [["", *names, "Target", "Met"]]

    def add(self, label, cells, target, met):
        self.rows.append([label, *cells, target, {None: "", True: "yes", False: "NO"}[met]])

    def add_time(self, label, seconds_of, target="", **least_speedups):
        seconds = {library: seconds_of(figures) for library, figures in self.figures.items()}
        speedups = {peer: seconds[peer] / seconds["kernpkg"] for peer in self.peers}
        met = None
        if least_speedups.keys() <= speedups.keys():
            met = all(speedups[peer] >= least for peer, least in least_speedups.items())
        target = target or ", ".join(f"{x}x {TITLES[peer]}" for peer, x in least_speedups.items())
        cells = [*map(duration, seconds.values()), *(f"{x:.2f}x" for x in speedups.values())]
        self.add(label, cells, target, met)

    def add_size(self, label, bytes_of, target, limit):
        cells = [megabytes(bytes_of(figures)) for figures in self.figures.values()]
        met = bytes_of(self.ours) < limit if self.ours else None
        self.add(label, cells + [""] * len(self.peers), target, met)


def render(figures, kernels, others):
    report = Report(figures)
    for name in kernels:
        report.add_time(
            name, lambda f, name=name: f[name]["seconds"], "not behind", warp=LEVEL, numba=LEVEL
        )
    if len(kernels) > 1:
        report.add_time(
            "**Throughput, geometric mean**",
            lambda f: statistics.geometric_mean(f[name]["seconds"] for name in kernels),
            warp=10,
            numba=1.5,
        )
    if "launch" in others:
        report.add_time("Launch of one thread, four arrays", lambda f: f["launch"], warp=12)
    if "startup" in others:
        report.add_time("First launch, empty cache", lambda f: f["startup"]["cold"], warp=30)
        report.add_time("Import and launch, warm cache", lambda f: f["startup"]["warm"], warp=8)
    if "size" in others:
        report.add_size("Installed size", lambda f: f["size"], "under 60 MB", 60e6)
    if "memory" in others:
        for key, label in [("repeated", "a million launches"), ("large", "a billion threads")]:
            report.add_size(
                f"Growth over {label}", lambda f, key=key: f["memory"][key], "flat", FLAT_BYTES
            )
    notes = "Best times. kernpkg checks bounds; Warp and Numba do not. Warp uses one core."
    return f"{machine()}\n\n{table(report.rows)}\n\n{notes}"
