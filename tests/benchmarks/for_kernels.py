"""Runs the kernels in kernpkg or Warp, whichever KERNEL_LIB names."""

import importlib
import os

import numpy as np
from timing import time_kernel
from workloads import IN_PLACE, Typed, has_gradient, module_of

kp = importlib.import_module(os.environ["KERNEL_LIB"])


def convert(kernels, argument):
    if isinstance(argument, np.ndarray):
        argument = Typed(argument.dtype.name, argument)
    if not isinstance(argument, Typed):
        return argument
    element = getattr(kernels if argument.data.dtype.names else kp, argument.element)
    return kp.array(argument.data, dtype=element, device="cpu")


def prepare(name, workload):
    """A call that runs the kernel to completion, and its results as NumPy sees them."""
    kernels = importlib.import_module(module_of(name))
    values = [convert(kernels, x) for x in workload.arguments]
    launch, kernel, dim = kp.launch, getattr(kernels, name), workload.dim
    views = [value.numpy() for value in values[-workload.results :]]
    # In both libraries, a launch on the CPU has finished when it returns.
    return lambda: launch(kernel, dim=dim, inputs=values, device="cpu"), views


def forward(name, workload):
    call, results = prepare(name, workload)
    return time_kernel(call, lambda: results)


def backward(name, workload):
    """Seeding the results' gradients is not timed. Anything else that `backward` does is."""
    if kp.__name__ == "warp" and name in IN_PLACE:
        return None
    kernels = importlib.import_module(module_of(name))
    values = [convert(kernels, x) for x in workload.arguments]
    varying = [
        x for x, given in zip(values, workload.arguments, strict=True) if has_gradient(given)
    ]
    for array in varying:
        array.requires_grad = True
    seeds = [convert(kernels, x) for x in workload.seeds()]
    with kp.Tape() as tape:
        kp.launch(getattr(kernels, name), dim=workload.dim, inputs=values, device="cpu")

    def seed():
        for array, gradient in zip(values[-workload.results :], seeds, strict=True):
            kp.copy(array.grad, gradient)

    return time_kernel(tape.backward, lambda: [x.grad.numpy() for x in varying], seed)
