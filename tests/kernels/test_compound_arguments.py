"""Tensors, halves, enums and structs as the arguments of a launch."""

import enum
import sys
import types

import numpy as np
import pytest

import kernpkg as kp

from .support import define


class Mode(enum.IntEnum):
    SLOW = 3


@kp.struct
class Grid:
    scale: kp.float16
    cells: kp.array2d[float]


@kp.struct
class Model:
    flag: bool
    grid: Grid
    shift: kp.vec3d
    out: kp.array[kp.float64]


@kp.kernel
def gather(before: int, model: Model, after: float):
    i = kp.tid()
    if model.flag:
        scaled = model.grid.cells[i, before] * float(model.grid.scale) + after
        model.out[i] = kp.float64(scaled) + model.shift[2]


@kp.kernel
def move(p: kp.array[kp.vec3], by: kp.vec3, same: kp.array[kp.vec3]):
    i = kp.tid()
    p[i] = p[i] + by
    same[i] = same[i] * 2.0


def make_model(device):
    cells = kp.array(np.arange(8).reshape(4, 2), dtype=float, device=device)
    out = kp.zeros(4, dtype=kp.float64, device=device)
    return Model(True, Grid(0.5, cells), kp.vec3d(0, 0, 0.1), out)


def test_values_of_every_size_arrive(device):
    @kp.kernel
    def k(
        h: kp.float16, v: kp.vec3b, m: kp.mat22d, b: kp.bfloat16, mode: Mode, out: kp.array[float]
    ):
        out[0], out[1], out[2] = float(h), float(v[2]), float(m[1, 0])
        out[3], out[4] = float(b), float(mode)

    for v, m in [
        (kp.vec3b(1, 2, -3), kp.mat22d(1, 2, 4, 8)),
        ((1, 2, -3), [[1, 2], [4, 8]]),
        (np.array([-3, 2, 1])[::-1], np.array([[1.0, 4], [2, 8]]).T),
    ]:
        out = kp.zeros(5, device=device)
        kp.launch(k, 1, [1.5, v, m, -2.5, Mode.SLOW, out])
        assert out.numpy().tolist() == [1.5, -3, 4, -2.5, 3]


@pytest.mark.parametrize("by", [1.0, 1, kp.float32(1), None, (1, 2), "abc", kp.vec2()])
def test_what_is_no_vector_is_refused(by):
    with pytest.raises(kp.Error, match="parameter `by` of kernel `move`"):
        kp.launch(move, 1, [None, by, None])


def test_a_struct_with_arrays_places_the_launch(device):
    model = make_model(device)
    kp.launch(gather, 4, [1, model, 10.0])
    assert model.out.numpy().tolist() == (np.array([1, 3, 5, 7]) * 0.5 + 10 + 0.1).tolist()


def test_a_member_is_checked_like_any_array(cuda):
    model = make_model(cuda)
    model.grid.cells = model.grid.cells.to("cpu")
    label = r"member `grid\.cells` of parameter `model` of kernel `gather`"
    with pytest.raises(kp.ArgumentError, match=f"{label} was given an array on cpu"):
        kp.launch(gather, 4, [1, model, 0.0])


def test_a_member_that_is_none_is_empty():
    model = make_model("cpu")
    model.out = None
    with pytest.raises(IndexError):
        kp.launch(gather, 4, [1, model, 0.0])


@pytest.mark.parametrize("model", [None, Grid(), (True,), Model])
def test_another_struct_is_refused(model):
    with pytest.raises(
        kp.ArgumentError, match="parameter `model` of kernel `gather` must be Model"
    ):
        kp.launch(gather, 1, [0, model, 0.0])


def test_a_recorded_launch_sees_changes_to_a_struct(device):
    model = make_model(device)
    command = kp.Launch(gather, device)
    command.launch()
    command.set_dim(1)
    command.set_params_from_ctypes([1, model.__ctype__()])
    model.out = kp.zeros_like(model.out)
    command.launch()
    assert model.out.numpy().tolist() == [0.6, 0, 0, 0]
    with pytest.raises(kp.ArgumentError, match="`model`"):
        command.set_param_by_name("model", Grid())


def test_launches_hold_no_references():
    model = make_model("cpu")
    out = model.out
    before = sys.getrefcount(model), sys.getrefcount(out)
    kp.launch(gather, 4, [1, model, 0.0])
    kp.launch(gather, 4, [1, model, 0.0], record_cmd=True).launch()
    with pytest.raises(kp.ArgumentError):
        kp.launch(gather, 4, [1, model, "0"])
    assert (sys.getrefcount(model), sys.getrefcount(out)) == before


def test_print_launches_names_members(capsys):
    kp.config.print_launches = True
    kp.launch(gather, 4, [1, make_model("cpu"), 0.0])
    assert "model.grid.cells=array2d[float32] of shape (4, 2)" in capsys.readouterr().out


