"""A fabric array is its buckets, end to end."""

import ctypes
import gc
import itertools
import mmap
import warnings

import numpy as np
import pytest

import kernpkg as kp

from .support import MANY, integers

front_end = pytest.mark.front_end
SIZES = [0, 1, 40, 0, 0, 7, 8, 129, 3, 0]


def bucketed(data, sizes, dtype=None, step=1):
    """Buckets that lie apart, and with a `step` have gaps."""
    pieces = np.split(data, np.cumsum(sizes)[:-1])
    spread = [kp.array(np.repeat(x[:: np.sign(step)], abs(step), 0), dtype=dtype) for x in pieces]
    return kp.fabricarray.from_buckets([x[::step] for x in spread])


def interface_of(arrays, description, **others):
    attribute = {"type": description, "access": 2, "pointers": [x.ptr for x in arrays]}
    attribute |= {"counts": [len(x) for x in arrays], **others}
    return {"version": 1, "device": str(kp.get_device()), "attribs": {"p": attribute}, "_": arrays}


def run(kernel, dim, *arguments):
    kp.launch(kernel, dim, arguments)
    kp.synchronize()


@kp.kernel
def advance(x: kp.fabricarray[kp.vec3], v: kp.fabricarray[kp.vec3], total: kp.array[float]):
    i = kp.tid()
    x[i] += v[i] * float(len(x) - v.size + 2)
    total[0] += v[i].z


@pytest.mark.parametrize("step", [1, 2, -1])
def test_each_thread_at_its_own_element(step):
    x, v = integers((2, sum(SIZES), 3), dtype=np.float32)
    points, total = bucketed(x, SIZES, kp.vec3, step), kp.zeros(1)
    run(advance, len(x) - 2, points, bucketed(v, SIZES[::-1], kp.vec3), total)
    x[:-2] += 2 * v[:-2]
    np.testing.assert_array_equal(points.numpy(), x)
    assert total.list() == [v[:-2, 2].sum()]


@pytest.mark.cpu_only
def test_workers_start_within_buckets():
    sizes = np.diff([0, *np.sort(integers(300, 0, MANY)), MANY])
    x, v = integers((2, MANY, 3), -9, 9, np.float32)
    points, total = bucketed(x, sizes, kp.vec3), kp.zeros(1)
    run(advance, MANY, points, bucketed(v, sizes[::-1], kp.vec3), total)
    np.testing.assert_array_equal(points.numpy(), x + 2 * v)
    assert total.list() == [v[:, 2].sum()]


@pytest.mark.cpu_only
def test_idle_lanes_read_nothing_before_their_bucket():
    @kp.kernel
    def heights(f: kp.fabricarray[kp.vec3], out: kp.array[float]):
        out[kp.tid()] = f[kp.tid()].y + f[kp.tid()].z

    # If the array were in one piece, its first element would lie in the page that is closed.
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data), mmap.PAGESIZE, 0) == 0
    late = pages[mmap.PAGESIZE :][:36].view(np.float32).reshape(3, 3)
    late[:] = 2
    out = kp.zeros(8)
    run(heights, 8, kp.fabricarray.from_buckets([np.ones((5, 3), np.float32), late], kp.vec3), out)
    assert out.list() == [2] * 5 + [4] * 3


def test_updates_of_shared_memory_all_count():
    @kp.kernel
    def count(f: kp.fabricarray[int], g: kp.fabricarray[int], plain: kp.array[int]):
        i = kp.tid()
        f[i] += 1
        g[i] += 10
        plain[i % len(plain)] += 100

    n, whole, make = 20, kp.zeros(21, dtype=int), kp.fabricarray.from_buckets
    apart, rest = make([kp.zeros(n, dtype=int)]), kp.zeros(1, dtype=int)
    run(count, n, make([whole[:3]] * 7), apart, rest)
    assert whole.list()[:4] == [7, 7, 6, 0]
    whole.zero_()
    run(count, n, make([whole[:n]]), make([whole[1:]]), whole[:1])
    assert whole.list() == [1 + 100 * n] + [11] * (n - 1) + [10]
    whole.zero_()
    run(count, (n, 3), make([whole[:4], whole[4:]]), apart, rest)
    assert whole.list() == [3] * n + [0]


