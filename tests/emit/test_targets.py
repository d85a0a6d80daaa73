"""The emitted text builds for machines that the tests may not be able to run on."""

import os
import platform
import re
import subprocess

import pytest

import sample_kernels

IS_X86 = platform.machine() == "x86_64"
# Compiling for an x86 level needs an x86 host, though not one that has it.
X86_LEVELS = {"x86-64": "xmm", "x86-64-v3": "ymm", "x86-64-v4": "zmm"} if IS_X86 else {}

each_kernel = pytest.mark.parametrize("name", sample_kernels.NAMES)


def llc(text, *flags):
    """The assembly from LLVM's own compiler, which also verifies the module."""
    command = [os.environ.get("LLC", "llc"), *flags]
    version = subprocess.run([command[0], "--version"], capture_output=True, text=True, check=True)
    if "version 14." in version.stdout:
        command.append("-opaque-pointers")
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def llc_for_aarch64(text):
    """The text is for this host, and on x86 names one instruction, which AArch64 would not."""
    for intrinsic, lanes in [("sse2.cvttps2dq", "v4f32"), ("avx.cvtt.pd2dq.256", "v4f64")]:
        text = text.replace(f"llvm.x86.{intrinsic}", f"llvm.fptosi.sat.v4i32.{lanes}")
    assert not re.search(r"llvm\.x86|target triple", text)
    # With opaque pointers, LLVM 14 crashes on the exclusive loads that stand in for LSE atomics.
    return llc(text, "-mtriple=aarch64-linux-gnu", "-mattr=+lse")


def widest_register(assembly):
    return max(re.findall(r"%([xyz]mm)", assembly), default=None)


@each_kernel
@pytest.mark.parametrize("variant", ["dense", "strided", "flat"])
def test_llc_builds_for_aarch64(name, variant):
    text = getattr(sample_kernels, name)._llvm(variant, {"cpu_simd_width": 4})
    assembly = llc_for_aarch64(text)
    assert "kp_entry:" in assembly
    # A kernel that waits is scalar.
    assert bool(re.search(r"\bv\d+\.(4s|2d)\b", assembly)) == (name != "spin_lock")


@each_kernel
@pytest.mark.parametrize("variant", ["dense", "strided", "folded", "flat"])
def test_llc_builds_for_avx512(name, variant):
    options = {"cpu_compiler_flags": "-march=x86-64-v4"} if IS_X86 else {"cpu_simd_width": 16}
    text = getattr(sample_kernels, name)._llvm(variant, options)
    assembly = llc(text, "-mtriple=x86_64-linux-gnu", "-mcpu=x86-64-v4")
    assert "kp_entry:" in assembly
    assert (widest_register(assembly) == "zmm") == (name != "spin_lock")


@pytest.mark.parametrize("name", sorted(set(sample_kernels.NAMES) - {"spin_lock"}))
def test_our_own_code_generator_fills_the_widest_registers(name):
    kernel = getattr(sample_kernels, name)
    for level, register in X86_LEVELS.items():
        assembly = kernel._assembly("dense", {"cpu_compiler_flags": f"-march={level}"})
        assert widest_register(assembly) == register, level
    assert "kp_entry:" in kernel._assembly("dense")


def test_text_never_lets_llvm_fuse_or_assume_that_numbers_are_finite():
    for fast_math in (False, True):
        text = sample_kernels.maths._llvm("dense", {"fast_math": fast_math})
        assert ("reassoc" in text) == fast_math
        assert not re.search(r"\b(contract|fast|nnan|ninf|fmuladd)\b", text)
