"""`cpu_compiler_flags` picks the instructions, and never lets LLVM or the CPU end the process."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")

HOST_FEATURES = set(Path("/proc/cpuinfo").read_text().split())


def gather(flags, listing=False):
    """Compiles a new kernel under `flags`, runs it, and checks the result."""
    kp.config.cpu_compiler_flags = flags
    kp.config.print_kernel_asm = listing

    @kp.kernel
    def kernel(table: kp.array[float], where: kp.array[int], out: kp.array[float]):
        i = kp.tid()
        out[i] = kp.floor(table[where[i]] * 0.5 + out[i]) + kp.sin(out[i])

    table = np.arange(100, dtype=np.float32)
    where = np.random.default_rng(0).integers(0, 100, 77, dtype=np.int32)
    out = np.ones(77, np.float32)
    kp.launch(kernel, dim=77, inputs=[table, where, out])
    np.testing.assert_allclose(out, np.floor(table[where] * 0.5 + 1) + np.sin(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("flags", "needs", "widest", "fused", "gathers"),
    [
        ("", "sse2", "xmm", False, False),
        ("-march=x86-64 -msse2", "sse2", "xmm", False, False),
        ("-march=x86-64-v2", "sse4_2", "xmm", False, False),
        ("-march=native -mno-avx", "sse2", "xmm", False, False),
        ("-mavx", "avx", "ymm", False, False),
        ("-march=x86-64-v3", "avx2", "ymm", True, True),
        ("-mcpu=haswell", "avx2", "ymm", True, True),
        ("  -mno-fma   -march=haswell ", "avx2", "ymm", False, True),
        ("-march=x86-64-v4 -mno-avx512f", "avx2", "ymm", True, True),
        ("-march=x86-64-v4", "avx512f", "zmm", True, True),
        ("-march=znver4", "avx512_bf16", "zmm", True, False),
    ],
)
def test_flags_choose_the_instructions(tmp_path, capfd, flags, needs, widest, fused, gathers):
    listing = tmp_path / "kernel.s"
    if needs in HOST_FEATURES:
        gather(flags, listing)
    else:
        with pytest.raises(RuntimeError, match="which this CPU does not have"):
            gather(flags, listing)
    assembly = listing.read_text()
    assert max(re.findall(r"[xyz]mm", assembly)) == widest
    assert ("vfmadd" in assembly) == fused
    assert ("vgather" in assembly) == gathers
    assert capfd.readouterr() == ("", "")


@pytest.mark.unsanitized("runs under Valgrind")
def test_code_for_another_cpu_is_refused_and_the_process_carries_on():
    # This CPU may have every feature that kernpkg knows, but Valgrind's lacks AVX-512.
    done = subprocess.run(
        ["valgrind", "-q", "--tool=none", sys.executable, "-B", __file__],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "`cpu_compiler_flags` asks for avx512f" in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-march=haswel", "unknown CPU `haswel`; did you mean `haswell`"),
        ("-march=i386", "unknown CPU `i386`; choose from native, x86-64"),
        ("-march=", "unknown CPU ``"),
        ("-mavx51f", "unknown feature `avx51f`; did you mean `avx512f`"),
        ("-mno-64bit", "unknown feature `64bit`"),
        ("-mno-sse2", "cannot turn off `sse2`"),
        ("-O3", "unknown flag `-O3`; it takes -march=NAME"),
        ("-mavx2 native", "unknown flag `native`"),
    ],
)
def test_a_bad_flag_is_an_error_and_prints_nothing(capfd, flags, message):
    with pytest.raises(kp.Error, match=message):
        gather(flags)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("level", [None, 0, 1, 2, 3])
@pytest.mark.parametrize("flags", [None, ""])
def test_every_optimization_level_links_and_runs(level, flags):
    kp.config.optimization_level = level
    gather(flags)


if __name__ == "__main__":
    with pytest.raises(RuntimeError) as refusal:
        gather("-mavx512f")
    print(refusal.value)
    gather(None)


@pytest.mark.parametrize("level", [None, 0, 1, 2, 3])
def test_a_test_of_a_sign_that_is_known_takes_the_right_arm(level):
    kp.config.optimization_level = level

    @kp.kernel
    def choose(x: kp.array[int]):
        low = x[kp.tid()] & 7
        x[kp.tid()] = kp.where(low + 24 < 0, low + 96, low + 24)

    x = np.arange(64, dtype=np.int32)
    kp.launch(choose, len(x), [x])
    assert x.tolist() == [k % 8 + 24 for k in range(64)]
