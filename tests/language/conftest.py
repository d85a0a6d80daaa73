"""Runs every language test as scalar and as vector code, for each instruction set of this CPU."""

import platform
from pathlib import Path

import pytest

import kernpkg as kp

# What each level of the x86-64 psABI adds, as /proc/cpuinfo spells it.
X86_LEVELS = [
    ("sse2", "-march=x86-64", {"sse2"}),
    ("avx2", "-march=x86-64-v3", {"avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}),
    ("avx512", "-march=x86-64-v4", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
]


def instruction_sets():
    """The name and the compiler flags of each instruction set that can run here."""
    cpuinfo = Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not cpuinfo.exists():
        return [("native", None)]
    present = set(cpuinfo.read_text().split())
    return [(name, flags) for name, flags, needed in X86_LEVELS if needed <= present]


TARGETS = {
    f"{name}-{lanes}": {"cpu_compiler_flags": flags, "cpu_simd_width": width}
    for name, flags in instruction_sets()
    for lanes, width in [("scalar", 1), ("vector", 0)]
}


@pytest.fixture(autouse=True, params=TARGETS)
def target(request, restore_config):
    """The name of the target that the test's kernels are compiled for."""
    for option, value in TARGETS[request.param].items():
        setattr(kp.config, option, value)
    return request.param
