"""A kernel's format is refused while compiling, or else prints what the C library does."""

import ctypes
import re

import pytest

import kernpkg as kp

from .mutation import mutated

pytestmark = pytest.mark.sanitized_only

INTEGER, REAL, TEXT = 77, -1234.5, "a%dé"
CONVERSION = re.compile(rb"%%|(%[-+ #0]*\d*(?:\.\d*)?)[hlzjt]*(.)", re.DOTALL)


def conversion(random, letters):
    flags = "".join(random.choices("-+ #0", k=random.choice([0, 0, 1, 3])))
    width, precision = random.choice(["", "", "1", "12", "999"]), random.choice(["", ".", ".3"])
    return f"%{flags}{width}{precision}{random.choice(['', '', 'l', 'hh'])}{random.choice(letters)}"


def printed_by_c(form):
    values, buffer = iter([INTEGER, REAL, TEXT]), ctypes.create_string_buffer(2000)

    def spell(match):
        if not match[1]:
            return b"%"
        value = next(values)
        if match[2] in b"fFeEgGaA":
            value = ctypes.c_double(value)
        value = value.encode() if isinstance(value, str) else value
        ctypes.CDLL(None).snprintf(buffer, len(buffer), match[1] + match[2], value)
        return buffer.value

    return CONVERSION.sub(spell, form.encode()).decode(errors="replace")


def test_formats(fuzz, capsys):
    def attempt(random):
        pieces = [conversion(random, each) for each in ("diuoxXcf", "fFeEgGaA", "s")]
        form = random.choice(["", "|", "%%", "ü\n"]).join(["", *pieces, ""])
        form = mutated(random, form, "nps*$BL") if random.random() < 0.6 else form

        try:

            @kp.kernel(module="unique")
            def show(whole: int, real: float):
                kp.printf(form, whole, real, TEXT)

            kp.launch(show, 1, [INTEGER, REAL])
        except kp.CompileError:
            return False
        assert capsys.readouterr().out == printed_by_c(form), form
        return True

    fuzz(attempt, 60)
