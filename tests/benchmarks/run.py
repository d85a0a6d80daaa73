"""Races kernpkg against its limits and its peers, checks that results agree, and prints tables."""

import argparse
import shutil
import sys

import contests
import overheads
import publish
import report
from layout import machine
from race import CACHE, ENTRANTS, race
from workloads import DIFFERENTIABLE, STYLE_WORKLOADS, VECTOR_WORKLOADS, WORKLOADS

HEATS = {name: ("forward", name) for name in WORKLOADS}
HEATS |= {f"backward_{name}": ("backward", name) for name in DIFFERENTIABLE}
CONTESTS = contests.find()
EVERYTHING = [*HEATS, *overheads.NAMES, "tape_memory", *CONTESTS]
GROUPS = {
    "forward": list(WORKLOADS),
    "backward": [name for name in HEATS if name not in WORKLOADS],
    "gradients": [*(name for name in HEATS if name not in WORKLOADS), "tape_memory"],
    "throughput": [name for name in WORKLOADS if name not in VECTOR_WORKLOADS + STYLE_WORKLOADS],
    "vectors": VECTOR_WORKLOADS,
    "styles": STYLE_WORKLOADS,
    "contests": list(CONTESTS),
}


def hold_contest(name, libraries):
    print(f"{CONTESTS[name].label}...", file=sys.stderr)
    return overheads.in_subprocess("kernpkg", CACHE, "contests.py", name, *libraries)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*EVERYTHING, *GROUPS],
        default=EVERYTHING,
        metavar="NAME",
        help="any of %(choices)s",
    )
    parser.add_argument(
        "--libs",
        nargs="+",
        choices=ENTRANTS,
        default=list(ENTRANTS),
        help="`unchecked` is kernpkg without bounds checks, and `one_core` is kernpkg on one core",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns at each kernel")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main():
    options = parse_options()
    chosen = {name for choice in options.only for name in GROUPS.get(choice, [choice])}
    libraries = [name for name in ENTRANTS if name in options.libs]
    ours = chosen if "kernpkg" in libraries else set()

    # The peers' caches last between runs. Ours may be from another build of the compiler.
    shutil.rmtree(CACHE / "kernpkg", ignore_errors=True)
    speeds = race(libraries, [HEATS[name] for name in HEATS if name in chosen], options.rounds)
    costs = overheads.measure(libraries, [name for name in overheads.NAMES if name in chosen])
    memory = overheads.tape_memory() if "tape_memory" in ours else {}
    held = {name: hold_contest(name, libraries) for name in CONTESTS if name in ours}

    print(machine(), report.render(speeds, costs, memory, held), sep="\n\n")
    if chosen == set(EVERYTHING) and libraries == list(ENTRANTS):
        publish.save(speeds, costs, memory, held, options.rounds)


if __name__ == "__main__":
    main()
