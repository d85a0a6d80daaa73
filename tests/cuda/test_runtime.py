"""The corners of csrc/runtime/cuda: views of every layout, reports across streams, the search for
NVRTC, and a failure of each call in turn."""

import gc
import signal
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernpkg as kp
from standin import toolkit

BUFFER_BYTES = 2**14


@kp.kernel
def increment(x: kp.array[int]):
    x[kp.tid()] += 1


def random_views(random, array, mirror, dtype, shape):
    """The same layout over a CUDA array of bytes and over its copy on the host."""
    size = np.dtype(dtype).itemsize
    strides, reach = [0] * len(shape), size
    for axis in (
        random.permutation(len(shape)) if random.random() < 0.5 else range(len(shape))[::-1]
    ):
        strides[axis] = reach * int(random.choice([1, 1, 1, 2, -1]))
        reach = abs(strides[axis]) * shape[axis]
    offset = size * int(random.integers(8))
    offset -= sum(
        min(stride, 0) * (extent - 1) for stride, extent in zip(strides, shape, strict=True)
    )
    on_host = np.ndarray(shape, dtype, mirror, offset, strides)
    interface = on_host.__array_interface__ | {"data": (array.ptr + offset, False)}
    foreign = types.SimpleNamespace(__cuda_array_interface__=interface)
    return kp.array(foreign, device=array.device, copy=False), on_host


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("place", ["overlapping", "apart", "second device"])
def test_copies_and_fills_of_any_layout_match_numpy(request, cuda, dtype, place):
    random = np.random.default_rng(1)
    source_mirror = random.integers(256, size=BUFFER_BYTES, dtype=np.uint8)
    source = kp.array(source_mirror, device=cuda)
    target, target_mirror = source, source_mirror
    if place != "overlapping":
        home = cuda if place == "apart" else request.getfixturevalue("second_cuda")
        target_mirror = source_mirror[::-1].copy()
        target = kp.array(target_mirror, device=home)
    for trial in range(100):
        shape = tuple(random.choice([1, 2, 3], size=random.integers(1, 5)).tolist())
        to, to_mirror = random_views(random, target, target_mirror, dtype, shape)
        if trial % 4:
            origin, origin_mirror = random_views(random, source, source_mirror, dtype, shape)
            kp.copy(to, origin)
            to_mirror[...] = origin_mirror.copy()
        else:
            to.fill_(trial)
            to_mirror[...] = trial
        assert np.array_equal(target.numpy(), target_mirror), trial


@pytest.mark.parametrize("count", [1, 8191, 8192, 8193, 100_001])
@pytest.mark.parametrize("value", [0, -1, 0x0102_0102_0102_0102, 0x0000_0007_0000_0007, 7])
def test_a_fill_covers_exactly_its_array(cuda, count, value):
    whole = kp.array(np.full(count + 2, 5, np.int64), device=cuda)
    kp.array(ptr=whole.ptr + 8, shape=count, dtype=kp.int64, device=cuda).fill_(value)
    assert whole.list() == [5, *[value] * count, 5]


def test_a_fault_goes_to_a_wait_that_depends_on_it(cuda):
    x = kp.zeros(2, int, cuda)
    kp.synchronize()
    faulty, follower, bystander = (kp.Stream(cuda) for _ in range(3))
    kp.launch(increment, 3, [x], stream=faulty)
    follower.wait_stream(faulty)
    kp.launch(increment, 1, [x], stream=faulty)
    kp.synchronize_stream(bystander)
    with pytest.raises(IndexError, match="index 2"):
        kp.synchronize_stream(follower)
    kp.synchronize()


def test_a_fault_outlives_its_stream_and_its_kernel(cuda):
    @kp.kernel
    def overrun(x: kp.array[int]):
        x[7] = 1

    x = kp.zeros(2, int, cuda)
    kp.synchronize()
    kp.launch(overrun, 1, [x], stream=kp.Stream(cuda))
    del overrun
    gc.collect()
    innocent = kp.Stream(cuda)
    with pytest.raises(IndexError, match=r"x\[7\] = 1"):
        kp.synchronize()
    kp.synchronize_stream(innocent)


def test_a_record_is_made_and_reset_without_a_memset(run_cuda_script):
    """A memset may be a kernel, so the host would wait for other streams to leave it room."""
    run_cuda_script("""
        import kernpkg as kp
        import standin

        @kp.kernel
        def greet():
            print(1)

        kp.launch(greet, 1, [], device="cuda")
        kp.synchronize()
        assert not [call for call in standin.calls() if "Memset" in call]
    """)


