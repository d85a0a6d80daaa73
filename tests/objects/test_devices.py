import pytest

import kernpkg as kp


def test_the_cpu_comes_first():
    cpu = kp.get_device()
    assert kp.get_devices()[0] is cpu and kp.is_cpu_available()
    assert kp.get_device("".join("cpu")) is kp.get_device(cpu) is cpu
    assert (cpu.alias, cpu.is_cpu, cpu.is_cuda, cpu.ordinal) == ("cpu", True, False, -1)
    assert 0 < cpu.free_memory <= cpu.total_memory


def test_the_cpu_answers_questions_about_cuda():
    cpu = kp.get_device("cpu")
    assert cpu.get_cuda_output_format("ptx") is cpu.get_cuda_compile_arch() is cpu.context is None
    assert (cpu.arch, cpu.is_mempool_supported, kp.is_mempool_enabled(cpu)) == (0, False, False)
    with kp.ScopedStream(None), kp.ScopedMempool(cpu, False):
        kp.synchronize_stream(cpu)
    with pytest.raises(kp.DeviceError, match="the CPU has no memory pool"):
        kp.set_mempool_enabled(cpu, True)


def test_a_device_stands_for_its_name():
    cpu = kp.get_device()
    assert cpu == "cpu" and cpu != "cuda:0" and str(cpu) == "cpu"
    assert {"cpu": 1}[cpu] == 1


def test_scope_gives_its_device_and_lets_errors_through():
    with pytest.raises(KeyError), kp.ScopedDevice("cpu") as device:
        assert device is kp.zeros(1).device
        raise KeyError


@pytest.mark.parametrize(
    "use", [kp.get_device, kp.set_device, kp.synchronize_device, kp.ScopedDevice]
)
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:99", "cannot use the device 'cuda:99'"),
        *((name, "unknown device") for name in ("gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda\0")),
        (0, "not int"),
    ],
)
def test_other_devices_are_refused(use, name, message):
    with pytest.raises(ValueError, match=message):
        use(name)
