"""Builds `kernpkg._core`: finds LLVM, compiles the C that changed, and links one module.

LLVM_CONFIG names the LLVM to use. KERNPKG_DEVELOP=1, which the Makefile sets, makes warnings
errors and keeps symbols. KERNPKG_BUILD_FOLDER keeps a build's objects apart from the ordinary ones.
CC, CFLAGS and LDFLAGS have their usual meanings.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

DEVELOP = os.environ.get("KERNPKG_DEVELOP") == "1"
ORDINARY_BUILD = Path("build", "develop" if DEVELOP else "release")
BUILD = Path(os.environ.get("KERNPKG_BUILD_FOLDER", ORDINARY_BUILD))
COMPILER = shlex.split(os.environ.get("CC", "cc"))
EXPORTS = Path("tools", "exports.map")

OLDEST_LLVM = 14
LLVM_COMPONENTS = ["native", "nvptx", "orcjit", "passes", "irreader", "linker", "bitwriter"]
# llvm-config lists these, but nothing that we call needs them and they are often not installed.
UNUSED_LIBRARIES = re.compile(r"(-l|.*/lib)(Polly|z3|xml2)")
NO_LLVM = f"""\
kernpkg needs the development files of LLVM {OLDEST_LLVM} or later, and of zlib. Install them:
    Debian, Ubuntu:  apt install llvm-dev zlib1g-dev libzstd-dev
    Fedora:          dnf install llvm-devel llvm-static zlib-devel libzstd-devel
