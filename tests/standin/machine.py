"""Describes a machine for the stand-in to play, and gives the environment that makes it so."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from . import build, toolkit


@dataclass(frozen=True)
class Machine:
    driver: int | str | None = 13000  # its version, "stub" for the toolkit's stub, or None
    nvrtc: bool | tuple[int, int] = True  # False for none, or the version that it claims
    archs: tuple[int, ...] = (90, 75)  # one device for each
    memory: int = 2**32  # bytes on each device
    pools: bool = True  # whether the devices have stream-ordered pools
    peers: bool = True  # whether they can map each other's memory
    fail: tuple = ()  # the arguments of standin.fail, counted from the start: name, nth, error

    @property
    def wrapper(self):
        return build.WRAPPERS[self.nvrtc[0] if isinstance(self.nvrtc, tuple) else 13]

    @property
    def site(self):
        """The folder to put first on sys.path."""
        return self.wrapper.parents[3]

    def settings(self):
        """The variables that the stand-in reads."""
        settings = {
            "DRIVER": self.driver,
            "ARCHS": " ".join(map(str, self.archs)),
            "MEMORY": self.memory,
            "POOLS": int(self.pools),
            "PEERS": int(self.peers),
            "FAIL": " ".join(map(str, self.fail)),
            "PTXAS": toolkit.ptxas(),
            "PYTHON": sys.executable,
            "SOURCES": build.SOURCES,
            "REAL_NVRTC": toolkit.nvrtc(),
        }
        if self.nvrtc:
            settings["NVRTC"] = self.wrapper
        if isinstance(self.nvrtc, tuple):
            settings["NVRTC_VERSION"] = "{} {}".format(*self.nvrtc)
        return {f"STANDIN_{name}": str(value) for name, value in settings.items()}

    def environment(self):
        """What a new process needs to find itself on this machine."""
        is_old = isinstance(self.driver, int) and self.driver < 12000
        hidden = [] if self.driver else ["libcuda.so"]
        hidden += [] if self.wrapper == build.WRAPPERS[13] else ["libnvrtc.so.13"]
        hidden += [] if self.nvrtc else ["libnvrtc"]
        driver = build.OLD_DRIVER if is_old else build.DRIVER
        environment = {name: value for name, value in os.environ.items() if name != "STANDIN_NVRTC"}
        environment |= self.settings()
        environment |= prepended("LD_LIBRARY_PATH", driver.parent)
        environment |= prepended("PYTHONPATH", self.site, Path(__file__).parents[1])
        if hidden:
            environment |= {"LD_AUDIT": str(build.HIDER), "STANDIN_HIDE": " ".join(hidden)}
        return environment


def prepended(variable, *folders):
    return {variable: os.pathsep.join(map(str, filter(None, [*folders, os.getenv(variable)])))}
