"""compile_aot_module and load_aot_module, and the file between them."""

import itertools
import logging
import os
import pathlib
import platform
import struct
import textwrap
import types
import typing
import zlib

import numpy as np
import pytest

import kernpkg as kp

SOURCE = """
@kp.func
def shifted(x: float, by: float = SHIFT):
    return x + by + float(settings.offset)

@kp.kernel(module=NAME)
def scale(x: kp.array[REAL]):
    i = kp.tid()
    x[i] = REAL(shifted(float(x[i]) * FACTOR) + kp.static(table[0]))

@kp.kernel(module=NAME, launch_bounds=64, grid_stride=False)
def report(x: kp.array2d[int], total: kp.array[int]):
    i, j = kp.tid()
    total[0] += x[i, j]
    if i + j == 0:
        kp.printf("größe %d\\n", x[i, j])
"""

SCRIPT = """
    import sys
    import kernpkg as kp

    @kp.kernel
    def wave(x: kp.array[float]):
        x[kp.tid()] += 2.0

    exec(sys.argv[1])
"""
RUN = "x = kp.ones(9, dtype=float); kp.launch(wave, 9, [x]); print(x.device, x.numpy().sum())"

numbers = itertools.count()
MACHINE = platform.machine()


class Library:
    """One module, whose kernels can be replaced as if by a new process."""

    def __init__(self, folder):
        self.name, self.folder, self.names = f"stored.{next(numbers)}", folder, {}
        self.define()

    def define(self, source=SOURCE, **changes):
        self.names.clear()
        self.names |= {"__name__": self.name, "kp": kp, "NAME": self.name, "REAL": kp.float32}
        self.names |= {"FACTOR": 3.0, "SHIFT": 1.0, "table": [0.5]}
        self.names |= {"settings": types.SimpleNamespace(offset=0), **changes}
        kp.exec_source(textwrap.dedent(source), self.names)

    def compile(self, device="cpu", **keywords):
        return kp.compile_aot_module(self.name, device, module_dir=self.folder, **keywords)

    def load(self, device="cpu", **keywords):
        kp.load_aot_module(self.name, device, module_dir=self.folder, **keywords)

    def scaled(self, device="cpu", dim=40):
        x = kp.ones(40, dtype=float, device=device)
        kp.launch(self.names["scale"], dim, [x])
        return x.numpy()[-1]


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path / "made" / "here")


@pytest.fixture
def compiles(caplog):
    """Lists the kernels that have been compiled, or taken from the cache."""
    kp.config.verbose = True
    caplog.set_level(logging.DEBUG, "kernpkg")
    return lambda: [message for message in caplog.messages if "variant: cache" in message]


def text(value):
    return struct.pack("<I", len(value.encode())) + value.encode()


def sealed(data):
    """Gives an edited file the size and checksum that a writer would have."""
    body = data[:16] + struct.pack("<Q", len(data)) + data[24:-4]
    return body + struct.pack("<I", zlib.crc32(body))


def test_stored_kernels_run_every_variant_without_compiling(library, device, compiles, capsys):
    library.compile(device)
    library.define()
    library.load(device)
    assert library.scaled(device) == 4.5

    numbered = kp.array(np.arange(1, 201, dtype=np.int32), device=device)
    for strides, dim, expected in [
        ((400, 4), (2, 100), 20100),
        ((400, 8), (2, 50), 10000),
        ((400, 4), (2, 100, 3), 60300),
    ]:
        x = kp.array(ptr=numbered.ptr, dtype=int, shape=dim[:2], strides=strides, device=device)
        total = kp.zeros(1, dtype=int, device=device)
        kp.launch(library.names["report"], dim, [x, total])
        assert total.numpy()[0] == expected
    assert capsys.readouterr().out == "größe 1\n" * 5
    assert compiles() == []


def test_fault_in_stored_code_names_its_line(library, device):
    library.compile(device)
    library.define("@kp.kernel(module=NAME)\ndef scale(x: kp.array[float]): not_even_valid()")
    library.load(device, strip_hash=True)
    with pytest.raises(IndexError, match=r"(?s)index 40 .*in scale.*x\[i\] = REAL") as caught:
        library.scaled(device, dim=41)
    assert caught.value.lineno == 9


