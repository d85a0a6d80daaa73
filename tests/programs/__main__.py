"""Checks the random programs of a range of seeds, and prints each that fails."""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile

from standin import build as standin_build
from standin.machine import Machine

from .configurations import CONFIGURATIONS, applies, turn_of
from .generator import Program

CHECKS_PER_PROCESS = 500


def answers(checks, environment):
    """What is wrong in each check, or None. Workers run them, so that a crash costs only one."""
    while checks:
        batch = checks[:CHECKS_PER_PROCESS]
        worker = subprocess.run(
            [sys.executable, "-m", "programs.worker"],
            input="".join(f"{seed} {name}\n" for seed, name in batch),
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
            check=False,
        )
        problems = [json.loads(line) for line in worker.stdout.splitlines()]
        if len(problems) < len(batch):
            source = Program(batch[len(problems)][0]).source()
            problems.append(f"the process ended with status {worker.returncode}\n{source}")
        yield from zip(batch, problems, strict=False)
        checks = checks[len(problems) :]


def main():
    parser = argparse.ArgumentParser("python -m programs", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument(
        "--on",
        metavar="PREFIX",
        nargs="+",
        help="run each program on every configuration that starts so, or on `all`, not on one in "
        f"turn. They are: {', '.join(CONFIGURATIONS)}",
    )
    parser.add_argument("--show", action="store_true", help="only print the programs")
    options = parser.parse_args()
    seeds = range(options.first, options.end)
    if options.show:
        print("\n".join(f"# seed {seed}\n{Program(seed).source()}" for seed in seeds))
        return 0
    prefixes = ("",) if options.on == ["all"] else tuple(options.on or ())
    chosen = [name for name in CONFIGURATIONS if name.startswith(prefixes)]
    if prefixes and not chosen:
        parser.error(f"no configuration starts with {' or '.join(prefixes)}")
    checks = [(seed, name) for seed in seeds for name in chosen or [turn_of(seed)]]
    checks = [(seed, name) for seed, name in checks if applies(name, seed)]

    standin_build.build()
    counts, failures = collections.Counter(), 0
    with tempfile.TemporaryDirectory(prefix="kernpkg-programs-") as store:
        environment = Machine().environment() | {"STANDIN_STORE": store}
        for (seed, name), problem in answers(checks, environment):
            counts[name] += 1
            if problem:
                failures += 1
                print(f"FAILED seed {seed} on {name}: {problem}", flush=True)
    print(", ".join(f"{name}: {counts[name]}" for name in CONFIGURATIONS if counts[name]))
    seconds = os.times().children_user + os.times().children_system
    print(f"seeds {seeds.start} to {seeds.stop - 1}: {failures} failed, {seconds:.0f} CPU seconds")
    return failures > 0


sys.exit(main())
