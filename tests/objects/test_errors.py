"""The exception classes, and how an error quotes its line."""

import pickle

import pytest

import kernpkg as kp
from kernpkg._report import quote

BUILTINS = {
    kp.CompileError: RuntimeError,
    kp.CompileTypeError: TypeError,
    kp.CompileNameError: KeyError,
    kp.CompileAttributeError: AttributeError,
    kp.BoundsError: IndexError,
    kp.DivisionError: ZeroDivisionError,
    kp.NotFiniteError: FloatingPointError,
    kp.KernelAssertionError: AssertionError,
    kp.ArgumentError: RuntimeError,
    kp.RangeError: OverflowError,
    kp.InvalidValueError: ValueError,
    kp.DeviceError: ValueError,
    kp.OptionError: AttributeError,
    kp.ExecutionError: RuntimeError,
    kp.UnsupportedError: NotImplementedError,
    kp.OutOfMemoryError: MemoryError,
    kp.InternalError: RuntimeError,
}


@pytest.mark.parametrize(("ours", "builtin"), BUILTINS.items())
def test_errors_derive_read_and_pickle(ours, builtin):
    error = ours("it's wrong\n  here")
    assert isinstance(error, kp.Error) and isinstance(error, builtin)
    assert (error.filename, error.lineno) == (None, None)
    error.filename, error.lineno = "k.py", 3
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), twin.filename, twin.lineno) == (ours, "k.py", 3)
    assert str(twin) == "it's wrong\n  here"


@pytest.mark.parametrize(
    ("source", "shown", "carets"),
    [
        ("        x = bad + 1", "x = bad + 1", "    ^^^"),
        ("\t\tx =\tbad", "x = bad", "    ^^^"),
        ("  größe = bad", "größe = bad", "        ^^^"),
        ("  速度 = bad", "速度 = bad", "       ^^^"),
        ("  e\u0301 = bad", "e\u0301 = bad", "    ^^^"),
    ],
)
def test_carets_lie_under_the_span(source, shown, carets):
    line = source.encode()
    start = line.index(b"bad")
    assert quote("k.py", 7, "step", line, start, start + 3).splitlines() == [
        '  File "k.py", line 7, in step',
        f"    {shown}",
        f"    {carets}",
    ]


def test_spans_beyond_the_text_are_clipped():
    assert quote("k.py", 1, None, b"  abc", 0, 99).endswith("line 1\n    abc\n    ^^^")
    assert quote("k.py", 1, None, b"abc", 1, 1).endswith("\n     ^")
    assert quote("k.py", 1, "f", None, 0, 0) == '  File "k.py", line 1, in f'


def test_kernel_error_carries_its_place():
    @kp.kernel(module="unique")
    def measure(größe: kp.array[float]):
        größe[0] = missing  # noqa: F821

    with pytest.raises(kp.WarpCodegenKeyError) as caught:
        kp.launch(measure, dim=1, inputs=[kp.zeros(1)])
    error = caught.value
    assert error.filename == __file__
    assert str(error).splitlines()[-3:] == [
        f'  File "{__file__}", line {error.lineno}, in measure',
        "    größe[0] = missing  # noqa: F821",
        "               ^^^^^^^",
    ]
