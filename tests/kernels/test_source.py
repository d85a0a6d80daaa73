"""A function's text is found wherever Python keeps it, and is never another function's."""

import ast
import doctest
import functools
import importlib.util
import linecache
import sys
import textwrap
import warnings
import zipfile

import pytest

import kernpkg as kp

from .support import define, value_of

SEVEN = "@kp.kernel\ndef k(out: kp.array[int]):\n    out[kp.tid()] = 7\n"
PROGRAM = f"""\
import kernpkg as kp, numpy as np
{SEVEN}
out = np.zeros(1, np.int32)
kp.launch(k, 1, [out])
print("RESULT", out[0])
"""
FACTORY = """\
import kernpkg as kp

def make():
    @kp.kernel
    def k(out: kp.array[int], a: int = 5, b: int = 3):
        out[0] = a + b + 1
        out[0] += a
    return k
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load(text or bytes)` writes `load.path` and imports it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(source):
        run.path.write_bytes(source if isinstance(source, bytes) else source.encode())
        spec = importlib.util.spec_from_file_location("loaded", run.path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    run.path = tmp_path / "loaded.py"
    return run


HEAD = "import kernpkg as kp\n"
DEF = "@kp.kernel\ndef k(out: kp.array[int]):"
LAYOUTS = {
    "plain": HEAD + SEVEN,
    "no final newline": HEAD + SEVEN.rstrip(),
    "crlf": (HEAD + SEVEN).replace("\n", "\r\n"),
    "cr": (HEAD + SEVEN).replace("\n", "\r"),
    "tabs": HEAD + "if True:\n" + textwrap.indent(SEVEN.replace("    ", "\t"), "\t"),
    "bom": b"\xef\xbb\xbf" + (HEAD + SEVEN).encode(),
    "latin-1": f"# coding: latin-1\n{HEAD}{DEF}\n größe = 7\n out[0] = größe\n".encode("latin-1"),
    "not line ends": f"{HEAD}# \u2028 \x85 \x1c\n\f\n{SEVEN}",
    "one line": f"{HEAD}{DEF} out[0] = 7\nout = 1\n",
    "comment in the margin": f"{HEAD}{DEF}\n    out[0] = 3\n# more\n\n    out[0] += 4\n",
    "bracket in the margin": f"{HEAD}{DEF}\n    out[0] = (3 +\n4\n)\n",
    "dead code at margin": f"{HEAD}{DEF}\n out[0] = 7\n if 0:\n  '''\na\n'''\n  b = (1 + \\\n2)\n",
    "decorator over lines": HEAD + SEVEN.replace("@kp.kernel", "@kp.kernel(\n name='x'\n)\n# why"),
    "no decorator": HEAD + SEVEN.removeprefix("@kp.kernel\n") + "k = kp.kernel(k)\n",
    "not an import": "kp = __import__('kernpkg')\n" + SEVEN,
    "import and alias": f"{HEAD}wp = kp\n{DEF}\n    out[wp.tid()] = kp.abs(-7)\n",
    "private name in a class": (
        f"{HEAD}class C:\n @kp.kernel\n def k(out: kp.array[int]):"
        "\n  __x = 7\n  out[0] = __x\nk = C.k\n"
    ),
}


@pytest.mark.parametrize("source", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_of_a_file(load, source):
    assert value_of(load(source).k) == 7


def test_several_functions_of_one_name(load):
    module = load(HEAD + SEVEN + "first = k\n" + SEVEN.replace("7", "8"))
    assert [value_of(module.first), value_of(module.k)] == [7, 8]


def test_kernel_in_a_method_of_a_local_class():
    class Solver:
        def make(self, scale):
            @kp.kernel
            def k(out: kp.array[int]):
                out[0] = 2 * scale

            return k

    assert value_of(Solver().make(4)) == 8


def test_stacked_decorators():
    def wrapping(function):
        return functools.wraps(function)(lambda *arguments: function(*arguments))

    @kp.kernel
    @wrapping
    @staticmethod
    def k(out: kp.array[int]):
        out[0] = 7

    assert value_of(k) == 7


def test_assert_in_a_module_that_pytest_rewrote():
    @kp.kernel
    def k(out: kp.array[int], n: int):
        assert n > 0, "n is positive"
        out[kp.tid()] = n - 1

    assert value_of(k, 8) == 7


EDITS = {
    "number": ("+ 1", "+ 2"),
    "number's type": ("+ 1", "+ 1.0"),
    "operator": ("a + b", "a - b"),
    "variable": ("+= a", "+= b"),
    "line removed": ("        out[0] += a\n", ""),
    "line added": ("    return", "        out[0] = 0\n    return"),
    "moved": ("def make", "\ndef make"),
    "broken": ("a + b", "a + ("),
    "emptied": (FACTORY, ""),
}


@pytest.mark.parametrize(("old", "new"), EDITS.values(), ids=EDITS)
def test_file_edited_before_it_was_ever_read(load, old, new):
    module = load(FACTORY)
    load.path.write_text(FACTORY.replace(old, new))
    with pytest.raises(kp.CompileError, match="file has changed"):
        module.make()


@pytest.mark.parametrize("edit", ["number", "operator", "line removed", "line added"])
def test_file_edited_after_pytest_rewrote_it(run_python, tmp_path, edit):
    source = FACTORY.replace("        out[0] = a", "        assert a > 0\n        out[0] = a")
    (tmp_path / "test_edit.py").write_text(f"""{source}
