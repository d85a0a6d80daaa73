"""C programs that test parts of csrc/ with no Python in the process, under clang's sanitizers."""

import os
import subprocess
from pathlib import Path

import kernpkg as kp

ROOT = Path(__file__).parents[1]
FLAGS = [
    *["-std=c11", "-O0", "-gline-tables-only", "-pthread", "-D_GNU_SOURCE", "-Icsrc"],
    *["-ffunction-sections", "-Wl,--gc-sections"],  # so a file's unused parts need nothing more
    f'-DKP_VERSION="{kp.__version__}"',
]


def own_environment():
    """These programs have their sanitizers linked in, stop at a report, and check for leaks."""
    inherited = ("LD_PRELOAD", "ASAN_OPTIONS")
    kept = {name: value for name, value in os.environ.items() if name not in inherited}
    return kept | {"TSAN_OPTIONS": "halt_on_error=1", "UBSAN_OPTIONS": "print_stacktrace=1"}


def build(program, patterns, *flags):
    sources = []
    for pattern in patterns:
        assert (found := sorted(ROOT.glob(pattern))), f"there is no {pattern}"
        sources += found
    command = ["clang", *FLAGS, *flags, *sources, "-lz", "-lm", "-o", program]
    subprocess.run(command, cwd=ROOT, env=own_environment(), check=True)
    return program


def run(*command, folder, seconds):
    """What the program printed. It must end well, and in time."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=own_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=seconds,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-20000:]
    return done.stdout