@pytest.mark.parametrize("index_type", [kp.int32, kp.int64, kp.uint8])
def test_any_index(index_type):
    @kp.kernel
    def gather(f: kp.fabricarray[int], at: kp.array[index_type], out: kp.array[int]):
        i = kp.tid()
        out[i] = f[at[i]]
        kp.atomic_max(f, at[i], -1000)

    n = sum(SIZES)
    data, at = integers(n), np.arange(0 if index_type is kp.uint8 else -n, n)[::-1]
    out = kp.zeros(len(at), dtype=int)
    run(gather, len(at), bucketed(data, SIZES), kp.array(at, dtype=index_type), out)
    np.testing.assert_array_equal(out.numpy(), data[at])


@kp.kernel
def set_own(f: kp.fabricarray[float]):
    f[kp.tid()] = 1.0


@kp.kernel
def set_at(f: kp.fabricarray[float], at: kp.int64):
    f[at] = 1.0


def test_an_index_outside_every_bucket():
    f = bucketed(np.zeros(6, np.float32), [2, 0, 4, 0])
    for at in (6, -7, -13, 2**32):
        with pytest.raises(IndexError, match=rf"index {at} is out of range .* \(6,\)"):
            run(set_at, 1, f, at)
    assert not f.numpy().any()
    with pytest.raises(IndexError, match=r"index 6 is out of range .* \(6,\)"):
        run(set_own, 7, f)
    for empty in (None, kp.fabricarray.from_buckets([]), bucketed(np.zeros(0, np.float32), [0, 0])):
        with pytest.raises(IndexError, match=r"index 0 is out of range .* \(0,\)"):
            run(set_own, 1, empty)


def test_verify_fp_applies():
    @kp.kernel(module="unique", module_options={"verify_fp": True})
    def invert(f: kp.fabricarray[float]):
        f[kp.tid()] = 1.0 / f[kp.tid()]

    with pytest.raises(kp.NotFiniteError):
        run(invert, 3, bucketed(np.float32([1, 2, 0]), [1, 2]))


def test_indexed():
    @kp.kernel
    def add(f: kp.indexedfabricarray[int]):
        f[kp.tid()] += f.shape[0]

    data, chosen = integers(sum(SIZES)), integers(50, -sum(SIZES), sum(SIZES))
    f = bucketed(data, SIZES)
    run(add, 50, f[kp.array(chosen)])
    np.add.at(data, chosen, 50)
    np.testing.assert_array_equal(f.numpy(), data)


def jagged_from_lists(rows):
    return kp.fabricarray.from_buckets([rows[:2], [], rows[2:]])


def jagged_from_interface(rows):
    pointers = kp.array([x.ptr or 0 for x in rows], dtype=kp.uint64)
    lengths = kp.array([len(x) for x in rows], dtype=kp.uint64)
    cuts = [slice(2), slice(0), slice(2, None)]
    described = interface_of(
        [pointers[cut] for cut in cuts],
        (True, "i4", 1, 1, ""),
        array_lengths=[lengths[cut].ptr for cut in cuts],
    )
    return kp.fabricarrayarray(data=described | {"kept": (rows, lengths)}, attrib="p")