def test_change_of_option_replaces_stored_code(library, compiles):
    library.compile()
    library.load()
    kp.init(print_ir=True, cuda_output="ptx")
    assert (library.scaled(), compiles()) == (4.5, [])
    kp.config.verify_fp = True
    assert (library.scaled(), len(compiles())) == (4.5, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"FACTOR": 4.0}, "`FACTOR` has changed"),
        ({"SHIFT": 2.0}, "the signature of `shifted` has changed"),
        ({"settings": types.SimpleNamespace(offset=2)}, "settings.offset` was 0 and is now 2"),
        ({"table": [1.5]}, "`static@.*` has changed"),
        ({"source": SOURCE.replace("* FACTOR", "/ FACTOR")}, "source of the kernel has changed"),
        ({"source": SOURCE.replace("x + by", "x - by")}, "source of `shifted` has changed"),
    ],
)
def test_strip_hash_runs_a_file_that_is_otherwise_stale(library, changes, message):
    library.compile()
    library.define(**changes)
    with pytest.raises(ValueError, match=f"is stale: for kernel `scale`, .*{message}"):
        library.load()
    assert library.scaled() != 4.5
    library.load(strip_hash=True)
    assert library.scaled() == 4.5
    assert kp.get_module_options(library.name)["strip_hash"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"REAL": kp.float64}, "the parameter types of kernel `scale` have changed"),
        ({"source": SOURCE.replace("def report", "def other")}, "it has no kernel `other`"),
    ],
)
@pytest.mark.parametrize("strip_hash", [False, True])
def test_other_signature_is_always_stale(library, changes, message, strip_hash):
    library.compile()
    library.define(**changes)
    with pytest.raises(kp.InvalidValueError, match=message):
        library.load(strip_hash=strip_hash)


def test_option_that_changes_the_meaning_is_stale(library):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kp.config, "check_out_of_bound", False)
        library.compile()
    with pytest.raises(ValueError, match="`check_out_of_bound` was False and is now True"):
        library.load()


def test_moved_source_and_options_of_speed_are_not_stale(library, compiles):
    library.compile()
    library.define("\n\n# a comment\n" + SOURCE)
    kp.init(max_unroll=0, cpu_simd_width=1, optimization_level=1)
    library.load()
    assert (library.scaled(), compiles()) == (4.5, [])


def test_kernels_of_one_name_are_told_apart_by_their_constants(library, compiles):
    factory = """
        def make(value):
            @kp.kernel(module=NAME)
            def store(x: kp.array[int]):
                x[0] = value
            return store
        kernels = [make(value) for value in VALUES]
    """
    library.define(factory, VALUES=[1, 2, 3])
    library.compile()
    library.define(factory, VALUES=[3, 1])
    library.load()
    x = np.zeros((2, 1), np.int32)
    for index in range(2):
        kp.launch(library.names["kernels"][index], 1, [x[index]])
    assert (x.tolist(), compiles()) == ([[3], [1]], [])
    with pytest.raises(ValueError, match="several kernels called `store`"):
        library.load(strip_hash=True)


def test_refused_file_changes_no_kernel(library, compiles):
    library.compile()
    library.define(SOURCE.replace("i + j == 0", "i + j == 1"))
    with pytest.raises(ValueError, match="kernel `report`"):
        library.load()
    assert (library.scaled(), len(compiles())) == (4.5, 1)


def test_layout_of_the_format(library):
    """Reads a file by docs/ahead-of-time.md alone. Files in use rely on all that is pinned here."""
    kp.config.cpu_compiler_flags = ""
    source = "@kp.kernel(module=NAME, cpu_simd_width=4)\ndef k(x: kp.array2d[int], a: kp.uint8):\n"
    library.define(source + "    x[0, N] += int(a)\n", N=2)
    data = library.compile()[0].read_bytes()
    at = 0

    def take(layout):
        nonlocal at
        at += struct.calcsize(layout)
        return struct.unpack(layout, data[at - struct.calcsize(layout) : at])

    def take_text(before=None):
        (length,) = take("<I")
        special = {2**32 - 1: None, 2**32 - 2: before}
        return special[length] if length in special else take(f"{length}s")[0]

    assert take("<8sIIQ") == (b"\x89KPAOT\r\n", 2, 1, len(data))
    assert (take_text(), take_text()) == (kp.__version__.encode(), library.name.encode())
    assert (take("<I"), take_text(), take_text()) == ((0,), MACHINE.encode(), b"")
    assert (take("<II"), take_text()) == ((0, 1), b"k")
    facts = {take_text().decode(): take_text().decode() for _ in range(*take("<I"))}
    assert facts.pop("the source of the kernel").endswith("    x[0, N] += int(a)\n")
    assert facts == {
        "option `check_out_of_bound`": "True",
        "option `mode`": '"release"',
        "option `verify_fp`": "False",
        "option `fast_math`": "False",
        "option `fuse_fp`": "True",
        "option `deterministic`": "False",
        "the signature of the kernel": "(int32[2], uint8)",
        "`N`": "2",
        "`int`": "int32",
    }
    rank, width, has_loops, has_grid_stride, _cost, stack, block_limit, count = take("<4B4I")
    assert stack == 0
    assert (rank, width, has_loops, has_grid_stride, block_limit, count) == (0, 4, 0, 0, 0, 2)
    assert (take_text(), take("4B")) == (b"int32", (2, 7, 2, 0))
    assert (take_text(), take("4B")) == (b"uint8", (0, 0, 0, 0))
    places, positions = [None] * 4, []
    for _ in range(*take("<I")):
        places = [take_text(before) for before in places]
        positions.append((*places[1:], *take("<3I")))
    assert positions[0] == (None, None, None, 0, 0, 0)
    assert (b"k", b"    x[0, N] += int(a)", None, 3, 4, 21) in positions
    assert [take_text()[:4] for _ in range(3)] == [b"\x7fELF"] * 3
    assert (take("<I"), at) == ((zlib.crc32(data[:-4]),), len(data))


