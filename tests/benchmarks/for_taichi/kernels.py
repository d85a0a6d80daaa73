"""The computations of kernels.py, for Taichi.

It leaves vectors to LLVM, which makes them only of a plain inner loop. So the parallel loop is over
rows or blocks, stencils peel their edges, and reductions have a serial part. A block's first
element is peeled too, or else the loop reloads each field's address after every store.
"""

import taichi as ti
from taichi.math import mix, vec3

Field = ti.template()
BLOCK = 2000  # divides the length of each array that is cut into blocks


@ti.func
def saxpy_at(i, a: float, x: Field, y: Field):
    y[i] = a * x[i] + y[i]


@ti.kernel
def saxpy(a: float, x: Field, y: Field):
    for block in range(x.shape[0] // BLOCK):
        saxpy_at(block * BLOCK, a, x, y)
        for i in range(block * BLOCK + 1, (block + 1) * BLOCK):
            saxpy_at(i, a, x, y)


@ti.kernel
def saxpy_differentiable(a: float, x: Field, y: Field):
    for i in x:
        y[i] += a * x[i]


@ti.func
def particles_at(i, dt: float, x: Field, y: Field, vx: Field, vy: Field):
    u, v = vx[i], vy[i] - 9.81 * dt
    drag = 1 / (1 + 0.01 * dt * ti.sqrt(u * u + v * v))
    u, v = u * drag, v * drag
    height = y[i] + v * dt
    x[i] = x[i] + u * dt
    y[i] = abs(height)
    vx[i] = u
    vy[i] = ti.select(height < 0, -0.9 * v, v)


@ti.kernel
def particles(dt: float, x: Field, y: Field, vx: Field, vy: Field):
    for block in range(x.shape[0] // BLOCK):
        particles_at(block * BLOCK, dt, x, y, vx, vy)
        for i in range(block * BLOCK + 1, (block + 1) * BLOCK):
            particles_at(i, dt, x, y, vx, vy)


@ti.kernel
def mandelbrot(limit: int, spacing: float, counts: Field):
    for i, j in counts:
        cx, cy = j * spacing - 2, i * spacing - 1.25
        x, y, count = 0.0, 0.0, 0
        while count < limit and x * x + y * y < 4:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            count += 1
        counts[i, j] = count


@ti.func
def normal_cdf(d):
    k = 1 / (1 + 0.2316419 * abs(d))
    series = 0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274)))
    tail = 0.39894228 * ti.exp(-0.5 * d * d) * k * series
    return ti.select(d > 0, 1 - tail, tail)


@ti.kernel
def black_scholes(
    rate: float, volatility: float, spot: Field, strike: Field, years: Field, call: Field
):
    for i in call:
        spread = volatility * ti.sqrt(years[i])
        d = (ti.log(spot[i] / strike[i]) + rate * years[i]) / spread + 0.5 * spread
        discounted = strike[i] * ti.exp(-rate * years[i])
        call[i] = spot[i] * normal_cdf(d) - discounted * normal_cdf(d - spread)


@ti.kernel
def haversine(
    home_latitude: float, home_longitude: float, latitude: Field, longitude: Field, distance: Field
):
    for i in distance:
        north = ti.sin(0.5 * (latitude[i] - home_latitude))
        east = ti.sin(0.5 * (longitude[i] - home_longitude))
        h = north * north + ti.cos(home_latitude) * ti.cos(latitude[i]) * east * east
        distance[i] = 12742 * ti.asin(ti.sqrt(h))


@ti.func
def wave_cell(c, before: Field, u: Field, i, left, j, right):
    up, down = max(i - 1, 0), min(i + 1, u.shape[0] - 1)
    laplacian = u[up, j] + u[down, j] + u[i, left] + u[i, right] - 4 * u[i, j]
    return 2 * u[i, j] - before[i, j] + c * laplacian


@ti.kernel
def wave_2d(c: float, before: Field, u: Field, after: Field):
    last = ti.static(u.shape[1] - 1)
    for i in range(u.shape[0]):
        after[i, 0] = wave_cell(c, before, u, i, 0, 0, 1)
        for j in range(1, last):
            after[i, j] = wave_cell(c, before, u, i, j - 1, j, j + 1)
        after[i, last] = wave_cell(c, before, u, i, last - 1, last, last)


@ti.kernel
def wave_2d_differentiable(c: float, before: Field, u: Field, after: Field):
    for i, j in after:
        after[i, j] = wave_cell(c, before, u, i, max(j - 1, 0), j, min(j + 1, u.shape[1] - 1))


@ti.func
def life_cell(cells: Field, up, i, down, left, j, right):
    block = cells[up, left] + cells[up, j] + cells[up, right]
    block += cells[i, left] + cells[i, j] + cells[i, right]
    block += cells[down, left] + cells[down, j] + cells[down, right]
    return ti.select((block == 3) | ((block == 4) & (cells[i, j] == 1)), 1, 0)


