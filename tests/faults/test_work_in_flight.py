"""The interpreter ends, or forks, while other threads are in the middle of something."""

import pytest

BUSY = """
    import ctypes
    import os
    import sys
    import threading

    # Exit handlers run last to first, so other threads get this long among destroyed statics.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(300_000), None)

    import kernpkg as kp

    device = sys.argv[1]
    kp.config.cache_kernels = False
    started = threading.Semaphore(0)

    @kp.kernel
    def square(x: kp.array[float], y: kp.array[float]):
        y[kp.tid()] = x[kp.tid()] * x[kp.tid()]

    def pair():
        return [kp.full(64, 3.0, device=device, requires_grad=True) for _ in range(2)]

    def compiling():
        @kp.kernel
        def long(x: kp.array[float]):
            for k in range(30):
                x[kp.tid()] += kp.sin(x[kp.static(k)])

        started.release()
        long._load(device) if device == "cpu" else long._cuda_image(90)

    def differentiating():
        x, y = pair()
        with kp.Tape() as tape:
            kp.launch(square, dim=64, inputs=[x, y])
        tape.backward(grads={y: x})
        assert (x.grad.numpy() == 18).all()
        started.release()

    def wait():
        started.release()
        threading.Event().wait()

    def capturing():
        x, y = pair()
        with kp.Tape(), kp.ScopedCapture(device, force_module_load=False):
            kp.launch(square, dim=64, inputs=[x, y])
            wait()

    def recording():
        with kp.Tape():
            wait()

    def going_back():
        x, y = pair()
        with kp.Tape() as tape:
            tape.record_func(wait, [x])
            kp.launch(square, dim=64, inputs=[x, y])
        tape.backward(grads={y: x})

    def keep(doing):
        while True:
            doing()

    def start(*work):
        for doing in work:
            threading.Thread(target=keep, args=[doing], daemon=True).start()
            started.acquire()
        threading.Event().wait(0.2)
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("os._exit(4)", 4)]
)
def test_exit(run_script, device, ending, status):
    script = f"""
    kp.launch(square, dim=64, inputs=pair())  # on CUDA, it stays queued
    start(recording, capturing, compiling, compiling)
    if device == "cpu":
        start(going_back, differentiating)
    {ending}
    """
    done = run_script(BUSY + script, device, check=False)
    assert (done.returncode, done.stderr) == (status, "")


def test_a_child_inherits_no_tape_from_the_threads_that_it_lacks(run_script):
    script = """
    def fill_the_stack(depth=150):
        return depth and sum(map(fill_the_stack, [depth - 1])) or differentiating() or 1

    start(recording, going_back, capturing)
    if not (child := os.fork()):
        barrier = threading.Barrier(3)  # so that each has the identifier and stack of a lost one
        for _ in range(3):
            threading.Thread(target=lambda: (barrier.wait(), fill_the_stack())).start()
    else:
        print(os.waitpid(child, 0)[1])
    """
    done = run_script(BUSY + script, "cpu", env={"PYTHONWARNINGS": "ignore"})
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_a_new_thread_inherits_no_tape_from_a_dead_one(run_script):
    script = """
    tape = kp.Tape()
    for work in tape.__enter__, differentiating, lambda: kp.launch(square, 64, pair()):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        threading.Event().wait(0.05)  # until its identifier is free
    print(tape.launches)
    """
    done = run_script(BUSY + script, "cpu")
    assert (done.stdout, done.stderr) == ("[]\n", "")
