"""Finding devices, choosing the default one, and what is said when CUDA is missing."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp


@kp.kernel
def increment(x: kp.array[int]):
    x[kp.tid()] += 1


def test_devices_are_listed_once_each(cuda):
    gpus = kp.get_cuda_devices()
    assert kp.get_devices() == [kp.get_device("cpu"), *gpus]
    assert [gpu.ordinal for gpu in gpus] == list(range(kp.get_cuda_device_count()))
    assert gpus[0] is kp.get_device(cuda) is kp.get_device("cuda") is kp.get_cuda_device(0)
    assert gpus[0] is kp.get_cuda_device() is kp.get_preferred_device() is kp.get_device()
    assert kp.is_cuda_available() and kp.is_device_available(cuda)


def test_attributes(cuda):
    gpu = kp.get_device(cuda)
    assert (gpu.alias, gpu.is_cpu, gpu.is_cuda, gpu.ordinal) == (cuda, False, True, 0)
    assert gpu.name and gpu.arch >= 50 and gpu.sm_count > 0
    assert 0 < gpu.free_memory <= gpu.total_memory
    assert re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", gpu.uuid)
    assert re.fullmatch(r"[0-9A-F]{8}:[0-9A-F]{2}:[0-9A-F]{2}", gpu.pci_bus_id)
    assert gpu.context and gpu.has_context
    assert gpu == cuda and gpu == "cuda" and gpu != "cpu" and {cuda: 1}[gpu] == 1


def test_versions(cuda):
    assert kp.get_cuda_driver_version() >= (12, 0)
    assert kp.get_cuda_toolkit_version() >= (12, 0)
    assert 75 in kp.get_cuda_supported_archs()


def test_an_unknown_ordinal_names_the_last(cuda):
    count = kp.get_cuda_device_count()
    assert not kp.is_device_available(f"cuda:{count}")
    with pytest.raises(kp.DeviceError, match=f"the last is cuda:{count - 1}"):
        kp.get_cuda_device(count)


def test_cuda_names_the_device_that_is_set(cuda, second_cuda):
    with kp.ScopedDevice(second_cuda):
        assert kp.get_device("cuda") == second_cuda == kp.zeros(1).device
        with kp.ScopedDevice("cpu"):
            assert kp.zeros(1).device == "cpu"
        assert kp.get_device(cuda) != "cuda"
    assert kp.get_device("cuda") == cuda


def test_a_scope_undoes_set_device_and_can_nest_in_itself(cuda):
    scope = kp.ScopedDevice("cpu")
    with scope:
        kp.set_device(cuda)
        with scope:
            assert kp.get_device() == "cpu"
        assert kp.get_device() == cuda


def test_a_launch_runs_where_its_arrays_are_unless_a_device_is_set(cuda):
    on_host, on_gpu = np.zeros(2, np.int32), kp.zeros(2, int, cuda)
    with kp.ScopedDevice(None):
        kp.launch(increment, 2, [on_host])
        kp.launch(increment, 2, [on_gpu])
    with kp.ScopedDevice(cuda), pytest.raises(kp.Error, match="`x`"):
        kp.launch(increment, 2, [on_host])
    assert on_host.tolist() == on_gpu.list() == [1, 1]


def test_the_callers_context_is_left_alone(cuda, second_cuda):
    address, context = ctypes.c_void_p(), ctypes.c_void_p()
    find = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
    assert find(b"cuCtxGetCurrent", ctypes.byref(address), 4000, ctypes.c_uint64(0), None) == 0
    get_current = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address.value)

    def current():
        assert get_current(ctypes.byref(context)) == 0
        return context.value

    before = current()
    assert kp.ones(2, device=cuda).to(second_cuda).list() == [1, 1]
    assert current() == before


def test_a_preference_decides_both_format_and_architecture(cuda):
    gpu = kp.get_device(cuda)
    if gpu.arch not in kp.get_cuda_supported_archs():
        pytest.skip("NVRTC can make only PTX for this device")
    kp.config.cuda_output = "cubin"
    assert (gpu.get_cuda_output_format(), gpu.get_cuda_compile_arch()) == ("cubin", gpu.arch)
    assert gpu.get_cuda_output_format("ptx") == "ptx"
    assert gpu.get_cuda_compile_arch("ptx") == min(gpu.arch, 75)
    with pytest.raises(ValueError, match='"ptx", "cubin" or None'):
        gpu.get_cuda_output_format("fatbin")


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"driver": 13000}, "ptx 75"),
        ({"driver": 13000, "nvrtc": (13, 1)}, "cubin 90"),
        ({"driver": 13000, "nvrtc": (13, 1), "archs": (990,)}, "ptx 75"),
    ],
)
def test_the_format_follows_the_driver(run_cuda_script, machine, expected):
    script = """
        import kernpkg as kp

        gpu = kp.get_device("cuda")
        print(gpu.get_cuda_output_format(), gpu.get_cuda_compile_arch())
    """
    assert run_cuda_script(script, **machine).stdout.strip() == expected


def test_work_on_the_cpu_never_opens_the_driver(run_cuda_script):
    done = run_cuda_script("""
        from pathlib import Path
        import numpy as np
        import kernpkg as kp

        @kp.kernel
        def increment(x: kp.array(dtype=int)):
            x[kp.tid()] += 1

        x = np.zeros(4, np.int32)
        kp.launch(increment, 4, [x])
        kp.launch(increment, 0, [x])
        a = kp.clone(kp.array(x, device="cpu"))
        kp.launch(increment, 4, [a])
        kp.copy(x, a)
        kp.synchronize()
        kp.synchronize_device()
        print(x.sum(), "libcuda" in Path("/proc/self/maps").read_text())
    """)
    assert done.stdout == "8 False\n"


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"driver": None}, "no NVIDIA driver.*install"),
        ({"driver": "stub"}, "stub.*LD_LIBRARY_PATH"),
        ({"driver": 11080}, "too old.*install"),
        ({"archs": ()}, "nvidia-smi"),
    ],
)
def test_without_a_usable_driver_the_cpu_works_and_cuda_says_why(run_cuda_script, machine, message):
    script = """
        import kernpkg as kp

        assert kp.get_devices() == ["cpu"] and kp.get_cuda_device_count() == 0
        assert not kp.is_cuda_available() and not kp.is_device_available("cuda")
        assert kp.ones(2).device == kp.get_preferred_device() == "cpu"
        assert kp.ones(2, pinned=True).list() == [1, 1] and not kp.ones(2, pinned=True).pinned
        try:
            kp.zeros(1, device="cuda:0")
        except kp.DeviceError as error:
            print(error)
    """
    done = run_cuda_script(script, **machine)
    assert re.search(message, done.stdout) and not done.stderr


def test_without_nvrtc_arrays_work_and_a_launch_says_how_to_get_it(run_cuda_script):
    script = """
        import kernpkg as kp

        @kp.kernel
        def increment(x: kp.array[int]):
            x[kp.tid()] += 1

        assert kp.zeros(1).device == "cpu" and not kp.is_cuda_available()
        assert kp.get_cuda_toolkit_version() is None and kp.get_cuda_supported_archs() == []
        x = kp.full(2, 3, device="cuda:0")
        assert x.list() == [3, 3]
        try:
            kp.launch(increment, 2, [x])
        except kp.Error as error:
            print(error)
    """
    assert re.search("NVRTC.*pip install", run_cuda_script(script, nvrtc=False).stdout, re.DOTALL)


def test_a_card_too_old_for_nvrtc_is_not_the_default(run_cuda_script):
    script = "import kernpkg as kp; print(kp.zeros(1).device, kp.is_cuda_available())"
    assert run_cuda_script(script, archs=(61,)).stdout == "cpu False\n"


def test_arch_chooses_the_default_device_and_is_then_fixed(run_cuda_script):
    done = run_cuda_script("""
        import kernpkg as kp

        kp.init(arch="cuda")
        kp.init(arch="cpu")
        print(kp.zeros(1).device, kp.zeros(1, device="cuda").device)
        kp.init(arch="cpu")
        try:
            kp.init(arch="cuda", verify_fp=True)
        except kp.OptionError as error:
            print(kp.config.verify_fp, error)
    """)
    assert done.stdout.startswith("cpu cuda:0\nFalse option `arch` has already taken effect")


def test_enable_fallback_decides_between_a_warning_and_an_error(run_cuda_script):
    script = """
        import kernpkg as kp

        kp.init(arch="cuda", enable_fallback=False)
        try:
            kp.zeros(1)
        except kp.DeviceError as error:
            print(error)
        kp.config.enable_fallback = True
        print(kp.zeros(1).device)
    """
    done = run_cuda_script(script, driver=None)
    assert re.fullmatch(".*`enable_fallback` is off.*no NVIDIA driver.*\ncpu\n", done.stdout)
    assert re.fullmatch(".*the default device is the CPU.*no NVIDIA driver.*\n", done.stderr)


def test_enable_mempools_at_init_off_starts_with_no_pool(run_cuda_script):
    script = """
        import kernpkg as kp

        assert kp.ones(2, device="cuda").list() == [1, 1]
        print(kp.is_mempool_enabled("cuda"))
        try:
            kp.config.enable_mempools_at_init = True
        except kp.OptionError:
            print("too late")
    """
    done = run_cuda_script(script, env={"KERNPKG_ENABLE_MEMPOOLS_AT_INIT": 0})
    assert done.stdout == "False\ntoo late\n"


@pytest.fixture
def pooled(cuda):
    if not kp.is_mempool_supported(cuda):
        pytest.skip("needs a device with memory pools")
    return cuda


def test_the_pool_can_be_switched_off(pooled):
    before = kp.get_mempool_used_mem_current(pooled)
    with kp.ScopedMempool(pooled, False):
        assert not kp.get_device(pooled).is_mempool_enabled
        outside = kp.ones(2**20, kp.uint8, pooled)
    assert kp.get_mempool_used_mem_current(pooled) <= before
    inside = kp.clone(outside)
    assert inside.numpy().all()
    used = kp.get_mempool_used_mem_current(pooled)
    assert kp.get_mempool_used_mem_high(pooled) >= used >= 2**20


def test_release_threshold_takes_bytes_or_a_fraction(pooled):
    saved = kp.get_mempool_release_threshold(pooled)
    kp.set_mempool_release_threshold(pooled, 0.5)
    assert kp.get_mempool_release_threshold(pooled) == kp.get_device(pooled).total_memory // 2
    kp.set_mempool_release_threshold(pooled, saved)
    assert kp.get_mempool_release_threshold(pooled) == saved
    for bad in -1, float("nan"), "all":
        with pytest.raises(ValueError, match="`threshold`"):
            kp.set_mempool_release_threshold(pooled, bad)


def test_a_device_without_pools_or_peers_works_and_refuses_them(run_cuda_script):
    script = """
        import kernpkg as kp

        assert not kp.is_mempool_supported("cuda:0")
        assert not kp.is_peer_access_supported("cuda:0", "cuda:1")
        assert kp.ones(2, device="cuda:0").to("cuda:1").list() == [1, 1]
        for switch in kp.ScopedMempool("cuda:0", True), kp.ScopedPeerAccess("cuda:0", "cuda:1", 1):
            try:
                switch.__enter__()
            except kp.Error as error:
                print(error)
    """
    done = run_cuda_script(script, pools=False, peers=False)
    assert re.fullmatch(".*does not support memory pools\n.*cannot access.*\n", done.stdout)


@pytest.mark.parametrize(
    ("scope", "is_supported", "is_enabled"),
    [
        (kp.ScopedPeerAccess, kp.is_peer_access_supported, kp.is_peer_access_enabled),
        (kp.ScopedMempoolAccess, kp.is_mempool_access_supported, kp.is_mempool_access_enabled),
    ],
)
def test_access_goes_one_way(cuda, second_cuda, scope, is_supported, is_enabled):
    assert not is_supported(cuda, "cpu")
    if not is_supported(cuda, second_cuda):
        pytest.skip("the two devices are not peers")
    with scope(cuda, second_cuda, True):
        assert is_enabled(cuda, second_cuda) and not is_enabled(second_cuda, cuda)
        assert kp.ones(2, device=cuda).to(second_cuda).list() == [1, 1]
    assert not is_enabled(cuda, second_cuda)


def test_the_samples_of_the_manual_run(run_cuda_script):
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text()
    samples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert run_cuda_script("\n".join([*samples, "print(x.list()[0])"])).stdout == "6.0\n"