LAYOUTS = {
    "clean": lambda data: data.copy(),
    "fortran": np.asfortranarray,
    "every other column": lambda data: np.repeat(data, 2, axis=1)[:, ::2],
    "reversed columns": lambda data: data[:, ::-1].copy()[:, ::-1],
    "padded rows": lambda data: np.pad(data, ((0, 0), (0, 1)))[:, :3],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("record", [False, True])
def test_rows_of_numpy_data_are_vectors_in_any_layout(layout, record):
    data = np.arange(60, dtype=np.float32).reshape(20, 3)
    p = LAYOUTS[layout](data)
    command = kp.launch(move, 20, [p, (1, 2, 3), p[:]], record_cmd=record)
    if record:
        command.launch()
    np.testing.assert_array_equal(p, (data + np.array([1, 2, 3])) * 2)


def test_scattered_data_that_is_read_only_cannot_be_written():
    p = np.zeros((4, 3), np.float32, order="F")
    p.flags.writeable = False
    with pytest.raises(kp.ArgumentError, match="read-only"):
        kp.launch(move, 4, [p, (1, 2, 3), p])


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_read_only_array_in_an_array_of_structs_can_only_be_read(is_nested):
    @kp.struct
    class Pipe:
        source: kp.array[float]
        sink: kp.array[float]

    @kp.struct
    class Network:
        pipes: kp.array2d[Pipe]

    @kp.kernel
    def pour(given: kp.array2d[Pipe]):
        given[1, kp.tid()].sink[0] += given[1, kp.tid()].source[0]

    @kp.kernel
    def pour_nested(given: kp.array[Network]):
        pipe = given[0].pipes[1, kp.tid()]
        pipe.sink[0] += pipe.source[0]

    def launch(last):
        pipes = kp.array([Pipe(fixed, free)] * 3 + [last], Pipe, (2, 2), device="cpu")
        given = kp.array([Network(pipes)], Network, device="cpu") if is_nested else pipes
        kp.launch(pour_nested if is_nested else pour, 2, [given])

    fixed = kp.array(np.frombuffer(np.float32(3).tobytes(), np.float32), copy=False, device="cpu")
    free = kp.zeros(1, device="cpu")
    launch(Pipe(fixed, free))
    with pytest.raises(kp.ArgumentError, match="`given`.* read-only array in `sink`"):
        launch(Pipe(free, fixed))
    assert (fixed.list(), free.list()) == ([3], [6])


def test_limits_count_the_members():
    def kernel_of(members):
        return define(f"@kp.struct\nclass S:\n{members}\n@kp.kernel\ndef k(s: S): pass")["k"]

    kernel_of("".join(f" a{index}: kp.array[int]\n" for index in range(256)))
    with pytest.raises(kp.CompileError, match="at most 256 parameters"):
        kernel_of("".join(f" a{index}: kp.array[int]\n" for index in range(257)))
    with pytest.raises(kp.CompileError, match="at most 32768 bytes"):
        kernel_of(" m: kp.types.matrix((64, 65), kp.float64)")


def test_the_largest_block_arrives_whole(device):
    vector = kp.types.vector(8000, int)

    @kp.kernel
    def k(v: vector, out: kp.array[int]):
        out[kp.tid()] = v[kp.tid()]

    out = kp.zeros(8000, dtype=int, device=device)
    kp.launch(k, 8000, [np.arange(8000), out])
    np.testing.assert_array_equal(out.numpy(), np.arange(8000))


def test_arrays_within_elements_must_be_on_the_launchs_device(cuda):
    @kp.kernel
    def k(grids: kp.array[Grid]):
        grids[0].cells[0, 0] = 7.0

    on_device, on_host = kp.zeros((1, 1), device=cuda), kp.zeros((1, 1), device="cpu")
    kp.launch(k, 1, [kp.array([Grid(1.0, on_device)], dtype=Grid, device=cuda)])
    assert on_device.numpy()[0, 0] == 7
    with pytest.raises(kp.ArgumentError, match="parameter `grids`"):
        kp.launch(k, 1, [kp.array([Grid(1.0, on_host)], dtype=Grid, device=cuda)])


def test_scattered_components_on_a_device_are_written_back(cuda):
    data = np.arange(12, dtype=np.float32).reshape(3, 4)
    columns = kp.array(data, device=cuda)
    interface = columns.transpose().__cuda_array_interface__
    foreign = types.SimpleNamespace(__cuda_array_interface__=interface)
    kp.launch(move, 4, [foreign, (1, 2, 3), foreign])
    np.testing.assert_array_equal(columns.numpy(), (data + np.array([[1], [2], [3]])) * 2)
