"""Fusing depends on the CPU, so these cases cannot be plain files."""

import platform

import pytest

from kernpkg._core import _run_passes

IS_X86 = platform.machine() == "x86_64"
HAS_FMA = {"cpu_compiler_flags": "-march=x86-64-v3"} if IS_X86 else {}


def operations(*lines, options=HAS_FMA):
    """The names of the ops that remain of a function of %a, %b and %c that returns %r."""
    body = "\n".join(lines)
    text = f'func @0 "f" (%a: f32, %b: f32, %c: f32) {{\n{body}\nyield %r\n}}'
    result = _run_passes(text, "fuse, simplify", options=options)
    return [line.split()[3] for line in result.splitlines() if " = " in line]


PRODUCT = "%p: f32 = mul %a, %b"


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("add %p, %c", ["fma"]),
        ("add %c, %p", ["fma"]),
        ("sub %p, %c", ["neg", "fma"]),
        ("sub %c, %p", ["neg", "fma"]),
        ("sub %p, %p", ["mul", "sub"]),  # or it would not be zero
    ],
)
def test_a_product_with_one_use_is_fused(use, expected):
    assert operations(PRODUCT, f"%r: f32 = {use}") == expected


def test_nothing_is_fused_if_the_option_or_the_instruction_is_missing():
    lacking = [HAS_FMA | {"fuse_fp": False}] + [{"cpu_compiler_flags": "-march=x86-64"}] * IS_X86
    for options in lacking:
        assert operations(PRODUCT, "%r: f32 = add %p, %c", options=options) == ["mul", "add"]
