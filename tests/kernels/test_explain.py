"""Kernel.explain, on kernels whose nature is known."""

import re
from pathlib import Path
from typing import Any

import pytest

import kernpkg as kp
from kernpkg import _phrases

from .support import define

Floats, Ints, Grid = kp.array[float], kp.array[int], kp.array2d[float]
AVX2, AVX512 = "-march=haswell", "-march=skylake-avx512"


@pytest.fixture(autouse=True)
def one_cpu(restore_config):
    kp.config.cpu_compiler_flags = AVX2


def kinds(explanation, topic, code=None):
    return sorted(note.kind for note in explanation.find(topic, code=code))


def kernel_of(body, **options):
    header = "def k(x: Floats, y: Floats, m: Grid, c: Ints, n: int):\n    i = kp.tid()\n    "
    source = "@kp.kernel(module='unique', **options)\n" + header + body.replace("\n", "\n    ")
    return define(source, Floats=Floats, Ints=Ints, Grid=Grid, options=options)["k"]


@kp.func
def interpolate(table: Floats, at: int):
    return table[at] + table[at + 1]


@kp.kernel
def accesses(x: Floats, m: Grid, c: Ints, p: kp.array[kp.vec3], y: Floats, n: int):
    i = kp.tid()
    t = x[i] + x[0] + x[n - i] + x[(i + 1) % n] + m[i, n] + m[n, i] + p[i].z
    y[c[i]] = t + x[i * i] + interpolate(x, c[i] + n)


def test_accesses():
    assert kinds(accesses.explain(), "load", "m[i, n]") == ["gather"]
    kp.config.cpu_compiler_flags = "-march=sandybridge"  # which has no instruction for that
    explanation = accesses.explain()
    assert {note.code: note.kind for note in explanation.find("load")} == {
        "x[i]": "contiguous",
        "x[0]": "uniform",
        "x[n - i]": "reversed",
        "x[(i + 1) % n]": "piecewise",
        "m[i, n]": "strided",
        "m[n, i]": "contiguous",
        "p[i].z": "contiguous",
        "c[i]": "contiguous",
        "x[i * i]": "gather",
        "table[at]": "paired",
        "table[at + 1]": "paired",
    }
    assert kinds(explanation, "store") == ["scatter"]
    assert kinds(explanation, "check", "x[i]") == ["hoisted"]
    assert kinds(explanation, "check", "m[i, n]") == ["per_vector"]
    assert kinds(explanation, "check", "x[i * i]") == ["per_thread"]
    strided = accesses.explain(layout="strided")
    assert kinds(strided, "load", "x[i]") == ["any_stride"]
    assert not strided.find("check", "hoisted")


def test_accesses_that_are_joined():
    assert kinds(kernel_of("y[i] = m[i, 0] + m[i, 1]").explain(), "load") == ["row", "row"]
    both_sides = kernel_of("if x[i] > 0.0: y[i] = 1.0\nelse: y[i] = 2.0").explain()
    assert set(kinds(both_sides, "store")) == {"contiguous", "merged"}


def test_notes_are_at_their_lines_in_their_functions():
    lines = Path(__file__).read_text().splitlines()
    notes = [note for note in accesses.explain().notes if note.lineno]
    assert {note.function for note in notes} == {"accesses", "interpolate"}
    for note in notes:
        assert note.filename == __file__
        assert lines[note.lineno - 1].strip() == note.source
        assert lines[note.lineno - 1][note.column :].lstrip().startswith(note.code)
        assert (note.function == "interpolate") == ("table" in note.source)


def test_a_function_that_stays_a_call_is_explained_for_each_use(device):
    @kp.func
    def long(x: Floats, at: int):
        t = x[at]
        for _ in range(16):
            t = kp.sin(t) + kp.cos(t)
        return t

    @kp.kernel
    def twice(x: Floats, c: Ints, y: Floats):
        i = kp.tid()
        y[i] = long(x, i) + long(x, c[i])

    explanation = twice.explain(device)
    assert [note.code for note in explanation.find("call")] == ["long(x, i)", "long(x, c[i])"]
    assert {note.kind for note in explanation.find("load", function="long")} == {
        "contiguous",
        "gather",
    }


def test_only_the_loops_of_a_built_in_are_listed():
    notes = kernel_of("u, s, v = kp.svd3(kp.mat33(x[i])); y[i] = s[0]").explain().notes
    assert {note.topic for note in notes if note.function not in (None, "k")} <= {"loop", "adjoint"}
    assert len(notes) < 15