@ti.kernel
def life(cells: Field, after: Field):
    rows, last = ti.static(cells.shape[0], cells.shape[1] - 1)
    for i in range(rows):
        up, down = (i - 1) % rows, (i + 1) % rows
        after[i, 0] = life_cell(cells, up, i, down, last, 0, 1)
        for j in range(1, last):
            after[i, j] = life_cell(cells, up, i, down, j - 1, j, j + 1)
        after[i, last] = life_cell(cells, up, i, down, last - 1, last, 0)


@ti.func
def heat_cell(alpha, t: Field, i, j, left, k, right):
    around = t[max(i - 1, 0), j, k] + t[min(i + 1, t.shape[0] - 1), j, k]
    around += t[i, max(j - 1, 0), k] + t[i, min(j + 1, t.shape[1] - 1), k]
    around += t[i, j, left] + t[i, j, right]
    return t[i, j, k] + alpha * (around - 6 * t[i, j, k])


@ti.kernel
def heat_3d(alpha: float, t: Field, after: Field):
    last = ti.static(t.shape[2] - 1)
    for i, j in ti.ndrange(t.shape[0], t.shape[1]):
        after[i, j, 0] = heat_cell(alpha, t, i, j, 0, 0, 1)
        for k in range(1, last):
            after[i, j, k] = heat_cell(alpha, t, i, j, k - 1, k, k + 1)
        after[i, j, last] = heat_cell(alpha, t, i, j, last - 1, last, last)


@ti.kernel
def heat_3d_differentiable(alpha: float, t: Field, after: Field):
    for i, j, k in after:
        after[i, j, k] = heat_cell(alpha, t, i, j, max(k - 1, 0), k, min(k + 1, t.shape[2] - 1))


@ti.func
def bilinear_at(i, image: Field, xs: Field, ys: Field, out: Field):
    column, row = int(xs[i]), int(ys[i])
    fx, fy = xs[i] - column, ys[i] - row
    top = mix(image[row, column], image[row, column + 1], fx)
    bottom = mix(image[row + 1, column], image[row + 1, column + 1], fx)
    out[i] = mix(top, bottom, fy)


@ti.kernel
def bilinear(image: Field, xs: Field, ys: Field, out: Field):
    for block in range(out.shape[0] // BLOCK):
        bilinear_at(block * BLOCK, image, xs, ys, out)
        for i in range(block * BLOCK + 1, (block + 1) * BLOCK):
            bilinear_at(i, image, xs, ys, out)


@ti.kernel
def bilinear_differentiable(image: Field, xs: Field, ys: Field, out: Field):
    for i in out:
        bilinear_at(i, image, xs, ys, out)


@ti.kernel
def dot(x: Field, y: Field, total: Field):
    for block in range(x.shape[0] // BLOCK):
        partial = x[block * BLOCK] * y[block * BLOCK]
        for i in range(block * BLOCK + 1, (block + 1) * BLOCK):
            partial += x[i] * y[i]
        total[0] += partial


@ti.kernel
def dot_differentiable(x: Field, y: Field, total: Field):
    for i in x:
        total[0] += x[i] * y[i]


PARTS, BINS = 16, 256
private_counts = ti.field(int, (PARTS, BINS))


@ti.func
def count_value(part, value):
    k = min(max(int(value), 0), BINS - 1)
    private_counts[part, k] = private_counts[part, k] + 1  # += would be atomic


@ti.kernel
def histogram(low: float, scale: float, x: Field, counts: Field):
    length = ti.static(x.shape[0] // PARTS)
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        for k in range(BINS):
            private_counts[part, k] = 0
        count_value(part, (x[part * length] - low) * scale)
        for i in range(part * length + 1, (part + 1) * length):
            count_value(part, (x[i] - low) * scale)
        for k in range(BINS):
            counts[k] += private_counts[part, k]


@ti.func
def pull(offset, mass):
    squared = offset.norm_sqr() + 0.01
    return offset * (mass / (squared * ti.sqrt(squared)))


@ti.func
def column_of(points: Field, i):
    return vec3(points[0, i], points[1, i], points[2, i])


@ti.kernel
def n_body(position: Field, mass: Field, acceleration: Field):
    for i in mass:
        here, total = column_of(position, i), vec3(0)
        for j in range(mass.shape[0]):
            total += pull(column_of(position, j) - here, mass[j])
        for axis in ti.static(range(3)):
            acceleration[axis, i] = total[axis]


@ti.kernel
def n_body_differentiable(position: Field, mass: Field, acceleration: Field):
    for i in mass:
        for j in range(mass.shape[0]):
            change = pull(column_of(position, j) - column_of(position, i), mass[j])
            for axis in ti.static(range(3)):
                acceleration[axis, i] += change[axis]
