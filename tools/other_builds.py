"""Copies of the package that are built with sanitizers, or on the newest LLVM.

Each has a folder of its own under build/, and is chosen by the environment, so that subprocesses
use it too and the ordinary build is left as it is.
"""

import compileall
import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools import conda

ROOT = Path(__file__).resolve().parents[1]

# GCC keeps the two sanitizers in two libraries, and then only one of them writes to a log.
COMPILER = "clang"
# Unoptimised code builds several times sooner, and no faulty access is optimised away. Warnings
# are the ordinary build's business.
QUICK_FLAGS = ["-O0", "-gline-tables-only", "-w"]
SANITIZER_FLAGS = [
    *["-fsanitize=address,undefined", "-fsanitize-recover=address"],
    # Before clang 20 it objects to `items + 0` for an empty list, which C has since defined.
    "-fno-sanitize=pointer-overflow",
]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def address_sanitizer() -> str:
    return output_of(COMPILER, f"-print-file-name=libclang_rt.asan-{platform.machine()}.so")


def newest_llvm() -> Path:
    return conda.environment("llvm", ["llvmdev", "zlib", "zstd"])


@dataclass(frozen=True)
class Build:
    is_sanitized: bool
    has_newest_llvm: bool

    @property
    def folder(self) -> Path:
        words = ["sanitized"] * self.is_sanitized + ["newest-llvm"] * self.has_newest_llvm
        return Path("build", "-".join(words))

    def settings(self) -> dict[str, str]:
        """What setup.py reads."""
        settings = {"KERNPKG_DEVELOP": "1", "KERNPKG_BUILD_FOLDER": str(self.folder)}
        if self.is_sanitized:
            settings["CC"] = COMPILER
            settings["CFLAGS"] = shlex.join([*QUICK_FLAGS, *SANITIZER_FLAGS])
        if self.has_newest_llvm:
            settings["LLVM_CONFIG"] = str(newest_llvm() / "bin" / "llvm-config")
        return settings

    def make(self) -> dict[str, str]:
        """Brings the copy up to date, and gives the environment in which Python imports it."""
        site = ROOT / self.folder / "site"
        shutil.rmtree(site, ignore_errors=True)
        built = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "python" / "kernpkg", site / "kernpkg", ignore=built)
        compileall.compile_dir(site, quiet=1)
        print(f"building {self.folder}", flush=True)
        command = [sys.executable, "setup.py", "--quiet", "build_ext", f"--build-lib={site}"]
        settings = os.environ | self.settings()
        if subprocess.run(command, cwd=ROOT, env=settings, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"{self.folder} did not build")
        return os.environ | {
            "PYTHONPATH": str(site),
            "LD_PRELOAD": address_sanitizer() if self.is_sanitized else "",
            "LLC": str(Path((ROOT / self.folder / "llvm-tools").read_text(), "llc")),
        }