or set LLVM_CONFIG to the path of an llvm-config."""

C_FLAGS = [
    *["-std=c11", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden"],
    *["-ffunction-sections", "-fdata-sections"],
    "-ffp-contract=off",  # constant folding must round as kernels do
    *["-Wall", "-Wextra", "-Wshadow", "-Wstrict-prototypes", "-Wmissing-prototypes", "-Wvla"],
    *["-D_GNU_SOURCE", "-DPy_LIMITED_API=0x030B0000", "-Icsrc", "-Ipyext"],
    *(["-g", "-Werror"] if DEVELOP else []),
]
LINK_FLAGS = [
    *["-shared", "-pthread", "-Wl,--gc-sections", "-Wl,--as-needed"],
    # Newer assemblers mark a `push` from the GOT as relaxable, and binutils 2.40 makes it a `call`.
    # conda-forge's LLVM 22 has such code, which would link without a word and then crash.
    "-Wl,--no-relax",
    f"-Wl,--version-script={EXPORTS}",
    *([] if DEVELOP else ["-s"]),
    *shlex.split(os.environ.get("LDFLAGS", "")),
]
# Only the C++ driver acts on this flag, and we link with C's.
CXX_RUNTIME = "-l:libstdc++.a" if "-static-libstdc++" in LINK_FLAGS else "-lstdc++"


@dataclass(frozen=True)
class Llvm:
    include_directory: str
    tool_directory: str
    libraries: list[str]


def ask(config: str, *arguments: str) -> str:
    """What an llvm-config prints, or "" if it fails."""
    try:
        result = subprocess.run([config, *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return result.stdout.strip()


def major_version(config: str) -> int:
    digits = re.match(r"\d+", ask(config, "--version"))
    return int(digits[0]) if digits else 0


def llvm_configs() -> list[str]:
    """LLVM_CONFIG, or else every llvm-config on the path, newest first."""
    if chosen := os.environ.get("LLVM_CONFIG"):
        return [chosen]
    found = (path for folder in os.get_exec_path() for path in Path(folder).glob("llvm-config*"))
    return sorted({str(path.resolve()): None for path in found}, key=major_version, reverse=True)


def try_llvm(config: str, linkage: str) -> Llvm | str:
    """The LLVM of `config` if we can build against it, or else the reason why not."""
    if major_version(config) < OLDEST_LLVM:
        return f"does not run, or is older than {OLDEST_LLVM}"
    listed = ask(config, f"--link-{linkage}", "--libs", "--system-libs", *LLVM_COMPONENTS)
    if not listed:
        return f"has no {linkage} libraries"
    directory = ask(config, "--libdir")
    libraries = [
        f"-L{directory}",
        *([f"-Wl,-rpath,{directory}"] if linkage == "shared" else []),
        *(word for word in listed.split() if not UNUSED_LIBRARIES.match(word)),
        *["-lz", CXX_RUNTIME, "-lm", "-ldl"],
    ]
    llvm = Llvm(ask(config, "--includedir"), ask(config, "--bindir"), libraries)
    command = [*COMPILER, f"-I{llvm.include_directory}", "-xc", "-", "-xnone", *LINK_FLAGS]
    probe = subprocess.run(
        [*command, *libraries, "-o", str(BUILD / "probe.so")],
        input="#include <llvm-c/LLJIT.h>\n#include <zlib.h>\n",
        capture_output=True,
        text=True,
    )
    return llvm if probe.returncode == 0 else probe.stderr.strip().partition("\n")[0]


def find_llvm() -> Llvm:
    """Prefers static libraries: they load in a tenth of the time and clash with no other LLVM."""
    configs = llvm_configs()
    reasons = []
    for linkage in ("static", "shared"):
        for config in configs:
            outcome = try_llvm(config, linkage)
            if isinstance(outcome, Llvm):
                return outcome
            reasons.append(f"Tried {config} ({linkage}): {outcome}")
    raise PlatformError("\n".join([NO_LLVM, *reasons]))


def update(output: Path, command: list[str], inputs: list[Path]) -> bool:
    """Runs `command` unless it has made `output` since `inputs` changed. False if it fails."""
    record = output.with_suffix(".command")
    try:
        made = output.stat().st_mtime_ns
        is_newer = all(path.stat().st_mtime_ns <= made for path in inputs)
        if is_newer and record.read_text() == shlex.join(command):
            return True
    except FileNotFoundError:
        pass
    print(f"making {output}\n", end="", flush=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    result = subprocess.run(command, capture_output=True, text=True)
    sys.stderr.write(result.stdout + result.stderr)
    if result.returncode == 0:
        record.write_text(shlex.join(command))
    return result.returncode == 0


def object_of(source: str) -> Path:
    return BUILD / Path(source).with_suffix(".o")


def compile_source(source: str, command: list[str]) -> bool:
    output = object_of(source)
    rule = output.with_suffix(".d")  # from -MMD: the headers that the last compile read
    listed = rule.read_text().replace("\\\n", " ").partition(":")[2] if rule.exists() else ""
    embedded = re.findall(r'KP_EMBED\w*\(\w+,\s+"(.+?)"', Path(source).read_text(encoding="utf-8"))
    # A missing rule forces a compile. Its age says nothing, as ccache writes it after the object.
    inputs = [*map(Path, shlex.split(listed) + embedded)] if listed else [rule]
    return update(output, [*command, "-MMD", "-c", source, "-o", str(output)], inputs)


class BuildCore(build_ext):
    """setuptools alone would compile every file, one at a time, whenever any of them changed."""

    def build_extension(self, ext: Extension) -> None:
        import numpy  # here, so that making a source distribution does not need it

        BUILD.mkdir(parents=True, exist_ok=True)
        llvm = find_llvm()
        headers = [sysconfig.get_path("include"), numpy.get_include(), llvm.include_directory]
        command = [
            *COMPILER,
            *C_FLAGS,
            f'-DKP_VERSION="{self.distribution.get_version()}"',
            *(f"-isystem{folder}" for folder in headers if folder != "/usr/include"),
            *shlex.split(os.environ.get("CFLAGS", "")),
        ]
        if DEVELOP:
            self.describe_to_tools(ext.sources, command, llvm)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            compiled = list(pool.map(lambda source: compile_source(source, command), ext.sources))
        if not all(compiled):
            raise CompileError("the C sources did not compile")

        objects = [object_of(source) for source in ext.sources]
        module = BUILD / "core.so"
        link = [*COMPILER, *LINK_FLAGS, *map(str, objects), *llvm.libraries, "-o", str(module)]
        if not update(module, link, [*objects, EXPORTS]):
            raise CompileError("the extension did not link")
        destination = Path(self.get_ext_fullpath(ext.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(module, destination)

    @staticmethod
    def describe_to_tools(sources: list[str], command: list[str], llvm: Llvm) -> None:
        """Tells clang-tidy and editors our flags, and the tests where `llc` is."""
        entries = [
            {"directory": str(Path.cwd()), "file": source, "arguments": [*command, "-c", source]}
            for source in sources
        ]
        folder = Path("build") if BUILD == ORDINARY_BUILD else BUILD
        (folder / "compile_commands.json").write_text(json.dumps(entries, indent=1))
        (folder / "llvm-tools").write_text(llvm.tool_directory)


SOURCES = sorted(str(path) for root in ("csrc", "pyext") for path in Path(root).rglob("*.c"))

setup(
    ext_modules=[Extension("kernpkg._core", SOURCES, py_limited_api=True)],
    cmdclass={"build_ext": BuildCore},
    # Newer headers take None to be immortal, and ignore PY_SSIZE_T_CLEAN, even in 3.11's limited
    # API. So a wheel serves no Python older than the one that built it.
    options={"bdist_wheel": {"py_limited_api": f"cp3{sys.version_info.minor}"}},
)
