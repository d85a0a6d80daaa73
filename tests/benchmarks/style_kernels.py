"""A kernel in each style that is hard on lanes. KERNEL_LIB is kernpkg or warp."""

# Warp needs float(0.0) for a variable that a loop changes.
# ruff: noqa: UP018

import importlib
import os

kp = importlib.import_module(os.environ["KERNEL_LIB"])


@kp.kernel
def blur_rgb(image: kp.array3d[float], blurred: kp.array3d[float]):
    """A short last axis."""
    i, j, channel = kp.tid()
    total = float(0.0)
    for di in range(-1, 2):
        for dj in range(-1, 2):
            row = kp.clamp(i + di, 0, image.shape[0] - 1)
            column = kp.clamp(j + dj, 0, image.shape[1] - 1)
            total += image[row, column, channel]
    blurred[i, j, channel] = total / 9.0


@kp.kernel
def spmv(
    offsets: kp.array[int],
    columns: kp.array[int],
    values: kp.array[kp.float64],
    x: kp.array[kp.float64],
    y: kp.array[kp.float64],
):
    """float64: a matrix in compressed sparse rows, times a vector."""
    row = kp.tid()
    total = kp.float64(0.0)
    for k in range(offsets[row], offsets[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@kp.func
def pixel(image: kp.array2d[kp.uint8], i: int, j: int):
    return int(image[kp.clamp(i, 0, image.shape[0] - 1), kp.clamp(j, 0, image.shape[1] - 1)])


@kp.kernel
def sobel(image: kp.array2d[kp.uint8], edges: kp.array2d[kp.uint8]):
    """Bytes."""
    i, j = kp.tid()
    left = pixel(image, i - 1, j - 1) + 2 * pixel(image, i, j - 1) + pixel(image, i + 1, j - 1)
    right = pixel(image, i - 1, j + 1) + 2 * pixel(image, i, j + 1) + pixel(image, i + 1, j + 1)
    above = pixel(image, i - 1, j - 1) + 2 * pixel(image, i - 1, j) + pixel(image, i - 1, j + 1)
    below = pixel(image, i + 1, j - 1) + 2 * pixel(image, i + 1, j) + pixel(image, i + 1, j + 1)
    edges[i, j] = kp.uint8(kp.min(kp.abs(right - left) + kp.abs(below - above), 255))


@kp.kernel
def matvec(matrix: kp.array2d[float], x: kp.array[float], y: kp.array[float]):
    """A long uniform loop over a small launch."""
    row = kp.tid()
    total = float(0.0)
    for column in range(matrix.shape[1]):
        total += matrix[row, column] * x[column]
    y[row] = total


@kp.kernel
def collatz(starts: kp.array[int], lengths: kp.array[int]):
    """Heavy divergence: neighbours take different branches, for 0 to 350 trips."""
    i = kp.tid()
    n = starts[i]
    steps = int(0)
    while n != 1:
        if n % 2 == 0:
            n = n // 2
        else:
            n = 3 * n + 1
        steps += 1
    lengths[i] = steps