def test_accesses_on_cuda(cuda):
    explanation = accesses.explain(cuda)
    assert (explanation.device, explanation.width) == (cuda, 1)
    for code, kind in {"x[i]": "contiguous", "x[0]": "uniform", "m[i, n]": "strided"}.items():
        assert kinds(explanation, "load", code) == [kind]
        assert kinds(explanation, "check", code) == ["per_thread"]
    assert kinds(explanation, "load", "x[i * i]") == ["gather"]
    assert "coalesced load" in str(explanation)
    branches = kernel_of("if n > 0: x[0] += 1.0\nif x[0] > y[i]: y[c[i]] += 1.0").explain(cuda)
    assert [note.kind for note in branches.find("branch")] == ["uniform", "divergent"]
    assert kinds(branches, "atomic") == ["each", "each"]


@pytest.mark.parametrize(
    ("body", "topic", "kind"),
    [
        ("if n > 0: y[i] = 1.0", "branch", "uniform"),
        ("if x[i] > 0.0: y[i] = 1.0", "branch", "divergent"),
        ("if i > 0: y[i] = 1.0", "branch", "edges"),
        ("t = x[i]\nif t > 1.0: t = 1.0\ny[i] = t", "branch", "blended"),
        ("if x[i] > 0.0: return\ny[i] = 1.0", "exit", "divergent"),
        ("if n > 0: return\ny[i] = 1.0", "exit", "uniform"),
        ("for j in range(n): m[j, i] = 1.0", "loop", "uniform"),
        ("for j in range(c[i]): m[j, i] = 1.0", "loop", "divergent"),
        ("for j in range(n): m[j, i] = 1.0", "steady", "loops"),
        ("y[i] += x[i]", "atomic", "own"),
        ("y[0] += x[i]", "atomic", "register"),
        ("y[c[i]] += x[i]", "atomic", "buffer"),
        ("y[i] = float(kp.atomic_add(c, 0, 1))", "atomic", "together"),
        ("y[i] = kp.atomic_add(x, c[i], 1.0)", "atomic", "each"),
        ("y[i] = kp.atomic_min(x, c[i], 1.0)", "atomic", "retried"),
        ("while kp.atomic_cas(c, 0, 0, 1) != 0: pass", "atomic", "ordered"),
        ("y[i] = x[i]", "width", "doubled"),
        ("s = 0.0\nfor j in range(n): s = kp.sqrt(kp.sqrt(s) + x[i])\ny[i] = s", "width", "chain"),
        ("s = 0.0\nfor j in range(n): s += kp.sqrt(float(j) + x[i])\ny[i] = s", "width", "doubled"),
        ("while kp.atomic_cas(c, 0, 0, 1) != 0: pass", "width", "waits"),
        ("t = kp.zeros(100000, dtype=float); y[i] = t[n]", "width", "locals"),
    ],
)
def test_decisions(body, topic, kind):
    kernel = kernel_of(body)
    explanation = kernel.explain()
    assert kinds(explanation, topic) == [kind]
    assert explanation.width == kernel._plan()["width"]
    (note,) = explanation.find(topic)
    assert note.text in str(explanation)
    assert note.lineno or kind in ("loops", "doubled", "chain")


def test_options_show():
    body = "y[0] += x[i] / float(n // c[i]); t = kp.zeros(2, dtype=float); t[1] = 1.0; x[i] = t[n]"
    explanation = kernel_of(body, cpu_simd_width=1).explain()
    assert (explanation.width, kinds(explanation, "width")) == (1, ["option"])
    assert set(kinds(explanation, "load")) == {"scalar"}
    assert kinds(explanation, "check", "t[1]") == ["proved"]
    assert "division by zero" in explanation.find("check", code="n // c[i]")[0].text
    for value, kind in {False: "off", "warn": "skips"}.items():
        explanation = kernel_of(body, check_out_of_bound=value).explain()
        assert kinds(explanation, "check", "c[i]") == [kind]
        assert not explanation.find("branch")
    kp.config.deterministic = True
    assert kinds(kernel_of(body).explain(), "atomic") == ["exact"]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i]",
        "y[i] = x[c[i]]",
        "y[c[i]] = x[i]",
        "y[i] += x[i]",
        "c[n] += i",
        "y[i] = float(kp.atomic_add(c, i * i, 1))",
    ],
)
def test_it_agrees_with_the_generated_code(body):
    kp.config.cpu_compiler_flags = AVX512
    kernel = kernel_of(body, check_out_of_bound=False)
    explanation = kernel.explain()
    # The entry alone: the routines before it are the paths for arrays that end within a vector.
    entry = re.search(r"define [^\n]*@kp_entry.*?\n}", kernel._llvm(), re.DOTALL)[0]
    assert f"<{explanation.width} x i32>" in entry
    assert ("masked.gather" in entry) == bool(explanation.find("load", "gather"))
    assert ("masked.scatter" in entry) == bool(explanation.find("store", "scatter"))
    assert ("atomicrmw" in entry) == (kinds(explanation, "atomic") not in ([], ["own"]))


