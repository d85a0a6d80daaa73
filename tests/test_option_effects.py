"""Each option, seen at work in a launch."""

import contextlib
import logging
import os
import platform
import re
import sys
import threading
import traceback
from typing import Any

import numpy as np
import pytest

import kernpkg as kp

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")


def make_scale(**decoration):
    @kp.kernel(module="unique", **decoration)
    def scale(x: kp.array[float]):
        i = kp.tid()
        x[i] = x[i] * 3.0 + 1.0

    return scale


def run(kernel, values=None, dim=None):
    values = np.ones(64, np.float32) if values is None else np.array(values, np.float32)
    kp.launch(kernel, dim=dim or len(values), inputs=[values])
    return values


@pytest.fixture
def listing(capsys):
    """What an option prints for a launch of a kernel."""

    def show(option, kernel=None):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kp.config, option, True)
            run(kernel or make_scale())
        return capsys.readouterr().out

    return show


def float_widths(code):
    return {int(width) for width in re.findall(r"<(\d+) x float>", code)}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_defaults_print_and_log_nothing(capfd, caplog):
    assert run(make_scale())[0] == 4
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_mode_debug_makes_asserts_raise_at_the_next_launch():
    @kp.kernel(module="unique")
    def check(x: kp.array[float]):
        assert x[kp.tid()] < 0.0

    run(check)
    kp.config.mode = "debug"
    with pytest.raises(AssertionError):
        run(check)
    kp.config.mode = "release"
    run(check)


def test_mode_debug_does_not_optimise(listing):
    kp.init(mode="debug")
    plain = listing("print_kernel_asm")
    kp.init(optimization_level=3)
    assert listing("print_kernel_asm") == plain


def test_check_out_of_bound_raises_warns_or_is_off(caplog):
    backing = np.ones(8, np.float32)
    kernel = make_scale()
    with pytest.raises(IndexError):
        kp.launch(kernel, dim=5, inputs=[backing[:4]])

    kp.config.check_out_of_bound = "warn"
    backing[:] = 1
    kp.launch(kernel, dim=5, inputs=[backing[:4]])
    assert backing[3:5].tolist() == [4, 1]
    assert "x[i] = x[i] * 3.0 + 1.0" in caplog.text

    kp.config.check_out_of_bound = False
    kp.launch(kernel, dim=5, inputs=[backing[:4]])
    assert backing[4] == 4


def test_verify_fp_raises_with_the_line():
    assert np.isnan(run(make_scale(), [np.nan])[0])
    with pytest.raises(FloatingPointError, match=r"x\[i\] \* 3.0"):
        run(make_scale(module_options="verify_fp"), [np.nan])


def test_fast_math_relaxes_float_instructions(listing):
    relaxed = re.compile(r"\b(fast|reassoc)\b")
    kp.config.fuse_fp = False  # a fused multiply-add is a call, which stays exact
    assert not relaxed.search(listing("write_code"))
    assert relaxed.search(listing("write_code", make_scale(module_options={"fast_math": True})))


def test_fuse_fp_rounds_once(listing):
    third = np.float32(-1 / 3)
    assert run(make_scale(module_options="fuse_fp=False"), [third])[0] == 0
    if "llvm.fma" not in listing("write_code"):
        pytest.skip("this CPU has no fused multiply-add")
    assert run(make_scale(), [third])[0] == np.float64(third) * 3 + 1 != 0


@pytest.mark.parametrize(("limit", "copies"), [(4, 1), (5, 5)])
def test_max_unroll_removes_short_loops(listing, limit, copies):
    @kp.kernel(module="unique", module_options={"max_unroll": limit, "cpu_simd_width": 1})
    def roots(x: kp.array[float]):
        value = x[kp.tid()]
        for _ in range(5):
            value = kp.sqrt(value)
        x[kp.tid()] = value

    assert len(re.findall(r"call .*sqrt", listing("write_code", roots))) == copies


