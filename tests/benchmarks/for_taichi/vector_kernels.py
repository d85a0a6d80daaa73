"""The computations of vector_kernels.py, for Taichi."""

import math

import taichi as ti
from taichi.math import vec3, vec4

from for_taichi.kernels import BLOCK, Field, pull


@ti.kernel
def gravity(position: Field, mass: Field, acceleration: Field):
    for i in mass:
        here, total = position[i], vec3(0)
        for j in range(mass.shape[0]):
            total += pull(position[j] - here, mass[j])
        acceleration[i] = total


@ti.kernel
def gravity_differentiable(position: Field, mass: Field, acceleration: Field):
    for i in mass:
        for j in range(mass.shape[0]):
            acceleration[i] += pull(position[j] - position[i], mass[j])


@ti.func
def rotate(u, w, v):
    return v * (2 * w * w - 1) + u.cross(v) * (2 * w) + u * (2 * u.dot(v))


@ti.kernel
def rigid_bodies(
    dt: float,
    inertia: Field,
    torque: Field,
    orientation: Field,
    spin: Field,
    position: Field,
    velocity: Field,
    new_orientation: Field,
    new_spin: Field,
    new_position: Field,
    new_velocity: Field,
):
    for i in inertia:
        v = velocity[i] + vec3(0, -9.81, 0) * dt
        new_velocity[i] = v
        new_position[i] = position[i] + v * dt

        u, real = orientation[i].xyz, orientation[i].w
        body_spin = rotate(u, -real, spin[i])
        body_torque = rotate(u, -real, torque[i]) - body_spin.cross(inertia[i] @ body_spin)
        w = rotate(u, real, body_spin + inertia[i].inverse() @ body_torque * dt)
        new_spin[i] = w
        half = w * (0.5 * dt)
        new_orientation[i] = vec4(u + half * real + half.cross(u), real - half.dot(u)).normalized()


@ti.func
def spring_pull(stiffness, damping, rest, offset, motion):
    length = offset.norm()
    direction = offset / length
    return direction * (stiffness * (length - rest) + damping * motion.dot(direction))


@ti.kernel
def springs(
    stiffness: float,
    damping: float,
    ends: Field,
    rest: Field,
    position: Field,
    velocity: Field,
    force: Field,
):
    for s in ends:
        i, j = ends[s][0], ends[s][1]
        offset, motion = position[j] - position[i], velocity[j] - velocity[i]
        change = spring_pull(stiffness, damping, rest[s], offset, motion)
        force[i] += change
        force[j] -= change


@ti.kernel
def svd(limit: float, deformation: Field, elastic: Field):
    for i in deformation:
        u, sigma, v = ti.svd(deformation[i])
        kept = ti.Matrix.zero(float, 3, 3)
        for k in ti.static(range(3)):
            kept[k, k] = max(min(sigma[k, k], 1 + limit), 1 - limit)
        elastic[i] = u @ kept @ v.transpose()


Particle = ti.types.vector(8, float)


@ti.func
def structs_at(i, dt: float, particles: Field):
    p = particles[i]
    position, velocity, mass, age = p[0:3], p[3:6], p[6], p[7]
    drag = 0.01 * velocity.norm() / mass
    velocity += (vec3(0, -9.81, 0) - velocity * drag) * dt
    position += velocity * dt
    if position.y < 0:
        position.y, velocity.y = -position.y, -0.9 * velocity.y
    particles[i] = Particle(position, velocity, mass, age + dt)


@ti.kernel
def structs(dt: float, particles: Field):
    for block in range(particles.shape[0] // BLOCK):
        structs_at(block * BLOCK, dt, particles)
        for i in range(block * BLOCK + 1, (block + 1) * BLOCK):
            structs_at(i, dt, particles)


@ti.func
def pcg(state):
    x = state * ti.u32(747796405) + ti.u32(2891336453)
    x = (x ^ (x >> ((x >> 28) + 4))) * ti.u32(277803737)
    return x ^ (x >> 22)


@ti.func
def unit(state):
    return int(state >> 8) * 2.0**-24


@ti.kernel
def monte_carlo(
    seed: int, steps: int, drift: float, volatility: float, strike: float, payoff: Field
):
    # The others' generator, so that the paths are the same.
    for i in payoff:
        state = pcg(ti.u32(seed) + pcg(ti.u32(i)))
        price, total = 1.0, 0.0
        for _step in range(steps):
            first = pcg(state)
            state = pcg(first)
            radius = ti.sqrt(-2 * ti.log(unit(first) + 5.96e-8))
            price *= ti.exp(drift + volatility * radius * ti.cos(math.tau * unit(state)))
            total += price
        payoff[i] = max(total / steps - strike, 0)
