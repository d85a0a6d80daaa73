"""The options that show what a kernel does, and the tools that see into it."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp


def make_scale(**decoration):
    @kp.kernel(module="unique", **decoration)
    def scale(x: kp.array[float], shift: float):
        i = kp.tid()
        x[i] = x[i] * 3.0 + shift

    return scale


def run(kernel, device="cpu"):
    x = kp.ones(3, device=device)
    kp.launch(kernel, len(x), [x, 1.0], device=device)
    return x.list()


def cache_entries(folder):
    return sorted(folder.rglob("*.kernel"))


def traced(capsys, thread):
    """One thread's lines, less the file and the line."""
    kp.synchronize()
    lines = capsys.readouterr().out.splitlines()
    assert all(re.match(r"test_debugging\.py:\d+: ", line) for line in lines)
    return [line.split(f" thread {thread}: ")[1] for line in lines if f" thread {thread}: " in line]


def test_trace_assignments_prints_each_that_runs(capsys):
    @kp.kernel(module="unique", trace_assignments=True)
    def mark_odd(x: kp.array[int]):
        i = kp.tid()
        if i % 2 == 1:
            x[i - 1] = 1

    kp.launch(mark_odd, 2, [np.zeros(2, np.int32)])
    first = mark_odd.func.__code__.co_firstlineno + 2
    assert sorted(capsys.readouterr().out.splitlines()) == [
        f"test_debugging.py:{first}: thread 0: i",
        f"test_debugging.py:{first}: thread 1: i",
        f"test_debugging.py:{first + 2}: thread 1: x[i - 1] (element 0)",
    ]


@kp.struct
class Body:
    mass: float
    spin: kp.vec2


@kp.func
def twice(x: float):
    doubled = 2.0 * x
    return doubled


def test_trace_assignment_values_of_every_kind(device, capsys):
    @kp.kernel(module="unique", trace_assignment_values=True)
    def step(bodies: kp.array2d[Body], total: kp.array[kp.float16], trips: int):
        s = 0.5
        i, j = kp.tid()
        for k in range(trips):
            s += twice(float(k + j))
        body = bodies[i, j]
        body.spin[1] = s
        bodies[i, j] = body
        total[0] -= kp.float16(1.0)
        total[1] = 1e-10
        large = kp.identity(n=9, dtype=float)
        large[i, j] = kp.norm_l1(body.spin)
        chosen = twice  # noqa: F841

    bodies = kp.zeros((1, 2), dtype=Body, device=device)
    total = kp.zeros(2, dtype=kp.float16, device=device)
    kp.launch(step, bodies.shape, [bodies, total, 2], device=device)
    lines = traced(capsys, "0, 1")
    assert lines[:-3] == [
        *["s = 0.5", "i = 0", "j = 1"],
        *["k = 0", "doubled = 2", "s = 2.5", "k = 1", "doubled = 4", "s = 6.5"],
        "body = Body(mass=0, spin=(0, 0))",
        "body.spin[1] = 6.5",
        "bodies[i, j] (element 0, 1) = Body(mass=0, spin=(0, 6.5))",
        "total[0] (element 0) -= 1",
        "total[1] (element 1) = 0",
    ]
    assert re.fullmatch(
        r"large = \D+9\D*9.*\nlarge\[i, j\] = 6.5\nchosen = .*twice.*", "\n".join(lines[-3:])
    )
    assert total.list() == [-2, 0]


def test_a_trace_reaches_into_large_functions_and_leaves_gradients_alone(capsys):
    @kp.func
    def climb(x: float):
        for _ in range(8):
            x = x * 1.5
        return x

    @kp.kernel(module="unique", trace_assignment_values=True)
    def climb_twice(x: kp.array[float], y: kp.array[float]):
        i = kp.tid()
        y[i] = climb(climb(x[i]))

    x, y = kp.ones(2, requires_grad=True), kp.zeros(2, requires_grad=True)
    with kp.Tape() as tape:
        kp.launch(climb_twice, 2, [x, y])
    assert [line for line in traced(capsys, 1) if line[0] == "x"] == [
        f"x = {1.5**power:g}" for power in range(1, 17)
    ]
    tape.backward(grads={y: kp.ones_like(y)})
    assert capsys.readouterr().out == ""
    np.testing.assert_allclose(x.grad.numpy(), 1.5**16, rtol=1e-6)


