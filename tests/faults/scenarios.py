"""Programs to fail in. Each defines its own kernels, and checks its own results.

`attempt(action)` calls an action that may fail, and if it does, calls it once more in peace. So the
objects of earlier actions must have come through, and no action may depend on how often it ran.
"""

import contextlib
import io
from typing import Any

import numpy as np

import kernpkg as kp

RAMP = np.arange(24, dtype=np.float32)


@kp.struct
class Line:
    slope: float
    offsets: kp.array[float]


def launch(attempt, device):
    scale = 3.0

    def define():
        @kp.func
        def stretch(v: kp.vec2):
            return kp.dot(v, kp.vec2(scale, kp.static(scale - 2.0)))

        @kp.kernel
        def draw(line: Line, x: kp.array[float], y: kp.array[float]):
            i = kp.tid()
            y[i] = stretch(kp.vec2(x[i] * line.slope, line.offsets[i]))

        return draw

    def make_line():
        line = Line()
        line.slope, line.offsets = 2.0, x
        return line

    draw = attempt(define)
    x = attempt(lambda: kp.array(RAMP, device=device))
    y = attempt(lambda: kp.zeros(len(RAMP), dtype=float, device=device))
    line = attempt(make_line)
    attempt(lambda: kp.launch(draw, dim=len(RAMP), inputs=[line, x], outputs=[y]))
    assert (attempt(y.numpy) == 7 * RAMP).all()


def report(attempt, device):
    """A generic kernel that prints, faults and is given the wrong arguments."""

    def define():
        @kp.kernel
        def show(x: kp.array[Any], index: int):
            for _ in range(100):  # past the size that a buffer starts with
                kp.printf("%90.1f\n", x[index])

        return show

    def run(*inputs):
        printed = io.BytesIO()
        with contextlib.redirect_stdout(io.TextIOWrapper(printed)):
            try:
                kp.launch(show, dim=1, inputs=inputs)
                kp.synchronize_device(device)
            except (IndexError, TypeError) as error:
                return str(error)
            return printed.getvalue().decode()

    show = attempt(define)
    x = attempt(lambda: kp.array(RAMP, device=device))
    assert attempt(lambda: run(x, 5)).endswith(f"{5:90.1f}\n" * 100)
    assert "index 99 is out of range" in attempt(lambda: run(x, 99))
    assert "parameter `index`" in attempt(lambda: run(x, "five"))


def reduce(attempt, device):
    """Large enough for workers, and for buffers of their own."""

    def define():
        @kp.kernel
        def histogram(bins: kp.array[int], trips: int):
            for k in range(trips):
                bins[(kp.tid() + k) % 8] += 1

        return histogram

    def run():
        bins.zero_()
        kp.launch(histogram, dim=threads, inputs=[bins, 4])

    threads = 80_000 if device == "cpu" else 80
    histogram = attempt(define)
    bins = attempt(lambda: kp.empty(8, dtype=int, device=device))
    attempt(run)
    assert (attempt(bins.numpy) == threads // 2).all()


def tape(attempt, device):
    """The tape must save what `square` overwrites, and put it back."""

    def define():
        @kp.kernel
        def square(x: kp.array[float]):
            i = kp.tid()
            x[i] = x[i] * x[i]

        return square

    def record():
        x = kp.array(RAMP, device=device, requires_grad=True)
        with kp.Tape() as tape:
            y = kp.clone(x)
            for _ in range(2):
                kp.launch(square, dim=len(y), inputs=[y])
        return tape, x, y

    def backward():
        tape.zero()
        tape.backward(grads={y: kp.ones_like(y, requires_grad=False)})

    square = attempt(define)
    tape, x, y = attempt(record)
    attempt(backward)
    assert (attempt(x.grad.numpy) == 4 * RAMP**3).all()
    assert (attempt(y.numpy) == RAMP**4).all()


def graph(attempt, device):
    def define():
        @kp.kernel
        def count_down(left: kp.array[int], x: kp.array[float]):
            left[0] -= 1
            x[0] += 1.0

        return count_down

    def capture():
        with kp.ScopedCapture(device, force_module_load=False) as scope:
            left.fill_(3)
            kp.copy(y, kp.clone(x))
            kp.capture_while(left, lambda: kp.launch(count_down, dim=1, inputs=[left, y]))
        return scope.graph

    count_down = attempt(define)
    left = attempt(lambda: kp.zeros(1, dtype=int, device=device))
    x = attempt(lambda: kp.array(RAMP, device=device))
    y = attempt(lambda: kp.empty_like(x))
    graph = attempt(capture)
    attempt(lambda: kp.capture_launch(graph))
    assert attempt(y.numpy).tolist() == [3, *RAMP[1:]]


def arrays(attempt, device):
    def sort():
        keys[:24].assign(-RAMP)
        values[:24].assign(np.arange(24))
        kp.utils.radix_sort_pairs(keys, values, 24)

    x = attempt(lambda: kp.array(RAMP.reshape(4, 6), device=device))
    turned = attempt(lambda: x.transpose().contiguous())
    assert (attempt(turned.numpy) == RAMP.reshape(4, 6).T).all()
    total = attempt(lambda: x + x)
    assert (attempt(lambda: kp.from_dlpack(total).numpy()).ravel() == 2 * RAMP).all()
    pairs = attempt(lambda: kp.full(3, kp.vec2(1, 2), device=device))
    assert attempt(lambda: pairs.to("cpu").numpy()).tolist() == [[1, 2]] * 3
    lines = attempt(lambda: kp.zeros(2, dtype=Line, device=device))
    # Not .numpy(): NumPy crashes when it lacks memory for a dtype with fields.
    assert [line.slope for line in attempt(lines.list)] == [0, 0]
    keys = attempt(lambda: kp.zeros(48, dtype=float, device=device))
    values = attempt(lambda: kp.zeros(48, dtype=int, device=device))
    attempt(sort)
    assert attempt(values.numpy)[:24].tolist() == list(range(23, -1, -1))
    sums = attempt(lambda: kp.empty(24, dtype=float, device=device))
    attempt(lambda: kp.utils.array_scan(x.flatten(), sums))
    assert (attempt(sums.numpy) == RAMP.cumsum()).all()


class Foreign:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def streams(attempt, device):
    """Only for CUDA, with two devices."""

    def relay():
        kp.copy(x, pinned, stream=first)
        first.record_event(start)
        second.wait_event(start)
        with kp.ScopedStream(second):
            kp.copy(y, Foreign(x[::2]))
        second.record_event(end)
        kp.synchronize_event(end)
        return kp.get_event_elapsed_time(start, end)

    first, second = (attempt(lambda: kp.Stream(device)) for _ in range(2))
    start, end = (attempt(lambda: kp.Event(device, enable_timing=True)) for _ in range(2))
    pinned = attempt(lambda: kp.array(RAMP, device="cpu", pinned=True))
    x = attempt(lambda: kp.empty(24, dtype=float, device=device))
    y = attempt(lambda: kp.empty(12, dtype=float, device=device))
    assert attempt(relay) >= 0
    far = attempt(lambda: y.to("cuda:1"))
    assert (attempt(far.numpy) == RAMP[::2]).all()
    assert attempt(lambda: kp.get_stream(device)) not in (first, second)


ON_EVERY_DEVICE = [launch, report, reduce, tape, graph, arrays]
