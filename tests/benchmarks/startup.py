"""Times the import of a library and the first launch of a 20-line kernel, with NumPy loaded.

Usage: startup.py OUTPUT, with KERNEL_LIB set. The kernel is alone here because Warp compiles a
whole module at once.
"""

# Warp needs float(0.0) for a variable that a loop changes.
# ruff: noqa: UP018

import importlib
import math
import os
import pickle
import sys
import time

import numpy as np

LIBRARY = os.environ["KERNEL_LIB"]


def launch_kernel(kp, angles, out):
    @kp.kernel
    def projectile(angles: kp.array[float], speed: float, steps: int, out: kp.array[float]):
        i = kp.tid()
        dt = 0.01
        x = float(0.0)
        y = float(1.0)
        vx = speed * kp.cos(angles[i])
        vy = speed * kp.sin(angles[i])
        bounces = int(0)
        for _step in range(steps):
            drag = 0.02 * kp.sqrt(vx * vx + vy * vy) * kp.exp(-0.001 * y)
            vx -= drag * vx * dt
            vy -= (drag * vy + 9.81) * dt
            x += vx * dt
            y += vy * dt
            if y < 0.0:
                y = -y
                vy = -0.6 * vy
                bounces += 1
                if bounces == 3:
                    break
        out[i] = x

    kp.launch(projectile, dim=angles.size, inputs=[angles, 20.0, 500, out], device="cpu")


def call_numba(numba, angles, out):
    projectile = numba.njit(parallel=True, error_model="numpy", cache=True)(numba_projectile)
    projectile(angles, np.float32(20), 500, out)


def numba_projectile(angles, speed, steps, out):
    for i in library.prange(angles.size):
        dt, x, y = np.float32(0.01), np.float32(0), np.float32(1)
        vx, vy, bounces = speed * math.cos(angles[i]), speed * math.sin(angles[i]), 0
        for _step in range(steps):
            density = math.exp(np.float32(-0.001) * y)
            drag = np.float32(0.02) * math.sqrt(vx * vx + vy * vy) * density
            vx -= drag * vx * dt
            vy -= (drag * vy + np.float32(9.81)) * dt
            x += vx * dt
            y += vy * dt
            if y < 0:
                y, vy, bounces = -y, np.float32(-0.6) * vy, bounces + 1
                if bounces == 3:
                    break
        out[i] = x


if __name__ == "__main__":
    angles, out = np.linspace(0.1, 1.4, 64, dtype=np.float32), np.zeros(64, np.float32)
    started = time.perf_counter()
    library = importlib.import_module(LIBRARY)
    imported = time.perf_counter()
    (call_numba if LIBRARY == "numba" else launch_kernel)(library, angles, out)
    figures = {"import": imported - started, "launch": time.perf_counter() - imported}
    with open(sys.argv[1], "wb") as output:
        pickle.dump(figures | {"result": out}, output)