def test_our_own_kernels_are_neither_traced_nor_edited(capsys, monkeypatch):
    monkeypatch.setenv("EDITOR", "false")
    kp.init(trace_assignments=True, edit_code=True)
    assert kp.utils.array_sum(kp.ones(3)) == 3
    assert capsys.readouterr().out == ""


def test_optimisers_and_operators_are_neither_traced_nor_edited(capfd, monkeypatch):
    monkeypatch.setenv("EDITOR", "false")
    kp.init(trace_assignments=True, edit_code=True)
    x = kp.ones(2)
    with kp.ScopedCapture() as capture:
        optimiser = kp.optim.SGD([x], lr=0.25)
        optimiser.step([x + x])
    kp.capture_launch(capture.graph)
    assert x.numpy().tolist() == [0.5, 0.5]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("llvm", [False, True])
def test_a_file_name_stays_text(cuda, llvm, tmp_path, capsys):
    path = tmp_path / 'a %s%n "b" \\ ??) !dbg !99999.py'
    path.write_text(
        "import kernpkg as kp\n@kp.kernel(module='unique')\ndef store(x: kp.array[int]): x[0] = 7\n"
    )
    store = runpy.run_path(str(path))["store"]
    kp.init(lineinfo=True, trace_assignment_values=True, llvm_cuda=llvm)
    for device in ("cpu", cuda):
        x = kp.zeros(1, int, device)
        kp.launch(store, 1, [x])
        assert x.numpy()[0] == 7
        assert capsys.readouterr().out == f"{path.name}:3: x[0] (element 0) = 7\n"


def test_a_trace_of_a_kernel_without_indices_names_no_thread(capsys):
    @kp.kernel(module="unique", trace_assignment_values=True)
    def count(x: kp.array[int]):
        x[0] += 1

    x = np.zeros(1, np.int32)
    kp.launch(count, (1, 2), [x])
    assert re.fullmatch(r"(\S+:\d+: x\[0\] \(element 0\) \+= 1\n){2}", capsys.readouterr().out)
    assert x[0] == 2


@kp.kernel(module="unique")
def row_sums(x: kp.array3d[float], out: kp.array2d[float]):
    row, column = kp.tid()
    total = 0.0
    for depth in range(x.shape[2]):
        total += x[row, column, depth]
    out[row, column] = total


@pytest.mark.parametrize("variant", ["dense", "flat"])
@pytest.mark.parametrize("target", ["_llvm", "_cuda", "_cuda without a stride"])
def test_annotate_inames_adds_only_comments(target, variant):
    emit = getattr(row_sums, target.split()[0])
    options = {"grid_stride": "without" not in target}
    code = emit(variant, options | {"annotate_inames": True})
    comment = r" *(?:;|//) (%?v\d+) is (.*)\n"
    assert re.sub(comment, "", code) == emit(variant, options)
    assert {text for _, text in re.findall(comment, code)} == {
        "row, the thread's index on axis 0",
        "column, the thread's index on axis 1",
        f"depth, the counter of the loop at line {row_sums.func.__code__.co_firstlineno + 4}",
    }
    *_, counter = (name for name, text in re.findall(comment, code) if text.startswith("depth"))
    assert re.search(rf"add.* {counter}, 1\b|{counter} \+ .*1", code)


def test_print_ir_dbg_info_gives_positions(capsys):
    kernel = make_scale()
    kp.config.print_ir = True
    run(kernel)
    plain = capsys.readouterr().out
    kp.init(print_ir=False, print_ir_dbg_info=True)
    run(kernel)
    placed = capsys.readouterr().out
    line = kernel.func.__code__.co_firstlineno + 3
    assert re.search(rf"= mul .*  ; test_debugging\.py:{line}:16\n", placed)
    assert re.sub(r"  ; test_debugging\.py:\d+:\d+", "", placed) == plain