def test_edit():
    import pathlib, pytest
    pathlib.Path(__file__).write_text({source.replace(*EDITS[edit])!r})
    pytest.raises(kp.CompileError, make).match("file has changed")
""")
    assert "1 passed" in run_python("-m", "pytest", "test_edit.py").stdout


def test_import_hook_that_adds_code(tmp_path):
    path = tmp_path / "hooked.py"
    path.write_text(HEAD + SEVEN)
    tree = ast.parse(path.read_text())
    tree.body[1].body[:0] = ast.parse("check(out)").body

    class Hook:
        pass

    names = {"__loader__": Hook()}
    exec(compile(tree, path, "exec"), names)
    assert value_of(names["k"]) == 7


def test_file_edited_or_deleted_after_it_was_read(load):
    module = load(FACTORY)
    module.make()
    edited = load(FACTORY.replace("+ 1", "+ 2"))
    assert [value_of(edited.make()), value_of(module.make())] == [15, 14]
    load.path.unlink()
    assert [value_of(edited.make()), value_of(module.make())] == [15, 14]


def test_python_warns_of_a_line_only_once(load):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load(f"{HEAD}{DEF}\n    out[0] = 1\n    assert (out[0], 'always true')\n")
    assert [warning.category for warning in caught] == [SyntaxWarning]


def test_script_that_changes_directory(run_python, tmp_path):
    (tmp_path / "main.py").write_text("import os; os.chdir('/')\n" + PROGRAM)
    assert run_python("main.py").stdout == "RESULT 7\n"


def test_zip_file(run_python, tmp_path):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", PROGRAM)
    assert run_python("app.zip").stdout == "RESULT 7\n"


@pytest.mark.parametrize(
    "arguments",
    [["-c", PROGRAM], ["-W", "error", "-c", PROGRAM, "-c", SEVEN], ["-uc" + PROGRAM]],
    ids=["plain", "other arguments", "joined"],
)
def test_command_line(run_python, arguments):
    assert run_python(*arguments).stdout == "RESULT 7\n"


def test_exec_does_not_borrow_the_text_of_the_command_line(run_python):
    inner = PROGRAM.replace("= 7", "= 8")
    done = run_python("-c", f"{PROGRAM}exec({inner!r})", check=False)
    assert done.stdout == "RESULT 7\n"
    assert "exec_source" in done.stderr.splitlines()[-2]


def test_prompt(run_python):
    done = run_python("-i", stdin=PROGRAM)
    if sys.version_info >= (3, 13):
        assert "RESULT 7" in done.stdout
    else:
        assert "exec_source" in done.stderr


def test_script_on_standard_input(run_python):
    assert "exec_source" in run_python("-", stdin=PROGRAM, check=False).stderr


def test_notebook_cell(monkeypatch):
    """As IPython runs one: its text is in linecache, and each statement is compiled alone."""
    path, lines = "/nowhere/ipykernel_1/42.py", (HEAD + SEVEN).splitlines(keepends=True)
    monkeypatch.setitem(linecache.cache, path, (0, None, lines, path))
    names = {"__name__": "__main__"}
    for statement in (HEAD, "\n" + SEVEN):
        exec(compile(statement, path, "exec"), names)
    assert value_of(names["k"]) == 7


def test_doctest():
    text = ">>> " + SEVEN.replace("\n", "\n... ") + "\n>>> int(value_of(k))\n7\n"
    test = doctest.DocTestParser().get_doctest(text, dict(globals()), "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


def test_exec_names_the_way_that_works():
    names = {"kp": kp}
    with pytest.raises(kp.CompileError, match="exec_source"):
        exec(SEVEN, names)
    kp.exec_source(SEVEN, names)
    assert value_of(names["k"]) == 7


def test_exec_source_keeps_its_text_for_later():
    make = define(FACTORY)["make"]
    linecache.clearcache()
    assert value_of(make()) == 14


def test_first_launch_imports_nothing_more(run_script):
    done = run_script(
        "import sys, numpy\nbefore = set(sys.modules)\n"
        + PROGRAM
        + "print(*sorted(name for name in set(sys.modules) - before if 'kernpkg' not in name))"
    )
    assert done.stdout.split() == ["RESULT", "7"]
