"""Fails each call of some kind in turn, throughout the scenarios. Prints what went wrong, if
anything did, and then the counts.

    python -m faults.sweep KIND DEVICE each|sample [SCENARIO...]

A sample takes one call from each place in kernpkg's C, or of each driver function in a scenario.
"""

import ast
import builtins
import faulthandler
import gc
import mmap
import os
import shutil
import sys
import traceback
from pathlib import Path

import kernpkg as kp
import standin
from standin import bare

from . import scenarios, shim

# Caches fill up, so only memory that grows this many times running is a leak.
LEAK_REPEATS = 10
HANDLES = ["memory", "pinned", "stream", "event", "module", "pool", "graph", "executable"]


class Allocations:
    expected = MemoryError

    def __init__(self, subjects, effect=shim.FAIL):
        self.shim, self.subjects, self.effect = shim.Shim(), subjects, effect

    def plan(self, nth):
        self.shim.plan(self.subjects, nth, self.effect)

    def relent(self):
        self.shim.plan(0, 0)

    def sites(self, scenario):
        return self.shim.sites()


class DriverCalls(Allocations):
    expected = kp.Error

    def plan(self, nth):
        bare.do("cuInit", 0)
        bare.do("cuCtxSetCurrent", None)  # an earlier failure may have left one
        standin.reset()
        if nth:
            standin.fail("cu*", nth)

    def relent(self):
        standin.reset()

    def sites(self, scenario):
        return [(scenario.__name__, call) for call in standin.calls()]


class Sweep:
    def __init__(self, calls, device, is_cold):
        self.calls, self.device, self.is_cold = calls, device, is_cold
        self.raised = 0

    def attempt(self, action):
        armed = self.calls.shim.armed
        try:
            try:
                armed.value = 1
                return action()
            finally:
                armed.value = 0
        except self.calls.expected:
            self.raised += 1
        self.calls.relent()
        return action()

    def run(self, scenario, nth):
        if self.is_cold:
            shutil.rmtree(kp.config.kernel_cache_dir, ignore_errors=True)
        if self.device != "cpu":
            kp.get_cuda_device_count()  # a driver that fails to start is not asked again
        self.calls.plan(nth)
        scenario(self.attempt, self.device)
        sites = None if nth else self.calls.sites(scenario)
        self.calls.relent()
        return sites

    def in_use(self):
        gc.collect()
        handles = {}
        if self.device != "cpu":
            kp.synchronize()
            handles = {kind: standin.live(kind) for kind in HANDLES}
            assert standin.take_refusals() == []
        sys._clear_type_cache()
        return handles | {"blocks": self.calls.shim.live_blocks()}

    def check(self, scenario, nth):
        before = self.in_use()
        growing = set(before)
        for _ in range(LEAK_REPEATS):
            raised = self.raised
            self.run(scenario, nth)
            after = self.in_use()
            growing = {kind for kind in growing if after[kind] > before[kind]}
            # Only a deallocator hides a failure on CUDA. It gives up, rather than free too early.
            if not growing or (self.device != "cpu" and raised == self.raised):
                return
            before = after
        raise AssertionError(f"leaked: {growing}")

    def check_all(self, chosen, is_sampled):
        seen, count = set(), 0
        for scenario in chosen:
            for _ in range(3):
                self.in_use()
                sites = self.run(scenario, 0)
            gc.freeze()
            for nth, site in enumerate(sites, 1):
                if not (is_sampled and site in seen):
                    seen.add(site)
                    count += 1
                    report_failure(f"{scenario.__name__} {nth}", self.check, scenario, nth)
        print(f"failed {count} calls")

    def check_first_use(self, chosen, is_sampled):
        """What is made once for a process must not stay broken, so each run has a new one."""
        seen, count, shared = set(), 0, mmap.mmap(-1, 1 << 20)

        def list_sites(scenario):
            shared.write(f"{self.run(scenario, 0)}\n".encode())

        def fail_and_repeat(scenario, nth):
            self.run(scenario, nth)
            self.run(scenario, 0)
            self.in_use()

        for scenario in chosen:
            shared.seek(0)
            in_child(scenario.__name__, list_sites, scenario)
            for nth, site in enumerate(ast.literal_eval(shared.readline().decode()), 1):
                if not (is_sampled and site in seen):
                    seen.add(site)
                    count += 1
                    in_child(f"{scenario.__name__} {nth}", fail_and_repeat, scenario, nth)
        print(f"failed {count} calls")


def report_failure(label, function, *arguments):
    Path("last").write_text(label)  # to be read after a crash
    try:
        function(*arguments)
    except Exception:
        print(f"WRONG at {label}:", traceback.format_exc(limit=-3), flush=True)


def in_child(label, function, *arguments):
    if not (child := os.fork()):
        report_failure(label, function, *arguments)
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        print(f"WRONG at {label}: exit status {status}", flush=True)


def spare_pythons_compiler(armed):
    """CPython's own corrupts the heap when some of its allocations fail."""

    def compile_in_peace(*arguments, original=compile, **keywords):
        was_armed, armed.value = armed.value, 0
        try:
            return original(*arguments, **keywords)
        finally:
            armed.value = was_armed

    builtins.compile = compile_in_peace


def main(kind, device, extent, *names):
    faulthandler.enable()
    kp.config.kernel_cache_dir = str(Path("cache").resolve())
    chosen = scenarios.ON_EVERY_DEVICE + [scenarios.streams] * (device != "cpu")
    chosen = [each for each in chosen if each.__name__ in names or not names]
    words = kind.split("-")
    if "driver" in words:
        calls = DriverCalls(0)
    elif "python" in words:
        calls = Allocations(shim.PYTHONS_MEMORY)
    else:
        calls = Allocations(shim.OUR_MEMORY, shim.KEEP_FAILING if "all" in words else shim.FAIL)
    spare_pythons_compiler(calls.shim.armed)
    sweep = Sweep(calls, device, is_cold="cold" in words)
    (sweep.check_first_use if "first" in words else sweep.check_all)(chosen, extent == "sample")


if __name__ == "__main__":
    main(*sys.argv[1:])
