"""Streams and events. The stand-in runs only the work that is waited for, so there a missing wait
gives a wrong answer; on a card the same tests check that the answers are right."""

import gc
import signal

import numpy as np
import pytest

import kernpkg as kp

SIZE = 1000


@kp.kernel
def increment(x: kp.array[int]):
    x[kp.tid()] += 1


@kp.kernel
def double(source: kp.array[int], target: kp.array[int]):
    i = kp.tid()
    target[i] = 2 * source[i]


@pytest.fixture
def arrays(cuda):
    made = kp.zeros(SIZE, int, cuda), kp.zeros(SIZE, int, cuda)
    kp.synchronize()
    return made


def read_on(stream, array):
    """The array's distinct values, with no wait for any other stream."""
    values = np.empty(array.shape, np.int32)
    kp.copy(values, array, stream=stream)
    return set(values.tolist())


def test_attributes(cuda):
    stream, event = kp.Stream(cuda), kp.Event(cuda)
    assert stream.device is event.device is kp.get_device(cuda)
    assert stream.cuda_stream and event.cuda_event and stream.is_complete
    assert [kp.Stream(cuda, priority).priority for priority in (-9, -1, 0, 9)] == [-1, -1, 0, 0]
    assert kp.get_stream(cuda) is kp.get_stream() is stream.device.stream is not stream


WAITS = {
    "stream": lambda first, second: second.wait_stream(first),
    "stream by an event": lambda first, second: second.wait_stream(first, kp.Event(first.device)),
    "event": lambda first, second: second.wait_event(first.record_event()),
    "host for the stream": lambda first, _: kp.synchronize_stream(first),
    "host for an event": lambda first, _: kp.synchronize_event(first.record_event()),
    "host for the device": lambda first, _: kp.synchronize_device(first.device),
    "host for all": lambda *_: kp.synchronize(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_orders_two_streams(cuda, arrays, wait):
    first, second = kp.Stream(cuda), kp.Stream(cuda)
    kp.launch(increment, SIZE, arrays[:1], stream=first)
    wait(first, second)
    kp.launch(double, SIZE, arrays, stream=second)
    assert read_on(second, arrays[1]) == {2}


@pytest.mark.parametrize(("managed", "seen"), [(False, 0), (True, 2)])
def test_manage_array_events_orders_a_reader_after_the_writer(cuda, standin, arrays, managed, seen):
    kp.config.manage_array_events = managed
    first, second = kp.Stream(cuda), kp.Stream(cuda)
    kp.launch(increment, SIZE, arrays[:1], stream=first)
    kp.launch(double, SIZE, arrays, stream=second)
    assert read_on(second, arrays[1]) == {seen}


def test_manage_array_events_covers_fills_and_copies(cuda, arrays):
    kp.config.manage_array_events = True
    with kp.ScopedStream(kp.Stream(cuda), sync_enter=False):
        arrays[0].fill_(5)
    kp.copy(arrays[1], arrays[0], stream=kp.Stream(cuda))
    assert read_on(kp.Stream(cuda), arrays[1]) == {5}


def test_numpy_waits_for_every_stream(cuda, arrays):
    kp.launch(increment, SIZE, arrays[:1], stream=kp.Stream(cuda))
    assert set(arrays[0].list()) == {1}


def test_a_scope_follows_the_old_stream_and_can_be_followed(cuda, arrays):
    outer, inner = kp.get_stream(cuda), kp.Stream(cuda)
    arrays[0].fill_(3)
    with kp.ScopedDevice("cpu"):
        with kp.ScopedStream(inner, sync_exit=True) as entered:
            assert entered is inner is kp.get_stream() and kp.get_device() == cuda
            kp.launch(double, SIZE, arrays)
        assert kp.get_device() == "cpu" and kp.get_stream(cuda) is outer
    assert read_on(outer, arrays[1]) == {6}


def test_functions_use_the_current_stream(cuda, arrays):
    outer, first, second = kp.get_stream(cuda), kp.Stream(cuda), kp.Stream(cuda)
    with kp.ScopedStream(outer):
        kp.set_stream(first)
        kp.launch(increment, SIZE, arrays[:1])
        event = kp.Event()
        assert kp.record_event(event) is event
        kp.set_stream(second, cuda)
        kp.wait_event(event)
        kp.launch(double, SIZE, arrays)
    kp.wait_stream(second)
    kp.synchronize_stream()
    assert event.is_complete and second.is_complete
    assert read_on(outer, arrays[1]) == {2}


def test_a_stream_can_wait_for_another_device(cuda, second_cuda, arrays):
    first, second = kp.Stream(cuda), kp.Stream(second_cuda)
    kp.launch(increment, SIZE, arrays[:1], stream=first)
    second.wait_stream(first)
    assert read_on(second, arrays[0]) == {1}
    with pytest.raises(kp.DeviceError, match="`event` is on cuda:0"):
        second.record_event(kp.Event(cuda))
    with pytest.raises(kp.DeviceError, match="`stream` is on cuda:1"):
        kp.set_stream(second, cuda)
    with pytest.raises(kp.DeviceError, match="`stream` is on cuda:1"):
        kp.launch(increment, SIZE, arrays[:1], device=cuda, stream=second)


def test_foreign_handles_are_used_and_not_destroyed(cuda, arrays):
    stream = kp.Stream(cuda)
    kp.launch(increment, SIZE, arrays[:1], stream=kp.Stream(cuda, cuda_stream=stream.cuda_stream))
    event = stream.record_event()
    kp.synchronize_event(kp.Event(cuda, cuda_event=event.cuda_event))
    assert event.is_complete and read_on(stream, arrays[0]) == {1}


@pytest.mark.parametrize("handle", [None, 0, 1])
def test_the_legacy_stream_follows_ours(cuda, arrays, handle):
    kp.launch(increment, SIZE, arrays[:1])
    assert read_on(kp.Stream(cuda, cuda_stream=handle), arrays[0]) == {1}


def test_timing(cuda, arrays):
    start, end = (kp.Event(cuda, enable_timing=True) for _ in range(2))
    kp.record_event(start)
    with pytest.raises(ValueError, match="`end_event` was never recorded"):
        kp.get_event_elapsed_time(start, end)
    kp.launch(increment, SIZE, arrays[:1])
    kp.record_event(end)
    elapsed = kp.get_event_elapsed_time(start, end)
    assert 0 < elapsed == kp.get_event_elapsed_time(start, end, synchronize=False)
    with pytest.raises(ValueError, match="enable_timing=True"):
        kp.get_event_elapsed_time(start, kp.record_event())


@pytest.mark.parametrize("wait", [kp.wait_event, kp.synchronize_event])
def test_check_dep_resolution_refuses_an_event_never_recorded(cuda, wait):
    with pytest.raises(ValueError, match="never recorded"):
        wait(kp.Event(cuda))
    kp.config.check_dep_resolution = False
    assert wait(kp.Event(cuda)) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kp.Stream("cpu"), "the CPU has no streams"),
        (lambda: kp.get_stream("cpu"), "the CPU has no streams"),
        (lambda: kp.Event("cpu"), "the CPU has no events"),
        (lambda: kp.Stream(priority=0.5), "`priority` must be an integer"),
        (lambda: kp.Stream(cuda_stream=-1), "`cuda_stream`"),
        (lambda: kp.Event(cuda_event=0), "null"),
        (lambda: kp.Event(interprocess=True), "between processes"),
        (lambda: kp.wait_event(kp.Stream()), "must be an Event, not Stream"),
        (lambda: kp.wait_stream(kp.Event()), "must be a Stream, not Event"),
        (lambda: kp.ScopedStream(7), "cuda_stream=handle"),
        (lambda: kp.copy(kp.zeros(1), kp.zeros(1), stream=7), "must be a Stream"),
    ],
)
def test_bad_arguments(cuda, call, message):
    with pytest.raises(kp.Error, match=message):
        call()


