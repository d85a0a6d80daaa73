"""What CUDA kernels print or raise comes out at a wait, and a program may end without one."""

import atexit
import sys

from kernpkg import _core, _options, _report


def hear_kernels() -> None:
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return  # the user has asked not to wait
    try:
        _core.synchronize()
    except _core.ExecutionError:
        pass  # the driver has shut down, or belongs to the parent of a fork
    except _core.Error as fault:
        if _options.resolve(None, None)["log_level"] <= _report.ERROR:
            _report.log(_report.ERROR, f"a CUDA kernel failed, and nothing waited for it: {fault}")


def watch() -> None:
    """Called as each CUDA device is found, so that a program on the CPU pays nothing."""
    atexit.unregister(hear_kernels)
    atexit.register(hear_kernels)