def test_optimization_level_changes_the_machine_code(listing):
    kernels = [make_scale(module_options={"optimization_level": level}) for level in (0, 3)]
    assert listing("print_kernel_asm", kernels[0]) != listing("print_kernel_asm", kernels[1])


@pytest.mark.parametrize("width", [1, 2, 16])
def test_cpu_simd_width_sets_the_vectors(listing, width):
    kp.config.cpu_simd_width = width
    assert float_widths(listing("write_code")) == {width} - {1}


def test_module_and_kernel_options_beat_global_ones(listing):
    kp.config.cpu_simd_width = 2
    kernel = make_scale(module_options={"cpu_simd_width": 4})
    assert float_widths(listing("write_code", kernel)) == {4}
    kp.set_module_options("cpu_simd_width=8", module=kernel.module)
    assert kp.get_module_options(module=kernel.module)["cpu_simd_width"] == 8
    assert float_widths(listing("write_code", kernel)) == {8}
    narrowest = make_scale(module_options={"cpu_simd_width": 4}, cpu_simd_width=16)
    assert float_widths(listing("write_code", narrowest)) == {16}


@x86_only
def test_cpu_compiler_flags_choose_the_instructions(listing):
    kp.config.cpu_compiler_flags = ""
    baseline = listing("print_kernel_asm")
    assert "xmm" in baseline and "ymm" not in baseline
    with open("/proc/cpuinfo") as file:
        if "avx2" not in file.read():
            pytest.skip("this CPU has no AVX2")
    kp.config.cpu_compiler_flags = "-march=x86-64-v3"
    wider = listing("print_kernel_asm")
    assert "ymm" in wider and "zmm" not in wider


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_cpu_max_num_threads_limits_the_workers(run_script):
    done = run_script("""
        import os
        import numpy as np
        import kernpkg as kp

        @kp.kernel
        def work(x: kp.array[float]):
            x[kp.tid()] = kp.sin(x[kp.tid()])

        x = np.ones(1 << 22, np.float32)  # a fill of ours would start the workers
        before = len(os.listdir("/proc/self/task"))
        for limit in 1, 2:
            kp.config.cpu_max_num_threads = limit
            kp.launch(work, dim=len(x), inputs=[x])
            print(len(os.listdir("/proc/self/task")) - before)
    """)
    alone, shared = map(int, done.stdout.split())
    assert alone == 0 < shared


def test_kernel_cache_dir_receives_the_entries(tmp_path):
    kp.config.kernel_cache_dir = tmp_path / "new" / "folder"
    run(make_scale())
    assert files_in(tmp_path / "new" / "folder")


@pytest.mark.parametrize(("xdg", "folder"), [("{}/xdg", "xdg"), ("relative", ".cache")])
def test_kernel_cache_dir_defaults_to_the_xdg_cache(tmp_path, monkeypatch, xdg, folder):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", xdg.format(tmp_path))
    kp.config.kernel_cache_dir = None
    run(make_scale())
    assert files_in(tmp_path / folder / "kernpkg")


def test_cache_kernels_spares_the_second_compile(tmp_path, caplog):
    kp.init(kernel_cache_dir=tmp_path, cache_kernels=False, verbose=True)
    run(make_scale())
    assert not files_in(tmp_path)
    kp.config.cache_kernels = True
    run(make_scale())
    run(make_scale())
    assert re.findall(r"cache (off|miss|hit)", caplog.text) == ["off", "miss", "hit"]


def test_verbose_reports_compiles_with_no_logging_set_up(run_script):
    source = """
        import kernpkg as kp

        @kp.kernel
        def mark(x: kp.array[int]):
            x[0] = 1

        kp.launch(mark, dim=1, inputs=[kp.zeros(1, int)])
    """
    assert re.search(
        r"kernpkg: .*`mark`.* ms", run_script(source, env={"KERNPKG_VERBOSE": 1}).stderr
    )


def test_log_level_debug_reports_compiles(caplog):
    kp.config.log_level = "debug"
    run(make_scale())
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}


