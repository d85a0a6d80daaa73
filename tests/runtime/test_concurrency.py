"""Compiling and launching from several Python threads at once, and on both sides of a fork."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernpkg as kp


def scale_kernel(factor):
    @kp.kernel
    def scale(x: kp.array[int]):
        i = kp.tid()
        x[i] = i * factor

    return scale


def check(kernel, factor, size):
    x = np.zeros(size, np.int32)
    kp.launch(kernel, dim=size, inputs=[x])
    np.testing.assert_array_equal(x, np.arange(size) * factor)


def together(count, work):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        work(number)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(run, range(count)))


@pytest.mark.parametrize("cached", [False, True])
def test_threads_compile_kernels_of_their_own(cached):
    kp.config.cache_kernels = cached

    def work(number):
        for factor in range(number, number + 5):  # neighbours race for the same entries
            check(scale_kernel(factor), factor, 1000)

    together(6, work)


def test_threads_race_to_compile_and_launch_one_kernel():
    kernel = scale_kernel(77)

    def work(number):
        for size in [1, 300_000 + number, 50] * 10:
            check(kernel, 77, size)

    together(6, work)


def test_a_fault_stops_only_its_own_launch():
    @kp.kernel
    def walk(x: kp.array[int], steps: int):
        i = kp.tid()
        total = 0
        for step in range(steps):
            total += step % 3
        x[i] = total

    def work(number):
        x = np.zeros(2000, np.int32)
        for _ in range(20):
            if number == 0:
                with pytest.raises(IndexError, match="index 2000 is out of range"):
                    kp.launch(walk, dim=2001, inputs=[x, 3])
            else:
                x[:] = 0
                kp.launch(walk, dim=2000, inputs=[x, 3000])
                assert (x == 3000).all()

    together(3, work)


FORKING = """
    import itertools
    import os
    import signal
    import threading

    import numpy as np
    import kernpkg as kp

    kp.config.cache_kernels = False

    def make(factor):
        @kp.kernel
        def scale(x: kp.array[int], trips: int):
            i = kp.tid()
            for _ in range(trips):
                x[i] = i * factor
        return scale

    def check(kernel, factor):
        x = np.zeros(500_000, np.int32)
        kp.launch(kernel, dim=len(x), inputs=[x, 2])
        assert (x == np.arange(len(x)) * factor).all()

    def check_in_child(kernel, generations):
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            return
        status = 1
        try:
            signal.alarm(60)
            check(kernel, 3)
            check(make(4), 4)
            if generations > 1:
                check_in_child(kernel, generations - 1)
            status = 0
        finally:
            os._exit(status)

    warm = make(3)
    check(warm, 3)
"""


def test_children_and_grandchildren_compile_and_launch(run_script):
    script = """
    check_in_child(warm, generations=2)
    check(warm, 3)
    print("done")
    """
    assert run_script(FORKING + script).stdout == "done\n"


def test_fork_while_other_threads_compile_and_launch(run_script):
    script = """
    finished = threading.Event()

    def churn(compiles):
        for factor in itertools.takewhile(lambda _: not finished.is_set(), itertools.count(5)):
            check(make(factor), factor) if compiles else check(warm, 3)

    threads = [threading.Thread(target=churn, args=[c], daemon=True) for c in (True, True, False)]
    for thread in threads:
        thread.start()
    for _ in range(12):
        check_in_child(warm, generations=1)
    assert all(thread.is_alive() for thread in threads)
    finished.set()
    for thread in threads:
        thread.join()
    print("done")
    """
    assert run_script(FORKING + script).stdout == "done\n"


@kp.kernel
def add_to_own(where: kp.array[int], bins: kp.array[int]):
    bins[kp.tid()] += 1


@kp.kernel
def add_to_any(where: kp.array[int], bins: kp.array[int]):
    bins[where[kp.tid()]] += 1


@kp.kernel
def add_and_look(where: kp.array[int], bins: kp.array[int]):
    if kp.atomic_add(bins, where[kp.tid()], 1) < 0:
        print("wrapped")


@pytest.mark.parametrize(
    "kernels",
    [(add_to_own, add_to_own), (add_to_any, add_to_any), (add_to_own, add_to_any, add_and_look)],
    ids=["own", "buffer", "mixed"],
)
def test_launches_that_share_an_array_lose_no_update(kernels):
    size, rounds = 20_000, 1500
    where, bins = np.arange(size, dtype=np.int32), np.zeros(size, np.int32)

    def work(number):
        for _ in range(rounds):
            kp.launch(kernels[number], dim=size, inputs=[where, bins])

    together(len(kernels), work)
    np.testing.assert_array_equal(bins, rounds * len(kernels))


ENDLESS = """
    import os
    import signal
    import sys
    import threading
    import time

    import numpy as np
    import kernpkg as kp

    @kp.kernel
    def count(where: kp.array[int], bins: kp.array[kp.int64], trips: kp.int64):
        trip = kp.int64(0)
        while trip < trips:
            bins[where[kp.tid()]] += kp.int64(1)
            trip += kp.int64(1)

    where = np.zeros(4096, np.int32)
    busy, spare = np.zeros(4, np.int64), np.zeros(4, np.int64)

    def launch(bins, trips):
        kp.launch(count, dim=len(where), inputs=[where, bins, trips])

    def start_endless_launch():
        threading.Thread(target=launch, args=[busy, 2**62], daemon=True).start()
        while not busy[0]:
            time.sleep(0.001)

    def soon(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)

    launch(spare, 0)
"""


def test_a_launch_waits_only_for_its_own_arrays_and_can_be_interrupted(run_script):
    script = """
    start_endless_launch()
    launch(spare, 1)
    soon(signal.default_int_handler)
    try:
        launch(busy, 1)
    except KeyboardInterrupt:
        print(spare[0])
    """
    assert run_script(ENDLESS + script).stdout == "4096\n"


def test_a_child_does_not_wait_for_a_launch_of_its_parent(run_script):
    script = """
    start_endless_launch()
    if os.fork() == 0:
        busy[:] = 0
        launch(busy, 1)
        print(busy[0], flush=True)
        os._exit(0)
    os.wait()
    """
    assert run_script(ENDLESS + script).stdout == "4096\n"


def test_a_signal_handler_cannot_update_the_array_of_the_launch_beneath_it(run_script):
    script = """
    soon(lambda *_: (launch(spare, 1), launch(busy, 1)))
    try:
        launch(busy, 2**62)
    except kp.ExecutionError as error:
        busy[:] = 0
        launch(busy, 1)
        print(spare[0], busy[0], error)
    """
    assert run_script(ENDLESS + script).stdout.startswith("4096 4096 this launch has interrupted")


def test_python_exits_cleanly_while_a_daemon_thread_launches(run_script):
    script = """
    class SlowExit:
        def __del__(self, sleep=time.sleep, write=os.write):
            sleep(0.5)
            write(1, b"done")

    @kp.kernel
    def chatter(bins: kp.array[kp.int64]):
        i, j = kp.tid()
        bins[0] = kp.int64(1)
        if j == 0:
            print(i)

    sys.stdout = open(os.devnull, "w")
    time.slow_exit = SlowExit()
    threading.Thread(target=kp.launch, args=[chatter, (2**30, 2**20), [busy]], daemon=True).start()
    while not busy[0]:
        time.sleep(0.001)
    """
    assert run_script(ENDLESS + script).stdout == "done"
