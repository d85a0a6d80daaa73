"""An ahead-of-time file with a right checksum and any fields is refused, or loads and launches.

Its machine code is left alone, since that can only be trusted."""

import contextlib
import copy

import numpy as np
import pytest

import kernpkg as kp

from . import archives
from .mutation import EDGES, mutated

pytestmark = pytest.mark.sanitized_only

MODULE = "fuzzed.stored"


@kp.struct
class Pair:
    low: int
    high: kp.float16


@kp.kernel(module=MODULE)
def tally(x: kp.array[int], bins: kp.array[int], pairs: kp.array[Pair], h: kp.array[kp.float16]):
    i = kp.tid()
    for _ in range(x[i]):
        bins[x[i]] += pairs[0].low + int(h[0])
    if i == 0:
        kp.printf("%d\n", x[i])


def change(random, field):
    if field.size == 1:
        field.value = random.choice([0, 1, 2, 3, 3, 4, 5, 7, 16, 31, 64, 255])
    elif isinstance(field.value, int):
        field.value = random.choice([*EDGES, field.value + 1, field.value ^ 4, archives.REPEATED])
    elif field.name == "note" or random.random() < 0.3:  # a format must suit the code's values
        field.value = random.choice([archives.ABSENT, archives.REPEATED, b"", b"\xff%s"])
    else:
        text = mutated(random, field.value.decode(errors="replace"))
        field.value = text.encode(errors="surrogatepass")


def test_stored_modules(fuzz, tmp_path):
    (path,) = kp.compile_aot_module(MODULE, module_dir=tmp_path)
    original = archives.split(path.read_bytes())
    names = sorted({field.name for field in original} - {"code", "magic", "size"})
    arguments = [
        kp.array(np.arange(64) % 5, dtype=int),
        kp.zeros(5, dtype=int),
        kp.zeros(3, dtype=Pair),
        kp.zeros(3, dtype=kp.float16),
    ]

    def attempt(random):
        fields = list(map(copy.copy, original))
        for name in random.choices(names, k=random.choice([1, 1, 2])):
            namesakes = [field for field in fields if field.name == name]
            texts = [field for field in namesakes if isinstance(field.value, bytes)]
            for field in random.choices(texts or namesakes, k=random.choice([1, 3])):
                change(random, field)
        path.write_bytes(archives.join(fields))
        try:
            kp.load_aot_module(MODULE, module_dir=tmp_path, strip_hash=random.random() < 0.5)
        except kp.InvalidValueError:
            return False
        for dim in (64, 65):  # the last thread faults, and so quotes a position
            with contextlib.suppress(kp.Error):
                kp.launch(tally, dim, arguments)
        return True

    fuzz(attempt, 100)