@pytest.mark.parametrize("make", [jagged_from_lists, jagged_from_interface])
def test_jagged(make):
    @kp.kernel
    def sums(f: kp.fabricarrayarray(dtype=int), out: kp.array[int]):
        i = kp.tid()
        for x in f[i]:
            out[i] += x
        for j in range(f[i].shape[0]):
            kp.atomic_add(f, i, j, len(f))

    @kp.kernel
    def pick(f: kp.indexedfabricarrayarray[int], j: int, out: kp.array[int]):
        out[kp.tid()] = f[kp.tid(), j]

    data = [integers(n, seed=n) for n in [3, 0, 1, 20, 2, 9, 0, 4, 5, 6, 7]]
    rows = [kp.array(x) for x in data]
    f = make(rows)
    assert (f.ndim, f.shape, f.size) == (2, (11,), 11)
    out = kp.zeros_like(f)
    run(sums, 11, f, out)
    assert out.list() == [x.sum() for x in data]
    assert [x.list() for x in rows] == [(x + 11).tolist() for x in data]
    chosen = f[kp.array([-1, 2], dtype=int)]
    run(pick, 2, chosen, -1, out)
    assert out.list()[:2] == [data[-1][-1] + 11, data[2][-1] + 11]
    with pytest.raises(IndexError, match=r"index 1 is out of range .* \(1,\)"):
        run(pick, 2, chosen, 1, out)
    with pytest.raises(IndexError, match=r"index 11 is out of range .* \(11,\)"):
        run(sums, 12, f, kp.zeros(12, dtype=int))
    for refused in (f.zero_, f.numpy, lambda: kp.copy(out, f)):
        with pytest.raises(RuntimeError, match="jagged"):
            refused()


def every_kind(data):
    n = len(data)
    backward = kp.array(np.arange(n)[::-1], dtype=int)
    return [
        kp.array(data, dtype=kp.vec2),
        kp.array(data[::-1], dtype=kp.vec2)[backward],
        bucketed(data, [1, 0, n - 1], kp.vec2),
        bucketed(data[::-1], [n - 2, 2], kp.vec2)[backward],
    ]


@front_end
def test_copies_between_every_pair_of_kinds(device):
    kp.set_device(device)
    data = integers((9, 2), dtype=np.float32)
    for source, k in itertools.product(every_kind(data), range(4)):
        destination = every_kind(0 * data)[k]
        kp.copy(destination, source)
        np.testing.assert_array_equal(destination.numpy(), data)
    for each in every_kind(data):
        np.testing.assert_array_equal(kp.clone(each).numpy(), data)
        assert kp.ones_like(each).numpy().tolist() == [[1, 1]] * 9
        each.fill_(kp.vec2(1, 2))
        assert each.to("cpu").numpy().tolist() == [[1, 2]] * 9
        each.assign(data)
        host = np.zeros_like(data)
        kp.copy(host, each)
        np.testing.assert_array_equal(host, data)


@front_end
def test_a_copy_onto_itself_reads_first():
    whole = kp.array(np.arange(40, dtype=np.int32))
    kp.copy(kp.fabricarray.from_buckets([whole[20:], whole[:20]]), whole)
    assert whole.list() == [*range(20, 40), *range(20)]
    whole.assign(whole[kp.array(np.arange(40)[::-1], dtype=int)])
    assert whole.list() == [*range(19, -1, -1), *range(39, 19, -1)]


@front_end
def test_numpy_buckets_are_shared_and_kept_alive():
    chunks = [np.ones((n, 3), np.float32) for n in (2, 5)]
    f = kp.fabricarray.from_buckets(iter(chunks), dtype=kp.vec3)
    run(advance, 7, f, f, kp.zeros(1))
    assert (chunks[1] == 3).all()
    del chunks
    gc.collect()
    assert f.numpy().tolist() == [[3, 3, 3]] * 7


@front_end
def test_a_read_only_bucket_can_only_be_read():
    fixed = np.zeros(3, np.float32)
    fixed.flags.writeable = False
    f = kp.fabricarray.from_buckets([np.zeros(1, np.float32), fixed])
    assert f.list() == [0] * 4
    for kernel, arguments in [(set_own, [f]), (set_at, [f, 2])]:
        with pytest.raises(kp.Error, match="`f`.* read-only"):
            kp.launch(kernel, 4, arguments)


@front_end
def test_an_access_that_is_skipped_warns():
    kp.config.check_out_of_bound = "warn"
    f = bucketed(np.zeros(3, np.float32), [1, 2])
    with warnings.catch_warnings(record=True):
        run(set_at, 1, f, 3)
        assert f.list() == [0] * 3
        run(set_own, 20, f)
    assert f.list() == [1] * 3


