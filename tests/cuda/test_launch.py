"""Launches on CUDA: where they run, what they take, and when they report."""

import array
import gc
import threading

import numpy as np
import pytest

import kernpkg as kp


@kp.kernel
def axpy(a: float, x: kp.array[float], y: kp.array[float]):
    i = kp.tid()
    y[i] += a * x[i]


@kp.kernel
def number(out: kp.array2d[int]):
    i, j = kp.tid()
    out[i, j] = 100 * i + j


@kp.kernel
def block_size(out: kp.array[int]):
    out[kp.tid()] = kp.block_dim()


def ramp(device, count=100):
    return kp.array(np.arange(count, dtype=np.float32), device=device)


def zeros(device, count=100, dtype=float):
    return kp.zeros(count, dtype=dtype, device=device)


class Foreign:
    """Another library's array."""

    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


@pytest.mark.parametrize("count", [1, 31, 256, 257, 5000])
def test_every_thread_runs_once(device, count):
    y = zeros(device, count + 1)
    kp.launch(axpy, count, [2.0, ramp(device, count), y], device=device)
    assert y.numpy().tolist() == [*range(0, 2 * count, 2), 0]


def test_grid_of_two_axes(device):
    out = kp.zeros((7, 45), dtype=int, device=device)
    kp.launch(number, out.shape, [out], device=device)
    np.testing.assert_array_equal(out.numpy(), 100 * np.arange(7)[:, None] + np.arange(45))


def test_threads_that_share_an_id_all_count(device):
    y = zeros(device, 5)
    kp.launch(axpy, (5, 3), [1.0, ramp(device, 5), y], device=device)
    assert y.numpy().tolist() == [0, 3, 6, 9, 12]


def test_launch_runs_where_its_arrays_live(cuda, capsys):
    kp.config.print_launches = True
    for place in ("cpu", cuda):
        y = zeros(place)
        kp.launch(axpy, 100, [1.0, ramp(place), y])
        assert f"launch axpy on {place}: dim=(100,), a=1.0, x=" in capsys.readouterr().out
        assert y.numpy()[99] == 99
    on_host = np.zeros(1, np.int32)
    kp.launch(block_size, 1, [on_host])
    assert on_host[0] == 1


def test_one_kernel_runs_on_two_devices(cuda, second_cuda):
    results = [zeros(place) for place in (cuda, second_cuda, cuda)]
    for y in results:
        kp.launch(axpy, 100, [3.0, ramp(y.device), y])
    assert [y.numpy()[99] for y in results] == [297] * 3


def test_globals_are_read_once_for_all_devices(cuda):
    value = 1

    @kp.kernel
    def store(out: kp.array[int]):
        out[0] = value

    on_cpu, on_gpu = zeros("cpu", 1, int), zeros(cuda, 1, int)
    kp.launch(store, 1, [on_cpu])
    value = 2
    kp.launch(store, 1, [on_gpu])
    assert on_cpu.numpy()[0] == on_gpu.numpy()[0] == 1


@pytest.mark.parametrize(
    ("make", "given", "advice"),
    [
        (lambda: np.ones(4, "f"), "an object of type ndarray", r"array\(data, device=\"cuda:0\"\)"),
        (lambda: array.array("f", [1]), "an object of type array", r"array\(data, device="),
        (lambda: zeros("cpu"), "an array", r"\.to\(\"cuda:0\"\)"),
        (lambda: kp.zeros(4, dtype=float, device="cpu", pinned=True), "an array", r"\.to\("),
    ],
    ids=["numpy", "buffer", "cpu", "pinned"],
)
@pytest.mark.parametrize("named", [False, True])
def test_host_array_is_refused_with_the_way_to_move_it(cuda, make, given, advice, named):
    message = f"parameter `x` of kernel `axpy` was given {given} on cpu, .* on cuda:0; .*{advice}"
    with pytest.raises(kp.ArgumentError, match=message):
        kp.launch(axpy, 1, [1.0, make(), zeros(cuda)], device=cuda if named else None)


