"""A process that is killed as it writes the cache, or finds the disk full, harms no later one."""

import pytest

pytestmark = pytest.mark.unsanitized("preloads an allocator, beside which ASan cannot start")

SCRIPT = """
    import itertools
    import os
    import shutil
    import sys
    from pathlib import Path

    import numpy as np
    import kernpkg as kp
    from faults import shim

    @kp.kernel
    def fill(out: kp.array[int]):
        out[kp.tid()] = 3 * kp.tid()

    def launch():
        fill.module.unload()
        out = np.zeros(40, np.int32)
        kp.launch(fill, dim=len(out), inputs=[out])
        assert (out == 3 * np.arange(40)).all()

    def launch_in_child(nth):
        if not (child := os.fork()):
            calls.plan(shim.FILES, nth, getattr(shim, sys.argv[1]))
            calls.armed.value = 1
            launch()
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def files():
        return {path.name: path.read_bytes() for path in cache.glob("*")}

    cache, calls = Path("cache").resolve(), shim.Shim()
    kp.config.kernel_cache_dir = str(cache)
    kp.config.kernel_cache_max_bytes = 2**20  # so low that every write is followed by a trim
    calls.plan(shim.FILES, 0)
    calls.armed.value = 1
    launch()
    calls.armed.value = 0
    intact, sizes = files(), set()
    for nth in range(1, calls.call_count() + 1):
        shutil.rmtree(cache)
        assert launch_in_child(nth) == (-9 if sys.argv[1] == "KILL" else 0), nth
        assert len(files()) <= 1, (nth, list(files()))
        sizes |= {len(data) for name, data in files().items() if name not in intact}
        launch()
        assert files() == intact, (nth, list(files()))
    print(len(sizes))
"""


# The sizes of what is left behind: nothing written, a part, and all but the rename.
@pytest.mark.parametrize(("effect", "leftovers"), [("KILL", 3), ("FAIL", 0)])
def test_at_each_system_call(run_script, preloading, effect, leftovers):
    assert int(run_script(SCRIPT, effect, env=preloading).stdout) == leftovers
