"""Kernels that between them reach most of the IR, for tests of the code and not its results."""

import kernpkg as kp


@kp.kernel
def axpy(a: float, x: kp.array[float], y: kp.array[float]):
    i = kp.tid()
    y[i] += a * x[i]


@kp.kernel
def stencil(u: kp.array2d[kp.float64], out: kp.array2d[kp.float64]):
    i, j = kp.tid()
    n = u.shape[1]
    out[i, n - 1 - j] = u[max(i - 1, 0), j] + u[i, (j + 1) % n] - kp.where(j > 0, u[i, j - 1], 0.1)


@kp.kernel
def escape(c: kp.array[float], limit: int, out: kp.array[kp.uint8], ended: kp.array[bool]):
    i = kp.tid()
    z = 0.0
    for k in range(limit):
        z = z * z + c[i]
        if abs(z) > 2.0:
            out[i] = kp.uint8(k)
            break
    else:
        ended[i] = True


@kp.kernel
def maths(x: kp.array[float], y: kp.array[kp.float64], n: kp.array[kp.uint64]):
    i = kp.tid()
    x[i] = kp.sin(x[i]) * kp.atan2(x[i], -0.0) % 1.5 + kp.round(x[i]) + kp.min(x[i], kp.nan)
    y[i] = kp.exp(y[i]) + kp.floor(y[i]) + kp.float64(n[i])
    n[i] = kp.uint64(x[i]) // n[i] + (n[i] >> kp.uint64(i))


@kp.kernel
def scatter(keys: kp.array[int], width: int, bins: kp.array[float], peak: kp.array[float]):
    i = kp.tid()
    bins[keys[i] // width] += 1.0
    kp.atomic_max(peak, 0, float(keys[i] % keys[0]))
    keys[keys[i]] = i


@kp.kernel
def spin_lock(lock: kp.array[int], total: kp.array[kp.int16]):
    while kp.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    total[0] += 1
    kp.atomic_exch(lock, 0, 0)


@kp.func
def series(row: kp.array[float], x: float):
    """Large enough to stay a call."""
    total = row[0]
    for k in range(16):
        total = kp.sqrt(total / x + float(k)) / kp.sqrt(x / total + 1.0) / (x + float(k))
    return total, total > 1.0


@kp.kernel
def calls(a: kp.array2d[float], out: kp.array[float]):
    i = kp.tid()
    first, is_large = series(a[i], out[i])
    if is_large:
        kp.printf('"%d"\\ %f\n', i, first)
        return
    out[i] = series(a[0], first)[0] + series(out, 2.0)[0]


NAMES = ("axpy", "stencil", "escape", "maths", "scatter", "spin_lock", "calls")
