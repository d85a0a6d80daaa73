"""The least time of many calls, since other work on the machine only ever adds to it."""

import timeit

import numpy as np
from workloads import scalars_of

SECONDS_PER_FIGURE = 0.12
LEAST_CALLS = 3


def best_seconds(call, reset="pass", batch=1, seconds=SECONDS_PER_FIGURE):
    """`reset` runs before each batch, and is not timed."""
    timer, times = timeit.Timer(call, reset), []
    deadline = timeit.default_timer() + seconds
    while len(times) < LEAST_CALLS or timeit.default_timer() < deadline:
        times.append(timer.timeit(batch))
    return min(times) / batch


def time_kernel(call, read, reset=lambda: None, seconds=SECONDS_PER_FIGURE):
    """The time of a call, and the arrays that `read` gives after the first."""
    reset()
    call()
    arrays = [np.array(scalars_of(x)) for x in read()]
    return {"arrays": arrays, "seconds": best_seconds(call, reset, seconds=seconds)}