def test_prints_past_the_buffer_are_dropped_whole_with_a_warning(cuda, capsys, caplog):
    @kp.kernel
    def chatter(count: int):
        for _ in range(count):
            kp.printf("%d %d\n", 1, count)

    kp.launch(chatter, 1, [200_000], device=cuda)
    kp.synchronize()
    assert capsys.readouterr().out.splitlines() == ["1 200000"] * (2**19 // 5)
    assert "prints were dropped" in caplog.text
    kp.launch(chatter, 1, [1], device=cuda)
    kp.synchronize()
    assert capsys.readouterr().out == "1 1\n" and len(caplog.messages) == 1


def test_ctrl_c_does_not_cut_later_loops_short(run_cuda_script):
    done = run_cuda_script(f"""
        import os, threading
        import kernpkg as kp

        @kp.kernel
        def count_to(limit: int, step: int, x: kp.array[int]):
            while kp.atomic_add(x, 0, step) < limit:
                pass

        x = kp.zeros(1, int, "cuda")
        kp.launch(count_to, 1, [1, 0, x])
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
            x.numpy()
        except KeyboardInterrupt:
            kp.launch(count_to, 1, [20_000, 1, x])
            print(x.list())
    """)
    assert done.stdout == "[20001]\n"


@pytest.mark.parametrize("shares_stream", [False, True])
def test_threads_hear_each_print_once(cuda, capsys, shares_stream):
    @kp.kernel
    def say(number: int):
        print(number)

    def work(first):
        for number in range(first, 200, 4):
            stream = kp.get_stream(cuda) if shares_stream else kp.Stream(cuda)
            kp.launch(say, 1, [number], stream=stream)
            kp.synchronize_stream(stream)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(200))


@pytest.mark.parametrize("pools", [True, False])
def test_any_one_failure_of_the_driver_is_survived(run_cuda_script, pools):
    run_cuda_script(
        """
        import itertools
        import kernpkg as kp
        import standin

        @kp.kernel
        def increment(x: kp.array[int]):
            x[kp.tid()] += 1

        def work():
            stream, x = kp.Stream("cuda:0"), kp.ones(4, int, "cuda:0")
            stream.wait_stream(kp.get_stream("cuda:0"))
            kp.launch(increment, 4, [x], stream=stream)
            y = kp.empty(4, int, "cuda:1", strides=(8,))
            kp.copy(y, x, stream=stream)
            return y.list()

        assert work() == work() == [2] * 4
        for nth in itertools.count(1):
            standin.reset()
            standin.fail("cu*", nth)
            try:
                assert work() == [2] * 4, nth
            except kp.Error as error:
                assert "failed with" in str(error) or isinstance(error, MemoryError), error
            if len(standin.calls()) < nth:
                break
        standin.reset()
        assert nth > 50 and work() == [2] * 4
        """,
        pools=pools,
    )


LAUNCH = """
    import kernpkg as kp

    @kp.kernel
    def wave(x: kp.array[float]):
        x[0] = kp.cos(x[0])

    x = kp.zeros(1, float, "cuda:0")
    try:
        kp.launch(wave, 1, [x])
        print(x.list())
    except kp.Error as error:
        print(error)
"""


def test_a_named_nvrtc_is_the_only_one_tried(run_cuda_script, tmp_path):
    (tmp_path / "libnvrtc.so.12").write_text("not a library")
    said = run_cuda_script(LAUNCH, env={"KERNPKG_NVRTC_PATH": tmp_path}).stdout
    assert "correct KERNPKG_NVRTC_PATH" in said and "libnvrtc.so.12: " in said
    assert "/usr/local/cuda" not in said


def test_an_nvrtc_too_new_for_the_driver_is_passed_over(run_cuda_script):
    env = {"KERNPKG_NVRTC_PATH": toolkit.nvrtc()}
    said = run_cuda_script(LAUNCH, env=env, driver=12080).stdout
    assert "too new for the driver" in said and "pip install nvidia-cuda-nvrtc-cu12" in said


def test_a_missing_libdevice_says_where_it_was_sought(run_cuda_script, tmp_path):
    env = {"KERNPKG_LLVM_CUDA": 1, "KERNPKG_LIBDEVICE_PATH": tmp_path / "absent.bc"}
    said = run_cuda_script(LAUNCH, env=env).stdout
    assert "pip install nvidia-nvvm" in said and str(tmp_path / "absent.bc") in said