def test_cuda_array_is_refused_on_the_cpu(cuda):
    with pytest.raises(RuntimeError, match=r"`y` .* on cuda:0, .* on cpu; .*\.to\(\"cpu\"\)"):
        kp.launch(axpy, 1, [1.0, zeros("cpu"), zeros(cuda)], device="cpu")


def test_array_on_another_gpu_is_refused(cuda, second_cuda):
    with pytest.raises(kp.ArgumentError, match="`y` .* on cuda:1, but the launch is on cuda:0"):
        kp.launch(axpy, 1, [1.0, zeros(cuda), zeros(second_cuda)])


def test_scoped_device_beats_the_arrays(cuda):
    with kp.ScopedDevice(cuda), pytest.raises(kp.ArgumentError, match="`out` .* on cpu"):
        kp.launch(block_size, 1, [np.zeros(1, np.int32)])


def test_none_is_an_empty_array(cuda):
    @kp.kernel
    def length(x: kp.array[float], out: kp.array[int]):
        out[0] = x.shape[0] + 7

    out = zeros(cuda, 1, int)
    kp.launch(length, 1, [None, out])
    assert out.numpy()[0] == 7


def test_cuda_array_interface_is_an_argument(cuda):
    x, y = ramp(cuda), zeros(cuda)
    every_other = Foreign(x, shape=(50,), strides=(8,))
    kp.launch(axpy, 50, [1.0, every_other, Foreign(y)])
    assert y.numpy()[:50].tolist() == list(range(0, 100, 2))


def test_read_only_interface_cannot_be_written(cuda):
    y = zeros(cuda)
    with pytest.raises(kp.ArgumentError, match="`y` .* read-only"):
        kp.launch(axpy, 1, [1.0, y, Foreign(y, data=(y.ptr, True))])


def test_misaligned_array_is_refused(cuda):
    x = ramp(cuda)
    with pytest.raises(ValueError, match="`x`"):
        kp.launch(axpy, 1, [1.0, Foreign(x, data=(x.ptr + 1, False), shape=(4,)), zeros(cuda)])


def test_launch_waits_for_the_stream_that_an_interface_names(cuda):
    x, y = zeros(cuda), zeros(cuda)
    source, producer = ramp(cuda), kp.Stream(cuda)
    kp.synchronize()
    kp.launch(axpy, 100, [1.0, source, x], stream=producer)
    kp.launch(axpy, 100, [1.0, Foreign(x, version=3, stream=producer.cuda_stream), y])
    assert y.numpy()[99] == 99


def test_more_arguments_than_the_driver_takes_by_value(cuda):
    names = [f"x{index}" for index in range(60)]
    namespace = {"__name__": "generated", "kp": kp}
    parameters = ", ".join(f"{name}: kp.array[int]" for name in names)
    kp.exec_source(f"@kp.kernel\ndef wide({parameters}):\n    x0[0] += x59[0]\n", namespace)
    arrays = [kp.full(1, index, dtype=int, device=cuda) for index in range(60)]
    for _ in range(2):
        kp.launch(namespace["wide"], 1, arrays)
    assert arrays[0].numpy()[0] == 118


def test_stream_names_the_device_and_takes_the_work(cuda):
    x, y, stream = ramp(cuda), zeros(cuda), kp.Stream(cuda)
    kp.synchronize()
    kp.launch(axpy, 100, [1.0, x, y], stream=stream)
    kp.synchronize_stream(stream)
    assert y.numpy()[99] == 99
    with pytest.raises(kp.ArgumentError, match="the launch is on cuda:0"):
        kp.launch(block_size, 1, [np.zeros(1, np.int32)], stream=stream)


def test_warm_launch_only_queues_the_kernel(cuda, standin):
    arguments = [1.0, ramp(cuda), zeros(cuda)]
    kp.launch(axpy, 100, arguments)
    standin.reset()
    kp.launch(axpy, 100, arguments)
    assert [call for call in standin.calls() if "Ctx" not in call] == ["cuLaunchKernel"]
    assert standin.pending() > 0


