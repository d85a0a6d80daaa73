"""Our declarations of the driver API and NVRTC agree with NVIDIA's own headers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from standin import toolkit

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "csrc"
HEADERS = SOURCES / "runtime" / "cuda"


def compile_against_nvidias(*folders):
    folders += (SOURCES, toolkit.header("cuda.h").parent, toolkit.header("nvrtc.h").parent)
    command = [os.environ.get("CXX", "g++"), "-std=c++17", "-fsyntax-only"]
    command += [*(f"-I{folder}" for folder in folders), HERE / "declarations.cc"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_prototypes_structs_and_constants_agree():
    done = compile_against_nvidias()
    assert done.returncode == 0, done.stderr


def test_every_struct_is_compared():
    ours = re.findall(r"typedef struct (\w+) \{", (HEADERS / "driver_api.h").read_text())
    compared = re.findall(r"^STRUCT\((\w+)", (HERE / "declarations.cc").read_text(), re.MULTILINE)
    assert ours
    assert sorted(ours) == sorted(compared)


@pytest.mark.parametrize(
    ("header", "right", "wrong", "blamed"),
    [
        ("driver_api.h", "cuMemAlloc, 3020", "cuMemAlloc, 2000", "cuMemAlloc"),
        ("driver_api.h", "cuCtxSynchronize, 2000", "cuCtxSynchronize, 13000", "cuCtxSynchronize"),
        ("driver_api.h", "3020, (KpCuAddress *, size_t)", "3020, (int *, size_t)", "cuMemAlloc"),
        ("driver_api.h", "NOT_READY, 600", "NOT_READY, 601", "NOT_READY"),
        ("driver_api.h", "reserved[64]", "reserved[56]", "KpCuPoolProperties"),
        ("driver_api.h", "allocation_type, handle_types", "handle_types, allocation_type", "alloc"),
        ("nvrtc_api.h", "(KpNvrtcProgram, size_t *)", "(KpNvrtcProgram, int *)", "nvrtcGetPTXSize"),
    ],
)
def test_a_mistake_would_be_noticed(tmp_path, header, right, wrong, blamed):
    text = (HEADERS / header).read_text()
    assert right in text
    changed = tmp_path / "runtime" / "cuda" / header
    changed.parent.mkdir(parents=True)
    changed.write_text(text.replace(right, wrong))
    assert re.search(rf"error: .*{blamed}", compile_against_nvidias(tmp_path).stderr)
