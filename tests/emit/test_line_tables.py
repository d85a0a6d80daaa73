"""Line tables, as tools read them from the object and the PTX."""

import os
import re
import subprocess

import numpy as np
import pytest

import kernpkg as kp
import sample_kernels
from standin import toolkit

from .test_targets import llc_for_aarch64

ROOT = "@kp.func\ndef root(x: float):\n    return kp.sqrt(x)\n"
KERNEL = """@kp.kernel(module="unique")
def divide(x: kp.array[float]):
    i = kp.tid()
    y = root(x[i])
    x[i] = 1.0 / y
"""
TARGETS = ["cpu", "nvrtc", "llvm"]


def define(path, text, **names):
    """With no path, the text has no file."""
    names["kp"] = kp
    if path:
        path.write_text(text)
        exec(compile(text, str(path), "exec"), names)
    else:
        kp.exec_source(text, names)
    return names


def make_kernel(root_path, kernel_path, blank_lines=0):
    root = define(root_path, ROOT)["root"]
    return define(kernel_path, "\n" * blank_lines + KERNEL, root=root)["divide"]


def object_rows(kernel, folder):
    """Each instruction of the object that a launch caches, after its file and line."""
    kp.config.kernel_cache_dir = str(folder / "cache")
    before = set(folder.rglob("*.kernel"))
    x = np.full(40, 4, np.float32)
    kp.launch(kernel, len(x), [x])
    assert (x == 0.5).all()
    (entry,) = (path.read_bytes() for path in set(folder.rglob("*.kernel")) - before)
    (folder / "kernel.o").write_bytes(entry[entry.index(b"\x7fELF") :])
    place = None
    for line in subprocess.check_output(["objdump", "-dl", folder / "kernel.o"]).splitlines():
        if found := re.fullmatch(rb"(\S.*):(\d+)", line):
            place = os.fsdecode(found[1]), int(found[2])
        elif line.startswith(b" "):
            yield place, line.decode()


def ptx_rows(kernel, folder, llvm):
    """The same for PTX, which NVIDIA's assembler must take."""
    ptx = kernel._cuda_image(75, llvm=llvm).decode()
    (folder / "kernel.ptx").write_text(ptx)
    subprocess.run([toolkit.ptxas(), "-arch=sm_75", "kernel.ptx"], cwd=folder, check=True)
    files = {
        number: os.fsdecode(name.encode().decode("unicode_escape").encode("latin-1"))
        for number, name in re.findall(r'^\s*\.file\s+(\d+) "(.*)"', ptx, re.MULTILINE)
    }
    place = None
    for line in ptx.splitlines():
        if found := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            place = files[found[1]], int(found[2])
        elif not line.lstrip().startswith((".", "//")):
            yield place, line


@pytest.fixture(params=TARGETS)
def places(request, tmp_path):
    """Where the square root of a kernel is said to be, and where its division is."""

    def find(kernel):
        rows = list(
            object_rows(kernel, tmp_path)
            if request.param == "cpu"
            else ptx_rows(kernel, tmp_path, request.param == "llvm")
        )
        words = r"sqrt", r"div[ps]s|fdiv|(div|rcp)\.\w+\.f32"
        return [{place for place, text in rows if re.search(word, text)} for word in words]

    find.target = request.param
    find.text = lambda kernel: (
        kernel._llvm() if request.param == "cpu" else kernel._cuda(llvm=request.param == "llvm")
    )
    return find


def assert_in_generated_text(places, kernel, found, word):
    lines = places.text(kernel).split("\n")
    assert found
    for path, line in found:
        assert os.path.basename(path) == ("kernel.cu" if places.target == "nvrtc" else "kernel.ll")
        assert re.search(word, lines[line - 1])


@pytest.mark.parametrize("option", ["lineinfo", "debug"])
def test_lineinfo_names_the_lines_of_each_file(places, tmp_path, option):
    first, second = tmp_path / "first.py", tmp_path / "second.py"
    kernel = make_kernel(first, second)
    assert places(kernel) == [{None}, {None}]
    kernel.module.options[option] = True
    roots, divisions = places(kernel)
    assert divisions == {(str(second), 5)}
    # In debug mode NVRTC adds a function of its own for sqrtf.
    assert (str(first), 3) in roots


def test_lineinfo_follows_a_kernel_that_moves(places, tmp_path):
    kp.config.lineinfo = True
    for blank_lines in 0, 2:
        kernel = make_kernel(tmp_path / "root.py", tmp_path / "moved.py", blank_lines)
        assert places(kernel)[1] == {(str(tmp_path / "moved.py"), 5 + blank_lines)}


def test_line_directives_off_names_the_generated_text(places, tmp_path):
    kp.init(lineinfo=True, line_directives=False)
    kernel = make_kernel(tmp_path / "first.py", tmp_path / "second.py")
    roots, divisions = places(kernel)
    assert_in_generated_text(places, kernel, roots, "sqrt")
    assert_in_generated_text(places, kernel, divisions, "fdiv| / ")


def test_a_function_with_no_file_names_the_generated_text(places, tmp_path):
    kp.config.lineinfo = True
    kernel = make_kernel(tmp_path / "root.py", None)
    roots, divisions = places(kernel)
    assert roots == {(str(tmp_path / "root.py"), 3)}
    assert_in_generated_text(places, kernel, divisions, "fdiv| / ")


def test_any_path_is_only_text(places, tmp_path):
    kp.config.lineinfo = True
    (tmp_path / "??").mkdir()
    path = tmp_path / "??" / 'a "b" \\n %s größe \udcff !dbg !9.py'
    shown = str(path) if places.target == "cpu" else str(path).replace('"', "'")
    assert places(make_kernel(None, path))[1] == {(shown, 5)}


@pytest.mark.parametrize("options", ["lineinfo", "debug", "lineinfo, llvm_cuda"])
def test_maps_and_their_gradients_run(device, tmp_path, options):
    kp.init(options)
    root = define(tmp_path / 'two\n"lines.py', ROOT)["root"]
    a = kp.full(5, 4.0, device=device, requires_grad=True)
    with kp.Tape() as tape:
        b = 8.0 * kp.map(lambda x: root(x) + kp.sin(x - 4.0), a)
    tape.backward(grads={b: kp.ones_like(b)})
    assert (b.list(), a.grad.list()) == ([16] * 5, [10] * 5)


@pytest.mark.parametrize("name", sample_kernels.NAMES)
def test_llc_takes_the_metadata(name):
    text = getattr(sample_kernels, name)._llvm("dense", {"lineinfo": True, "cpu_simd_width": 4})
    assert "sample_kernels.py" in llc_for_aarch64(text)
