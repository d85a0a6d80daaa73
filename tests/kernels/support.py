"""Small helpers shared by the tests in this folder."""

import textwrap

import numpy as np

import kernpkg as kp


def value_of(kernel, *arguments, dtype=np.int32):
    """What one thread of `kernel` leaves in its first parameter, an array of one element."""
    out = np.zeros(1, dtype)
    kp.launch(kernel, 1, [out, *arguments])
    return out[0]


def define(source, **names):
    """Executes source, which sees `kp` and `names`, and returns its globals."""
    namespace = {"__name__": "generated", "kp": kp, **names}
    kp.exec_source(textwrap.dedent(source), namespace)
    return namespace
