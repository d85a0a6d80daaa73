"""The stand-in refuses what a real driver refuses. Otherwise, passing on it would mean little."""

import signal
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("standin")

INVALID_VALUE, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_HANDLE = 1, 3, 201, 400
NO_BINARY, INVALID_PTX, NEWER_PTX, NOT_FOUND, NOT_READY = 209, 218, 222, 500, 600
ILLEGAL_ADDRESS, OUT_OF_RESOURCES, MISALIGNED, LAUNCH_FAILED = 700, 701, 716, 719
NOT_SUPPORTED = 801


@pytest.fixture
def run(run_cuda_script):
    """What a script prints, as values. A fault ruins a context, so each has a process."""

    def run(source, start="use_device()", status=0, **machine):
        imports = "import ctypes, os, standin\nfrom standin.bare import *"
        done = run_cuda_script(
            f"{imports}\n{start}\n{textwrap.dedent(source)}", check=False, **machine
        )
        assert done.returncode == status, done.stderr
        return [eval(line) for line in done.stdout.splitlines()]

    return run


def test_a_symbol_is_given_only_at_its_own_versions(run):
    source = """
        for name, version in [("cuMemAlloc", 3020), ("cuMemAlloc", 2000), ("cuMemAlloc", 13010),
                              ("cuCtxSynchronize", 13000), ("cuNothing", 12000)]:
            result, address = lookup(name, version)
            print((result, bool(address)))
        print(hasattr(ctypes.CDLL("libcuda.so.1"), "cuMemAlloc"))
    """
    refused = [(NOT_FOUND, False), (INVALID_VALUE, False), (NOT_FOUND, False)]
    assert run(source, start="") == [(0, True), *refused, (0, False), False]


def test_calls_need_initialisation_and_a_context_on_their_thread(run):
    source = """
        import threading
        allocate = lambda: print(call("cuMemAlloc", byref(c_size_t()), 4))
        allocate()
        use_device()
        thread = threading.Thread(target=allocate)
        thread.start()
        thread.join()
        allocate()
        print(len(standin.take_refusals()))
    """
    assert run(source, start="") == [NOT_INITIALIZED, INVALID_CONTEXT, 0, 2]


def test_a_forked_child_is_refused(run):
    source = """
        if os.fork() == 0:
            print(call("cuCtxSynchronize"), call("cuInit", 0), sep="\\n", flush=True)
            os._exit(0)
        os.wait()
        print(call("cuCtxSynchronize"))
    """
    assert run(source) == [NOT_INITIALIZED, NOT_INITIALIZED, 0]


