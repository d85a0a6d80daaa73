"""Past each limit of csrc/base/limits.h there is a clear error, within a cap on memory and time."""

import re
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp
from benchmarks.large_programs import PROGRAMS, function, kernel

from .support import INPUTS, compiled, reference

ROOT = Path(__file__).parents[2]

# Its arguments are a file with a program, and what to do with that.
CAPPED = """
import resource, sys
import numpy as np
import kernpkg as kp

pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (3 << 29),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
kp.config.unrolling_limit = 0
x = kp.ones(4, dtype=float)
try:
    kp.exec_source(open(sys.argv[1]).read(), globals())
    kp.launch(main, len(x), [x, kp.zeros_like(x)])
except kp.Error as error:
    print(error)
"""


def stacked(count, lines, after=""):
    """Functions that each have `lines` before they call the one before."""
    chain = [function(f"f{k + 1}", *lines, f"return f{k}(v){after}") for k in range(count)]
    return kernel([f"v = f{count}(v)"], [function("f0", "return v"), *chain])


def static_loops(trips):
    loops = [f"for a in range({trips}):", " v += kp.static(a * 0.0)", f" for b in ({'1,' * 999}):"]
    return kernel([*loops, *["  pass"] * 200])


PAST = {
    "SYNTAX_DEPTH": (lambda: PROGRAMS["terms"](2100), "too deeply: the limit is 2000 levels"),
    "LOWERING_DEPTH": (lambda: stacked(2, [], " + v" * 1700), "calls nest more than 3000 deep"),
    "NESTING": (lambda: PROGRAMS["early_returns"](700), "exits nest more than 600 deep"),
    "CALLED_NESTING": (
        lambda: stacked(6, ["if v < 0.0:\n  return v"] * 550),
        "nest more than 3000 deep from here",
    ),
    "UNROLLED_TRIPS": (lambda: static_loops(10**9), "over 100000 trips"),
    "EXPRESSIONS": (lambda: static_loops(10**5), "past 4000000 expressions"),
    "INSTRUCTIONS": (lambda: PROGRAMS["small_matrices"](2000), "past 500000 operations"),
    "ARENA_BYTES": (
        lambda: PROGRAMS["struct_depth"](22),
        "compiling this takes over 1024 MiB",
    ),
    "ARENA_BYTES of tuples": (
        lambda: kernel(["t = T"], ["T = (1,) * 34_000_000"]),
        "tuples take over 1024 MiB",
    ),
    "COMPONENTS": (lambda: PROGRAMS["matrix"](257**2), "at most 65536 components"),
    "COMPOUND_BYTES": (lambda: PROGRAMS["struct_depth"](40), "limits are 16777216 bytes"),
    "LOCAL_BYTES": (lambda: PROGRAMS["local_array"](10**6), "the limit is 512000"),
    "PARAMETERS": (lambda: PROGRAMS["arguments"](300), "at most 256 parameters"),
    "PRINT_ARGUMENTS": (lambda: kernel([f"print({'v, ' * 161})"]), "at most 160 values"),
}


@pytest.mark.unsanitized("caps the address space")
@pytest.mark.parametrize("limit", PAST)
def test_refusal_under_caps(limit, run_script, tmp_path):
    text, words = PAST[limit]
    (tmp_path / "program.txt").write_text(text())
    assert words in run_script(CAPPED, "program.txt").stdout


def test_an_adjoint_that_inlines_a_tree_of_calls():
    x = kp.ones(1, dtype=float, requires_grad=True)
    with pytest.raises(kp.CompileError, match="past 500000 operations"):
        kp.launch(
            compiled(PROGRAMS["call_tree"](40)), 1, [x, x], adj_inputs=[None, None], adjoint=True
        )


def test_values_that_outgrow_the_frame():
    kp.config.cpu_simd_width = 64
    loops = [f"for a in ({'1,' * 99}):", f" for b in ({'1,' * 99}):", "  w *= w"]
    loops = ["w = kp.float64(v)", *loops, "v = float(w)"]
    x, y = (kp.ones(1, dtype=float, requires_grad=True) for _ in range(2))
    with pytest.raises(kp.CompileError, match="64 lanes, and the limit is 4194304"):
        kp.launch(compiled(kernel(loops)), 1, [x, y], adj_inputs=[None, None], adjoint=True)


@kp.kernel
def last_thread(out: kp.array[int]):
    if kp.tid() >= 2**31 - 2:
        out[0] += 1


