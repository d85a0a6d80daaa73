"""Bad input to a tape. Whatever is raised, the arrays keep their values."""

import numpy as np
import pytest

import kernpkg as kp
from gradients.tape_support import (
    LARGE,
    Floats,
    Holder,
    X,
    check,
    dot,
    holding,
    seed_ones,
    square,
    square_in_place,
    square_some,
    varying,
)

pytestmark = pytest.mark.front_end


@kp.kernel
def swap_in(x: Floats, y: Floats):
    kp.atomic_cas(y, 0, 0.0, x[0])


@kp.kernel
def through_bits(x: Floats, y: Floats):
    y[0] = kp.cast(kp.cast(x[0], kp.uint32), float)


@kp.kernel
def through_an_address(x: Floats, y: Floats):
    y[0] = kp.array(ptr=x.ptr, shape=(1,), dtype=float)[0]


@pytest.mark.parametrize(
    ("kernel", "line"),
    [(swap_in, "atomic_cas"), (through_bits, "kp.cast"), (through_an_address, "x.ptr")],
)
def test_a_kernel_with_no_derivative_runs_and_backward_names_its_line(device, kernel, line):
    with kp.ScopedDevice(device):
        x, y, z = varying([2]), varying([0]), varying(np.full(LARGE, 3))
        with kp.Tape() as tape:
            kp.launch(kernel, 1, [x, y])
            kp.launch(square_some, 2, [z, kp.array([1, 9000], dtype=int)])
            kp.launch(square_in_place, 1, [y])
            kp.launch(square_in_place, 1, [x])
        before = [each.numpy().copy() for each in (x, y, z)]
        for _ in range(2):
            with pytest.raises(RuntimeError, match=f"(?s)test_tape_errors.py.*{line}"):
                tape.backward(y)
    for each, values in zip((x, y, z), before, strict=True):
        assert np.array_equal(each.numpy(), values)


def test_enable_backward_off_on_one_kernel(caplog):
    @kp.kernel(enable_backward=False)
    def halve(x: Floats, y: Floats):
        y[0] = 0.5 * x[0]

    x, y = varying([2]), varying([0])
    with kp.Tape() as tape:
        kp.launch(halve, 1, [x, y])
    tape.backward(y)
    assert "halve` has enable_backward=False, so no gradient flows back from `y`" in caplog.text
    with pytest.raises(RuntimeError, match="halve` has no adjoint"):
        kp.launch(halve, 1, [x, y], adjoint=True)


def test_bad_seeds_change_no_gradient():
    x, loss = varying(X), varying([0])
    with pytest.raises(ValueError, match="must be a scalar"):
        kp.Tape().backward(kp.zeros(1, kp.vec3, requires_grad=True))
    with pytest.raises(ValueError, match=r"shape=\(3,\).*must have its shape and dtype"):
        kp.Tape().backward(loss, grads={x: kp.ones(3, kp.float64)})
    check(loss.grad, 0)


def test_the_outer_tape_outlives_a_nested_one():
    x, y = varying(X), varying(X)
    with kp.Tape() as tape:
        with pytest.raises(RuntimeError, match="cannot be nested"), kp.Tape():
            pass
        kp.launch(square, 3, [x, y])
    seed_ones(tape, y)
    check(x.grad, 2 * X)


def test_a_gradient_that_was_asked_for_too_late():
    x, u, loss = varying(X), kp.ones(3), varying([0])
    with kp.Tape() as tape:
        kp.launch(dot, 3, [x, u, loss])
    u.requires_grad = True
    with pytest.raises(RuntimeError, match="`requires_grad` of the argument `u` of kernel `dot`"):
        tape.backward(loss)


def test_a_held_array_whose_gradient_was_replaced():
    @kp.kernel
    def first(holders: kp.array[Holder], y: Floats):
        y[0] = holders[0].values[0]

    x, y = varying(X), varying([0])
    with kp.Tape() as tape:
        kp.launch(first, 1, [holding(x), y])
    x.grad = kp.zeros(3)
    with pytest.raises(RuntimeError, match="store them again"):
        tape.backward(y)


def test_a_launch_that_faulted_has_no_gradient():
    x = varying(X)
    with kp.Tape() as tape, pytest.raises(IndexError):
        kp.launch(square_in_place, 4, [x])
    with pytest.raises(RuntimeError, match="`square_in_place` failed while the tape recorded"):
        seed_ones(tape, x)


