"""Python that kernels lack is refused at its line, with advice, and only if it is reached."""

import textwrap

import pytest

import kernpkg as kp

from .support import define, value_of

REFUSED = {
    "a = [1]": "lists.*tuple",
    "a = {1: 2}": "dicts",
    "a = {1}": "sets",
    "a = [i for i in range(2)]": "comprehensions.*for loop",
    "a = lambda: 1": "lambda.*func",
    "def inner(): pass": "nested def",
    "class Inner: pass": "defining a type",
    "try: pass\nfinally: pass": "try.*if",
    "raise ValueError": "raise.*assert",
    "with out: pass": "with is",
    "a = 0 < n not in (1, 2)": "`in`.*==",
    "a = n is None": "`is`.*static",
    "a = (b := 1)": ":=",
    "a = min(**out)": r"unpacking with \*\*",
    "print(f'{n}')": "f-strings.*printf",
    "global g": "global",
    "import os": "import",
    "del n": "del",
    "match n:\n  case 1: pass": "match.*elif",
    "yield 1": "yield",
    "a = 18446744073709551616": "64 bits",
    "a = 1j": "complex",
    "a = b'x'": "bytes",
    "a = out[...]": r"`\.\.\.`",
    r"print('a\0b')": "NUL",
    r"print('\ud800')": "surrogate",
    "a = kp.static(1, 2)": "one expression",
    "a = kp.static(*out)": "one expression",
}


def kernel_with(body):
    head = "@kp.kernel\ndef k(out: kp.array[int], n: int):\n"
    return define(head + textwrap.indent(body, "    "))["k"]


@pytest.mark.parametrize(("line", "advice"), REFUSED.items(), ids=REFUSED)
def test_refused_where_it_is_reached(line, advice):
    with pytest.raises(kp.CompileError) as caught:
        value_of(kernel_with(line), 1)
    caught.match(f"^.*{advice}")
    assert caught.value.lineno == 3


def test_not_refused_in_a_dead_branch():
    lines = "\n".join(line for line in REFUSED if not line.startswith("yield"))
    body = f"if kp.static(False):\n{textwrap.indent(lines, '    ')}\nout[0] = n"
    assert value_of(kernel_with(body), 7) == 7


def test_constants_on_their_own_do_nothing():
    assert value_of(kernel_with("'Doc.'\nout[0] = n\n'a\\0'\n..."), 7) == 7


def test_long_expression():
    assert value_of(kernel_with("out[0] = n" + " + n" * 1900), 2) == 3802


def test_expression_that_is_too_deep():
    with pytest.raises(kp.CompileError, match="nested too deeply") as caught:
        value_of(kernel_with("pass\nout[0] = n" + " + n" * 2100), 2)
    assert caught.value.lineno == 4
