"""The ways in which a program is compiled, and whose turn it is."""

import random
from dataclasses import dataclass

from language.conftest import instruction_sets

from .signature import Signature


@dataclass(frozen=True)
class Configuration:
    options: dict
    weight: float  # its share of the seeds
    device: str = "cpu"
    # Whose results it must match. The evaluator never fuses a multiply and an add.
    reference: str = "evaluator"


def widths():
    """At level 0 our own passes do all that they otherwise do, and LLVM takes half the time."""
    for name, flags in instruction_sets():
        for width in (0, 1, 2, 4, 8, 16, 32, 64):
            weight = {0: 2.5, 1: 2.5, 4: 1, 16: 0.2, 32: 0.06, 64: 0.03}.get(width, 0.5)
            options = {"cpu_compiler_flags": flags, "cpu_simd_width": width}
            yield f"{name}-width-{width or 'auto'}", Configuration(options, weight)
            quick = Configuration(options | {"optimization_level": 0}, 4 * weight)
            yield f"O0-{name}-width-{width or 'auto'}", quick


CONFIGURATIONS = {
    "default": Configuration({}, 10),
    **dict(widths()),
    **{f"O{level}": Configuration({"optimization_level": level}, 1) for level in (1, 2, 3)},
    "no-sharing": Configuration({"opt_level": 0}, 1),
    "no-selects": Configuration({"cfg_optimization": False}, 1),
    "no-unrolling": Configuration({"max_unroll": 0}, 1),
    "debug": Configuration({"mode": "debug"}, 0.5),
    "unchecked": Configuration({"check_out_of_bound": False}, 3),
    "warn": Configuration({"check_out_of_bound": "warn"}, 0.5),
    "fused": Configuration({"fuse_fp": True}, 1, reference="fused-width-1"),
    "cuda-nvrtc": Configuration({"cuda_output": "cubin"}, 0.1, "cuda:0"),
    "cuda-llvm": Configuration({"llvm_cuda": True}, 0.1, "cuda:0"),
    "python": Configuration({}, 0),  # compiles nothing, but checks the evaluator itself
}
REFERENCES = {
    "evaluator": Configuration({}, 0),
    "fused-width-1": Configuration({"fuse_fp": True, "cpu_simd_width": 1}, 0),
}


def applies(name, seed):
    return name != "python" or not Signature(random.Random(seed)).compounds


def turn_of(seed):
    weights = [configuration.weight for configuration in CONFIGURATIONS.values()]
    return random.Random(f"turn {seed}").choices(list(CONFIGURATIONS), weights)[0]
