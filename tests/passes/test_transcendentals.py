"""Which calls of the maths library become formulas, and where those go. It depends on the CPU."""

import re

import pytest

from kernpkg._core import _run_passes

from .test_fuse import HAS_FMA, IS_X86


def lowered(*ops, type_name="<f32>", chained=True, options=HAS_FMA):
    """A function that applies each op to the result of the last, or else to its parameter."""
    lines = [f"%v{k + 1}: {type_name} = {op} %v{k * chained}" for k, op in enumerate(ops)]
    lines.append("yield " + ", ".join(f"%v{k + 1}" for k in range(len(ops))))
    text = f'func @0 "f" (%v0: {type_name}) {{\n' + "\n".join(lines) + "\n}"
    return _run_passes(text, "transcendentals, simplify", options=options)


def count(op, text):
    return len(re.findall(rf"= {op}\b", text))


@pytest.mark.parametrize("op", ["exp", "tanh", "asin", "acos", "atan"])
def test_a_formula_with_no_rare_operands_has_no_branch(op):
    text = lowered(op)
    assert count("fma", text)
    assert count(op, text) == count("if", text) == count("call", text) == 0


def test_sine_and_cosine_share_their_work():
    sine, both = lowered("sin"), lowered("sin", "cos", chained=False)
    assert count("cos", sine) == 0
    assert count("fma", both) == count("fma", sine) > 0
    assert count("if", both) == 1


def test_many_uses_share_a_routine():
    text = lowered(*["exp"] * 50)
    assert count("call", text) == 50
    assert count("fma", text) == count("fma", lowered("exp"))


def test_the_library_keeps_scalars_doubles_and_cpus_without_fma():
    cases = [{"type_name": "f32"}, {"type_name": "<f64>"}]
    for case in cases + [{"options": {"cpu_compiler_flags": "-march=x86-64"}}] * IS_X86:
        assert count("exp", lowered("exp", **case)) == 1


def test_fast_math_cannot_reorder_a_formula():
    text = lowered("exp", "log", "sin", "asin", "atan", "tanh")
    assert count(r"sub \+native", text)
    assert not re.search(r"<f32> = (add|sub|mul|div) (?!\+native)", text)
