"""The disk cache saves a compile when it can, and at worst costs one."""

import os
import re
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PROGRAM = """
    import os
    import resource
    import sys

    import numpy as np
    import kernpkg as kp

    kp.config.verbose = True
    SCALE = {scale}

    @kp.func
    def shift(x: int):
        return x + {shift}

    @kp.kernel
    def fill(out: kp.array[int]):
        i = kp.tid()
        out[i] = shift(i * SCALE)

    out = np.zeros(40, np.int32)
    {prelude}
    kp.launch(fill, dim=len(out), inputs=[out])
    assert out.tolist() == [i * {scale} + {shift} for i in range(len(out))], out
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "not" / "yet" / "there"


@pytest.fixture
def run(run_script, cache):
    """Runs PROGRAM, which checks its own result, and returns "hit", "miss" or "off"."""

    def run(scale=3, shift=1, prelude="", directory=cache):
        done = run_script(
            PROGRAM.format(scale=scale, shift=shift, prelude=prelude),
            env={"KERNPKG_KERNEL_CACHE_DIR": directory},
        )
        return re.findall(r"cache (hit|miss|off)", done.stdout + done.stderr)[-1]

    return run


def entries(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


def test_a_second_process_compiles_nothing(run, cache):
    assert run() == "miss"
    [entry] = entries(cache)
    written = entry.stat().st_ino
    assert run() == "hit"
    assert entries(cache) == [entry]
    assert entry.stat().st_ino == written


def test_the_directory_is_private(run, cache):
    run()
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_a_cache_that_is_off_is_neither_read_nor_written(run, cache):
    assert run(prelude="kp.config.cache_kernels = False") == "off"
    assert not cache.exists()
    run()
    assert run(prelude="kp.config.cache_kernels = False") == "off"


@pytest.mark.parametrize(
    "change",
    [
        {"scale": 5},
        {"shift": 2},
        {"prelude": "kp.config.optimization_level = 2"},
        {"prelude": "kp.config.cpu_compiler_flags = ''"},
        {"prelude": "kp.config.check_out_of_bound = False"},
    ],
    ids=["constant", "callee", "level", "cpu", "bounds"],
)
def test_a_change_gets_an_entry_of_its_own(run, change):
    assert [run(), run(**change), run(), run(**change)] == ["miss", "miss", "hit", "hit"]


def flip(data, offset):
    changed = bytearray(data)
    changed[offset] ^= 0x40
    return changed


DAMAGE = {
    "empty": lambda data: b"",
    "cut in the header": lambda data: data[:12],
    "cut in the key": lambda data: data[:100],
    "one byte short": lambda data: data[:-1],
    "zeroed": lambda data: bytes(len(data)),
    "magic": lambda data: flip(data, 0),
    "key size": lambda data: flip(data, 8),
    "huge object size": lambda data: flip(data, 23),
    "key": lambda data: flip(data, 100),
    "machine code": lambda data: flip(data, data.index(b"\x7fELF") + 70),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(run, cache, damage):
    run()
    [entry] = entries(cache)
    intact = entry.read_bytes()
    entry.write_bytes(DAMAGE[damage](intact))
    assert run() == "miss"
    assert entry.read_bytes() == intact


def test_another_kernels_entry_under_the_same_name_is_not_run(run, cache):
    run(scale=5)
    [other] = entries(cache)
    run()
    [entry] = set(entries(cache)) - {other}
    other.replace(entry)
    assert run() == "miss"


def test_a_directory_in_place_of_an_entry_leaves_no_litter(run, cache):
    run()
    [entry] = entries(cache)
    entry.unlink()
    entry.mkdir()
    assert run() == "miss"
    assert entries(cache) == []


def test_a_full_disk_leaves_no_litter(run, cache):
    assert run(prelude="resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))") == "miss"
    assert entries(cache) == []


def test_a_file_in_place_of_the_directory(run, tmp_path):
    (tmp_path / "file").write_text("kept")
    assert run(directory=tmp_path / "file" / "cache") == "miss"
    assert (tmp_path / "file").read_text() == "kept"


def test_a_read_only_cache_still_serves_what_it_has(run):
    # Permissions do not bind root, so that process becomes another user, once a first launch has
    # imported all that it needs. pytest's own directories would be closed to that user.
    prelude = (
        "kp.config.cache_kernels = False; kp.launch(fill, dim=1, inputs=[out[::2]]); "
        "kp.config.cache_kernels = True; os.geteuid() == 0 and os.seteuid(65534)"
    )
    with tempfile.TemporaryDirectory() as name:
        cache = Path(name)
        run(directory=cache)
        [entry] = entries(cache)
        entry.chmod(0o444)
        cache.chmod(0o555)
        assert run(directory=cache, prelude=prelude) == "hit"
        assert run(directory=cache, prelude=prelude, scale=5) == "miss"
        assert entries(cache) == [entry]


def test_processes_share_a_cache(run, cache):
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda scale: run(scale=scale), [3, 5] * 3))
    assert "miss" in outcomes
    assert len(os.listdir(entries(cache)[0].parent)) == 2
    assert [run(scale=3), run(scale=5)] == ["hit", "hit"]