@front_end
@pytest.mark.parametrize(
    ("description", "dtype"),
    [
        ((True, "b", 1, 0, ""), kp.bool),
        ((True, "u2", 3, 0, "color"), kp.vec3us),
        ((True, "f8", 4, 0, "quat"), kp.quatd),
        ((True, "f4", 16, 0, "frame"), kp.mat44),
    ],
)
def test_the_interface(description, dtype):
    class Stage:
        __fabric_arrays_interface__ = interface_of([kp.ones(2, dtype=dtype)] * 2, description)

    f = kp.fabricarray(Stage(), "p")
    del Stage.__fabric_arrays_interface__
    gc.collect()
    assert (f.dtype, f.shape) == (dtype, (4,))
    assert f.numpy().all()


@front_end
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"version": np.ones(2)}, "only 1 is known"),
        ({"type": (np.ones(2), "f4", 1, 0, "")}, "usable"),
        ({"type": (True, "f4", 1, np.zeros(2), "")}, "depth"),
        ({"attribs": {"q": {}}}, r"no 'p'; it has \['q'\]"),
        ({"attribs": []}, "must be a dict"),
        ({"device": "tpu"}, "tpu"),
        ({"type": (True, "f3", 1, 0, "")}, "base"),
        ({"type": (True, "f4", 1, 2, "")}, "depth"),
        ({"type": (True, "u1", 1, 1, "text")}, "cannot use"),
        ({"type": (True, "f4", 6, 0, "matrix")}, "no square"),
        ({"type": (True, "f4", 1, 1, "")}, "no 'array_lengths'"),
        ({"pointers": [0]}, "has 2 elements, but is null"),
        ({"pointers": []}, "0 pointers but 1 counts"),
        ({"counts": [-1]}, "negative"),
        ({"counts": [1.5]}, "integers"),
        ({"counts": [2**31]}, "at most"),
    ],
)
def test_a_malformed_interface(change, message):
    described = interface_of([kp.zeros(2)], (True, "f4", 1, 0, ""))
    (described if change.keys() <= described.keys() else described["attribs"]["p"]).update(change)
    with pytest.raises(kp.Error, match=message):
        kp.fabricarray(described, "p")


@front_end
@pytest.mark.parametrize(
    ("buckets", "message"),
    [
        ([np.zeros(2, np.float32), np.zeros(2)], "bucket 1 is .*float64"),
        ([np.zeros((2, 3))], "one axis"),
        ([np.zeros(2), [np.zeros(2)]], "either every bucket"),
        ([[np.zeros(2), None]], "row 1 must be an array"),
        (np.zeros(3), "list of arrays"),
    ],
)
def test_buckets_that_do_not_go_together(buckets, message):
    with pytest.raises(kp.Error, match=message):
        kp.fabricarray.from_buckets(buckets)


@front_end
def test_devices_must_agree(cuda):
    here, there = kp.zeros(2, device="cpu"), kp.zeros(2, device=cuda)
    with pytest.raises(kp.Error, match="bucket 1 .* on cuda:0"):
        kp.fabricarray.from_buckets([here, there])
    with pytest.raises(kp.Error, match="indices are on cuda:0"):
        here[kp.zeros(1, dtype=int, device=cuda)]
    with pytest.raises(kp.Error, match="on cuda:0"):
        kp.launch(set_own, 1, [kp.fabricarray.from_buckets([there])], device="cpu")


@front_end
def test_only_other_indices_than_the_threads_own_search(capsys):
    @kp.kernel
    def own(f: kp.fabricarray[kp.vec2]):
        f[kp.tid()].x += 1.0

    @kp.kernel
    def other(f: kp.fabricarray[kp.vec2]):
        f[kp.tid() // 2].x += 1.0

    kp.config.print_ir = True
    for kernel, searches in [(own, False), (other, True)]:
        kp.launch(kernel, 2, [kp.fabricarray.from_buckets([kp.zeros(2, dtype=kp.vec2)])])
        planned = capsys.readouterr().out.split("; after plan")[1].split("; after")[0]
        assert ("loop" in planned) == searches