def test_write_wrapper_gives_the_layout_that_the_code_reads(device, capsys, tmp_path):
    run(make_scale(write_wrapper=tmp_path / "wrapper.txt", print_ir=True), device)
    wrapper = (tmp_path / "wrapper.txt").read_text()
    offsets = {name: int(at) for at, name in re.findall(r"(\d+) +\d+  (\w+): ", wrapper)}
    last_ir = capsys.readouterr().out.rpartition("; after ")[2]
    assert f"ptr = argument #{offsets['x']}\n" in last_ir
    assert f"f32 = argument #{offsets['shift']}\n" in last_ir
    assert "x: array1d[float32], read and written" in wrapper
    assert "shift converts to float32" in wrapper
    assert ("aligned to 4 bytes" in wrapper) == (device != "cpu")


def test_debug_dump_path_gets_every_stage(device, tmp_path):
    kernel = make_scale()
    run(kernel, device)
    kp.config.debug_dump_path = tmp_path / "a" / "b"
    for each in kernel, kernel, make_scale():
        assert run(each, device) == [4] * 3
    first, second = sorted((tmp_path / "a" / "b").iterdir())
    assert re.fullmatch(r"scale-(cpu|sm_\d+)-dense-1", first.name)
    files = {path.name: path.read_text() for path in second.iterdir()}
    assert "mul" in files["00-lower.ir"]
    assert " write " in files[max(name for name in files if name.endswith(".ir"))]
    rest = (
        ["kernel.ll", "optimized.ll", "kernel.s"]
        if device == "cpu"
        else ["kernel.cu", "kernel.ptx"]
    )
    assert all("kp_entry" in files[name] for name in [*rest, "wrapper.txt"])


@pytest.mark.parametrize("option", ["debug_dump_path", "compile_time_trace"])
def test_a_path_that_cannot_be_written_names_its_option(option, tmp_path):
    (tmp_path / "file").touch()
    kp.init({option: tmp_path / "file" / "below", "kernel_cache_dir": tmp_path / "cache"})
    kernel = make_scale()
    with pytest.raises(
        kp.InvalidValueError, match=f"`{option}` cannot write to .*below: Not a dir"
    ):
        run(kernel)
    assert not cache_entries(tmp_path)
    setattr(kp.config, option, tmp_path / "good")
    assert run(kernel) == [4] * 3


def test_compile_time_trace_has_the_phases_in_order(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "kernpkg-compile-trace.json"
    path.write_text("of an earlier run")
    kp.init(compile_time_trace=True, kernel_cache_dir=tmp_path / "cache")
    for _ in range(2):
        run(make_scale(), device)
    events = json.loads(path.read_text())["traceEvents"]
    names = [event["name"] for event in events]
    generator = "LLVM generate" if device == "cpu" else "NVRTC"
    order = ["lower", "inline", "lanes", "emit", "read cache", generator, "write cache"]
    assert sorted(order, key=names.index) == order
    assert (names.count("lanes"), names.count(generator)) == (2, 1)
    assert all(event["args"]["kernel"].startswith("scale") for event in events)
    for before, after in zip(events, events[1:], strict=False):  # noqa: RUF007
        assert before["ts"] + before["dur"] <= after["ts"] + 0.01


@pytest.fixture
def edit_with(monkeypatch, tmp_path):
    """Turns `edit_code` on, with sed for an editor. Returns the folder of its files."""
    drafts = tmp_path / "two words; 'quoted' $HOME"
    drafts.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(drafts))
    kp.config.kernel_cache_dir = tmp_path / "cache"

    def choose(script=None, editor=None):
        monkeypatch.setenv("EDITOR", f"sed -i -E {shlex.quote(script)}" if script else editor)
        kp.config.edit_code = True
        return drafts

    return choose


THREE_TO_FIVE = r"s/0x4008000000000000/5.0/g; s/0x3p0f/5.0f/g"