@pytest.mark.unsanitized("crashes on purpose")
def test_the_host_cannot_read_device_memory(run):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        address = zeros(1)
        print(read(address, 1), flush=True)
        ctypes.string_at(address, 4)
    """
    assert run(source, status=-signal.SIGSEGV) == [[0]]


def test_copies_and_frees_check_their_addresses(run):
    source = """
        a, b, host = zeros(4), zeros(4), np.zeros(4, np.int32).ctypes
        print(call("cuMemcpyHtoDAsync", a, b, 4, None))
        print(call("cuMemcpyDtoDAsync", a, host.data, 4, None))
        print(call("cuMemcpyDtoDAsync", a, b, 17, None))
        print(call("cuMemcpyDtoDAsync", a, a + 4, 8, None))
        print(call("cuMemsetD32Async", a + 2, 0, 1, None))
        print(call("cuMemFree", a + 4))
        print(call("cuMemFreeHost", a))
        do("cuMemFree", a)
        print(call("cuMemFree", a))
        print(call("cuMemcpyDtoHAsync", host.data, a, 4, None))
    """
    assert run(source) == [INVALID_VALUE] * 9


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("address = zeros(2)", 0),
        ("address = pinned(2).ctypes.data", 0),
        ("host = np.zeros(2, np.int32); address = host.ctypes.data", ILLEGAL_ADDRESS),
        ("address = zeros(1)", ILLEGAL_ADDRESS),
        ("address = zeros(2); do('cuMemFree', address)", ILLEGAL_ADDRESS),
        ("use_device(1); address = pinned(2).ctypes.data; use_device(0)", 0),
        ("use_device(1); address = zeros(2); use_device(0)", ILLEGAL_ADDRESS),
        (
            "peer = use_device(1); address = zeros(2); use_device(0)"
            "; do('cuCtxEnablePeerAccess', peer, 0)",
            0,
        ),
        ("address = zeros(3) + 2", MISALIGNED),
    ],
)
def test_a_kernel_touches_only_what_its_device_has(run, address, expected):
    source = f"""
        {address}
        print(launch(kernel("p[1] = 1;"), address))
        print(call("cuCtxSynchronize"))
        print(call("cuMemAlloc", byref(c_size_t()), 4))
    """
    assert run(source) == [0, expected, expected]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_pools_block_exists_in_stream_order(run, is_ordered):
    source = f"""
        owner, user, event = new_stream(), new_stream(), make("cuEventCreate", 0)
        address = make("cuMemAllocFromPoolAsync", 4, new_pool(), owner)
        do("cuStreamSynchronize", owner)
        launch(kernel("*p = 1;"), address, stream=user)
        if {is_ordered}:
            do("cuEventRecord", event, user)
            do("cuStreamWaitEvent", owner, event, 0)
        do("cuMemFreeAsync", address, owner)
        do("cuStreamSynchronize", owner)
        print(call("cuStreamSynchronize", user), standin.allocations(), sep="\\n")
    """
    assert run(source) == [0 if is_ordered else ILLEGAL_ADDRESS, 0]


def test_handles_must_be_alive_and_of_the_context(run):
    source = """
        function, stream, event = kernel(""), new_stream(), make("cuEventCreate", 0)
        use_device(1)
        print(launch(function, 0))
        print(call("cuEventRecord", event, None))
        use_device(0)
        do("cuStreamDestroy", stream)
        print(call("cuStreamQuery", stream))
        print(call("cuStreamQuery", event))
    """
    assert run(source) == [INVALID_HANDLE] * 4


def test_an_image_must_suit_the_driver_and_the_device(run):
    source = """
        text = 'extern "C" __global__ void entry() {}'
        for architecture in ["sm_80", "sm_75", "sm_89", "compute_80", "compute_90"]:
            print(load(compile_image(text, architecture)))
        ptx = compile_image(text, "compute_80").value
        print(load(ptx.replace(b".version 9.0", b".version 9.1")))
        print(load(ptx.replace(b"ret;", b"nonsense;")))
    """
    expected = [0, NO_BINARY, NO_BINARY, 0, INVALID_PTX, NEWER_PTX, INVALID_PTX]
    assert run(source, archs=(86,)) == expected


def test_a_launch_must_fit(run):
    source = """
        plain, bounded = kernel(""), kernel("", "__launch_bounds__(64)", "compute_75")
        for function, blocks, threads in [(plain, 1, 1024), (plain, 1, 1025), (plain, 2**31, 1),
                                          (plain, 0, 1), (bounded, 1, 64), (bounded, 1, 65)]:
            print(launch(function, 0, blocks, threads))
        loads = "".join(f"int x{n} = ((volatile int *)p)[{n}];" for n in range(100))
        stores = "".join(f"((volatile int *)p)[{n}] = x{n} + 1;" for n in range(100))
        print(launch(kernel(loads + stores), 0, 1, 1024))
    """
    assert run(source) == [0, *[INVALID_VALUE] * 3, 0, INVALID_VALUE, OUT_OF_RESOURCES]


@pytest.mark.parametrize(("driver", "expected"), [(12000, INVALID_VALUE), (12010, 0)])
def test_old_drivers_take_fewer_parameters(run, driver, expected):
    source = """
        image = compile_image('struct S { char c[4097]; }; extern "C" __global__ void entry(S) {}')
        module = make("cuModuleLoadDataEx", image, 0, None, None)
        print(call("cuModuleGetFunction", byref(c_size_t()), module, b"entry"))
    """
    assert run(source, driver=driver) == [expected]


def test_work_waits_until_something_depends_on_it(run):
    source = """
        writer, reader, unordered = new_stream(), new_stream(), new_stream(1)
        address, host = make("cuMemAlloc", 4), pinned(1)
        do("cuMemsetD32Async", address, 7, 1, writer)
        print(read(address, 1, reader)[0] in (0, 7))
        print(read(address, 1))
        do("cuMemsetD32Async", address, 8, 1, unordered)
        print(read(address, 1))
        host[0] = 0
        do("cuMemcpyDtoHAsync", host.ctypes.data, address, 4, unordered)
        for _ in range(2):
            print((call("cuStreamQuery", unordered), int(host[0])))
    """
    assert run(source) == [False, [7], [7], (NOT_READY, 0), (0, 8)]


@pytest.mark.parametrize("memory", ["device", "mapped"])
def test_the_host_can_stop_an_endless_kernel(run, memory):
    source = f"""
        stream, host = new_stream(), pinned(1)
        host[0] = 0
        address = {"host.ctypes.data" if memory == "mapped" else "zeros(1)"}
        launch(kernel("while (!*(volatile int *)p) {{}}"), address, 2, 64, stream)
        print({{call("cuStreamQuery", stream) for _ in range(20)}})
        host[0] = 1
        if {memory == "device"}:
            do("cuMemsetD32Async", address, 1, 1, new_stream(1))
        print(call("cuStreamSynchronize", stream))
    """
    assert run(source) == [{NOT_READY}, 0]


def test_threads_of_a_block_cooperate_and_race(run):
    source = """
        def result(body, count, blocks, threads):
            address = zeros(count)
            launch(kernel(body), address, blocks, threads)
            return read(address, count)

        shuffle = 'if (i == 3) asm("exit;"); p[i] = __shfl_down_sync(~0u, 10u + i, 1);'
        print([x if x < 100 else None for x in result(shuffle, 5, 1, 5)])
        barrier = "p[i] = i; __syncthreads(); if (i == 63) p[64] = p[1] + p[62];"
        print(result(barrier, 65, 1, 64)[64])
        update = "int x = ((volatile int *)p)[1]; __threadfence(); ((volatile int *)p)[1] = x + 1;"
        lock = f"while (atomicCAS(p, 0, 1)) {{}} {update} __threadfence(); atomicExch(p, 0);"
        print(result(lock, 2, 3, 64)[1])
        print(result(update, 2, 3, 64)[1] < 192)
    """
    assert run(source) == [[11, 12, None, 0, None], 63, 192, True]


def test_undefined_arithmetic_fails_the_launch(run):
    source = """
        launch(kernel("p[0] = (p[0] + 1) + 2147483647 * (p[0] + 1);"), zeros(1))
        print(call("cuCtxSynchronize"))
    """
    assert run(source) == [LAUNCH_FAILED]


def test_ptx_with_no_source_is_translated_or_refused(run):
    source = """
        text = 'extern "C" __global__ void entry(int *p) { *p = *p * 3 - 7; }'
        ptx = compile_image(text, "compute_75").value
        for image in [ptx.replace(b"-7", b"-8"), ptx.replace(b"ret;", b"nanosleep.u32 1; ret;")]:
            module, address = make("cuModuleLoadDataEx", image, 0, None, None), zeros(1)
            result = launch(make("cuModuleGetFunction", module, b"entry"), address)
            print((result, read(address, 1)))
    """
    assert run(source) == [(0, [-8]), (NOT_SUPPORTED, [0])]


def test_any_call_can_be_made_to_fail(run):
    source = """
        standin.reset()
        standin.fail("cuMemAlloc", 2)
        print([call("cuMemAlloc", byref(c_size_t()), 4) for _ in range(3)])
        print((standin.count("cuMemAlloc"), standin.live("memory"), standin.allocations()))
        print(call("cuMemAlloc", byref(c_size_t()), 993))
    """
    assert run(source, memory=1000) == [[0, 2, 0], (3, 2, 8), 2]
    assert run('print(call("cuInit", 0))', start="", fail=("cuInit", 1, 100)) == [100]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, [0, True]),
        ({"driver": "stub"}, [34, True]),
        ({"driver": 11080}, ["AttributeError", True]),
        ({"driver": None}, ["OSError", True]),
        ({"nvrtc": False}, [0, "OSError"]),
    ],
)
def test_libraries_can_be_missing(run, machine, expected):
    source = """
        for attempt in [lambda: lookup("cuInit", 2000)[0],
                        lambda: bool(ctypes.CDLL(os.environ["STANDIN_REAL_NVRTC"]))]:
            try:
                print(attempt())
            except (OSError, AttributeError) as error:
                print(repr(type(error).__name__))
    """
    assert run(source, start="", **machine) == expected