def word_at(offset, value):
    return lambda data: sealed(data[:offset] + struct.pack("<I", value) + data[offset + 4 :])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is not an ahead-of-time module"),
        (lambda data: b"\x7fELF" + data[4:], "is not an ahead-of-time module"),
        (lambda data: data.replace(b"\r\n", b"\n"), "is not an ahead-of-time module"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data + b"\0", "is damaged: it has"),
        (lambda data: data.replace(b"\x7fELF", b"\x7fELG"), "checksum is wrong"),
        (lambda data: sealed(data + b"more"), "malformed"),
        (word_at(8, 0), "malformed"),
        (word_at(8, 3), "has format 3, which is newer"),
        (word_at(12, 99), "for kernel ABI 99"),
        (word_at(24, 2**31), "malformed"),
        (lambda data: sealed(data.replace(text(MACHINE), text("riscv"))), "holds code for riscv"),
        (lambda data: sealed(data.replace(text("int32"), text("int33"))), "parameter types"),
        (lambda data: sealed(data.replace(b"kp_rt_print", b"kp_rt_other")), "cannot be loaded"),
    ],
)
def test_bad_file_is_refused(library, spoil, message):
    kp.config.optimization_level = 0
    (path,) = library.compile()
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(kp.InvalidValueError, match=message) as caught:
        library.load()
    assert str(path) in str(caught.value)


def test_a_stored_print_that_has_lost_its_format_prints_nothing(library, capsys):
    library.define('@kp.kernel(module=NAME)\ndef k():\n    kp.printf("%d!", 1)\n')
    (path,) = library.compile()
    path.write_bytes(sealed(path.read_bytes().replace(text("%d!"), b"\xff" * 4)))
    library.load()
    kp.launch(library.names["k"], 1, [], device="cpu")
    assert capsys.readouterr().out == ""


def test_buffers_of_a_type_that_has_none_are_refused(library):
    library.define(REAL=kp.float16)
    (path,) = library.compile()
    data = bytearray(path.read_bytes())
    data[data.index(text("float16") + b"\1") + len(text("float16")) + 2] = 3
    path.write_bytes(sealed(bytes(data)))
    with pytest.raises(kp.InvalidValueError, match="malformed"):
        library.load()


