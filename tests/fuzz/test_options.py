"""An option string is refused with one of our errors and changes nothing, or else compiles."""

import pytest

import kernpkg as kp
from kernpkg import _options
from kernpkg._core import _run_passes

from .mutation import EDGES, mutated

pytestmark = pytest.mark.sanitized_only

NAMES = [*_options.options, *_options.aliases, *_options.NO_EFFECT, *_options.NO_COUNTERPART]
FLAGS = "-march=native -march=x86-64-v3 -mcpu=generic -mno-avx2 -mfma -mno-sse2 -m -march=".split()
VALUES = ["on", "False", "none", "'a b'", "32 2", "float64", "int64", *map(str, EDGES)]


def entry(random):
    name = random.choice([random.choice(NAMES)] * 5 + ["cpu_compiler_flags"])
    if name == "cpu_compiler_flags":
        value = " ".join(random.choices(FLAGS, k=random.randint(0, 3)))
    else:
        domain = _options.options[name].domain if name in _options.options else None
        own = [*domain.words, *domain.names] if domain else []
        value = random.choice(random.choice([VALUES, own or VALUES[:2]]))
    return f"{name}={mutated(random, value) if random.random() < 0.3 else value}"


def test_option_strings(fuzz):
    def settings():
        return {name: getattr(kp.config, name) for name in _options.options}

    def attempt(random):
        text = ", ".join(entry(random) for _ in range(random.choice([1, 1, 2, 3])))
        text = mutated(random, text) if random.random() < 0.2 else text
        try:
            with kp.config.override(text):
                # The extension reads every option for this, and writes no file.
                assert "yield" in _run_passes('func @0 "f" () {\nyield 1:i32\n}', "simplify")
        except kp.Error:
            return False
        finally:
            assert settings() == before, text
        return True

    before = settings()
    fuzz(attempt, 600)
