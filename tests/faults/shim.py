"""Builds shim.c, and steers it from inside the process that has preloaded it."""

import ctypes
import importlib.util
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

NOBODY, KERNPKG, PYTHON, LLVM, LIBC = range(5)
OUR_MEMORY, PYTHONS_MEMORY, FILES = 1, 2, 4
FAIL, KEEP_FAILING, KILL = range(3)

# By the name of the file. The stand-in is nobody's, as it keeps every handle in order to refuse it.
OWNERS = {
    r"(lib)?python|_multiarray_umath": PYTHON,
    r"_core\.|libstdc\+\+|libLLVM": LLVM,
    r"libc\.so": LIBC,
}


def build(folder):
    """The variables that a process needs in order to use the shim."""
    source, library = Path(__file__).with_suffix(".c"), folder / "shim.so"
    flags = ["-std=gnu11", "-O1", "-fno-builtin", "-shared", "-fPIC", "-Wall", "-Werror"]
    flags += ["-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-ldl", "-o", library], check=True)
    extension = importlib.util.find_spec("kernpkg._core").origin
    return {
        "SHIM_EXTENSION": json.dumps(list(divide_extension(extension))),
        "LD_PRELOAD": f"{library} {os.getenv('LD_PRELOAD', '')}",
        "ASAN_OPTIONS": f"{os.getenv('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        "PYTHONMALLOC": "malloc",
        "OPENBLAS_NUM_THREADS": 1,
    }


def divide_extension(path):
    """Where kernpkg's functions are, among LLVM's."""
    command = ["nm", "--defined-only", "--print-size", "--numeric-sort", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = re.findall(r"^(\w+) (\w+) [tTW] (_Z|LLVM|llvm_|)", listing, re.MULTILINE)
    for is_llvms, run in itertools.groupby(functions, key=lambda each: bool(each[2])):
        spans = [(int(at, 16), int(size, 16)) for at, size, _ in run]
        yield spans[0][0], sum(spans[-1]) + 1, LLVM if is_llvms else KERNPKG


def code_ranges():
    bases = {}
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access, *_, path = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split("-"))
        bases.setdefault(path, start)
        owners = [owner for name, owner in OWNERS.items() if re.match(name, Path(path).name)]
        if "x" in access and Path(path).name.startswith("_core."):
            for first, last, owner in json.loads(os.environ["SHIM_EXTENSION"]):
                yield bases[path] + first, bases[path] + last, owner
        elif "x" in access and owners:
            yield start, end, owners[0]


class Shim:
    """Make it once kernpkg is imported. Calls count, and may fail, only while `armed` is set."""

    def __init__(self):
        self.library = ctypes.CDLL(None)
        self.armed = self.variable("is_armed")
        ranges = list(code_ranges())
        assert any(owner == KERNPKG for *_, owner in ranges), "the extension has no symbols"
        (ctypes.c_size_t * 3 * 4096).in_dll(self.library, "ranges")[: len(ranges)] = ranges
        self.variable("range_count").value = len(ranges)

    def variable(self, name):
        return ctypes.c_int.in_dll(self.library, name)

    def plan(self, subjects, nth, effect=FAIL):
        """Strikes the nth call from now. With 0 it strikes none, and notes their `sites`."""
        settings = {"subjects": subjects, "nth": nth, "effect": effect, "call_count": 0}
        for name, value in settings.items():
            self.variable(name).value = value

    def call_count(self):
        return self.variable("call_count").value

    def sites(self):
        """For each call, a number that stands for the innermost two frames of kernpkg's."""
        return list((ctypes.c_uint64 * self.call_count()).in_dll(self.library, "sites"))

    def live_blocks(self):
        return self.variable("live_blocks").value