@pytest.mark.parametrize("llvm", [False, True])
def test_edit_code_runs_the_edit_and_caches_nothing(device, llvm, edit_with, tmp_path):
    kp.config.llvm_cuda = llvm
    kernel = make_scale()
    drafts = edit_with(THREE_TO_FIVE)
    assert run(kernel, device) == [6] * 3
    edit_with(editor="false")  # it is asked only once
    assert run(kernel, device) == [6] * 3
    assert not cache_entries(tmp_path)
    assert not list(drafts.iterdir())
    kp.config.edit_code = False
    assert run(kernel, device) == [4] * 3


def test_edit_cl_is_edit_code():
    kp.config.edit_cl = True
    assert kp.config.edit_code


def test_a_derivative_warns_that_it_ignores_edits(edit_with, caplog):
    edit_with(editor="true")
    x = kp.ones(3, requires_grad=True)
    with kp.Tape() as tape:
        kp.launch(make_scale(), 3, [x, 1.0])
    assert not caplog.text
    tape.backward(grads={x: kp.ones_like(x)})
    assert "`scale (adjoint)` is derived from the Python source" in caplog.text


@pytest.mark.parametrize(
    ("editor", "message"),
    [
        ("", r"set \$EDITOR"),
        ("'unclosed", "No closing quotation"),
        ("no-such-editor --wait", "`no-such-editor --wait`.*No such file"),
        ("false", "exited with status 1"),
        ("sh -c 'kill -9 $$'", "got signal 9"),
        ("rm", "No such file"),
    ],
)
def test_an_editor_that_fails(edit_with, tmp_path, editor, message):
    drafts, kernel = edit_with(editor=editor), make_scale()
    with pytest.raises(kp.ExecutionError, match=message):
        run(kernel)
    assert not cache_entries(tmp_path)
    assert not list(drafts.iterdir())
    edit_with(THREE_TO_FIVE)
    assert run(kernel) == [6] * 3


def at_start(line, declaration=""):
    return f"s/^start:/start:\\n{line}/; $a {declaration} ;"


FOREIGN = "@llvm.nvvm.membar.gl()"


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ("d", "", "must still define kp_entry"),
        (r"s/kp_entry\(ptr/kp_entry(i8/", "", "with the same parameters"),
        (r"s/^start/\x00/", "", "NUL"),
        (at_start("nonsense"), "", "expected instruction"),
        (at_start("%a = add i32 %a, 1"), "", "own value"),
        # LLVM ends the process for these three.
        (at_start("%a = add i32 %a, 1"), "lineinfo", "own value"),
        (at_start(f"call void {FOREIGN}", f"declare void {FOREIGN}"), "", "Cannot select"),
        (at_start('call void asm sideeffect "nop", ""()'), "", "asm"),
        (at_start("call void @missing()", "declare void @missing()"), "", "`missing`"),
    ],
)
def test_an_edit_that_is_broken(edit_with, tmp_path, script, options, message):
    kp.init(options)
    drafts, kernel = edit_with(script), make_scale()
    with pytest.raises(kp.CompileError, match=f"(?s)edited code of `scale.*{message}") as raised:
        run(kernel)
    (kept,) = drafts.iterdir()
    assert str(kept) in str(raised.value)
    assert not cache_entries(tmp_path)
    kp.config.edit_code = False
    assert run(kernel) == [4] * 3


def test_an_edit_that_nvrtc_refuses(cuda, edit_with, tmp_path):
    edit_with("$a nonsense;")
    with pytest.raises(kp.CompileError, match=r"(?s)edited code of `scale.*kernel\.cu.*nonsense"):
        run(make_scale(), cuda)
    assert not cache_entries(tmp_path)


def test_an_ahead_of_time_file_is_neither_edited_nor_traced(edit_with, tmp_path):
    kernel = make_scale()
    edit_with(editor="false")
    kp.compile_aot_module(kernel.module, device="cpu", module_dir=tmp_path)
    kp.load_aot_module(kernel.module, device="cpu", module_dir=tmp_path)
    assert run(kernel) == [4] * 3
    kp.config.trace_assignments = True
    with pytest.raises(kp.InvalidValueError, match="stale.*`trace_assignments`"):
        kp.load_aot_module(kernel.module, device="cpu", module_dir=tmp_path)


