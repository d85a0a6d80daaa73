"""Programs as large as users bring give the right results, in code that grows in step."""

import re

import numpy as np
import pytest

import kernpkg as kp
from benchmarks.large_programs import PROGRAMS, kernel
from kernpkg.autograd import jvp

from .support import INPUTS, compiled, reference


def check(text, device="cpu"):
    x = kp.array(INPUTS, device=device)
    y = kp.zeros_like(x)
    kp.launch(compiled(text), len(x), [x, y])
    np.testing.assert_allclose(y.numpy(), reference(text, INPUTS), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("program", PROGRAMS.values())
def test_result(program):
    check(program(program.size // 2))


def test_a_fault_in_a_piece_names_its_line():
    steps = [f"v = v * 0.5 + {k}.0" for k in range(1, 1800)]
    main = compiled(kernel([*steps, "v += x[i + 1]", *steps[:300]]))
    with pytest.raises(IndexError) as caught:
        kp.launch(main, len(INPUTS), [INPUTS, np.zeros_like(INPUTS)])
    assert caught.value.lineno == 5 + len(steps)


def test_result_on_cuda(cuda):
    check(PROGRAMS["early_returns"](40), cuda)


@pytest.mark.parametrize(("name", "size"), [("live_variables", 120), ("loops", 10)])
def test_derivatives(name, size):
    text, step = PROGRAMS[name](size), 1e-6
    up, down = (reference(text, INPUTS.astype(float) + shift) for shift in (step, -step))
    slopes = (up - down) / (2 * step)
    main, x = compiled(text), kp.array(INPUTS, requires_grad=True)
    y = kp.zeros_like(x)
    with kp.Tape() as tape:
        kp.launch(main, len(x), [x, y])
    tape.backward(grads={y: kp.ones_like(y)})
    _, (tangent,) = jvp(main, len(x), [x], [y], tangents=[kp.ones_like(x)])
    np.testing.assert_allclose(x.grad.numpy(), slopes, rtol=1e-3)
    np.testing.assert_allclose(tangent.numpy(), slopes, rtol=1e-3)


def test_the_adjoint_of_a_chain_of_elifs_replays_each_arm_once():
    """Replaying all the later arms in each would pass the limit on operations."""
    terms = " + ".join(f"v * {k}.5" for k in range(2, 20))
    arms = [f"{'el' if k else ''}if v < {k + 1}.0:\n v = v * ({terms})" for k in range(250)]
    main = compiled(kernel([*arms, "v *= v"]))
    x, y = (kp.array([value], dtype=float, requires_grad=True) for value in (150.5, 0))
    y.grad.fill_(1)
    kp.launch(main, 1, [x, y], adj_inputs=[None, None], adjoint=True)
    factor = sum(k + 0.5 for k in range(2, 20))
    np.testing.assert_allclose(x.grad.numpy(), 4 * factor**2 * 150.5**3, rtol=1e-5)


def function_lengths(name, size):
    text = compiled(PROGRAMS[name](size))._llvm()
    return [body.count("\n") for body in re.findall(r"^define.*?^}", text, re.DOTALL | re.M)]


@pytest.mark.parametrize(("name", "size"), [("gathers", 600), ("elif_arms", 500), ("table", 4000)])
def test_llvm_never_sees_a_very_large_function(name, size):
    """Its time grows with the square of a function's size."""
    lengths = function_lengths(name, size)
    assert sum(lengths) > 15_000
    assert max(lengths) < 3_000


def test_an_ordinary_kernel_stays_whole():
    assert function_lengths("statements", 1000)[-1] > 1000


@pytest.mark.parametrize("name", ["nested_short_loops", "call_tree", "nested_loops"])
def test_code_does_not_double_with_each_level(name):
    assert sum(function_lengths(name, 20)) < 2**20 / 10


def test_a_long_tuple_is_not_copied_for_each_trip():
    """A copy for each would pass the limit on memory."""
    loop = ["for k in range(2000):", " if kp.static(k % 500 == 1):", "  v += T[k]", " T[k]"]
    check(kernel(loop, ["T = tuple(map(float, range(20000)))"]))
