"""The same computations, tuned for Numba: float32 throughout, and no bounds checks.

Stencils peel their edges so that LLVM vectorises the interior. Multiply-adds may fuse, and the
dot product may be reordered, because kernpkg does both.
"""

import math

import numba
import numpy as np
from numba import float32 as f32, int32, prange, uint32

OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
parallel = numba.njit(parallel=True, cache=True, **OPTIONS)
uncached = numba.njit(parallel=True, **OPTIONS)  # for those that call on the thread pool
reordering = numba.njit(
    parallel=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc"}
)
inline = numba.njit(inline="always", **OPTIONS)


@parallel
def saxpy(a, x, y):
    for i in prange(x.size):
        y[i] = a * x[i] + y[i]


@parallel
def particles(dt, x, y, vx, vy):
    for i in prange(x.size):
        u, v = vx[i], vy[i] - f32(9.81) * dt
        drag = f32(1) / (f32(1) + f32(0.01) * dt * math.sqrt(u * u + v * v))
        u, v = u * drag, v * drag
        height = y[i] + v * dt
        if height < f32(0):
            height, v = -height, f32(-0.9) * v
        x[i] += u * dt
        y[i] = height
        vx[i] = u
        vy[i] = v


@uncached
def mandelbrot(limit, spacing, counts):
    # Rows differ in cost, so they are handed out a few at a time.
    with numba.parallel_chunksize(8):
        for i in prange(counts.shape[0]):
            for j in range(counts.shape[1]):
                cx, cy = f32(j) * spacing - f32(2), f32(i) * spacing - f32(1.25)
                x, y, count = f32(0), f32(0), 0
                while count < limit and x * x + y * y < f32(4):
                    x, y = x * x - y * y + cx, f32(2) * x * y + cy
                    count += 1
                counts[i, j] = count


@inline
def normal_cdf(d):
    k = f32(1) / (f32(1) + f32(0.2316419) * abs(d))
    series = f32(1.781477937) + k * (f32(-1.821255978) + k * f32(1.330274))
    series = f32(0.31938153) + k * (f32(-0.356563782) + k * series)
    tail = f32(0.39894228) * math.exp(f32(-0.5) * d * d) * k * series
    return f32(1) - tail if d > f32(0) else tail


@parallel
def black_scholes(rate, volatility, spot, strike, years, call):
    for i in prange(spot.size):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + rate * years[i]) / spread + f32(0.5) * spread
        discounted = strike[i] * math.exp(-rate * years[i])
        call[i] = spot[i] * normal_cdf(d) - discounted * normal_cdf(d - spread)


@parallel
def haversine(home_latitude, home_longitude, latitude, longitude, distance):
    home_cosine = math.cos(home_latitude)
    for i in prange(latitude.size):
        north = math.sin(f32(0.5) * (latitude[i] - home_latitude))
        east = math.sin(f32(0.5) * (longitude[i] - home_longitude))
        h = north * north + home_cosine * math.cos(latitude[i]) * east * east
        distance[i] = f32(12742) * math.asin(math.sqrt(h))


@inline
def wave_cell(c, before, above, row, below, left, j, right):
    laplacian = above[j] + below[j] + row[left] + row[right] - f32(4) * row[j]
    return f32(2) * row[j] - before[j] + c * laplacian


@parallel
def wave_2d(c, before, u, after):
    rows, last = u.shape[0], u.shape[1] - 1
    for index in prange(rows):
        i = np.int64(index)
        old, above, row, below = before[i], u[max(i - 1, 0)], u[i], u[min(i + 1, rows - 1)]
        after[i, 0] = wave_cell(c, old, above, row, below, 0, 0, 1)
        for j in range(last - 1):
            after[i, j + 1] = wave_cell(c, old, above, row, below, j, j + 1, j + 2)
        after[i, last] = wave_cell(c, old, above, row, below, last - 1, last, last)


@inline
def life_cell(above, row, below, left, j, right):
    block = above[left] + above[j] + above[right] + row[left] + row[j] + row[right]
    total = int32(block + below[left] + below[j] + below[right])
    return (total == 3) | ((total == 4) & (row[j] == 1))


@parallel
def life(cells, after):
    rows, last = cells.shape[0], cells.shape[1] - 1
    for index in prange(rows):
        i = np.int64(index)
        above, row, below = cells[i - 1], cells[i], cells[(i + 1) % rows]
        after[i, 0] = life_cell(above, row, below, last, 0, 1)
        for j in range(last - 1):
            after[i, j + 1] = life_cell(above, row, below, j, j + 1, j + 2)
        after[i, last] = life_cell(above, row, below, last - 1, last, 0)


@inline
def heat_cell(alpha, t, i, j, left, k, right):
    around = t[max(i - 1, 0), j, k] + t[min(i + 1, t.shape[0] - 1), j, k]
    around += t[i, max(j - 1, 0), k] + t[i, min(j + 1, t.shape[1] - 1), k]
    around += t[i, j, left] + t[i, j, right]
    return t[i, j, k] + alpha * (around - f32(6) * t[i, j, k])


@parallel
def heat_3d(alpha, t, after):
    last = t.shape[2] - 1
    for index in prange(t.shape[0]):
        i = np.int64(index)
        for j in range(t.shape[1]):
            after[i, j, 0] = heat_cell(alpha, t, i, j, 0, 0, 1)
            for k in range(last - 1):
                after[i, j, k + 1] = heat_cell(alpha, t, i, j, k, k + 1, k + 2)
            after[i, j, last] = heat_cell(alpha, t, i, j, last - 1, last, last)


@inline
def lerp(a, b, t):
    return a + (b - a) * t


@parallel
def bilinear(image, xs, ys, out):
    for i in prange(xs.size):
        column, row = uint32(xs[i]), uint32(ys[i])  # unsigned indices skip the wraparound test
        right, below = column + uint32(1), row + uint32(1)
        fx, fy = xs[i] - f32(column), ys[i] - f32(row)
        top = lerp(image[row, column], image[row, right], fx)
        bottom = lerp(image[below, column], image[below, right], fx)
        out[i] = lerp(top, bottom, fy)


@reordering
def dot(x, y, total):
    partial = f32(0)
    for i in prange(x.size):
        partial += x[i] * y[i]
    total[0] += partial


@uncached
def histogram(low, scale, x, counts):
    workers = numba.get_num_threads()
    private = np.zeros((workers, counts.size), np.int32)
    for worker in prange(workers):
        mine, part = (
            private[worker],
            x[worker * x.size // workers : (worker + 1) * x.size // workers],
        )
        for i in range(part.size):
            mine[uint32(min(max(int32((part[i] - low) * scale), 0), counts.size - 1))] += 1
    for worker in range(workers):
        for k in range(counts.size):
            counts[k] += private[worker, k]


@parallel
def n_body(position, mass, acceleration):
    for i in prange(mass.size):
        x, y, z = position[0, i], position[1, i], position[2, i]
        ax, ay, az = f32(0), f32(0), f32(0)
        for j in range(mass.size):
            dx, dy, dz = position[0, j] - x, position[1, j] - y, position[2, j] - z
            squared = dx * dx + dy * dy + dz * dz + f32(0.01)
            pull = mass[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        acceleration[0, i], acceleration[1, i], acceleration[2, i] = ax, ay, az


@numba.njit(**OPTIONS)  # for one element, nobody would ask for threads
def four_arrays(a, b, c, d):
    for i in range(d.size):
        d[i] = a[i] * b[i] + c[i]


@parallel
def last_thread(dim, out):
    for i in prange(dim):
        if i == dim - 1:
            out[0] = i