def test_no_damage_goes_unnoticed(library):
    (path,) = library.compile()
    data = path.read_bytes()
    for at in [*range(64), *range(64, len(data), len(data) // 100)]:
        flipped = data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]
        for spoilt in (flipped, data[:at], *([sealed(data[:at])] if at > 28 else [])):
            path.write_bytes(spoilt)
            with pytest.raises(kp.InvalidValueError):
                library.load()


def absent_features():
    """One that kernpkg does not know, and those of a few that it knows which this CPU lacks."""
    with open("/proc/cpuinfo") as file:
        present = file.read().replace("_", "").split()
    return [
        name
        for name in ("from-the-future", "sse4a", "avx512bf16", "avxvnni")
        if name not in present
    ]


@pytest.mark.parametrize("feature", absent_features())
def test_missing_cpu_feature_is_refused(library, feature):
    kp.config.cpu_compiler_flags = ""
    (path,) = library.compile()
    machine = text(MACHINE)
    path.write_bytes(sealed(path.read_bytes().replace(machine + text(""), machine + text(feature))))
    with pytest.raises(ValueError, match="needs CPU features that this machine lacks"):
        library.load()


@pytest.mark.skipif(MACHINE != "x86_64", reason="names an x86 CPU")
def test_file_names_the_features_of_its_cpu(library):
    kp.config.cpu_compiler_flags = "-march=x86-64-v2"
    assert text("sse3 ssse3 sse4.1 sse4.2 popcnt cx16") in library.compile()[0].read_bytes()


def test_failed_compile_leaves_the_old_file(library):
    (path,) = library.compile()
    before = path.read_bytes()
    library.define(SOURCE.replace("i + j", "i + k"))
    with pytest.raises(kp.CompileNameError):
        library.compile()
    assert (list(library.folder.iterdir()), path.read_bytes()) == ([path], before)


def test_file_is_replaced_by_rename_and_follows_the_umask(library):
    (path,) = library.compile()
    umask = os.umask(0o027)
    try:
        with path.open("rb") as old:
            library.compile()
            assert os.fstat(old.fileno()).st_ino != path.stat().st_ino
    finally:
        os.umask(umask)
    assert path.stat().st_mode & 0o777 == 0o640
    path.unlink()
    path.mkdir()
    with pytest.raises(kp.ExecutionError, match="cannot write"):
        library.compile()
    assert list(library.folder.iterdir()) == [path]


def test_default_folder_is_in_the_cache_and_a_name_cannot_leave_it(library, tmp_path):
    kp.config.kernel_cache_dir = tmp_path
    library.define(NAME="../up")
    (path,) = kp.compile_aot_module(kp.get_module("../up"))
    assert path == tmp_path / "modules" / f"..%2fup.{MACHINE}.kpaot"
    kp.load_aot_module(types.ModuleType("../up"))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"module": 3}, TypeError, "`module` must be"),
        ({"module": None}, TypeError, "`module` must be"),
        ({"module": "nobody's"}, ValueError, "has no kernels"),
        ({"arch": "sm_90"}, TypeError, "such as 90"),
        ({"arch": [9]}, ValueError, "such as 90"),
        ({"arch": 150}, ValueError, "cannot compile for sm_150"),
        ({"device": "gpu"}, ValueError, "gpu"),
        ({"module_dir": 3}, TypeError, "`module_dir` must be"),
    ],
)
def test_bad_argument_is_refused(library, keywords, error, message):
    with pytest.raises(error, match=message) as caught:
        kp.compile_aot_module(**{"module": library.name, "module_dir": library.folder} | keywords)
    assert isinstance(caught.value, kp.Error)


def test_missing_file_says_what_there_is(library, cuda):
    with pytest.raises(FileNotFoundError, match=f"no code for {MACHINE} in {library.folder};"):
        library.load()
    library.compile()
    with pytest.raises(kp.Error, match=f"no PTX for sm_.*, only for {MACHINE};"):
        library.load(cuda, use_ptx=True)


def test_each_device_and_architecture_gets_a_file(library, cuda):
    library.define(SOURCE[: SOURCE.index("@kp.kernel(module=NAME, launch")])
    paths = library.compile(["cpu", cuda], arch=[75, 80], use_ptx=True)
    assert [path.suffixes[-2] for path in paths] == [f".{MACHINE}", ".compute_75", ".compute_80"]
    assert b".target sm_80" in paths[2].read_bytes()
    library.load(["cpu", cuda])
    assert library.scaled("cpu") == library.scaled(cuda) == 4.5


def test_stored_code_keeps_its_limits_on_the_grid(library, cuda):
    library.compile(cuda)
    library.define(SOURCE.replace(", launch_bounds=64, grid_stride=False", ""))
    library.load(cuda, strip_hash=True)
    arguments = [kp.ones((1, 1), dtype=int, device=cuda), kp.zeros(1, dtype=int, device=cuda)]
    with pytest.raises(ValueError, match="at most 64"):
        kp.launch(library.names["report"], (1, 1), arguments, block_dim=128)
    with pytest.raises(ValueError, match="grid_stride=False"):
        kp.launch(library.names["report"], (1, 1), arguments, max_blocks=1)


@pytest.mark.parametrize(
    ("how", "made", "loaded"),
    [
        ("arch=[75, 86, 90]", "sm_75 sm_86 sm_90", "sm_90"),
        ("arch=[75, 80, 100], use_ptx=True", "compute_75 compute_80 compute_100", "compute_80"),
    ],
)
def test_compiled_with_no_gpu_and_loaded_with_no_nvrtc(run_cuda_script, how, made, loaded):
    build = f"print(*(p.suffixes[0][1:] for p in kp.compile_aot_module(__name__, {how})))"
    own = {"KERNPKG_KERNEL_CACHE_DIR": "cache"}
    assert run_cuda_script(SCRIPT, build, env=own, driver=None).stdout.strip() == made
    load = f"kp.init(verbose=True); kp.set_device('cuda:0'); kp.load_aot_module(__name__); {RUN}"
    done = run_cuda_script(SCRIPT, load, env=own, nvrtc=False)
    assert done.stdout == "cuda:0 27.0\n"
    assert f"__main__.{loaded}.kpaot on cuda:0" in done.stderr


