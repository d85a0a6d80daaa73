"""The pool, all that runs on it, and the cache, under ThreadSanitizer. See driver.c."""

import pytest

import sanitized_programs

pytestmark = pytest.mark.sanitized_only

# These need LLVM or CUDA, but for cores.c, which the driver replaces.
LEFT_OUT = "announce code cores cpu generate graph link nvptx trial".split()
RUNTIME = sorted((sanitized_programs.ROOT / "csrc" / "runtime").glob("*.c"))
SOURCES = [
    "tests/threads/*.c",
    "csrc/base/*.c",
    *(f"csrc/ir/{name}.c" for name in ("atomic", "compound", "indirect", "ir", "type")),
    *(f"csrc/runtime/{path.name}" for path in RUNTIME if path.stem not in LEFT_OUT),
    *(f"csrc/native/{name}.c" for name in ("scan", "sort")),
]


def test_there_is_no_race(tmp_path):
    driver = sanitized_programs.build(tmp_path / "driver", SOURCES, "-fsanitize=thread")
    assert "ThreadSanitizer" not in sanitized_programs.run(driver, folder=tmp_path, seconds=600)
