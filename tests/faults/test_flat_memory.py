"""What a program drops is freed: see churn.py."""

import json

import pytest

WAYS = ["closure", "debugged", "text", "file", "generic", "mapped", "adjoint", "cuda"]


@pytest.mark.unsanitized("measures the heap")
def test_kernels_that_come_and_go(request, run_python, standin):
    count = 10_000 if request.config.option.every_fault else 160
    growth = json.loads(run_python("-m", "faults.churn", count, *WAYS, timeout=3600).stdout)
    print(growth)
    # One way that kept its kernels, or only their source, would exceed these.
    allowed = {"resident bytes": 2**23, "heap bytes": 2**17, "Python blocks": 120, "mappings": 4}
    allowed["heap bytes"] += 1024 * count // len(WAYS)  # the stand-in frees no handle
    assert {name: each for name, each in growth.items() if each > allowed.get(name, 0)} == {}


@pytest.mark.parametrize(
    "link",
    [
        "kp.array(np.asarray(last), copy=False)",
        "kp.array(ptr=last.ptr, shape=3, dtype=float, deleter=lambda *_, kept=last: None)",
        "kp.array(np.ones(3, np.float32), grad=last)",
    ],
    ids=["numpy", "deleter", "gradient"],
)
def test_a_long_chain_of_arrays_is_freed(run_script, link):
    script = f"""
    import threading
    import weakref

    import numpy as np
    import kernpkg as kp

    def build_and_drop():
        memory = np.ones(3, np.float32)
        last = kp.array(memory, copy=False)
        memory = weakref.ref(memory)
        for _ in range(20_000):
            last = {link}
        print(last.list())
        del last
        print(memory())

    threading.stack_size(256 << 10)
    threading.Thread(target=build_and_drop).start()
    """
    assert run_script(script).stdout == "[1.0, 1.0, 1.0]\nNone\n"