SYNCHRONISATIONS = {
    "all": lambda _: kp.synchronize(),
    "device": lambda x: kp.synchronize_device(x.device),
    "stream": lambda x: kp.synchronize_stream(x.device),
    "event": lambda _: kp.synchronize_event(kp.record_event()),
    "numpy": lambda x: x.numpy(),
    "to": lambda x: x.to("cpu"),
}


@pytest.mark.parametrize("synchronise", SYNCHRONISATIONS.values(), ids=SYNCHRONISATIONS)
def test_reports_come_out_once_at_any_synchronisation(cuda, synchronise, capsys, caplog):
    @kp.kernel(check_out_of_bound="warn")
    def overrun(x: kp.array[int]):
        print("hello")
        x[5] = 1

    x = kp.zeros(2, int, cuda)
    kp.launch(overrun, 1, [x])
    kp.launch(increment, 3, [x])
    with pytest.raises(IndexError, match="increment"):
        synchronise(x)
    synchronise(x)
    assert capsys.readouterr().out == "hello\n"
    assert len(caplog.messages) == 1 and "overrun" in caplog.text


@pytest.mark.parametrize("work", [kp.array.zero_, kp.clone, lambda x: x.assign([1])])
def test_verify_cuda_makes_copies_and_fills_wait(cuda, work):
    x = kp.zeros(2, int, cuda)
    kp.launch(increment, 3, [x])
    kp.config.verify_cuda = True
    with pytest.raises(IndexError):
        work(x)


def test_streams_and_events_are_destroyed(cuda, standin, arrays):
    def churn():
        stream = kp.Stream(cuda)
        kp.launch(increment, SIZE, [kp.zeros(SIZE, int, cuda)], stream=stream)
        kp.wait_event(stream.record_event())
        del stream
        gc.collect()
        kp.synchronize()
        return standin.live("stream"), standin.live("event")

    churn()
    assert churn() == churn()


def test_a_long_wait_lets_threads_run_and_can_be_interrupted(run_cuda_script):
    done = run_cuda_script(f"""
        import os, threading
        import kernpkg as kp

        @kp.kernel
        def spin(flag: kp.array[int]):
            while kp.atomic_add(flag, 0, 0) == 0:
                pass

        flag = kp.zeros(1, int, "cuda")
        kp.launch(spin, 1, [flag])
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
            kp.synchronize()
        except KeyboardInterrupt:
            print(kp.ones(1, int, "cuda").list())
    """)
    assert done.stdout == "[1]\n"


def test_the_per_thread_stream_cannot_be_wrapped(cuda):
    with pytest.raises(ValueError, match="different stream on each thread"):
        kp.Stream(cuda, cuda_stream=2)
