"""Runs Numba's versions of the kernels. It has no gradients."""

import importlib
from functools import partial

import numpy as np
from timing import time_kernel
from workloads import data_of, module_of


def prepare(name, workload):
    function = getattr(importlib.import_module(f"for_numba.{module_of(name)}"), name)
    values = [np.float32(x) if isinstance(x, float) else data_of(x) for x in workload.arguments]
    return partial(function, *values), values[-workload.results :]


def forward(name, workload):
    call, results = prepare(name, workload)
    return time_kernel(call, lambda: results)


def backward(name, workload):
    return None
