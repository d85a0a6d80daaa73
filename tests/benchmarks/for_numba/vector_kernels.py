"""The computations of vector_kernels.py, for Numba. Vectors are tuples, which stay in registers,
where NumPy's operations on rows would allocate."""

import math

import numba
import numpy as np
from numba import float32 as f32, int32, prange, uint32

from for_numba.kernels import OPTIONS, parallel, uncached

# LLVM inlines these, far sooner than Numba would.
helper = numba.njit(forceinline=True, **OPTIONS)


@helper
def load(rows, i):
    return rows[i, 0], rows[i, 1], rows[i, 2]


@helper
def store(rows, i, v):
    rows[i, 0], rows[i, 1], rows[i, 2] = v


@helper
def add(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@helper
def sub(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scale(a, s):
    return a[0] * s, a[1] * s, a[2] * s


@helper
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def rotate(u, w, v):
    t = scale(cross(u, v), f32(2))
    return add(add(v, scale(t, w)), cross(u, t))


@parallel
def gravity(position, mass, acceleration):
    for i in prange(mass.size):
        here, total = load(position, i), (f32(0), f32(0), f32(0))
        for j in range(mass.size):
            offset = sub(load(position, j), here)
            squared = dot(offset, offset) + f32(0.01)
            total = add(total, scale(offset, mass[j] / (squared * math.sqrt(squared))))
        store(acceleration, i, total)


@parallel
def rigid_bodies(dt, inertia, torque, orientation, spin, position, velocity, q1, w1, x1, v1):
    for i in prange(inertia.shape[0]):
        v = add(load(velocity, i), (f32(0), f32(-9.81) * dt, f32(0)))
        store(v1, i, v)
        store(x1, i, add(load(position, i), scale(v, dt)))

        u, real = load(orientation, i), orientation[i, 3]
        a = inertia[i, 0, 0], inertia[i, 0, 1], inertia[i, 0, 2]
        b = inertia[i, 1, 0], inertia[i, 1, 1], inertia[i, 1, 2]
        c = inertia[i, 2, 0], inertia[i, 2, 1], inertia[i, 2, 2]
        body_spin = rotate(u, -real, load(spin, i))
        momentum = dot(a, body_spin), dot(b, body_spin), dot(c, body_spin)
        t = sub(rotate(u, -real, load(torque, i)), cross(body_spin, momentum))
        bc = cross(b, c)
        solved = add(add(scale(bc, t[0]), scale(cross(c, a), t[1])), scale(cross(a, b), t[2]))
        w = rotate(u, real, add(body_spin, scale(solved, dt / dot(a, bc))))
        store(w1, i, w)

        half = scale(w, f32(0.5) * dt)
        u, real = add(u, add(scale(half, real), cross(half, u))), real - dot(half, u)
        inverse = f32(1) / math.sqrt(dot(u, u) + real * real)
        store(q1, i, scale(u, inverse))
        q1[i, 3] = real * inverse


@uncached
def springs(stiffness, damping, ends, rest, position, velocity, force):
    # Numba has no atomics on the CPU. One thread adds to the result, and each other to a copy.
    threads = numba.get_num_threads()
    copies = np.zeros((threads - 1, force.shape[0], 3), np.float32)
    for thread in prange(threads):
        mine = force if thread == 0 else copies[int32(thread) - 1]
        for s in range(rest.size * thread // threads, rest.size * (thread + 1) // threads):
            i, j = uint32(ends[s, 0]), uint32(ends[s, 1])
            offset = sub(load(position, j), load(position, i))
            length = math.sqrt(dot(offset, offset))
            direction = scale(offset, f32(1) / length)
            speed = dot(sub(load(velocity, j), load(velocity, i)), direction)
            pull = scale(direction, stiffness * (length - rest[s]) + damping * speed)
            store(mine, i, add(load(mine, i), pull))
            store(mine, j, sub(load(mine, j), pull))
    for i in prange(force.shape[0]):
        for copy in range(threads - 1):
            for axis in range(3):
                force[i, axis] += copies[copy, i, axis]


@helper
def orthogonalize(x, y, vx, vy):
    gap = dot(x, x) - dot(y, y)
    rise = math.copysign(f32(2), gap) * dot(x, y)
    run = abs(gap) + math.sqrt(gap * gap + rise * rise) + f32(1e-14)
    inverse = f32(1) / math.sqrt(run * run + rise * rise)
    c, s = run * inverse, rise * inverse
    return (
        add(scale(x, c), scale(y, s)),
        sub(scale(y, c), scale(x, s)),
        add(scale(vx, c), scale(vy, s)),
        sub(scale(vy, c), scale(vx, s)),
    )


@helper
def clamp_length(x, limit):
    length = math.sqrt(dot(x, x))
    return scale(x, min(max(length, f32(1) - limit), f32(1) + limit) / length)


@parallel
def svd(limit, deformation, elastic):
    # One-sided Jacobi, since np.linalg.svd spends far longer in LAPACK. It does less than svd3:
    # nothing is sorted, and a matrix that is singular or inverted would go wrong.
    one, zero = f32(1), f32(0)
    for i in prange(deformation.shape[0]):
        x = deformation[i, 0, 0], deformation[i, 1, 0], deformation[i, 2, 0]
        y = deformation[i, 0, 1], deformation[i, 1, 1], deformation[i, 2, 1]
        z = deformation[i, 0, 2], deformation[i, 1, 2], deformation[i, 2, 2]
        vx, vy, vz = (one, zero, zero), (zero, one, zero), (zero, zero, one)
        for _sweep in range(12):
            x, y, vx, vy = orthogonalize(x, y, vx, vy)
            y, z, vy, vz = orthogonalize(y, z, vy, vz)
            z, x, vz, vx = orthogonalize(z, x, vz, vx)
            if abs(dot(x, y)) + abs(dot(y, z)) < f32(1e-6):
                break
        x, y, z = clamp_length(x, limit), clamp_length(y, limit), clamp_length(z, limit)
        for row in range(3):
            for column in range(3):
                total = x[row] * vx[column] + y[row] * vy[column] + z[row] * vz[column]
                elastic[i, row, column] = total


@parallel
def structs(dt, particles):
    for i in prange(particles.size):
        p = particles[i]
        v = p.velocity[0], p.velocity[1], p.velocity[2]
        drag = f32(0.01) * math.sqrt(dot(v, v)) / p.mass
        v = add(v, scale(sub((f32(0), f32(-9.81), f32(0)), scale(v, drag)), dt))
        x = add((p.position[0], p.position[1], p.position[2]), scale(v, dt))
        if x[1] < f32(0):
            x, v = (x[0], -x[1], x[2]), (v[0], f32(-0.9) * v[1], v[2])
        p.position[0], p.position[1], p.position[2] = x
        p.velocity[0], p.velocity[1], p.velocity[2] = v
        p.age += dt


@helper
def pcg(x):
    x = uint32(x * uint32(747796405) + uint32(2891336453))
    x = uint32((x ^ (x >> ((x >> uint32(28)) + uint32(4)))) * uint32(277803737))
    return uint32(x ^ (x >> uint32(22)))


@helper
def unit(state):
    return f32(int32(state >> uint32(8))) * f32(2**-24)


@parallel
def monte_carlo(seed, steps, drift, volatility, strike, payoff):
    # The others' generator, so that the paths are the same.
    for i in prange(payoff.size):
        state = pcg(uint32(uint32(seed) + pcg(uint32(i))))
        price, total = f32(1), f32(0)
        for _step in range(steps):
            first = pcg(state)
            state = pcg(first)
            radius = math.sqrt(f32(-2) * math.log(unit(first) + f32(5.96e-8)))
            price *= math.exp(drift + volatility * radius * math.cos(f32(math.tau) * unit(state)))
            total += price
        payoff[i] = max(total / f32(steps) - strike, f32(0))
