"""How a kernel finds a structure by its id, shown with the smallest possible structure."""

import copy
import gc
import weakref

import numpy as np
import pytest

import kernpkg as kp
from kernpkg import _core
from kernpkg._geometry._structure import Structure


@pytest.fixture
def device(device):
    with kp.ScopedDevice(device):
        yield device


@kp.struct
class Record:
    values: kp.array[float]
    factor: float


@kp.struct
class Other:
    counts: kp.array[int]
    factor: float


class Table(Structure):
    def __init__(self, values, factor=1.0):
        super().__init__(Record, values.device)
        self.set(values, factor)

    def set(self, values, factor=1.0):
        record = Record()
        record.values, record.factor = values, factor
        self._publish(record)


@kp.func
def square_at(id: kp.uint64, i: int):
    table = _core._structure(id, Record, "Table")
    return table.factor * table.values[i] * table.values[i]


@kp.kernel
def by_parameter(id: kp.uint64, out: kp.array[float]):
    out[kp.tid()] = square_at(id, kp.tid())


@kp.kernel
def by_element(ids: kp.array[kp.uint64], out: kp.array[float]):
    out[kp.tid()] = square_at(ids[kp.tid()], kp.tid())


def floats(*values):
    return kp.array(values, dtype=float, requires_grad=True)


@pytest.fixture(params=["parameter", "element"])
def read(request, device):
    def launch(id, out=None):
        out = floats(0, 0, 0) if out is None else out
        if request.param == "parameter":
            kp.launch(by_parameter, 3, [id, out])
        else:
            kp.launch(by_element, 3, [kp.full(3, id, dtype=kp.uint64), out])
        return out

    return launch


def test_a_kernel_sees_the_last_record(read):
    table = Table(floats(1, 2, 3))
    assert read(table.id).list() == [1, 4, 9]
    table.set(floats(2, 3, 4), 2.0)
    gc.collect()
    assert read(table.id).list() == [8, 18, 32]


def test_each_thread_may_have_a_structure_of_its_own(device):
    tables = [Table(kp.full(40, float(k))) for k in range(80)][::2]
    out = kp.zeros(40)
    kp.launch(by_element, 40, [kp.array([t.id for t in tables], dtype=kp.uint64), out])
    assert out.list() == [k * k for k in range(0, 80, 2)]


@pytest.mark.parametrize("kind", ["zero", "any", "all ones", "destroyed", "another class"])
def test_a_wrong_id_raises(read, kind):
    table = Table(floats(1, 2, 3))
    id, other = table.id, Structure(Other, None)
    read(id)
    if kind == "destroyed":
        del table
        table = Table(floats(4, 5, 6))  # which takes its slot
    id = {"zero": 0, "any": id + 1, "all ones": 2**64 - 1, "another class": other.id}.get(kind, id)
    with pytest.raises(ValueError, match=f"{id} is not the id of a Table"):
        read(id).numpy()
    assert len(read(table.id).list()) == 3


def test_an_id_of_another_device_raises(cuda):
    tables = {name: Table(kp.ones(3, device=name)) for name in ("cpu", cuda)}
    for here, there in [("cpu", cuda), (cuda, "cpu")]:
        with pytest.raises(ValueError, match="on this launch's device"):
            out = kp.zeros(3, device=here)
            kp.launch(by_parameter, 3, [tables[there].id, out], device=here)
            out.numpy()


def test_more_ids_than_directories(device):
    @kp.kernel
    def total(
        ids: kp.vec2ul,
        out: kp.array[float],
        a: kp.uint64,
        b: kp.uint64,
        c: kp.uint64,
        d: kp.uint64,
        e: kp.uint64,
        f: kp.uint64,
        g: kp.uint64,
        h: kp.uint64,
    ):
        for id in (a, b, c, d, e, f, g, h, ids[0], ids[1]):
            out[0] += square_at(id, 0)

    tables, out = [Table(floats(k)) for k in range(10)], kp.zeros(1)
    ids = [table.id for table in tables]
    kp.launch(total, 1, [kp.vec2ul(*ids[:2]), out, *ids[2:]])
    assert out.list() == [sum(k * k for k in range(10))]


def test_exact_sums_follow_the_directories(device):
    @kp.kernel(module="unique", module_options={"deterministic": True})
    def total(id: kp.uint64, out: kp.array[float]):
        kp.atomic_add(out, 0, square_at(id, kp.tid()))

    table, out = Table(floats(1, 2, 3)), kp.zeros(1)
    kp.launch(total, 3, [table.id, out])
    assert out.list() == [14]


def test_dropping_a_structure_frees_its_arrays(read):
    values = floats(1, 2, 3)
    table, alive = Table(values), weakref.ref(values)
    read(table.id).numpy()
    del table, values
    assert alive() is None


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_struct_keeps_an_array_that_a_kernel_took_from_a_record(device, is_captured):
    @kp.kernel
    def take(id: kp.uint64, out: kp.array[Record]):
        out[0] = _core._structure(id, Record, "Table")

    table, out = Table(floats(0)), kp.zeros(1, Record)
    if is_captured:
        with kp.ScopedCapture() as capture:
            kp.launch(take, 1, [table.id, out])
    values = floats(1, 2, 3)
    table.set(values)
    if is_captured:
        kp.capture_launch(capture.graph)
        del capture
    else:
        kp.launch(take, 1, [table.id, out])
    alive = weakref.ref(values)
    del table, values
    gc.collect()
    assert alive() is not None and out.list()[0].values.list() == [1, 2, 3]


