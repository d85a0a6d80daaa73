"""Builds the ISPC sources and the pool, and runs lists of steps on them."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from layout import cpu_features

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
ISPC_VERSION = "1.17"
WORKERS = len(os.sched_getaffinity(0))
# By the CPU's best feature: the targets for 32-bit work, and those for bytes.
TARGETS = {
    "avx512bw": (["avx512skx-i32x8", "avx512skx-i32x16", "avx2-i32x16"], ["avx512skx-i16x32"]),
    "avx2": (["avx2-i32x8", "avx2-i32x16"], ["avx2-i16x16", "avx2-i8x32"]),
    "sse4_2": (["sse4-i32x8"], ["sse4-i16x8", "sse4-i8x16"]),
}


class Step(NamedTuple):
    """A task over `count` items, taken `grain` at a time or else in one share for each worker."""

    task: str
    count: int
    arguments: list  # scalars, arrays, and tuples of them for ISPC's structs
    grain: int = 0


class PackedStep(ctypes.Structure):
    _fields_ = [
        ("task", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("count", ctypes.c_int),
        ("grain", ctypes.c_int),
    ]


def targets(source):
    best = next((x for feature, x in TARGETS.items() if feature in cpu_features()), None)
    if not best:
        sys.exit(f"The limits need x86-64 with SSE 4.2, not {platform.machine()}: see --libs")
    return best[source == "bytes"]


def ispc():
    sys.path.append(str(ROOT))
    from tools import conda

    return conda.environment("ispc", [f"ispc={ISPC_VERSION}"]) / "bin" / "ispc"


def shared_library(source, *ispc_options):
    """It is kept under a hash of all that it is made from."""
    inputs = [source, Path(__file__), *sorted(HERE.glob("*.isph"))]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs)) + repr(ispc_options).encode())
    path = ROOT / "build" / "limits" / f"{source.stem}-{digest.hexdigest()[:16]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            code, library = source, Path(folder, path.name)
            if ispc_options:
                code = Path(folder, "code.o")
                subprocess.run([ispc(), *ispc_options, source, "-o", code], check=True)
            command = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-pthread"]
            subprocess.run([*command, code, "-o", library], check=True)
            library.rename(path)
    return ctypes.CDLL(str(path))


@functools.cache
def tasks(source, target):
    # Without --opt=fast-math, division and sqrt are IEEE's.
    options = ["-O2", "--pic", "--wno-perf", f"--target={target}"]
    return shared_library(HERE / f"{source}.ispc", *options)


@functools.cache
def pool():
    return shared_library(HERE / "pool.c")


@contextmanager
def spinning():
    if error := pool().pool_start():
        raise OSError(error, "cannot start the limits' threads")
    try:
        yield
    finally:
        pool().pool_stop()


def pack(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if not isinstance(value, list | tuple):
        return (ctypes.c_float if isinstance(value, float) else ctypes.c_int)(value)
    members = [pack(x) for x in value]
    fields = [(f"member{k}", type(x)) for k, x in enumerate(members)]
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})(*members)


def bind(library, steps):
    """One call into C that runs all the steps. It keeps their arrays alive."""
    blocks, packed = [pack(step.arguments) for step in steps], (PackedStep * len(steps))()
    for k, (step, block) in enumerate(zip(steps, blocks, strict=True)):
        task = ctypes.cast(library[step.task], ctypes.c_void_p)
        packed[k] = (task, ctypes.addressof(block), step.count, step.grain)
    packed.owners = steps, blocks
    return functools.partial(pool().pool_run, packed, len(steps))


def aligned(data):
    """A copy that starts a cache line, as kernpkg's arrays do, with a spare line at each end."""
    memory = np.zeros(data.nbytes + 3 * 64, np.uint8)
    start = 64 + -memory.ctypes.data % 64
    array = memory[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    array[...] = data
    return array
