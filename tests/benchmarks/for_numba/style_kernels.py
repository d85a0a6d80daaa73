"""The computations of style_kernels.py, for Numba."""

import numpy as np
from numba import float32 as f32, int16, int32, prange, uint32

from for_numba.kernels import inline, parallel, reordering


@inline
def blur_value(above, row, below, left, j, right):
    total = above[left] + above[j] + above[right] + row[left] + row[j] + row[right]
    return (total + below[left] + below[j] + below[right]) / f32(9)


@parallel
def blur_rgb(image, blurred):
    # A row's pixels and channels are one axis, which is long enough for vectors.
    rows, length = image.shape[0], image.shape[1] * 3
    source, target = image.reshape(rows, length), blurred.reshape(rows, length)
    for index in prange(rows):
        i = np.int64(index)
        above, row, below = source[max(i - 1, 0)], source[i], source[min(i + 1, rows - 1)]
        for j in range(length - 6):
            target[i, j + 3] = blur_value(above, row, below, j, j + 3, j + 6)
        for j in range(3):
            last = length - 3 + j
            target[i, j] = blur_value(above, row, below, j, j, j + 3)
            target[i, last] = blur_value(above, row, below, last - 3, last, last)


@parallel
def spmv(offsets, columns, values, x, y):
    for row in prange(y.size):
        total = 0.0
        for k in range(uint32(offsets[row]), uint32(offsets[row + 1])):
            total += values[k] * x[uint32(columns[k])]
        y[row] = total


@inline
def sobel_pixel(above, row, below, left, j, right):
    falling, rising = int16(below[right]) - above[left], int16(above[right]) - below[left]
    across = int16(falling + rising + 2 * (int16(row[right]) - row[left]))
    down = int16(falling - rising + 2 * (int16(below[j]) - above[j]))
    return min(int16(abs(across) + abs(down)), int16(255))


@parallel
def sobel(image, edges):
    rows, last = image.shape[0], image.shape[1] - 1
    for index in prange(rows):
        i = np.int64(index)
        above, row, below = image[max(i - 1, 0)], image[i], image[min(i + 1, rows - 1)]
        edges[i, 0] = sobel_pixel(above, row, below, 0, 0, 1)
        for j in range(last - 1):
            edges[i, j + 1] = sobel_pixel(above, row, below, j, j + 1, j + 2)
        edges[i, last] = sobel_pixel(above, row, below, last - 1, last, last)


@reordering
def matvec(matrix, x, y):
    for row in prange(y.size):
        total = f32(0)
        for column in range(x.size):
            total += matrix[row, column] * x[column]
        y[row] = total


@parallel
def collatz(starts, lengths):
    for i in prange(starts.size):
        n, steps = starts[i], 0
        while n != 1:
            n = int32(3 * n + 1) if n & 1 else int32(n >> 1)
            steps += 1
        lengths[i] = steps