LOOP = "t = float(1.0)\nfor j in range(n): {}\ny[i] = t"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = x[i] + 1.0", []),
        ("y[i] = kp.sin(x[i] * 2.0)", ["recomputed", "reloaded"]),
        ("x[i] = x[i] * x[i]", ["reloaded", "saved"]),
        ("y[i] = x[c[i]]", ["adds_buffer", "reloaded"]),
        ("y[i] = x[i] * float(kp.atomic_add(c, i, 1))", ["logged", "recomputed"]),
        (LOOP.format("t += m[j, i]"), ["summed"]),
        (LOOP.format("t *= m[j, i]"), ["recomputed", "reloaded", "stacked"]),
        ("c[i] = n", ["empty"]),
    ],
)
def test_adjoints(body, expected):
    assert kinds(kernel_of(body).explain(), "adjoint") == expected


def test_why_there_is_no_adjoint():
    assert kinds(kernel_of("y[i] = x[i]", enable_backward=False).explain(), "adjoint") == [
        "disabled"
    ]
    locked = kernel_of("while kp.atomic_cas(c, 0, 0, 1) != 0: pass\ny[0] = y[0] * x[i]")
    (note,) = locked.explain().find("adjoint")
    assert (note.kind, note.source) == ("refused", "y[0] = y[0] * x[i]")
    assert "wait for each other" in note.text


def test_generic_kernels_and_bad_arguments():
    @kp.kernel
    def double(x: kp.array[Any]):
        x[kp.tid()] = x[kp.tid()] + x[kp.tid()]

    with pytest.raises(kp.ArgumentError, match="generic and has 0 overloads; launch it first"):
        double.explain()
    of_ints = kp.overload(double, [Ints])
    assert double.explain() == of_ints.explain()
    assert kinds(of_ints.explain(), "adjoint") == ["empty"]
    assert kinds(kp.overload(double, [Floats]).explain(), "adjoint") == []
    with pytest.raises(kp.ArgumentError, match="generic and has 2 overloads"):
        double.explain()
    with pytest.raises(ValueError, match='must be "dense", "strided", "folded" or "flat"'):
        of_ints.explain(layout="sparse")
    with pytest.raises(kp.DeviceError):
        of_ints.explain("tpu")
    with pytest.raises(ValueError, match="`topic` must be one of"):
        of_ints.explain().find("loads")
    for topic, kind in [("load", "gathr"), (None, "gathr"), ("loop", "gather")]:
        with pytest.raises(kp.InvalidValueError, match="`kind` must be one of"):
            of_ints.explain().find(topic, kind)


@kp.kernel
def tint(colours: Grid, gains: Floats, out: Grid):
    i, channel = kp.tid()
    out[i, channel] = gains[channel] * colours[i, channel]


def test_only_a_kernel_that_a_launch_can_fold_is_explained_as_folded():
    folded = tint.explain("cpu", layout="folded")
    assert (folded.layout, kinds(folded, "load")) == ("folded", ["contiguous", "repeated"])
    one_axis = kernel_of("for j in range(c[i], c[i + 1]):\n    y[i] += x[j]")
    assert one_axis.explain("cpu", layout="folded") == one_axis.explain("cpu")
    kp.config.cpu_simd_width = 1
    assert tint.explain("cpu", layout="folded").layout == "dense"


def test_the_manual_lists_every_kind():
    page = (Path(__file__).parents[2] / "docs" / "explain.md").read_text()
    for topic in _phrases.TOPICS:
        for kind in _phrases._CPU[topic]:
            assert f"`{kind.removeprefix('adds_')}`" in page
