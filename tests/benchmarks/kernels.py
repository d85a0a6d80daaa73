"""The kernels that are timed, as a user would write them. KERNEL_LIB is kernpkg or warp."""

# Warp needs float(0.0) for a variable that a loop changes.
# ruff: noqa: UP018

import importlib
import os

kp = importlib.import_module(os.environ["KERNEL_LIB"])


@kp.kernel
def saxpy(a: float, x: kp.array[float], y: kp.array[float]):
    i = kp.tid()
    y[i] = a * x[i] + y[i]


@kp.kernel
def particles(
    dt: float, x: kp.array[float], y: kp.array[float], vx: kp.array[float], vy: kp.array[float]
):
    i = kp.tid()
    u = vx[i]
    v = vy[i] - 9.81 * dt
    drag = 1.0 / (1.0 + 0.01 * dt * kp.sqrt(u * u + v * v))
    u, v = u * drag, v * drag
    height = y[i] + v * dt
    if height < 0.0:
        height, v = -height, -0.9 * v
    x[i] = x[i] + u * dt
    y[i] = height
    vx[i] = u
    vy[i] = v


@kp.kernel
def mandelbrot(limit: int, spacing: float, counts: kp.array2d[int]):
    i, j = kp.tid()
    cx, cy = float(j) * spacing - 2.0, float(i) * spacing - 1.25
    x = float(0.0)
    y = float(0.0)
    count = int(0)
    while count < limit and x * x + y * y < 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        count += 1
    counts[i, j] = count


@kp.func
def normal_cdf(d: float):
    """Abramowitz and Stegun, 26.2.17."""
    k = 1.0 / (1.0 + 0.2316419 * kp.abs(d))
    series = 0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274)))
    tail = 0.39894228 * kp.exp(-0.5 * d * d) * k * series
    if d > 0.0:
        return 1.0 - tail
    return tail


@kp.kernel
def black_scholes(
    rate: float,
    volatility: float,
    spot: kp.array[float],
    strike: kp.array[float],
    years: kp.array[float],
    call: kp.array[float],
):
    i = kp.tid()
    spread = volatility * kp.sqrt(years[i])
    d = (kp.log(spot[i] / strike[i]) + rate * years[i]) / spread + 0.5 * spread
    call[i] = spot[i] * normal_cdf(d) - strike[i] * kp.exp(-rate * years[i]) * normal_cdf(
        d - spread
    )


@kp.kernel
def haversine(
    home_latitude: float,
    home_longitude: float,
    latitude: kp.array[float],
    longitude: kp.array[float],
    distance: kp.array[float],
):
    i = kp.tid()
    north = kp.sin(0.5 * (latitude[i] - home_latitude))
    east = kp.sin(0.5 * (longitude[i] - home_longitude))
    h = north * north + kp.cos(home_latitude) * kp.cos(latitude[i]) * east * east
    distance[i] = 12742.0 * kp.asin(kp.sqrt(h))


@kp.kernel
def wave_2d(c: float, before: kp.array2d[float], u: kp.array2d[float], after: kp.array2d[float]):
    i, j = kp.tid()
    up, down = kp.max(i - 1, 0), kp.min(i + 1, u.shape[0] - 1)
    left, right = kp.max(j - 1, 0), kp.min(j + 1, u.shape[1] - 1)
    laplacian = u[up, j] + u[down, j] + u[i, left] + u[i, right] - 4.0 * u[i, j]
    after[i, j] = 2.0 * u[i, j] - before[i, j] + c * laplacian


@kp.kernel
def life(cells: kp.array2d[int], after: kp.array2d[int]):
    i, j = kp.tid()
    rows, columns = cells.shape[0], cells.shape[1]
    block = int(0)
    for di in range(-1, 2):
        for dj in range(-1, 2):
            block += cells[(i + di + rows) % rows, (j + dj + columns) % columns]
    after[i, j] = kp.where(block == 3 or (block == 4 and cells[i, j] == 1), 1, 0)


@kp.kernel
def heat_3d(alpha: float, t: kp.array3d[float], after: kp.array3d[float]):
    i, j, k = kp.tid()
    around = t[kp.max(i - 1, 0), j, k] + t[kp.min(i + 1, t.shape[0] - 1), j, k]
    around += t[i, kp.max(j - 1, 0), k] + t[i, kp.min(j + 1, t.shape[1] - 1), k]
    around += t[i, j, kp.max(k - 1, 0)] + t[i, j, kp.min(k + 1, t.shape[2] - 1)]
    after[i, j, k] = t[i, j, k] + alpha * (around - 6.0 * t[i, j, k])


@kp.kernel
def bilinear(
    image: kp.array2d[float], xs: kp.array[float], ys: kp.array[float], out: kp.array[float]
):
    i = kp.tid()
    column, row = int(xs[i]), int(ys[i])
    fx, fy = xs[i] - float(column), ys[i] - float(row)
    top = kp.lerp(image[row, column], image[row, column + 1], fx)
    bottom = kp.lerp(image[row + 1, column], image[row + 1, column + 1], fx)
    out[i] = kp.lerp(top, bottom, fy)


@kp.kernel
def dot(x: kp.array[float], y: kp.array[float], total: kp.array[float]):
    i = kp.tid()
    kp.atomic_add(total, 0, x[i] * y[i])


@kp.kernel
def histogram(low: float, scale: float, x: kp.array[float], counts: kp.array[int]):
    i = kp.tid()
    kp.atomic_add(counts, kp.clamp(int((x[i] - low) * scale), 0, counts.shape[0] - 1), 1)


@kp.kernel
def n_body(position: kp.array2d[float], mass: kp.array[float], acceleration: kp.array2d[float]):
    i = kp.tid()
    x, y, z = position[0, i], position[1, i], position[2, i]
    ax = float(0.0)
    ay = float(0.0)
    az = float(0.0)
    for j in range(mass.shape[0]):
        dx, dy, dz = position[0, j] - x, position[1, j] - y, position[2, j] - z
        squared = dx * dx + dy * dy + dz * dz + 0.01
        pull = mass[j] / (squared * kp.sqrt(squared))
        ax += pull * dx
        ay += pull * dy
        az += pull * dz
    acceleration[0, i] = ax
    acceleration[1, i] = ay
    acceleration[2, i] = az


@kp.kernel
def four_arrays(a: kp.array[float], b: kp.array[float], c: kp.array[float], d: kp.array[float]):
    i = kp.tid()
    d[i] = a[i] * b[i] + c[i]


@kp.kernel
def last_thread(dim: int, out: kp.array[int]):
    """Any number of threads on one element, so that growth in memory is the launch's own."""
    i = kp.tid()
    if i == dim - 1:
        out[0] = i
