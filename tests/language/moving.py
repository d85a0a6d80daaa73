"""Lets tests that pass NumPy arrays run on a device that cannot see them."""

import contextlib
import types

import numpy as np

import kernpkg as kp


def owner_of(array):
    """The array whose memory this one is a view of."""
    link = array
    while (link := getattr(link, "base", None)) is not None:
        array = link if isinstance(link, np.ndarray) else array
    return array


def view_in(copy, array):
    """What `array` is to its owner, in the owner's copy."""
    interface = array.__array_interface__
    address = copy.ptr + array.ctypes.data - owner_of(array).ctypes.data if array.size else 0
    described = {key: interface[key] for key in ("shape", "typestr", "strides", "version")}
    data = (address, not array.flags.writeable)
    return types.SimpleNamespace(__cuda_array_interface__=described | {"data": data})


@contextlib.contextmanager
def moved_to(device, arguments):
    """The arguments on `device`. Whole owners move, and come back after an error too, so strides
    and overlaps are kept, and a stray write beside a view shows."""
    if device.is_cpu:
        yield list(arguments)
        return
    owners = {id(owner_of(x)): owner_of(x) for x in arguments if isinstance(x, np.ndarray)}
    memory = {key: owner.ravel("K").view(np.uint8) for key, owner in owners.items()}
    copies = {key: kp.array(data, device=device) for key, data in memory.items()}
    try:
        yield [
            view_in(copies[id(owner_of(x))], x) if isinstance(x, np.ndarray) else x
            for x in arguments
        ]
    finally:
        for key, data in memory.items():
            if data.flags.writeable:
                data[:] = copies[key].numpy()