def test_quiet_keeps_only_warnings(caplog):
    kp.init(log_level="debug", quiet=True, check_out_of_bound="warn")
    run(make_scale(), [1.0], dim=2)
    assert {record.levelno for record in caplog.records} == {logging.WARNING}


def test_print_launches_shows_each_launch(listing):
    kernel = make_scale()
    line = "launch scale on cpu: dim=(64,), x=array[float32] of shape (64,)\n"
    for _ in range(2):
        assert listing("print_launches", kernel) == line


def test_print_ir_shows_our_ir_even_for_a_cached_kernel(listing):
    run(make_scale())
    assert "load" in listing("print_ir")


def test_write_code_replaces_an_old_file_and_then_adds_to_it(tmp_path, capsys):
    path = tmp_path / "kernels.ll"
    path.write_text("stale")
    kp.config.write_code = path
    run(make_scale())
    first = path.read_text()
    assert "define" in first and "stale" not in first
    run(make_scale())
    assert path.read_text() == 2 * first
    assert capsys.readouterr().out == ""


def test_write_code_to_a_bad_path_raises_and_harms_nothing(tmp_path):
    kernel = make_scale()
    kp.config.write_code = tmp_path / "absent" / "kernels.ll"
    with pytest.raises(OSError, match="absent"):
        run(kernel)
    kp.config.write_code = False
    assert run(kernel)[0] == 4


def test_print_kernel_asm_shows_assembly(listing):
    assert re.search(r"^kp_entry:.*\bret", listing("print_kernel_asm"), re.DOTALL | re.MULTILINE)


def test_load_module_max_workers_overlaps_compiles():
    def load(workers):
        threads, meeting = set(), threading.Barrier(max(workers, 1), timeout=60)

        class Probe:
            @property
            def value(self):
                threads.add(threading.get_ident())
                meeting.wait()
                return 1.0

        def store(x: kp.array[float]):
            x[0] = probe.value

        probe, module = Probe(), kp.Module("overlapped")
        kernels = [kp.kernel(store, module=module) for _ in range(6)]
        kp.config.load_module_max_workers = workers
        kp.load_module(kernels[0].module, "cpu")
        return threads

    assert load(0) == {threading.get_ident()}
    assert len(load(3)) == 3


def test_deterministic_keeps_what_rounding_would_lose():
    options = {"deterministic": kp.DeterministicMode.RUN_TO_RUN, "deterministic_max_records": 4}

    @kp.kernel(module="unique", module_options=options)
    def total(x: kp.array[float], out: kp.array[float]):
        out[0] += x[kp.tid()]

    out = np.ones(1, np.float32)
    kp.launch(total, 3, [np.array([1e30, 1, -1e30], np.float32), out], device="cpu")
    assert out[0] == 2


def test_legacy_scalar_return_types_gives_plain_numbers():
    for is_on, expected in [(True, float), (False, kp.float16)]:
        kp.config.legacy_scalar_return_types = is_on
        assert type(kp.vec3h()[0]) is type(kp.sin(kp.float16(1))) is expected


def test_require_version_refuses_a_newer_or_another_major():
    major, minor = map(int, kp.__version__.split(".")[:2])
    for enough in (f"{major}", f"{major}.{minor}", f"{major}.0.0", None):
        kp.config.require_version = enough
    for wanted, why in [(f"{major}.{minor + 1}", "older"), ("new", 'written as "1"')]:
        with pytest.raises(kp.InvalidValueError, match=why):
            kp.init(require_version=wanted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kp._core, "__version__", "2.1.0")
        with pytest.raises(kp.InvalidValueError, match="another major version"):
            kp.init("require_version=1.9")


def stage(ir, name):
    return ir.split(f"; after {name}\n")[1].split("; after")[0]


@pytest.mark.parametrize(("level", "copies"), [(1, 1), (0, 2)])
def test_opt_level_0_keeps_common_subexpressions(listing, level, copies):
    @kp.kernel(module="unique", module_options={"opt_level": level})
    def twice(x: kp.array[float]):
        i = kp.tid()
        x[i] = kp.sqrt(x[i]) + kp.sqrt(x[i])

    assert stage(listing("print_ir", twice), "checks").count("= sqrt") == copies
    assert run(twice, [9]) == 6


