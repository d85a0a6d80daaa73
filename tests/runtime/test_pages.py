"""Large arrays lie in huge pages, and arrays of one size do not line up in the cache."""

import re
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp


def wants_huge_pages(address):
    maps = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = (flags for low, high, flags in maps if int(low, 16) <= address < int(high, 16))
    return "hg" in flags.split()


@pytest.mark.parametrize("make", [kp.zeros, kp.empty])
@pytest.mark.parametrize("size", [4_000_000, 41_500_000])
def test_a_large_array_can_be_in_huge_pages_from_end_to_end(make, size):
    array = make(size, kp.uint8, "cpu")
    first_page, last_page = (at - at % 2**21 for at in (array.ptr, array.ptr + size - 1))
    assert wants_huge_pages(first_page)
    assert wants_huge_pages(last_page + 2**21 - 1)


@pytest.mark.parametrize("size", [2**18, 2**22])
def test_arrays_of_one_size_start_in_different_sets_of_the_cache(size):
    arrays = [kp.zeros(size, kp.uint8, "cpu") for _ in range(16)]
    assert {array.ptr % 64 for array in arrays} == {0}
    assert len({array.ptr % 4096 for array in arrays}) == len(arrays)


@pytest.mark.parametrize(("dtype", "value"), [(float, 0), (float, 1.5), (kp.vec3, (1, 2, 3))])
def test_a_fill_that_workers_share_covers_only_its_view(dtype, value):
    array = kp.full(1_000_003, 9, dtype, "cpu")
    array[1:-1].fill_(value)
    assert (array.numpy()[1:-1] == np.array(value)).all()
    assert (array.numpy()[[0, -1]] == 9).all()
