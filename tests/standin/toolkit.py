"""Where NVIDIA's real headers, compilers and libraries are: in its wheels, else in a toolkit."""

import os
import sys
from pathlib import Path


def find(*names):
    """The first of `names`, such as "bin/ptxas", that exists."""
    roots = [Path(folder, "nvidia", "cu13") for folder in sys.path]
    roots += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    for root in roots:
        for name in names:
            # Not our own wrapper of NVRTC, which poses as a wheel.
            if (root / name).exists() and not (root / "standin").exists():
                return (root / name).absolute()
    raise FileNotFoundError(f"no {names[0]} in {', '.join(map(str, roots))}; install '.[test]'")


def header(name):
    return find(f"include/{name}")


def ptxas():
    return find("bin/ptxas")


def nvrtc():
    return find("lib/libnvrtc.so.13", "lib64/libnvrtc.so.13")
