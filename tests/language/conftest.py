"""Runs every language test as scalar and as vector code for each instruction set of this CPU, and
on CUDA through each compiler. A test that is marked `cpu_only` is about lanes or CPU threads."""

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


CPU_TARGETS = {
    f"{name}-{lanes}": ("cpu", {"cpu_compiler_flags": flags, "cpu_simd_width": width})
    for name, flags in instruction_sets()
    for lanes, width in [("scalar", 1), ("vector", 0)]
}
# Only a CUBIN shows that NVIDIA's assembler takes the code. The stand-in puts PTX through ptxas.
STANDIN_TARGETS = {
    "cuda-sm90": ("cuda:0", {"cuda_output": "cubin"}),
    "cuda-sm75": ("cuda:1", {"cuda_output": "cubin"}),
    "cuda-llvm": ("cuda:0", {"llvm_cuda": True}),
}
GPU_TARGETS = {"cuda-nvrtc": ("cuda:0", {}), "cuda-llvm": STANDIN_TARGETS["cuda-llvm"]}
TARGETS = CPU_TARGETS | STANDIN_TARGETS | GPU_TARGETS


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("front_end"):
        return
    names = list(CPU_TARGETS)
    if not metafunc.definition.get_closest_marker("cpu_only"):
        cuda_names = GPU_TARGETS if metafunc.config.option.gpu else STANDIN_TARGETS
        names += [pytest.param(name, marks=pytest.mark.cuda) for name in cuda_names]
    metafunc.parametrize("target", names, indirect=True)


@pytest.fixture(autouse=True)
def target(request, restore_config, default_device):
    """The name of the target that the test's kernels are compiled for and run on."""
    name = getattr(request, "param", None)
    device, options = TARGETS.get(name, ("cpu", {}))
    for option, value in options.items():
        setattr(kp.config, option, value)
    with kp.ScopedDevice(device):
        yield name
