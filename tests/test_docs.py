"""The manual's samples run, and its list of built-ins is the compiler's."""

import re
from pathlib import Path

import pytest

import kernpkg as kp

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_samples_run(page, run_script):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert any("assert" in sample for sample in samples)
    run_script("\n".join(samples))


def builtins_table():
    rows = ["| Built-in | Gives |", "|-|-|"]
    for builtin in kp._core.builtin_functions.values():
        signature, text = builtin.__doc__.replace("|", "\\|").split("\n\n")
        rows.append(f"| `{signature}` | {text} |")
    return "\n".join(rows)


def test_builtins_page_is_current():
    table = builtins_table()
    assert table in (ROOT / "docs" / "builtins.md").read_text(), f"paste in:\n{table}"
