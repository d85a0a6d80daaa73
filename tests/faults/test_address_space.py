"""Memory really runs out, so that LLVM's and NVRTC's own allocations would fail too."""

import pytest

pytestmark = pytest.mark.unsanitized("limits the address space")

PRELUDE = """
    import contextlib
    import ctypes
    import mmap
    import os
    import resource
    import sys
    from pathlib import Path

    import numpy as np
    import kernpkg as kp

    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p

    @contextlib.contextmanager
    def room_for(size):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (pages * mmap.PAGESIZE + size, usual[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, usual)

    def use_up_the_heap(smallest):
        for size in 2**16, 2**10, *range(512, 0, -16):
            while size >= smallest and malloc(size):
                pass

    def make_kernel():
        @kp.kernel
        def waves(x: kp.array[float]):
            for k in range(16):
                x[kp.tid()] += kp.sin(x[kp.static(k + 1)])

        return waves

    def launch(kernel):
        x = np.ones(17, np.float32)
        kp.launch(kernel, dim=1, inputs=[x])
        assert np.isclose(x[0], 1 + 16 * np.sin(1))
"""

SQUEEZE = """
    def build():
        if compiler in ("llvm_cuda", "nvrtc"):
            assert b".entry" in kernel._cuda_image(90, llvm=compiler == "llvm_cuda")
        else:
            launch(kernel)

    compiler = sys.argv[1]
    kp.config.cache_kernels = compiler == "cached"
    if compiler in ("cached", "nvrtc"):
        kernel = make_kernel()
        build()
    kernel = make_kernel()
    for step in range(100):
        with contextlib.suppress(MemoryError), room_for(int(2**16 * 1.5**step)):
            if step == 0:
                use_up_the_heap(2**10)
            build()
            print(step)
            break
"""


@pytest.mark.parametrize("compiler", ["llvm", "cached", "llvm_cuda", "nvrtc"])
def test_a_compile_raises_until_it_has_room(run_script, compiler):
    assert 0 < int(run_script(PRELUDE + SQUEEZE, compiler).stdout) < 22  # 320 MiB


def test_a_kernel_can_be_dropped_with_no_memory_left(run_script):
    script = """
    kernels = [make_kernel()]
    launch(kernels[0])
    with room_for(0):
        use_up_the_heap(1)
        kernels.clear()
    launch(make_kernel())
    print("usable")
    """
    assert run_script(PRELUDE + script).stdout == "usable\n"