@pytest.mark.front_end
def test_an_id_lasts_through_the_exit_handlers(run_script):
    script = """
        import atexit
        atexit.register(lambda: print(grid.id in kp._core._structures))
        import kernpkg as kp
        grid = kp.HashGrid(1, 1, 1)
    """
    assert run_script(script).stdout.strip() == "True"


@pytest.mark.parametrize("then", ["nothing", "overwritten", "replaced", "dropped"])
def test_gradients_reach_the_arrays_as_they_were(read, then):
    values = floats(1, 2, 3)
    table = Table(values, 2.0)
    with kp.Tape() as tape:
        out = read(table.id)
    if then == "overwritten":
        values.fill_(7.0)
    elif then == "replaced":
        table.set(floats(5, 5, 5, 5), 3.0)
    elif then == "dropped":
        del table
    gc.collect()
    tape.backward(grads={out: kp.ones(3)})
    assert values.grad.list() == [4, 8, 12]
    if then == "replaced":
        gc.collect()
        assert read(table.id).list() == [75] * 3


def test_a_tape_follows_each_record_in_turn(read):
    arrays = [floats(k, k + 1, k + 2) for k in range(3)]
    table = Table(arrays[0])
    with kp.Tape() as tape:
        outs = [(table.set(values), read(table.id))[1] for values in arrays]
    tape.backward(grads={out: kp.ones(3) for out in outs})
    for values in arrays:
        np.testing.assert_array_equal(values.grad.numpy(), 2 * values.numpy())


def test_a_tape_keeps_the_arrays_of_a_record_that_is_replaced(read):
    @kp.kernel
    def scaled(id: kp.uint64, x: kp.array[float], out: kp.array[float]):
        out[kp.tid()] = x[kp.tid()] * square_at(id, kp.tid())

    table, x, out = Table(kp.full(3, 2.0)), floats(1, 1, 1), floats(0, 0, 0)
    with kp.Tape() as tape:
        kp.launch(scaled, 3, [table.id, x, out])
    table.set(kp.full(3, 5.0))
    others = [kp.full(3, 9.0) for _ in range(8)]
    tape.backward(grads={out: kp.ones(3)})
    assert x.grad.list() == [4] * 3 and others


def test_a_tape_leaves_other_structures_alone(device):
    values, unrelated = floats(1, 2, 3), floats(1)
    table, _other = Table(values), Table(unrelated)
    with kp.Tape() as tape:
        kp.launch(by_parameter, 3, [table.id, floats(0, 0, 0)])
    values.grad.fill_(1.0)
    unrelated.grad.fill_(1.0)
    tape.zero()
    assert (values.grad.list(), unrelated.grad.list()) == ([0] * 3, [1])


def test_an_adjoint_does_not_follow_a_wrong_id(device):
    @kp.kernel(module="unique", module_options={"check_out_of_bound": False})
    def scaled(id: kp.uint64, x: kp.array[float], out: kp.array[float]):
        out[0] = x[0] * square_at(id, 0)

    out = floats(0)
    out.grad.fill_(1.0)
    with pytest.raises(ValueError, match="12345 is not the id of a Table"):
        kp.launch(scaled, 1, [12345, floats(1), out], adj_inputs=[0, None, None], adjoint=True)
        kp.synchronize()


def test_a_graph_sees_later_records_and_outlasts_the_structure(read):
    table, out = Table(floats(1, 2, 3)), kp.zeros(3)
    with kp.ScopedCapture() as capture:
        read(table.id, out)
    assert read(table.id).list() == [1, 4, 9]
    table.set(floats(2, 2, 2))
    del table
    gc.collect()
    kp.capture_launch(capture.graph)
    assert out.list() == [4] * 3


def test_a_record_that_a_graph_published_outlasts_it(read):
    table = Table(floats(1, 2, 3))
    values = floats(3, 3, 3)
    with kp.ScopedCapture() as capture:
        table.set(values)
    table.set(floats(4, 4, 4))
    kp.capture_launch(capture.graph)
    alive = weakref.ref(values)
    del values, capture
    gc.collect()
    assert alive() is not None and read(table.id).list() == [9] * 3


@pytest.mark.front_end
def test_no_file_holds_a_kernel_that_follows_an_id(tmp_path):
    @kp.kernel(module="unique")
    def first(id: kp.uint64, out: kp.array[float]):
        out[0] = square_at(id, 0)

    with pytest.raises(kp.UnsupportedError, match="`.*first.*` queries a mesh"):
        kp.compile_aot_module(first.module, "cpu", module_dir=tmp_path)


def test_refusals(device):
    values = floats(1)
    table = Table(values)
    with kp.ScopedCapture(), pytest.raises(RuntimeError, match="cannot make a Table while"):
        Table(values)
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        copy.copy(table)
    with pytest.raises(kp.CompileError, match="only a kernel can query"):
        square_at(kp.uint64(table.id), 0)
