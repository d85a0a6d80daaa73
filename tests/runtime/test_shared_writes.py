"""No cache line is written by more threads, or more often, as the workers grow from 8 to 64.

The launch path is compiled for ThreadSanitizer, and linked to a counter in place of its runtime.
"""

import json
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).with_name("shared_writes")
SOURCES = Path(__file__).parents[2] / "csrc"
LAUNCH_PATH = """arguments attention buffers chunks launch merge move output pages parallel pool
    prepare rows slabs strategy thread turns windows worker"""
TYPES = "atomic compound indirect type"
WRAPPED = ("memcpy", "memset", "pthread_mutex_lock", "malloc", "calloc", "aligned_alloc")

SHORT, LONG = 16, 1000  # microseconds for each worker
NEAR_SHARES = 8
CHUNKS_PER_SHARE = 16


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared_writes")
    compiler = [
        "cc",
        "-std=c11",
        "-D_GNU_SOURCE",
        f"-I{SOURCES}",
        "-ffunction-sections",
        "-pthread",
    ]
    counted = [HERE / "launcher.c", *(SOURCES / f"runtime/{x}.c" for x in LAUNCH_PATH.split())]
    others = [*SOURCES.glob("base/*.c"), *(SOURCES / f"ir/{x}.c" for x in TYPES.split())]
    options = {"cwd": folder, "check": True}
    subprocess.run([*compiler, "-fsanitize=thread", "-fno-builtin", "-c", *counted], **options)
    subprocess.run(
        [
            *(*compiler, HERE / "counter.c", *others),
            *(*folder.glob("*.o"), *(f"-Wl,--wrap={name}" for name in WRAPPED)),
            *("-Wl,--gc-sections", "-lm", "-o", "launcher"),
        ],
        **options,
    )

    def run(*arguments):
        command = [folder / "launcher", *map(str, arguments)]
        counts = json.loads(subprocess.check_output(command, timeout=120))
        print(*arguments, counts)
        assert (counts["wrong"], counts["worker_allocations"]) == (0, 0)
        return counts

    return run


@pytest.mark.parametrize("workers", [8, 64])
@pytest.mark.parametrize("kernel", ["own", "total", "histogram", "stencil"])
def test_a_short_launch_has_the_same_bounds_for_any_workers(count, kernel, workers):
    counts = count(kernel, workers, SHORT)
    assert counts["writers"] <= NEAR_SHARES + 1
    assert counts["handovers"] <= CHUNKS_PER_SHARE + NEAR_SHARES


@pytest.mark.parametrize("microseconds", [SHORT, LONG])
@pytest.mark.parametrize("kernel", ["own", "total", "histogram", "stencil"])
def test_lines_that_all_workers_read_are_written_only_to_set_up(count, kernel, microseconds):
    counts = count(kernel, 64, microseconds)
    assert counts["common_lines"] > 0
    assert counts["common_writes"] <= 32  # fewer than the workers


@pytest.mark.parametrize("kernel", ["shared_total", "in_order"])
def test_a_line_that_all_must_write_gets_one_write_in_a_microsecond(count, kernel):
    counts = count(kernel, 64, LONG)
    assert counts["writers"] == 64
    assert counts["handovers"] <= LONG + 2 * 64
