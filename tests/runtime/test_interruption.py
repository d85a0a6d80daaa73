"""Signals and faults end a launch that would never end, and the process carries on."""

import pytest

# Each case runs in a process of its own, where a failure to stop is a timeout and not a hung suite.
PRELUDE = """
    import os
    import signal
    import sys
    import threading
    import time

    import numpy as np
    import kernpkg as kp

    @kp.kernel
    def endless(state: kp.array[int], first: int):
        i = kp.tid()
        state[0] = 1
        x = 1
        while i >= first and x != 0:
            x = x * 3  # always odd
        state[1] = x

    @kp.kernel
    def vast(state: kp.array[int]):
        i, j = kp.tid()
        state[0] = 1

    @kp.kernel
    def slow_stencil(state: kp.array[int], a: kp.array[float]):
        i, j = kp.tid()
        state[0] = 1
        a[i] += float(j)
        a[i - 1] += float(j)

    @kp.kernel
    def iota(out: kp.array[int]):
        out[kp.tid()] = kp.tid()

    def check_launches_work():
        out = np.zeros(1_000_000, np.int32)
        kp.launch(iota, dim=len(out), inputs=[out])
        assert (out == np.arange(len(out))).all()

    def interrupt(kernel, dim, *arguments, expected=KeyboardInterrupt):
        state = np.zeros(2, np.int32)

        def send_once_running():
            while not state[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        sender = threading.Thread(target=send_once_running)
        sender.start()
        try:
            kp.launch(kernel, dim=dim, inputs=[state, *arguments])
        except expected:
            print("interrupted")
        sender.join()
        check_launches_work()

    signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.parametrize(
    "call",
    [
        "interrupt(endless, 1, 0)",
        "interrupt(endless, 100_000, 0)",
        "interrupt(endless, 100_000, 60_000)",
        "interrupt(endless, 100_000, 99_999)",
        "interrupt(vast, (2**30, 2**30))",
        "interrupt(slow_stencil, (2**20, 2**30), np.zeros(2**20, np.float32))",
        "kp.config.cpu_max_num_threads = 1; interrupt(vast, (2**30, 2**30))",
        "kp.config.cpu_simd_width = 1; interrupt(endless, 100, 0)",
    ],
)
def test_ctrl_c_ends_a_launch(run_script, call):
    assert run_script(f"{PRELUDE}\n    {call}").stdout == "interrupted\n"


def test_ctrl_c_works_again_after_a_long_pause_and_after_fork(run_script):
    script = """
    interrupt(endless, 1, 0)
    time.sleep(1.3)  # the ticker parks
    interrupt(endless, 1, 0)
    sys.stdout.flush()
    if os.fork():
        assert os.wait()[1] == 0
    else:
        signal.alarm(60)
        interrupt(endless, 1, 0)
    """
    assert run_script(PRELUDE + script).stdout == "interrupted\n" * 3


def test_a_handler_may_launch_and_raise_its_own_exception(run_script):
    script = """
    def handler(*_):
        check_launches_work()
        raise LookupError

    signal.signal(signal.SIGINT, handler)
    interrupt(endless, 100_000, 0, expected=LookupError)
    """
    assert run_script(PRELUDE + script).stdout == "interrupted\n"


def test_a_handler_that_returns_lets_the_launch_go_on(run_script):
    script = """
    calls = []

    def handler(*_):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()

    signal.signal(signal.SIGINT, handler)
    interrupt(endless, 100_000, 0)
    print(len(calls))
    """
    assert run_script(PRELUDE + script).stdout == "interrupted\n3\n"


def test_a_fault_ends_the_endless_loops_of_other_workers(run_script):
    script = """
    kp.config.cpu_simd_width = 1

    @kp.kernel
    def first_faults(state: kp.array[int], trips: int):
        i = kp.tid()
        x = 1
        step = 0
        while x != 0 and (i > 0 or step < trips):
            x = x * 3
            step += 1
        state[2] = x

    try:
        kp.launch(first_faults, dim=1000, inputs=[np.zeros(2, np.int32), 20_000_000])
    except IndexError as error:
        print(error)
    check_launches_work()
    """
    message = "index 2 is out of range for axis 0 of an array with shape (2,)"
    assert message in run_script(PRELUDE + script).stdout


def test_an_endless_printer_shows_whole_lines_and_ends_when_writing_fails(run_script):
    script = """
    @kp.kernel
    def chatter():
        while True:
            kp.printf("thread %05d says hello\\n", kp.tid())

    class Closing:
        size = 0

        def write(self, text):
            assert {len(line) for line in text.splitlines(keepends=True)} == {24}
            self.size += len(text)
            if self.size > 3_000_000:
                raise BrokenPipeError

        def flush(self):
            pass

    sys.stdout = Closing()
    try:
        kp.launch(chatter, dim=10_000)
    except BrokenPipeError:
        print("stopped", file=sys.__stdout__)
    check_launches_work()
    """
    assert run_script(PRELUDE + script).stdout == "stopped\n"
