"""Measures how a tape's memory grows. Usage: measure_tapes.py OUTPUT KIND:SCALE"""

import pickle
import sys
from pathlib import Path

import numpy as np
from gradient_kernels import decay, square_window
from measure_launches import peak_growth
from workloads import OVERWRITES, TRIPS

import kernpkg as kp


def overwrites(launches, window, length=25_000_000):
    state = kp.ones(length, dtype=float, requires_grad=True, device="cpu")
    state.grad.fill_(1.0)

    def differentiate(launches):
        with kp.Tape() as tape:
            for k in range(launches):
                kp.launch(square_window, window, [k * window, state], device="cpu")
        tape.backward()

    differentiate(1)
    growth = peak_growth(lambda: differentiate(launches))
    assert (state.grad.numpy()[window : launches * window] == 2).all()
    return growth


def long_loop(trips, threads=16):
    x, out = (kp.ones(threads, dtype=kp.float64, requires_grad=True, device="cpu") for _ in "xo")

    def differentiate(trips):
        x.grad.zero_()
        with kp.Tape() as tape:
            kp.launch(decay, threads, [trips, x, out], device="cpu")
        tape.backward(grads={out: kp.ones_like(out)})

    differentiate(1)
    growth = peak_growth(lambda: differentiate(trips))
    assert np.allclose(x.grad.numpy() * (1 + trips) ** 2, 1)
    return growth


def measure(kind, scale):
    if kind == "overwrites":
        return overwrites(OVERWRITES[0] * int(scale), OVERWRITES[1])
    return long_loop(TRIPS * int(scale))


if __name__ == "__main__":
    output, name = sys.argv[1:]
    Path(output).write_bytes(pickle.dumps(measure(*name.split(":"))))