@pytest.mark.parametrize(("optimises", "branches"), [(True, 0), (False, 3)])
def test_cfg_optimization_off_keeps_constant_branches(listing, optimises, branches):
    size = 2

    @kp.kernel(module="unique", module_options={"cfg_optimization": optimises})
    def choose(x: kp.array[float]):
        value = x[kp.tid()]
        if size > 1:
            value, pair = value * 3.0, (1, 2)
        if size > 5:
            value = undefined  # noqa: F821
        elif kp.static(size == 2):
            value += float(kp.static(pair[1]))
        if value < 0.0:
            value = -value
        x[kp.tid()] = value

    assert stage(listing("print_ir", choose), "checks").count("if +kept") == branches
    assert run(choose, [1, -2]).tolist() == [5, 4]


@pytest.mark.parametrize(("limit", "count"), [(4, 1), (5, 0), (0, 0)])
def test_unrolling_limit_warns_once_of_a_forced_loop(caplog, limit, count):
    @kp.kernel(module="unique", module_options={"unrolling_limit": limit})
    def add(x: kp.array[float]):
        for _ in range(6):
            for k in range(5):
                x[kp.tid()] += float(kp.static(k))

    assert run(add, [0]) == 60
    assert len(caplog.messages) == count
    assert all(
        re.search(r"5 copies.*\n.*\n +for k in range\(5\)", each) for each in caplog.messages
    )


def test_kernel_cache_max_bytes_evicts_the_least_recently_used(tmp_path):
    def entry_for(factor):
        @kp.kernel(module="unique")
        def scale(x: kp.array[float]):
            x[kp.tid()] *= factor

        before = set(files_in(tmp_path))
        run(scale)
        return next(iter(set(files_in(tmp_path)) - before), None)

    kp.config.kernel_cache_dir = tmp_path
    other = tmp_path / "20260101-1.kernel"
    other.write_bytes(bytes(100_000))
    oldest, older = entry_for(3.0), entry_for(5.0)
    for seconds, path in enumerate([other, oldest, older]):
        os.utime(path, (seconds, seconds))
    assert entry_for(3.0) is None
    kp.config.kernel_cache_max_bytes = oldest.stat().st_size * 5 // 2
    newest = entry_for(7.0)
    assert set(files_in(tmp_path)) == {other, oldest, newest}


def test_verbose_warnings_name_the_callers_line(caplog):
    kp.config.verbose_warnings = True
    kp.array(np.ones(1), dtype=float, copy=False)
    assert caplog.messages[0].startswith(f"{__file__}:{sys._getframe().f_lineno - 1}: ")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: kp.init(max_unroll=-1),
        lambda: setattr(kp.config, "verfy_fp", True),
        lambda: kp.config.override(verfy_fp=True),
        lambda: make_scale(cpu_simd_width=3),
        lambda: kp.utils.array_sum(None),
    ],
)
@pytest.mark.parametrize("keeps", [False, True])
def test_print_full_traceback_keeps_our_frames(mistake, keeps):
    kp.config.print_full_traceback = keeps
    with pytest.raises(kp.Error) as caught:
        mistake()
    files = {frame.filename for frame in traceback.extract_tb(caught.tb)}
    assert __file__ in files
    assert (len(files) > 1) == keeps


@pytest.mark.parametrize("allows", [False, True])
def test_allow_terminal_colors_colours_errors_and_printed_listings(listing, tmp_path, allows):
    kp.config.allow_terminal_colors = allows
    with pytest.raises(IndexError) as caught:
        run(make_scale(), dim=65)
    assert ("\x1b[1;31m^" in str(caught.value)) == allows
    printed = listing("write_code")
    assert ("\x1b[" in printed) == allows
    run(make_scale(write_code=tmp_path / "k.ll"))
    assert re.sub("\x1b.*?m", "", printed) == (tmp_path / "k.ll").read_text()


