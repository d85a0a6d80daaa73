"""The data for each kernel. It is seeded, so every library's process gets the same."""

from dataclasses import dataclass

import numpy as np

MILLION = 1_000_000
WORKLOADS = {}


@dataclass
class Workload:
    dim: int | tuple[int, ...]
    arguments: list  # the last is the result that libraries must agree on
    tolerance: float = 1e-5  # of the result's largest magnitude
    outliers: float = 0.0  # the share of elements that may differ by more


def workload(make):
    WORKLOADS[make.__name__] = lambda: make(np.random.default_rng(0))
    return make


def uniform(random, low, high, shape):
    return random.uniform(low, high, shape).astype(np.float32)


def zeros(shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@workload
def saxpy(random, n=2 * MILLION):
    return Workload(n, [0.5, *uniform(random, -1, 1, (2, n))])


@workload
def particles(random, n=MILLION):
    x, y = uniform(random, 0, 10, (2, n))
    return Workload(n, [0.001, x, y, *uniform(random, -5, 5, (2, n))], outliers=1e-5)


@workload
def mandelbrot(random, side=1000):
    # On the set's boundary, one differently rounded product changes the count.
    return Workload((side, side), [200, 2.5 / side, zeros((side, side), np.int32)], outliers=0.01)


@workload
def black_scholes(random, n=MILLION):
    spot, strike = uniform(random, 5, 100, (2, n))
    return Workload(n, [0.02, 0.3, spot, strike, uniform(random, 0.25, 10, n), zeros(n)])


@workload
def haversine(random, n=MILLION):
    places = uniform(random, -0.6, 1.4, n), uniform(random, -3, 3, n)
    return Workload(n, [0.9, 0.1, *places, zeros(n)])


@workload
def wave_2d(random, shape=(1200, 1200)):
    return Workload(shape, [0.25, *uniform(random, -1, 1, (2, *shape)), zeros(shape)])


@workload
def life(random, shape=(1200, 1200)):
    return Workload(shape, [random.integers(0, 2, shape, np.int32), zeros(shape, np.int32)])


@workload
def heat_3d(random, shape=(128, 128, 128)):
    return Workload(shape, [0.1, uniform(random, 0, 100, shape), zeros(shape)])


@workload
def bilinear(random, n=2 * MILLION, side=512):
    image = uniform(random, 0, 1, (side, side))
    return Workload(n, [image, *uniform(random, 0, side - 1.001, (2, n)), zeros(n)])


@workload
def dot(random, n=4 * MILLION):
    return Workload(n, [*uniform(random, -1, 1, (2, n)), zeros(1)], tolerance=1e-3)


@workload
def histogram(random, n=4 * MILLION):
    return Workload(n, [-4.0, 32.0, random.standard_normal(n, np.float32), zeros(256, np.int32)])


@workload
def n_body(random, n=4096):
    position, mass = uniform(random, -1, 1, (3, n)), uniform(random, 0.5, 1, n)
    return Workload(n, [position, mass, zeros((3, n))], tolerance=1e-4)
