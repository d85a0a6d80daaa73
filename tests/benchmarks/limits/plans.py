"""How each limit is run: the steps that do what a kernel, or its backward pass, does.

A plan takes the kernel's arguments, with a Dual for each array that has a gradient if it is a
backward pass. It yields a list of steps for each way of doing the work, and the fastest counts.
"""

from typing import NamedTuple

import numpy as np

from limits.native import WORKERS, Step, aligned

PLANS = {}  # by name, the ISPC source and the plan
WIDEST = 16


class Dual(NamedTuple):
    value: np.ndarray
    grad: np.ndarray


def plan(source):
    def register(function):
        PLANS[function.__name__] = source, function
        return function

    return register


def shape_of(array):
    return (array.value if isinstance(array, Dual) else array).shape


def whole_vectors(array):
    count = shape_of(array)[0]
    assert count % WIDEST == 0 and count >= 4096, "the pool splits only long ranges into vectors"
    return count


def one_step(source, name, count=lambda array: shape_of(array)[0], grain=0):
    """A task that takes the kernel's own arguments, with an item for each element of the last."""
    PLANS[name] = source, lambda *given: [[Step(name, count(given[-1]), [*given], grain)]]


for task in ("saxpy", "saxpy_backward", "particles", "particles_backward"):
    one_step("streams", task)
for task in ("structs", "structs_backward"):
    one_step("streams", task, whole_vectors)
for task in ("black_scholes", "black_scholes_backward", "haversine", "haversine_backward"):
    one_step("formulas", task, grain=8192)
for task in ("monte_carlo", "collatz"):
    one_step("formulas", task, grain=128)
for task in ("rigid_bodies", "rigid_bodies_backward"):
    one_step("bodies", task, whole_vectors)
for task in ("svd", "svd_backward"):
    one_step("svd", task, whole_vectors, grain=512)


def sums(array):
    """What lets each worker add to the array without atomics, and the step that ends that."""
    copies = aligned(np.zeros((WORKERS - 1, array.size), array.dtype))
    argument = array, copies, array.size, WORKERS - 1
    return argument, Step(f"merge_{array.dtype}", array.size, [argument])


def clear(array):
    return Step("clear", array.size, [array])


def clear_borders(array):
    return Step("clear_borders", len(array), [array, array[0].size])


@plan("streams")
def dot(x, y, total):
    total, merge = sums(total)
    yield [Step("dot", len(x), [x, y, total]), merge]


@plan("streams")
def dot_backward(x, y, total):
    yield [Step("dot_backward", len(x.grad), [x, y, total])]


@plan("streams")
def matvec(matrix, x, y):
    yield [Step("matvec", len(y) // 4, [matrix, x, y, len(x)])]


@plan("streams")
def matvec_backward(matrix, x, y):
    yield [Step("matvec_backward", len(x.grad), [matrix, x, y, *shape_of(matrix)]), clear(y.grad)]


@plan("formulas")
def mandelbrot(limit, spacing, counts):
    yield [Step("mandelbrot", len(counts), [limit, spacing, counts, counts.shape[1]], grain=2)]


@plan("stencils")
def wave_2d(c, before, u, after):
    yield [Step("wave_2d", len(u), [c, before, u, after, *u.shape])]


@plan("stencils")
def wave_2d_backward(c, before, u, after):
    arguments = [c, before, u, after, *shape_of(u)]
    yield [Step("wave_2d_backward", len(u.grad), arguments), clear_borders(after.grad)]


@plan("stencils")
def heat_3d(alpha, t, after):
    yield [Step("heat_3d", len(t), [alpha, t, after, len(t)])]


@plan("stencils")
def heat_3d_backward(alpha, t, after):
    side = len(t.grad)
    yield [Step("heat_3d_backward", side, [alpha, t, after, side]), clear_borders(after.grad)]


@plan("stencils")
def life(cells, after):
    yield [Step("life", len(cells), [cells, after, *cells.shape])]


@plan("stencils")
def blur_rgb(image, blurred):
    yield [Step("blur_rgb", len(image), [image, blurred, len(image), image[0].size])]


@plan("stencils")
def blur_rgb_backward(image, blurred):
    rows, length = len(image.grad), image.grad[0].size
    arguments = [image, blurred, rows, length]
    yield [Step("blur_rgb_backward", rows, arguments), clear_borders(blurred.grad)]


@plan("bytes")
def sobel(image, edges):
    yield [Step("sobel", len(image), [image, edges, *image.shape])]


@plan("indirect")
def histogram(low, scale, x, counts):
    counts, merge = sums(counts)
    yield [Step("histogram", whole_vectors(x), [low, scale, x, counts]), merge]


@plan("indirect")
def bilinear(image, xs, ys, out):
    for task in ("bilinear", "bilinear_by_gathers"):
        yield [Step(task, len(out), [image, xs, ys, out, len(image)])]


@plan("indirect")
def bilinear_backward(image, xs, ys, out):
    image_grad, merge = sums(image.grad)
    arguments = [image, xs, ys, out, image_grad, len(image.grad)]
    yield [Step("bilinear_backward", len(out.grad), arguments), merge]


@plan("indirect")
def springs(stiffness, damping, ends, rest, position, velocity, force):
    force, merge = sums(force)
    for gathers in (False, True):
        arguments = [stiffness, damping, ends, rest, position, velocity, force, gathers]
        yield [Step("springs", len(ends), arguments), merge]


@plan("indirect")
def springs_backward(stiffness, damping, ends, rest, position, velocity, force):
    grads, merges = zip(sums(position.grad), sums(velocity.grad), strict=True)
    for gathers in (False, True):
        arguments = [stiffness, damping, ends, rest, position, velocity, force, *grads, gathers]
        yield [Step("springs_backward", len(ends), arguments), *merges]


@plan("indirect")
def spmv(offsets, columns, values, x, y):
    for task in ("spmv", "spmv_by_gathers"):
        yield [Step(task, len(y), [offsets, columns, values, x, y])]


@plan("indirect")
def spmv_backward(offsets, columns, values, x, y):
    x_grad, merge = sums(x.grad)
    yield [Step("spmv_backward", len(y.grad), [offsets, columns, values, x, y, x_grad]), merge]


def all_pairs(task, position, mass, acceleration):
    count = whole_vectors(mass)
    return Step(task, count, [position, mass, acceleration, count], grain=WIDEST)


@plan("bodies")
def n_body(*arrays):
    yield [all_pairs("n_body", *arrays)]


@plan("bodies")
def n_body_backward(*arrays):
    yield [all_pairs("n_body_backward", *arrays), clear(arrays[-1].grad)]


@plan("bodies")
def gravity(*arrays):
    yield [all_pairs("gravity", *arrays)]


@plan("bodies")
def gravity_backward(*arrays):
    yield [all_pairs("gravity_backward", *arrays), clear(arrays[-1].grad)]
