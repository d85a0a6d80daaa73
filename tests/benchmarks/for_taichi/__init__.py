"""Runs Taichi's versions of the kernels on its CPU back end, with its default of fast math.

Arrays are fields, whose shapes are constants to the compiler. A kernel named `NAME_differentiable`
stands in for the gradient where the fastest forward form breaks Taichi's rules for autodiff.
"""

import importlib

import numpy as np
import taichi as ti
from timing import time_kernel
from workloads import IN_PLACE, Typed, data_of, has_gradient, module_of, scalars_of

ti.init(arch=ti.cpu)

SCALARS = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32, "uint8": ti.u8}
# Its rules for autodiff forbid overwriting a value that was read, and it refuses ti.svd.
WITHOUT_GRADIENT = [*IN_PLACE, "svd"]
# These add to their result where the others store it, so its gradient is cleared separately.
ACCUMULATING = ["n_body", "gravity", "spmv", "matvec"]
# Taichi compiles again for each new field, so each kernel's are made once.
FIELDS = {}


def as_array(argument):
    """The one struct is a vector of its floats, and an image's pixels and channels are one axis."""
    data = data_of(argument)
    if data.ndim == 3 and not isinstance(argument, Typed) and data.shape[2] == 3:
        return data.reshape(len(data), -1)
    return scalars_of(data).reshape(len(data), -1) if data.dtype.names else data


def make_field(argument, needs_grad):
    data = as_array(argument)
    dtype, element = SCALARS[data.dtype.name], data.shape[1:]
    if not isinstance(argument, Typed):
        return ti.field(dtype, data.shape, needs_grad=needs_grad)
    kind = ti.Vector if len(element) == 1 else ti.Matrix
    return kind.field(*element, dtype, len(data), needs_grad=needs_grad)


def fill(name, workload, differentiating):
    values = list(workload.arguments)
    for k, argument in enumerate(workload.arguments):
        if isinstance(data_of(argument), np.ndarray):
            key = name, differentiating, k
            if key not in FIELDS:
                FIELDS[key] = make_field(argument, differentiating and has_gradient(argument))
            values[k] = FIELDS[key]
            values[k].from_numpy(as_array(argument))
    return values


def kernels_of(name):
    return importlib.import_module(f"for_taichi.{module_of(name)}")


def forward(name, workload):
    kernel, values = getattr(kernels_of(name), name), fill(name, workload, False)
    results = values[-workload.results :]
    # On the CPU, a kernel has finished when it returns.
    return time_kernel(lambda: kernel(*values), lambda: [x.to_numpy() for x in results])


def backward(name, workload):
    if name in WITHOUT_GRADIENT:
        return None
    kernels, values = kernels_of(name), fill(name, workload, True)
    kernel = getattr(kernels, f"{name}_differentiable", getattr(kernels, name))
    grads = [x.grad for x, y in zip(values, workload.arguments, strict=True) if has_gradient(y)]
    seeds = [as_array(x) for x in workload.seeds()]
    kernel(*values)
    for grad in grads:
        grad.fill(0)

    def seed():
        for grad, gradient in zip(grads[-workload.results :], seeds, strict=True):
            grad.from_numpy(gradient)

    def call():
        kernel.grad(*values)
        if name in ACCUMULATING:
            grads[-1].fill(0)

    return time_kernel(call, lambda: [x.to_numpy() for x in grads], seed)