PROGRAM = """\
import os, sys
import kernpkg as kp

@kp.func
def wobble(x: float):
    for _ in range(16):
        x = kp.sqrt(x * x + 1.0) / (x + 2.0) + kp.sqrt(x + 3.0) / (x + 4.0) / (x + 5.0) / (x + 6.0)
    return x

@kp.kernel
def relax(x: kp.array[float]):
    i = kp.tid()
    x[i] = wobble(x[i]) + wobble(x[i] + 1.0)

print("process", os.getpid(), flush=True)
x = kp.ones(int(sys.argv[1]))
kp.launch(relax, len(x), [x])
relax.module.unload()
print("unloaded", flush=True)
"""


@pytest.fixture
def run_under(tmp_path):
    """Runs PROGRAM under a tool, and gives its output."""
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(*tool, size=1, **options):
        options |= {"kernel_cache_dir": tmp_path, "arch": "cpu", "verbose": 1}
        done = subprocess.run(
            [*tool, sys.executable, "-B", "program.py", str(size)],
            cwd=tmp_path,
            env=os.environ | {f"KERNPKG_{name.upper()}": str(options[name]) for name in options},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        process = re.search(r"^process (\d+)", done.stdout, re.MULTILINE)
        assert process, done.stdout
        maps.append(Path(f"/tmp/perf-{process[1]}.map"))
        return done.stdout

    maps = []
    yield run
    for path in maps:
        path.unlink(missing_ok=True)


@pytest.mark.unsanitized("gdb hangs when it inherits the preloaded sanitizer")
@pytest.mark.parametrize(("option", "origin"), [("lineinfo", "cache miss"), ("debug", "cache hit")])
def test_gdb_stops_on_a_python_line(run_under, option, origin):
    if origin == "cache hit":
        run_under(**{option: 1})
    commands = ["set breakpoint pending on", "break program.py:7", "run"]
    commands += ["backtrace 3", "delete", "break _exit", "continue", "info line program.py:7"]
    tool = [
        "gdb",
        "-nx",
        "-batch",
        "-iex",
        "set auto-load off",
        *(f"-ex={each}" for each in commands),
    ]
    output = run_under(*tool, "--args", **{option: 1})
    assert origin in output
    assert re.search(
        r"#0 .*wobble#\d+ \(\) at \S*program\.py:7\n#1 .* in relax \(\) at \S*program\.py:13\n",
        output,
    ), output
    assert "x = kp.sqrt(x * x + 1.0)" in output
    assert "No source file named program.py" in output.partition("unloaded")[2]


def test_perf_names_the_kernel(run_under, tmp_path):
    # A timer in user space needs neither hardware counters nor privileges.
    tool = ["perf", "record", "--event=cpu-clock:u", "--no-buildid", "--no-bpf-event"]
    run_under(*tool, "--output=perf.data", "--", size=2**19, lineinfo=1)
    report = subprocess.check_output(
        ["perf", "script", "-i", "perf.data", "-F", "ip,sym"], cwd=tmp_path, text=True
    )
    assert "relax::wobble#" in report


def test_only_code_with_line_tables_is_in_the_perf_map():
    def names():
        path = Path(f"/tmp/perf-{os.getpid()}.map")
        lines = path.read_text().splitlines() if path.exists() else []
        return [re.fullmatch(r"[\da-f]+ [\da-f]+ (.+)", line)[1] for line in lines]

    before = len(names())
    run(make_scale(name="plain"))
    run(make_scale(name="first", lineinfo=True))
    x = kp.ones(3, requires_grad=True)
    kp.launch(
        make_scale(name="twin", lineinfo=True), 3, [x, 1.0], adj_inputs=[None, 0], adjoint=True
    )
    assert [name for name in names()[before:] if "::" not in name] == ["first", "twin (adjoint)"]
