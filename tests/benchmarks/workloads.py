"""The data for each kernel. It is seeded, so every library's process gets the same."""

from dataclasses import dataclass

import numpy as np

MILLION = 1_000_000
WORKLOADS = {}
VECTOR_WORKLOADS = []  # the names of those whose kernels are in vector_kernels.py
STYLE_WORKLOADS = []  # and in style_kernels.py

# Those whose backward pass is timed, by what it does. Warp's gradient is wrong for the last.
ELEMENTWISE = ["saxpy", "black_scholes", "haversine", "dot", "rigid_bodies", "svd"]
SCATTERING = ["wave_2d", "heat_3d", "bilinear", "n_body", "gravity", "springs"]
SCATTERING += ["blur_rgb", "spmv", "matvec"]
IN_PLACE = ["particles", "structs"]
DIFFERENTIABLE = ELEMENTWISE + SCATTERING + IN_PLACE
COMPUTE_BOUND = ["mandelbrot", "black_scholes", "haversine", "n_body", "gravity", "svd"]
COMPUTE_BOUND += ["monte_carlo", "collatz"]
OVERWRITES = (200, 10_000)  # launches, and the elements that each overwrites
TRIPS = MILLION


@dataclass
class Workload:
    dim: int | tuple[int, ...]
    arguments: list  # ending with the results that libraries must agree on
    tolerance: float = 1e-5  # of the result's largest magnitude
    outliers: float = 0.0  # the share of elements that may differ by more
    results: int = 1

    def seeds(self):
        """A gradient for each result."""
        random = np.random.default_rng(1)
        return [seed_for(x, random) for x in self.arguments[-self.results :]]


@dataclass
class Typed:
    """An array whose elements are not scalars."""

    element: str  # the name of a type of the library, or of a struct beside the kernel
    data: np.ndarray


def data_of(argument):
    return argument.data if isinstance(argument, Typed) else argument


def scalars_of(array):
    """The one struct holds only floats."""
    return (array.view("f4") if array.dtype.names else array).ravel()


def has_gradient(argument):
    data = data_of(argument)
    return isinstance(data, np.ndarray) and scalars_of(data).dtype.kind == "f"


def seed_for(argument, random):
    seed = np.empty_like(data_of(argument))
    scalars_of(seed)[:] = random.uniform(0.5, 1, scalars_of(seed).size)
    return Typed(argument.element, seed) if isinstance(argument, Typed) else seed


def workload(make):
    WORKLOADS[make.__name__] = lambda: make(np.random.default_rng(0))
    return make


def vector_workload(make):
    VECTOR_WORKLOADS.append(make.__name__)
    return workload(make)


def style_workload(make):
    STYLE_WORKLOADS.append(make.__name__)
    return workload(make)


def module_of(name):
    """Where the kernel is. A rival's version is in the module of that name in its folder."""
    if name in STYLE_WORKLOADS:
        return "style_kernels"
    return "vector_kernels" if name in VECTOR_WORKLOADS else "kernels"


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


@vector_workload
def gravity(random, n=4096):
    position, mass = Typed("vec3", uniform(random, -1, 1, (n, 3))), uniform(random, 0.5, 1, n)
    return Workload(n, [position, mass, Typed("vec3", zeros((n, 3)))], tolerance=1e-4)


@vector_workload
def rigid_bodies(random, n=100_000):
    shape = uniform(random, -0.5, 0.5, (n, 3, 3))
    inertia = shape @ shape.transpose(0, 2, 1) + np.eye(3, dtype=np.float32)
    turns = random.standard_normal((n, 4), np.float32)
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    torque, *motion = (Typed("vec3", x) for x in uniform(random, -1, 1, (4, n, 3)))
    state = [Typed("quat", turns), *motion]
    after = [Typed(x.element, np.zeros_like(x.data)) for x in state]
    return Workload(n, [0.01, Typed("mat33", inertia), torque, *state, *after], results=4)


@vector_workload
def springs(random, side=400):
    """A cloth, in which each point is tied to its eight neighbours."""
    grid = np.arange(side * side, dtype=np.int32).reshape(side, side)
    here, right, down, across = grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]
    ends = np.stack([here, right, here, down, here, across, right, down], axis=-1).reshape(-1, 2)
    flat = np.stack([grid % side, grid // side, 0 * grid], axis=-1).reshape(-1, 3)
    rest = np.linalg.norm(flat[ends[:, 0]] - flat[ends[:, 1]], axis=1).astype(np.float32)
    position = flat.astype(np.float32) + uniform(random, -0.2, 0.2, flat.shape)
    points = position, uniform(random, -1, 1, flat.shape), zeros(flat.shape)
    arrays = [Typed("vec2i", ends), rest, *(Typed("vec3", x) for x in points)]
    return Workload(len(ends), [100.0, 0.5, *arrays])


@vector_workload
def svd(random, n=50_000):
    deformation = np.eye(3, dtype=np.float32) + uniform(random, -0.3, 0.3, (n, 3, 3))
    matrices = Typed("mat33", deformation), Typed("mat33", zeros((n, 3, 3)))
    # Warp stops after a fixed number of sweeps.
    return Workload(n, [0.1, *matrices], tolerance=1e-4, outliers=0.01)


@vector_workload
def structs(random, n=500_000):
    fields = [("position", "f4", 3), ("velocity", "f4", 3), ("mass", "f4"), ("age", "f4")]
    particles = zeros(n, fields)
    particles["position"] = uniform(random, 0, 10, (n, 3))
    particles["velocity"] = uniform(random, -5, 5, (n, 3))
    particles["mass"] = uniform(random, 0.5, 2, n)
    return Workload(n, [0.001, Typed("Particle", particles)], outliers=1e-5)


@vector_workload
def monte_carlo(random, n=20_000, steps=64):
    return Workload(n, [42, steps, -0.0005, 0.04, 1.0, zeros(n)], tolerance=1e-4)


@style_workload
def blur_rgb(random, shape=(720, 1280, 3)):
    return Workload(shape, [uniform(random, 0, 1, shape), zeros(shape)])


@style_workload
def spmv(random, n=100_000, band=2000):
    """Rows of 5 to 27 entries near the diagonal, as an unstructured mesh gives."""
    counts = random.integers(5, 28, n)
    rows = np.repeat(np.arange(n), counts)
    columns = (rows + random.integers(-band, band, rows.size)) % n
    columns = (np.sort(rows * n + columns) % n).astype(np.int32)
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    values, x = random.uniform(-1, 1, rows.size), random.uniform(-1, 1, n)
    return Workload(n, [offsets, columns, values, x, zeros(n, np.float64)], tolerance=1e-12)


@style_workload
def sobel(random, shape=(1080, 1920)):
    image = random.integers(96, 160, shape, np.uint8)
    return Workload(shape, [image, zeros(shape, np.uint8)], tolerance=0)


@style_workload
def matvec(random, rows=64, columns=50_000):
    matrix, x = uniform(random, -1, 1, (rows, columns)), uniform(random, -1, 1, columns)
    return Workload(rows, [matrix, x, zeros(rows)], tolerance=1e-4)


@style_workload
def collatz(random, n=100_000):
    # No path from these passes 2**31.
    return Workload(n, [random.permutation(n).astype(np.int32) + 1, zeros(n, np.int32)], 0)
