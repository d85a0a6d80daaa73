"""How the time and memory of a compile grow with the size of a program.

Usage: growth.py [--mode MODE] [NAME...]. Each program of large_programs.py is compiled at its usual
size, and at twice and four times that, in a process of its own with no cache.
"""

import argparse
import multiprocessing
import resource
import time

import numpy as np
from large_programs import PROGRAMS

import kernpkg as kp
from kernpkg.autograd import jvp

THREADS = 11
ARCHITECTURE = 75


def forward(kernel, x, y):
    kp.launch(kernel, THREADS, [x, y])


def adjoint(kernel, x, y):
    with kp.Tape() as tape:
        forward(kernel, x, y)
    tape.backward(grads={y: kp.ones_like(y)})


def tangent(kernel, x, y):
    jvp(kernel, THREADS, [x], [y], tangents=[kp.ones_like(x)])


def nvrtc(kernel, x, y):
    kernel._cuda_image(ARCHITECTURE)


MODES = {mode.__name__: mode for mode in (forward, adjoint, tangent, nvrtc)}


def compile_once(text, mode):
    x = kp.array(np.linspace(0, 1, THREADS), dtype=float, requires_grad=True, device="cpu")
    names = {"kp": kp, "__name__": "large"}
    kp.exec_source(text, names)
    MODES[mode](names["main"], x, kp.zeros_like(x))


def measure(name, size, mode):
    """CPU seconds, and the MiB by which the peak memory rose."""
    kp.config.cache_kernels, kp.config.unrolling_limit = False, 0
    compile_once(PROGRAMS["statements"](1), mode)  # so that loading LLVM does not count
    text = PROGRAMS[name](size)
    started, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    compile_once(text, mode)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - started, (peak - before) / 1024


def cell(name, size, mode):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return "{:.2f} s, {:.0f} MiB".format(*pool.apply(measure, (name, size, mode)))
        except kp.CompileError:
            return "refused"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(PROGRAMS))
    parser.add_argument("--mode", choices=MODES, default="forward")
    arguments = parser.parse_args()
    print("| Program | n | At n | 2n | 4n |\n|-|-|-|-|-|")
    for name in arguments.names:
        size = PROGRAMS[name].size
        cells = [cell(name, factor * size, arguments.mode) for factor in (1, 2, 4)]
        print(f"| `{name}` | {size:,} | {' | '.join(cells)} |", flush=True)
