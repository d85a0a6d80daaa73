"""Runs the files in cases/. Each case is a title after `;;`, some IR, and comments that direct:

    ; passes: inline, simplify    what to run
    ; options: {"verify_fp": True}
    ; variant: strided
    ; expect: %y: i32 = add %x, ...    a whole line of the result, after those expected before it
    ; absent: mul                      a word that the result lacks
    ; error: text                      part of the message that it fails with

In an expected line `...` is anything, and each %name stands for one value throughout the case.
"""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import kernpkg as kp
from kernpkg._core import _run_passes


def read_cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.ir")):
        for case in re.split(r"^;; ", path.read_text(), flags=re.MULTILINE)[1:]:
            title, text = case.split("\n", 1)
            yield pytest.param(text, id=f"{path.stem}: {title}")


def pattern_for(lines):
    named = set()

    def spell(piece):
        if piece == "...":
            return ".*"
        if not piece.startswith("%"):
            return re.escape(piece)
        is_new = piece not in named
        named.add(piece)
        return rf"(?P<{piece[1:]}>%\d+)\b" if is_new else rf"(?P={piece[1:]})\b"

    spelled = ("".join(map(spell, re.split(r"(%\w+|\.\.\.)", line))) for line in lines)
    return "(?:.*\n)*?".join(f"^ *{line}\n" for line in spelled)


@pytest.mark.parametrize("text", list(read_cases()))
def test_case(text):
    given = defaultdict(list)
    for key, value in re.findall(r"^; (\w+): (.*)", text, re.MULTILINE):
        given[key].append(value)
    assert given.keys() <= {"passes", "options", "variant", "expect", "absent", "error"}
    assert given["expect"] or given["error"]
    arguments = (
        text,
        "".join(given["passes"]),
        "".join(given["variant"]) or "dense",
        ast.literal_eval("".join(given["options"]) or "{}"),
    )
    if given["error"]:
        with pytest.raises(kp.Error, match=re.escape(given["error"][0])):
            _run_passes(*arguments)
        return
    result = _run_passes(*arguments)
    print(result)  # pytest shows it on failure
    assert re.search(pattern_for(given["expect"]), result, re.MULTILINE)
    for word in given["absent"]:
        assert not re.search(rf"(?<!\w){re.escape(word)}\b", result), word
