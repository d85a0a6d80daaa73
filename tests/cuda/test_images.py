"""Which image a device is given, and images for devices that are not there."""

import logging
import re

import pytest

import kernpkg as kp

# Prints what the device says that it takes, and then what a launch gave it.
CHOICE = """
    import logging, sys
    import kernpkg as kp

    kp.init(sys.argv[1], verbose=True)
    logging.basicConfig(level=logging.DEBUG)

    @kp.kernel(module="unique", module_options=sys.argv[2])
    def store(x: kp.array[int]):
        x[0] = 7

    device = kp.get_device("cuda:0")
    x = kp.zeros(1, dtype=int, device=device)
    kp.launch(store, 1, [x])
    assert x.numpy()[0] == 7
    print(device.get_cuda_output_format(), device.get_cuda_compile_arch())
"""

OLD_DRIVER = {"driver": 13000, "nvrtc": (13, 1)}


def make_store():
    @kp.kernel(module="unique")
    def store(x: kp.array[int]):
        x[kp.tid()] = 7

    return store


@pytest.mark.parametrize(
    ("machine", "options", "module_options", "of_device", "of_kernel"),
    [
        pytest.param({}, "", "", "ptx 75", "ptx 75", id="driver as new as NVRTC"),
        pytest.param({"driver": 13010}, "", "", "ptx 75", "ptx 75", id="driver newer"),
        pytest.param(OLD_DRIVER, "", "", "cubin 90", "cubin 90", id="driver older"),
        pytest.param({}, "cuda_output=cubin", "", "cubin 90", "cubin 90", id="global output"),
        pytest.param({}, "", "cuda_output=cubin", "ptx 75", "cubin 90", id="module's CUBIN"),
        pytest.param(
            {}, "cuda_output=cubin", "cuda_output=ptx", "cubin 90", "ptx 75", id="module's PTX"
        ),
        pytest.param({}, "ptx_target_arch=86", "", "ptx 86", "ptx 86", id="target below device"),
        pytest.param({}, "ptx_target_arch=100", "", "ptx 90", "ptx 90", id="target above device"),
        pytest.param({}, "ptx_target_arch=none", "", "ptx 75", "ptx 75", id="NVRTC's lowest"),
        pytest.param(
            {},
            "cuda_output=cubin, ptx_target_arch=80",
            "",
            "cubin 90",
            "cubin 90",
            id="exact CUBIN",
        ),
        pytest.param(
            {"archs": (150,)},
            "cuda_output=cubin",
            "cuda_output=cubin",
            "ptx 75",
            "ptx 75",
            id="device unknown to NVRTC",
        ),
    ],
)
def test_choice_of_image(run_cuda_script, machine, options, module_options, of_device, of_kernel):
    done = run_cuda_script(CHOICE, options, module_options, **{"archs": (90,)} | machine)
    kind, architecture = re.search(r"(PTX|CUBIN) for sm_(\d+)", done.stderr).groups()
    assert (done.stdout.strip(), f"{kind.lower()} {architecture}") == (of_device, of_kernel)


def test_preference_given_to_a_device_beats_the_global_one(cuda):
    device = kp.get_device(cuda)
    kp.config.cuda_output = "ptx"
    assert device.get_cuda_output_format("cubin") == "cubin"
    assert device.get_cuda_output_format() == "ptx"


def test_cpu_has_no_image():
    cpu = kp.get_device("cpu")
    assert (cpu.get_cuda_output_format("ptx"), cpu.get_cuda_compile_arch()) == (None, None)


@pytest.mark.parametrize(("output", "compiles"), [("ptx", 1), ("cubin", 2)])
def test_devices_with_one_target_share_an_image(cuda, second_cuda, standin, output, compiles):
    kp.init(cache_kernels=False, cuda_output=output)
    kernel = make_store()
    arrays = [kp.zeros(1, dtype=int, device=place) for place in (cuda, second_cuda)]
    standin.reset()
    for x in arrays * 2:
        kp.launch(kernel, 1, [x])
    assert standin.count("nvrtcCompileProgram") == compiles
    assert standin.count("cuModuleGetFunction") == 2
    assert [x.numpy()[0] for x in arrays] == [7, 7]


def test_cache_keeps_targets_apart(cuda, caplog, tmp_path):
    kp.init(kernel_cache_dir=tmp_path, verbose=True)
    kernel, x = make_store(), kp.zeros(1, dtype=int, device=cuda)
    with caplog.at_level(logging.DEBUG, "kernpkg"):
        for output in ("ptx", "cubin") * 2:
            kp.config.cuda_output = output
            kp.launch(kernel, 1, [x])
    found = re.findall(r"cache (\w+); (\w+)", caplog.text)
    assert found == [("miss", "PTX"), ("miss", "CUBIN"), ("hit", "PTX"), ("hit", "CUBIN")]


@pytest.mark.parametrize("variant", ["dense", "strided", "flat"])
def test_text_and_images_need_no_device(variant):
    kernel = make_store()
    assert "__global__" in kernel._cuda(variant)
    assert "define " in kernel._cuda(variant, llvm=True)
    assert b".target sm_80" in kernel._cuda_image(80, variant)
    assert b".target sm_80" in kernel._cuda_image(80, variant, llvm=True)
    assert kernel._cuda_image(90, variant, cubin=True).startswith(b"\x7fELF")
