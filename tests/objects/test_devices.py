import pytest

import kernpkg as kp


def test_the_cpu_is_the_only_device():
    cpu = kp.get_device()
    assert kp.get_devices() == [cpu]
    assert kp.get_cuda_devices() == []
    assert kp.get_device("".join("cpu")) is kp.get_device(cpu) is cpu
    assert (cpu.alias, cpu.is_cpu, cpu.is_cuda) == ("cpu", True, False)
    assert kp.is_cpu_available() and not kp.is_cuda_available()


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
    [("cuda", "no CUDA"), ("cuda:1", "no CUDA"), ("gpu", "unknown device 'gpu'"), (0, "not int")],
)
def test_other_devices_are_refused(use, name, message):
    with pytest.raises(ValueError, match=message):
        use(name)