def test_empty_launch_calls_nothing(cuda, standin):
    kp.get_device(cuda)
    standin.reset()
    kp.launch(axpy, 0, [], device=cuda)
    assert standin.calls() == []
    with pytest.raises(kp.DeviceError):
        kp.launch(axpy, 0, [], device="cuda:99")


def test_arguments_and_kernel_may_be_dropped_while_queued(cuda):
    def queue(y):
        @kp.kernel
        def faulty(x: kp.array[float], y: kp.array[float]):
            y[0] = x[99]
            y[1] = x[100]

        kp.launch(faulty, 1, [ramp(cuda), y])

    y = zeros(cuda)
    queue(y)
    gc.collect()
    with pytest.raises(IndexError, match=r"(?s)index 100 .*y\[1\] = x\[100\]"):
        kp.synchronize()
    assert y.numpy()[0] == 99


def test_dropped_kernel_unloads_its_code(cuda, standin):
    def use():
        kp.launch(kp.kernel(block_size.func), 1, [zeros(cuda, 1, int)])
        kp.synchronize()

    use()
    before = standin.live("module")
    for _ in range(3):
        use()
    assert standin.live("module") == before


@pytest.mark.parametrize("call", ["nvrtcCompileProgram", "cuModuleLoadDataEx", "cuLaunchKernel"])
def test_failed_launch_can_be_tried_again(cuda, standin, call):
    kp.config.cache_kernels = False
    kernel, out = kp.kernel(block_size.func), zeros(cuda, 1, int)
    standin.fail(call)
    with pytest.raises(kp.Error):
        kp.launch(kernel, 1, [out], block_dim=1)
    kp.launch(kernel, 1, [out], block_dim=1)
    assert out.numpy()[0] == 1


@pytest.mark.parametrize(("given", "used"), [(1, 1), (48, 48), (1024, 1024), (0, 256), (None, 256)])
def test_block_dim_is_the_size_of_a_block(cuda, given, used):
    out = zeros(cuda, 2000, int)
    kp.launch(block_size, 2000, [out], block_dim=given)
    assert set(out.numpy()) == {used}


def test_block_dim_above_the_limit_of_cuda_is_refused(cuda):
    with pytest.raises(ValueError, match="`block_dim` .* 1025, but CUDA allows at most 1024"):
        kp.launch(block_size, 1, [zeros(cuda, 1, int)], block_dim=1025)


@pytest.mark.parametrize("max_blocks", [1, 3, 2**40])
def test_max_blocks_gives_the_same_result(cuda, max_blocks):
    y = zeros(cuda, 1000)
    kp.launch(axpy, 1000, [1.0, ramp(cuda, 1000), y], max_blocks=max_blocks, block_dim=32)
    assert y.numpy().tolist() == list(range(1000))


def test_recorded_launch_keeps_its_device_and_blocks(cuda):
    first, second = zeros(cuda, 100, int), zeros(cuda, 100, int)
    command = kp.launch(block_size, 100, [first], block_dim=64, record_cmd=True)
    assert command.device == kp.get_device(cuda)
    assert not first.numpy().any()
    command.launch()
    command.set_param_by_name("out", second)
    stream = kp.Stream(cuda)
    kp.synchronize()
    command.launch(stream)
    kp.synchronize_stream(stream)
    assert set(first.numpy()) == set(second.numpy()) == {64}
    with pytest.raises(kp.ArgumentError, match="`out` .* on cpu"):
        command.set_params([np.zeros(100, np.int32)])


def test_recorded_launch_refuses_a_stream_of_another_device(cuda):
    command = kp.launch(block_size, 1, [zeros("cpu", 1, int)], record_cmd=True)
    with pytest.raises(kp.DeviceError, match="recorded for cpu, but `stream` is on cuda:0"):
        command.launch(kp.Stream(cuda))


def test_threads_compile_and_launch_at_once(cuda):
    kernel, x = kp.kernel(axpy.func), ramp(cuda)
    results = [zeros(cuda) for _ in range(4)]

    def work(y):
        for _ in range(10):
            kp.launch(kernel, 100, [1.0, x, y])

    threads = [threading.Thread(target=work, args=(y,)) for y in results]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [y.numpy()[99] for y in results] == [990] * 4
