"""Builds the stand-in driver, the wrapper of NVRTC and the library that hides others."""

import fcntl
import os
import subprocess
from pathlib import Path

from . import toolkit

SOURCES = Path(__file__).parent / "src"
BUILD = Path(__file__).parents[2] / "build" / "standin"
DRIVER = BUILD / "driver" / "libcuda.so.1"
OLD_DRIVER = BUILD / "old_driver" / "libcuda.so.1"  # before 12.0: no cuGetProcAddress_v2
HIDER = BUILD / "hide.so"
# Laid out as NVIDIA's wheels are, so that the ordinary search finds the wrapper on sys.path.
WRAPPERS = {
    13: BUILD / "site13" / "nvidia" / "cu13" / "lib" / "libnvrtc.so.13",
    12: BUILD / "site12" / "nvidia" / "cuda_nvrtc" / "lib" / "libnvrtc.so.12",
}

FLAGS = [
    *["-std=gnu11", "-O2", "-g", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"],
    *["-Wall", "-Wextra", "-Wshadow", "-Werror", "-D_GNU_SOURCE"],
    *["-U_FORTIFY_SOURCE", "-fcf-protection=none"],  # both object to a longjmp between stacks
]


def compile_library(output, sources, *flags):
    newest = max(path.stat().st_mtime for path in [Path(__file__), *SOURCES.rglob("*.*")])
    if output.exists() and output.stat().st_mtime > newest:
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    folders = {toolkit.header(name).parent for name in ("cuda.h", "nvrtc.h")}
    partial = output.with_name("partial")
    command = [os.environ.get("CC", "cc"), *FLAGS, *(f"-isystem{folder}" for folder in folders)]
    subprocess.run([*command, f"-I{SOURCES}", *sources, *flags, "-ldl", "-o", partial], check=True)
    partial.replace(output)


def build():
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shared = [SOURCES / "calls.c", SOURCES / "store.c"]
        driver = [*shared, *sorted(SOURCES.glob("driver/*.c"))]
        compile_library(DRIVER, driver, "-Wl,-soname,libcuda.so.1")
        compile_library(OLD_DRIVER, [SOURCES / "old_driver.c"], "-Wl,-soname,libcuda.so.1")
        compile_library(HIDER, [SOURCES / "hide.c"])
        for wrapper in WRAPPERS.values():
            compile_library(wrapper, [*shared, SOURCES / "nvrtc.c"])
            (wrapper.parents[1] / "standin").touch()
            for builtins in toolkit.nvrtc().parent.glob("libnvrtc-builtins.so.*.*"):
                link = wrapper.with_name(builtins.name)
                if link.resolve() != builtins.resolve():
                    link.unlink(missing_ok=True)
                    link.symlink_to(builtins)
