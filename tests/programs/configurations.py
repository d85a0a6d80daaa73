"""The ways in which a program is compiled, and whose turn it is."""

import random
from dataclasses import dataclass

from language.conftest import instruction_sets


@dataclass(frozen=True)
class Configuration:
    options: dict
    weight: float  # its share of the seeds
    device: str = "cpu"
    # The configuration whose results it must match. The evaluator never fuses a multiply and an add.
    reference: str = "evaluator"


def widths():
    for name, flags in instruction_sets():
        for width in (0, 1, 2, 4, 8, 16, 32, 64):
            weight = {0: 8, 1: 3, 32: 0.5, 64: 0.2}.get(width, 1.5)
            options = {"cpu_compiler_flags": flags, "cpu_simd_width": width}
            yield f"{name}-width-{width or 'auto'}", Configuration(options, weight)


CONFIGURATIONS = {
    "default": Configuration({}, 24),
    **dict(widths()),
    **{f"llvm-O{level}": Configuration({"optimization_level": level}, 2) for level in range(4)},
    "no-sharing": Configuration({"opt_level": 0}, 2),
    "no-selects": Configuration({"cfg_optimization": False}, 2),
    "no-unrolling": Configuration({"max_unroll": 0}, 2),
    "debug": Configuration({"mode": "debug"}, 0.5),
    "unchecked": Configuration({"check_out_of_bound": False}, 5),
    "warn": Configuration({"check_out_of_bound": "warn"}, 1),
    "fused": Configuration({"fuse_fp": True}, 3, reference="fused-width-1"),
    "cuda-nvrtc": Configuration({"cuda_output": "cubin"}, 0.2, "cuda:0"),
    "cuda-llvm": Configuration({"llvm_cuda": True}, 0.2, "cuda:0"),
}
REFERENCES = {
    "evaluator": Configuration({}, 0),
    "fused-width-1": Configuration({"fuse_fp": True, "cpu_simd_width": 1}, 0),
}


def turn_of(seed):
    weights = [configuration.weight for configuration in CONFIGURATIONS.values()]
    return random.Random(f"turn {seed}").choices(list(CONFIGURATIONS), weights)[0]
