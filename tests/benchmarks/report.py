"""Lays the measurements out as Markdown. Costs take the form {library: {name: figure}}."""

import contests
import speed_report
from layout import TITLES, duration, megabytes, table, title, verdict
from workloads import OVERWRITES, TRIPS

# Compile time is "in step" with size when it grows by no more than this much extra.
IN_STEP = 1.25
FLAT_BYTES = 2**20
# A tape may keep this much for each element that is overwritten.
BYTES_PER_OVERWRITE = 32


class Report:
    def __init__(self, figures):
        self.figures = figures
        self.ours = figures.get("kernpkg")
        self.peers = [library for library in figures if library != "kernpkg" and self.ours]
        names = [*map(title, figures), *(f"vs {TITLES[peer]}" for peer in self.peers)]
        self.rows = [["", *names, "Target", "Met"]]

    def add(self, label, cells, target, met):
        self.rows.append([label, *cells, target, verdict(met)])

    def add_time(self, label, seconds_of, target="", **least_speedups):
        """`seconds_of` gives None for a library that does not take part."""
        seconds = {library: seconds_of(figures) for library, figures in self.figures.items()}
        speedups = {
            peer: seconds[peer] / seconds["kernpkg"] for peer in self.peers if seconds[peer]
        }
        met = None
        if least_speedups and least_speedups.keys() <= speedups.keys():
            met = all(speedups[peer] >= least for peer, least in least_speedups.items())
        target = target or ", ".join(f"{x}x {TITLES[peer]}" for peer, x in least_speedups.items())
        cells = [duration(x) if x else "" for x in seconds.values()]
        cells += [f"{speedups[peer]:.2f}x" if peer in speedups else "" for peer in self.peers]
        self.add(label, cells, target, met)

    def add_growth(self, copies):
        run = self.ours["compile"]
        seconds, limit = run["copies"][copies], copies * IN_STEP
        growth = seconds / run["seconds"]
        label, text = f"The same, {copies} times the size", f"{duration(seconds)} ({growth:.2f}x)"
        self.add_ours(label, text, f"under {limit:g}x", growth < limit)

    def add_ours(self, label, text, target, met):
        cells = [text * (library == "kernpkg") for library in self.figures]
        self.add(label, cells + [""] * len(self.peers), target, met)

    def add_size(self, label, bytes_of, target, limit):
        cells = [megabytes(bytes_of(figures)) for figures in self.figures.values()]
        met = bytes_of(self.ours) < limit if self.ours else None
        self.add(label, cells + [""] * len(self.peers), target, met)


def figure(name, key):
    return lambda figures: figures[name][key] if name in figures else None


def cost_table(figures):
    report = Report(figures)
    others = {name for measured in figures.values() for name in measured}
    if "launch" in others:
        report.add_time("Launch of one thread, four arrays", lambda f: f["launch"], warp=12)
    if "vec3" in others:
        report.add_time("Make a vec3 and launch with it", lambda f: f["vec3"], warp=10)
    if "startup" in others:
        report.add_time("First launch, empty cache", lambda f: f["startup"]["cold"], warp=30)
        report.add_time("Import and launch, warm cache", lambda f: f["startup"]["warm"], warp=8)
    if "compile" in others:
        report.add_time("Compile 500 lines, empty cache", figure("compile", "seconds"), warp=10)
        report.add_time("The same, Warp making no adjoints", figure("compile", "forward"))
        for copies in report.ours["compile"]["copies"] if report.ours else []:
            report.add_growth(copies)
    if "size" in others:
        report.add_size("Installed size", lambda f: f["size"], "under 60 MB", 60e6)
    if "memory" in others:
        for key, label in [("repeated", "a million launches"), ("large", "a billion threads")]:
            report.add_size(
                f"Growth over {label}", lambda f, key=key: f["memory"][key], "flat", FLAT_BYTES
            )
    return table(report.rows)


def tape_table(memory):
    rows = [["Growth over", "Measured", "Target", "Met"]]
    for name, growth in memory.items():
        kind, scale = name.split(":")
        if kind == "trips":
            label, target, limit = f"a loop of {TRIPS * int(scale):,} trips", "flat", FLAT_BYTES
        else:
            launches, window = OVERWRITES[0] * int(scale), OVERWRITES[1]
            label = f"{launches:,} overwrites of {window:,} elements"
            target = f"{BYTES_PER_OVERWRITE} bytes each"
            limit = BYTES_PER_OVERWRITE * launches * window
        rows.append([label, megabytes(growth), target, verdict(growth <= limit)])
    return table(rows)


def contest_table(results):
    """`results` has, for each contest, the seconds of each runner."""
    rows = [["", "kernpkg", "Against", "Speed-up", "Target", "Met"]]
    known = contests.find()
    for name, seconds in results.items():
        contest = known[name]
        others = {name: x for name, x in seconds.items() if name != "kernpkg"}
        if not others:  # --libs left its rivals out
            rows.append([contest.label, duration(seconds["kernpkg"]), "", "", contest.target, ""])
            continue
        speedup = min(others.values()) / seconds["kernpkg"]
        against = ", ".join(f"{name} {duration(x)}" for name, x in others.items())
        cells = [duration(seconds["kernpkg"]), against, f"{speedup:.2f}x", contest.target]
        met = speedup >= contest.least and seconds["kernpkg"] <= contest.most_seconds
        met &= seconds["kernpkg"] - min(others.values()) <= contest.most_extra_seconds
        rows.append([contest.label, *cells, verdict(met)])
    return table(rows)


def render(speeds, costs, memory, held):
    texts = speed_report.sections(speeds) | {
        "Launches, start-up and size": costs and cost_table(costs),
        "A tape's memory": memory and tape_table(memory),
        "The library": held and contest_table(held),
    }
    return "\n\n".join(f"### {heading}\n\n{text}" for heading, text in texts.items() if text)
