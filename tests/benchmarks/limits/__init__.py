"""Runs each kernel's limit: its algorithm in ISPC with no checks, on threads that never sleep."""

import numpy as np
from timing import SECONDS_PER_FIGURE, time_kernel
from workloads import data_of, has_gradient

from limits.copying import ACCESSES, copy_seconds
from limits.native import aligned, bind, spinning, targets, tasks
from limits.plans import PLANS, Dual

SECONDS_PER_WAY = SECONDS_PER_FIGURE / 2


def fastest(task, workload, arguments, changing, read, seed=lambda: None):
    """The best of every way on every target. Each starts from the same `changing` arrays."""
    source, plan = PLANS[task]
    originals, runs = [array.copy() for array in changing], []
    for target in targets(source):
        for steps in plan(*arguments):
            for array, original in zip(changing, originals, strict=True):
                array[...] = original
            call = bind(tasks(source, target), steps)
            with spinning():
                run = time_kernel(call, read, seed, SECONDS_PER_WAY)
            runs.append(run | {"ispc": run["seconds"]})
    best = min(runs, key=lambda run: run["seconds"])
    if task in ACCESSES:
        best["copy"] = copy_seconds(task, workload, SECONDS_PER_WAY)
        best["seconds"] = min(best["ispc"], best["copy"])
    return best


def convert(argument):
    data = data_of(argument)
    return aligned(data) if isinstance(data, np.ndarray) else data


def forward(name, workload):
    values = [convert(x) for x in workload.arguments]
    arrays = [x for x in values if isinstance(x, np.ndarray)]
    return fastest(name, workload, values, arrays, lambda: values[-workload.results :])


def backward(name, workload):
    values = [convert(x) for x in workload.arguments]
    values = [Dual(x, aligned(np.zeros_like(x))) if has_gradient(x) else x for x in values]
    grads = [x.grad for x in values if isinstance(x, Dual)]
    seeds = [data_of(x) for x in workload.seeds()]

    def seed():
        for grad, values in zip(grads[-workload.results :], seeds, strict=True):
            grad[...] = values

    return fastest(f"{name}_backward", workload, values, grads, lambda: grads, seed)
