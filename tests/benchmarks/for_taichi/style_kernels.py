"""The computations of style_kernels.py, for Taichi."""

import taichi as ti

from for_taichi.kernels import Field


@ti.func
def blur_value(image: Field, i, left, j, right):
    total = 0.0
    for di in ti.static(range(-1, 2)):
        row = min(max(i + di, 0), image.shape[0] - 1)
        total += image[row, left] + image[row, j] + image[row, right]
    return total / 9


@ti.kernel
def blur_rgb(image: Field, blurred: Field):
    last = ti.static(image.shape[1] - 3)
    for i in range(image.shape[0]):
        for j in ti.static(range(3)):
            blurred[i, j] = blur_value(image, i, j, j, j + 3)
            blurred[i, last + j] = blur_value(image, i, last + j - 3, last + j, last + j)
        for j in range(3, last):
            blurred[i, j] = blur_value(image, i, j - 3, j, j + 3)


@ti.kernel
def blur_rgb_differentiable(image: Field, blurred: Field):
    for i, j in blurred:
        left, right = ti.select(j < 3, j, j - 3), ti.select(j + 3 < image.shape[1], j + 3, j)
        blurred[i, j] = blur_value(image, i, left, j, right)


@ti.kernel
def spmv(offsets: Field, columns: Field, values: Field, x: Field, y: Field):
    for row in y:
        total = ti.f64(0.0)
        for k in range(offsets[row], offsets[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@ti.kernel
def spmv_differentiable(offsets: Field, columns: Field, values: Field, x: Field, y: Field):
    for row in y:
        for k in range(offsets[row], offsets[row + 1]):
            y[row] += values[k] * x[columns[k]]


@ti.func
def sobel_pixel(image: Field, up, i, down, left, j, right):
    falling = int(image[down, right]) - int(image[up, left])
    rising = int(image[up, right]) - int(image[down, left])
    across = falling + rising + 2 * (int(image[i, right]) - int(image[i, left]))
    downward = falling - rising + 2 * (int(image[down, j]) - int(image[up, j]))
    return ti.u8(min(abs(across) + abs(downward), 255))


@ti.kernel
def sobel(image: Field, edges: Field):
    last = ti.static(image.shape[1] - 1)
    for i in range(image.shape[0]):
        up, down = max(i - 1, 0), min(i + 1, image.shape[0] - 1)
        edges[i, 0] = sobel_pixel(image, up, i, down, 0, 0, 1)
        for j in range(1, last):
            edges[i, j] = sobel_pixel(image, up, i, down, j - 1, j, j + 1)
        edges[i, last] = sobel_pixel(image, up, i, down, last - 1, last, last)


@ti.kernel
def matvec(matrix: Field, x: Field, y: Field):
    ti.loop_config(block_dim=4)
    for row in range(y.shape[0]):
        total = matrix[row, 0] * x[0]
        for column in range(1, x.shape[0]):
            total += matrix[row, column] * x[column]
        y[row] = total


@ti.kernel
def matvec_differentiable(matrix: Field, x: Field, y: Field):
    ti.loop_config(block_dim=4)
    for row in range(y.shape[0]):
        for column in range(x.shape[0]):
            y[row] += matrix[row, column] * x[column]


@ti.kernel
def collatz(starts: Field, lengths: Field):
    for i in starts:
        n, steps = starts[i], 0
        while n != 1:
            n = ti.select(n & 1, 3 * n + 1, n >> 1)
            steps += 1
        lengths[i] = steps
