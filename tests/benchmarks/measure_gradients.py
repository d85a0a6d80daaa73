"""Times backward passes and measures a tape's memory. It is used as measure.py is."""

import importlib
import pickle
import sys
import time
from pathlib import Path

import numpy as np
from measure import LIBRARY, SECONDS_PER_FIGURE, best_seconds, for_kernels, peak_growth, prepare
from workloads import IN_PLACE, OVERWRITES, TRIPS, WORKLOADS, Typed, module_of

kp = importlib.import_module(LIBRARY)


def floats_of(values):
    return (values.view("f4") if values.dtype.names else values).ravel()


def seed_for(argument, random):
    data = argument.data if isinstance(argument, Typed) else argument
    seed = random.uniform(0.5, 1, floats_of(data).size).astype(floats_of(data).dtype)
    seed = seed.view(data.dtype).reshape(data.shape)
    return Typed(argument.element, seed) if isinstance(argument, Typed) else seed


def backward(name):
    """Seeding the results' gradients is not timed. Anything else that `backward` does is."""
    workload, random = WORKLOADS[name](), np.random.default_rng(1)
    kernels = importlib.import_module(module_of(name))
    values = [for_kernels(kernels, x) for x in workload.arguments]
    varying = [x for x in values if isinstance(x, kp.array) and x.dtype not in (kp.int32, kp.vec2i)]
    for array in varying:
        array.requires_grad = True
    results = workload.arguments[-workload.results :]
    seeds = [for_kernels(kernels, seed_for(x, random)) for x in results]
    with kp.Tape() as tape:
        kp.launch(getattr(kernels, name), dim=workload.dim, inputs=values, device="cpu")

    def timed():
        for array, seed in zip(values[-workload.results :], seeds, strict=True):
            kp.copy(array.grad, seed)
        start = time.perf_counter()
        tape.backward()
        return time.perf_counter() - start

    timed()
    figures = {"gradients": [floats_of(array.grad.numpy()).copy() for array in varying]}
    times = []
    while len(times) < 3 or sum(times) < SECONDS_PER_FIGURE:
        times.append(timed())
    if LIBRARY == "kernpkg":
        figures["forward"] = best_seconds(prepare(name, workload.dim, workload.arguments)[0])
    return figures | {"seconds": min(times)}


def overwrites(launches, window, length=25_000_000):
    from gradient_kernels import square_window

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
    from gradient_kernels import decay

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


def measure(name):
    kind, _, scale = name.partition(":")
    if kind == "overwrites":
        return overwrites(OVERWRITES[0] * int(scale), OVERWRITES[1])
    return long_loop(TRIPS * int(scale)) if kind == "trips" else backward(name)


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    names = [name for name in names if LIBRARY == "kernpkg" or name not in IN_PLACE]
    Path(output).write_bytes(pickle.dumps({name: measure(name) for name in names}))