def test_code_for_another_gpu_is_refused(library, cuda):
    library.define(SOURCE[: SOURCE.index("@kp.kernel(module=NAME, launch")])
    own = kp.get_device(cuda).arch
    other = 90 if own // 10 != 9 else 80
    (path,) = library.compile(None, arch=other, use_ptx=False)
    with pytest.raises(FileNotFoundError, match=f"only for sm_{other}"):
        library.load(cuda)
    message = f"holds a CUBIN for sm_{other}, which cannot run on cuda:0"
    with pytest.raises(ValueError, match=message):
        library.load(cuda, arch=other)
    renamed = path.rename(str(path).replace(f"sm_{other}", f"sm_{own}"))
    with pytest.raises(ValueError, match=message):
        library.load(cuda)
    renamed.rename(str(path).replace(f"sm_{other}", MACHINE))
    with pytest.raises(ValueError, match=f"holds code for cuda, not for {MACHINE}"):
        library.load("cpu")


def test_llvm_cuda_stores_only_ptx(library, cuda):
    kp.config.llvm_cuda = True
    with pytest.raises(ValueError, match="only PTX"):
        library.compile(cuda, use_ptx=False)
    assert b"Generated by LLVM" in library.compile(cuda)[0].read_bytes()
    library.load(cuda)


COMPOUND = """
@kp.struct
class Point:
    {inner}

@kp.struct
class Cloud:
    {outer}
    points: kp.array[Point]

@kp.kernel(module=NAME)
def k(cloud: Cloud, value: Any):
    cloud.points[0].a = cloud.first - cloud.second + float(value[1])

kp.overload(k, {{"value": kp.vec2}})
kp.overload(k, {{"value": kp.vec3d}})
"""


def define_compound(library, inner="a: float; b: float", outer="first: float; second: float"):
    library.define(COMPOUND.format(inner=inner, outer=outer), Any=typing.Any)


def test_overloads_with_compound_parameters(library, device, compiles):
    define_compound(library)
    library.compile(device)
    define_compound(library)
    library.load(device)
    points = kp.zeros(1, dtype=library.names["Point"], device=device)
    for value, expected in [(kp.vec2(0, 10), 13), (kp.vec3d(0, 20, 0), 23)]:
        kp.launch(library.names["k"], 1, [library.names["Cloud"](5, 2, points), value])
        assert points.numpy().tolist() == [(expected, 0)]
    assert compiles() == []


@pytest.mark.parametrize(
    "change",
    [
        {"inner": "b: float; a: float"},
        {"inner": "a: float; b: int"},
        {"outer": "second: float; first: float"},
    ],
)
def test_a_changed_struct_is_refused_even_with_strip_hash(library, change):
    define_compound(library)
    library.compile()
    define_compound(library, **change)
    with pytest.raises(kp.InvalidValueError, match="struct's members have changed"):
        library.load(strip_hash=True)


@pytest.mark.skipif(MACHINE != "x86_64", reason="the file holds x86-64 code")
def test_a_file_of_the_first_release_loads(compiles):
    folder = pathlib.Path(__file__).with_name("released")
    names = {"__name__": "released"}
    kp.exec_source((folder / "released.txt").read_text(), names)
    kp.load_aot_module("released", "cpu", module_dir=folder)
    x = np.arange(10, dtype=np.float32)
    kp.launch(names["shift"], 10, [x, 2], device="cpu")
    np.testing.assert_array_equal(x, np.arange(10) * 0.5 + 2)
    with pytest.raises(IndexError, match="in shift"):
        kp.launch(names["shift"], 11, [x, 2], device="cpu")
    assert compiles() == []


def test_stored_code_still_checks_the_stack(run_script):
    done = run_script("""
        import threading
        import kernpkg as kp

        @kp.kernel(cpu_simd_width=1)
        def k(out: kp.array[int]):
            scratch = kp.zeros(100_000, dtype=int)
            scratch[out[0]] = 1
            out[0] = scratch[out[1]]

        kp.compile_aot_module("__main__", "cpu", module_dir=".")
        kp.load_aot_module("__main__", "cpu", module_dir=".")
        threading.stack_size(256 << 10)
        threading.Thread(target=kp.launch, args=(k, 1, [kp.zeros(2, dtype=int)])).start()
    """)
    assert "KiB of stack" in done.stderr
