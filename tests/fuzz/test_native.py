"""The parsers in C, with libFuzzer to steer by coverage. native/ says what each must do."""

import re
import struct
import zlib

import pytest

import kernpkg as kp
import sanitized_programs
from sanitized_programs import ROOT

from . import archives

pytestmark = pytest.mark.sanitized_only

SOURCES = [
    "tests/fuzz/native/*.c",
    "csrc/base/*.c",
    "csrc/ir/*.c",
    *(f"csrc/runtime/{name}.c" for name in ("archive_read", "cache", "output")),
]
FLAGS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize=pointer-overflow"]
SHORT_RUN = 3000


def ir_seeds(folder):
    for path in sorted((ROOT / "tests" / "passes" / "cases").glob("*.ir")):
        for case in re.split(r"^;; .*\n", path.read_text(), flags=re.MULTILINE)[1:]:
            yield re.sub(r"^;.*\n", "", case, flags=re.MULTILINE).encode()


def format_seeds(folder):
    return [b"%d|%-5lld|%#08x|%c\n", b"100%% %+.3f %10.2e %a %B %s"]


def cache_seeds(folder):
    key, code = b"the key", b"an object"
    return [struct.pack("<8s3Q", b"kernpkg1", len(key), len(code), zlib.crc32(code)) + key + code]


def archive_seeds(folder):
    @kp.kernel(module="fuzzed.seed")
    def count(x: kp.array[int], step: int):
        x[0] += step

    (path,) = kp.compile_aot_module("fuzzed.seed", "cpu", module_dir=folder)
    fields = archives.split(path.read_bytes())
    for field in fields:  # or most changes would be to machine code
        field.value = field.value[:8] if isinstance(field.value, bytes) else field.value
    return [archives.join(fields)]


SEEDS = {"ir": ir_seeds, "format": format_seeds, "cache": cache_seeds, "archive": archive_seeds}


def test_parsers(tmp_path, seconds):
    """One test, so that the program is built once however many processes pytest has."""
    program = tmp_path / "fuzzer"
    sanitized_programs.build(program, SOURCES, *FLAGS, "-fno-sanitize-recover=all")
    findings = ROOT / "build" / "fuzz"
    findings.mkdir(exist_ok=True, parents=True)
    for parser, make_seeds in SEEDS.items():
        (corpus := tmp_path / parser).mkdir()
        for number, seed in enumerate(make_seeds(tmp_path)):
            (corpus / str(number)).write_bytes(seed)
        options = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={SHORT_RUN}"]
        options += ["-timeout=60", "-max_len=4096", "-print_funcs=0"]
        options += [f"-artifact_prefix={findings / parser}-", corpus]
        output = sanitized_programs.run(
            program, f"--parser={parser}", *options, folder=tmp_path, seconds=(seconds or 0) + 600
        )
        inputs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", output).groups()
        print(f"{parser}: {inputs} inputs, {edges} edges")