@pytest.mark.parametrize(("no_color", "expected"), [("", True), ("1", False)])
def test_allow_terminal_colors_follows_the_terminal_by_default(monkeypatch, no_color, expected):
    assert not kp._report.is_terminal()
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    with contextlib.ExitStack() as stack:
        ends = [stack.enter_context(open(end, "w")) for end in os.openpty()]
        stack.enter_context(contextlib.redirect_stdout(ends[1]))
        stack.enter_context(contextlib.redirect_stderr(ends[1]))
        assert kp._report.is_terminal() == expected


def test_skip_arg_checks_lets_a_dtype_of_the_same_size_pass(device):
    kernel = make_scale(skip_arg_checks=True)
    bits = kp.array(np.ones(4, np.float32).view(np.int32), device=device)
    kp.launch(kernel, 4, [bits])
    assert bits.numpy().view(np.float32).tolist() == [4] * 4
    for wrong in (kp.zeros(4, kp.int16, device=device), bits.reshape((2, 2))):
        with pytest.raises(kp.ArgumentError):
            kp.launch(kernel, 2, [wrong])
    with pytest.raises(kp.ArgumentError), kp.Tape():
        kp.launch(kernel, 4, [bits])
    with pytest.raises(kp.ArgumentError):
        kp.launch(make_scale(), 4, [bits])


def test_skip_arg_checks_is_on_under_python_o(run_python):
    run_python("-O", "-c", "import kernpkg; raise SystemExit(not kernpkg.config.skip_arg_checks)")


def test_no_numpy_refuses_ndarrays():
    kernel, ours = make_scale(), kp.ones(4)
    run(kernel)
    command = kp.launch(kernel, 4, [ours], record_cmd=True)
    kp.config.no_numpy = True
    for _ in range(2):
        with pytest.raises(TypeError, match="`x` of kernel `scale` was given a NumPy array"):
            run(kernel)
    with pytest.raises(TypeError, match="no_numpy"):
        command.set_param_at_index(0, np.ones(4, np.float32))
    kp.launch(kernel, 4, [ours])
    assert ours.numpy()[0] == run(make_scale(no_numpy=False))[0] == 4


def test_return_dict_gives_what_the_kernel_writes(device):
    @kp.struct
    class Totals:
        weight: float
        sums: kp.array[float]

    @kp.kernel(module="unique", return_dict=True)
    def spread(totals: Totals, x: kp.array[Any], idle: kp.array[float], y: kp.array[float]):
        y[kp.tid()] = x[kp.tid()]
        kp.atomic_add(totals.sums, 0, totals.weight)

    totals = Totals()
    x, y, totals.sums = (kp.ones(2, device=device) for _ in range(3))
    for dim in (2, 2, 0):
        written = kp.launch(spread, dim, [totals, x, None], [y])
        assert list(written) == ["totals", "y"]
        assert written["y"] is y
    assert isinstance(kp.launch(spread, 2, [totals, x, None, y], record_cmd=True), kp.Launch)
    assert kp.launch(make_scale(), 2, [x]) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_unroll": 2**40}, "at most 2147483647, not 1099511627776"),
        ({"max_unroll": int}, "takes an integer"),
        ({"default_ip": kp.int16}, "takes int32 or int64"),
        ({"arch": "gpu"}, "did you mean `cuda`"),
    ],
)
def test_a_bad_value_is_told_what_would_do(options, message):
    with pytest.raises(kp.InvalidValueError, match=message):
        kp.init(options)


def test_a_value_in_an_option_string_may_be_quoted():
    kp.init("debug_dump_path='dumps', mode=\"debug\"")
    assert (kp.config.debug_dump_path, kp.config.mode) == ("dumps", "debug")


def test_a_cache_folder_that_cannot_be_made_warns_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    kp.config.kernel_cache_dir = tmp_path / "file"
    for _ in range(2):
        run(make_scale())
    (warning,) = caplog.messages
    assert "`kernel_cache_dir`" in warning