def test_the_longest_axis():
    out = np.zeros(1, np.int32)
    kp.launch(last_thread, 2**31 - 1, [out])
    assert out[0] == 1


@pytest.mark.parametrize(
    ("dim", "words"),
    [
        (2**31, "at most 2147483647 threads"),
        (2**63, "at most 2147483647 threads"),
        ((2**31 - 1,) * 4, r"over 2\*\*62 threads"),
        ((2**21,) * 3, r"over 2\*\*62 threads"),
        ((2, 2**16, 2**16), "would share each id"),
    ],
)
def test_too_many_threads(dim, words, device):
    with pytest.raises(ValueError, match=words):
        kp.launch(last_thread, dim, [kp.zeros(1, dtype=int, device=device)])


SMALL_STACK = """
import sys, threading
import numpy as np
import kernpkg as kp

def launch():
    try:
        kp.launch(main, len(x), [x, y])
        print(*y)
    except MemoryError as error:
        print(error)

kp.config.unrolling_limit = 0
kp.exec_source(open("program.txt").read(), globals())
x = np.array(sys.argv[1:], np.float32)
y = np.zeros_like(x)
threading.stack_size(128 << 10)
threading.Thread(target=launch).start()
"""


@pytest.fixture
def on_small_stack(run_script, tmp_path):
    def run(text):
        (tmp_path / "program.txt").write_text(text)
        return run_script(SMALL_STACK, *INPUTS).stdout

    return run


TINY_STACKS = """
import threading
import kernpkg as kp

@kp.kernel
def spread(x: kp.array[float], y: kp.array[float]):
    i = kp.tid()
    y[i + 1] += x[i]
    y[i] += x[i]

def launch(is_taped):
    y.zero_()
    try:
        with kp.Tape() if is_taped else kp.ScopedDevice("cpu"):
            kp.launch(spread, len(x), [x, y])
        print(float(y.numpy().sum()))
    except MemoryError as error:
        print("stack_size" in str(error))

x, y = kp.ones(1 << 20, dtype=float, requires_grad=True), kp.zeros((1 << 20) + 1, dtype=float)
launch(False), launch(True)
for size, is_taped in [(40, False), (40, True), (64, False)]:
    threading.stack_size(size << 10)
    thread = threading.Thread(target=launch, args=[is_taped])
    thread.start()
    thread.join()
"""


@pytest.mark.unsanitized("frames are larger")
def test_a_launch_fits_a_tiny_stack_or_is_refused(run_script):
    total = str(2.0 * 2**20)
    assert run_script(TINY_STACKS).stdout.split() == [total, total, "True", "True", total]


def test_deep_passes_leave_a_small_stack(on_small_stack):
    text = PROGRAMS["early_returns"](150)
    results = np.array(on_small_stack(text).split(), float)
    np.testing.assert_allclose(results, reference(text, INPUTS), atol=1e-6)


def test_a_deep_call_from_python_leaves_a_small_stack(on_small_stack):
    exits = [f"if v < {k}.0:\n  return v * {k}.0" for k in range(590)]
    late = ["for k in range(1):", " v = kp.static(f(99.5 + k))"]
    assert on_small_stack(kernel(late, [function("f", *exits, "return v")])).startswith("9950.0")


DEEP = {
    "terms": PROGRAMS["terms"](1900),
    "calls": PROGRAMS["call_depth"](150),
    "subscripts": kernel([f"v = x{'[0:3]' * 1900}[0]"]),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_lowering_is_refused_on_a_small_stack(name, on_small_stack):
    assert "more than the 128 KiB stack" in on_small_stack(DEEP[name])


def test_a_large_frame_is_refused_on_a_small_stack(on_small_stack):
    steps = [f"t{k + 1} = t{k} * t{k}" for k in range(3000)]
    text = kernel(["t0 = v", *steps, *(f"v *= t{k}" for k in range(3000, 0, -1))])
    assert "the kernel's values need" in on_small_stack(text)


def test_the_manual_has_each_limit():
    header = (ROOT / "csrc/base/limits.h").read_text()
    values = {
        name: eval(value, {"INT32_MAX": 2**31 - 1})
        for name, value in re.findall(r"KP_MAX_(\w+) = (.*?),", header)
    }
    rows = re.findall(
        r"\| ([\d,]+) ?([KMG]iB)? \| `(\w+)` \|", (ROOT / "docs/limits.md").read_text()
    )
    shifts = {"": 0, "KiB": 10, "MiB": 20, "GiB": 30}
    assert {name: int(n.replace(",", "")) << shifts[unit] for n, unit, name in rows} == values