def test_a_late_record_of_a_launch_that_overwrote_its_input():
    x, tape = varying(X), kp.Tape()
    kp.launch(square_in_place, 3, [x])
    tape.record_launch(square_in_place, 3, 0, [x], [], "cpu")
    with pytest.raises(RuntimeError, match="overwrites values of `x`"):
        seed_ones(tape, x)


def test_a_loop_that_writes_through_an_address_runs_once_and_is_refused():
    @kp.kernel
    def tally(address: kp.uint64, n: int, x: Floats, y: Floats):
        counts = kp.array(ptr=address, shape=(1,), dtype=float)
        for _ in range(n):
            counts[0] += 1.0
            y[0] += counts[0] * x[0]

    counts, x, y = kp.zeros(1), varying([2]), varying([0])
    with kp.Tape() as tape:
        kp.launch(tally, 1, [counts.ptr, 100, x, y])
    check(counts, 100)
    with pytest.raises(RuntimeError, match="writes through raw addresses"):
        tape.backward(y)


def test_a_conversion_is_refused():
    with kp.Tape(), pytest.raises(NotImplementedError, match="dtype differs"):
        kp.zeros(3, kp.float64, requires_grad=True).assign(varying(X))


def test_a_needed_gradient_that_cannot_be_stood_in_for():
    x, loss = varying(X), varying([0])
    with kp.Tape() as tape:
        for part in (x.grad, x.grad[1:]):
            kp.launch(dot, 2, [x, part, loss])
    with pytest.raises(RuntimeError, match="also a gradient"):
        tape.backward(loss)


@pytest.mark.unsanitized("caps the address space")
def test_no_memory_to_save_in_leaves_the_arrays_and_the_tape_usable(run_script):
    run_script("""
        import resource
        import kernpkg as kp

        @kp.kernel
        def square(x: kp.array[float]):
            x[kp.tid()] = x[kp.tid()] * x[kp.tid()]

        def refused(write):
            pages = int(open("/proc/self/statm").read().split()[0])
            limits = resource.getrlimit(resource.RLIMIT_AS)
            room = pages * resource.getpagesize() + x.capacity // 2
            resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
            try:
                write()
            except MemoryError:
                return True
            finally:
                resource.setrlimit(resource.RLIMIT_AS, limits)

        x = kp.full(20_000_000, 3.0, requires_grad=True)
        with kp.Tape() as tape:
            kp.launch(square, len(x), [x])
            assert refused(lambda: kp.launch(square, len(x), [x]))
            assert refused(x.zero_)
        x.grad.fill_(1)
        tape.backward()
        assert (x.numpy() == 9).all() and (x.grad.numpy() == 6).all()
    """)


def test_no_memory_on_the_card_to_save_in(cuda, standin):
    x = kp.array(X, device=cuda, requires_grad=True)
    with kp.Tape():
        for allocator in ("cuMemAlloc", "cuMemAllocFromPoolAsync"):
            standin.fail(allocator, 0)
        with pytest.raises(MemoryError, match="saves the values of parameter `x` of kernel"):
            kp.launch(square_in_place, 3, [x], device=cuda)
    standin.reset()
    check(x, X)


def test_an_array_with_a_gradient_has_no_view_in_another_float_format():
    x = kp.zeros(2, dtype=kp.float16, requires_grad=True)
    with pytest.raises(TypeError, match="has a gradient, which means nothing"):
        x.view(kp.bfloat16)
    assert x.view(kp.vec2h).grad.dtype == kp.vec2h


@pytest.mark.front_end
def test_an_adjoint_is_not_made_from_a_reloaded_kernel():
    factor = 2.0

    @kp.kernel(module="unique")
    def twice(x: kp.array[float], y: kp.array[float], z: kp.array[float]):
        y[0] = x[0] * factor
        z[0] = x[0] * factor

    x, y, z = kp.ones(1, requires_grad=True), kp.zeros(1), kp.zeros(1)
    with kp.Tape() as tape:
        kp.launch(twice, 1, [x, y, z])
    factor = 5.0
    twice.module.unload()
    with pytest.raises(RuntimeError, match="unloaded"):
        tape.backward(grads={y: kp.ones(1)})
