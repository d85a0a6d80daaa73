"""The IR of real kernels, at every stage, reads back as it was printed."""

import inspect
import re

import numpy as np
import pytest

import kernpkg as kp
import sample_kernels
from kernpkg._core import _run_passes
from language.support import define

# Arguments for one thread of each kernel.
F32, F64 = np.float32, np.float64
ARGUMENTS = {
    "axpy": [2.0, np.ones(1, F32), np.ones(1, F32)],
    "stencil": [np.ones((1, 1), F64), np.ones((1, 1), F64)],
    "escape": [np.ones(1, F32), 9, np.ones(1, np.uint8), np.ones(1, bool)],
    "maths": [np.ones(1, F32), np.ones(1, F64), np.ones(1, np.uint64)],
    "scatter": [np.array([1, 1], np.int32), 1, np.ones(2, F32), np.ones(1, F32)],
    "spin_lock": [np.zeros(1, np.int32), np.ones(1, np.int16)],
    "calls": [np.ones((1, 1), F32), np.ones(1, F32)],
}


@pytest.mark.parametrize("name", sample_kernels.NAMES)
def test_every_stage_round_trips(name, tmp_path):
    kp.config.print_ir = listing = tmp_path / "kernel.ir"
    kernel = define(inspect.getsource(sample_kernels))[name]
    kp.launch(kernel, dim=1, inputs=ARGUMENTS[name])
    stages = re.split(r"^;.*\n", listing.read_text(), flags=re.MULTILINE)[1:]
    assert len(stages) > 10
    for stage in stages:
        assert _run_passes(stage, "").strip() == stage.strip()
    assert ("call " in stages[1]) == (name == "calls")  # after inlining
