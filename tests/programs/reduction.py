"""Shrinks a failing program by dropping statements, and by lifting blocks out of their headers."""

import copy

import kernpkg as kp

from .comparison import Comparison, Mismatch


def indentation(line):
    return len(line) - len(line.lstrip())


def simpler(text):
    """Each text that is one step smaller. A `while` keeps its fuel, so it still ends."""
    lines = text.splitlines(keepends=True)
    for at, line in enumerate(lines):
        end = at + 1
        while end < len(lines) and indentation(lines[end]) > indentation(line):
            end += 1
        if not line.lstrip().startswith(("fuel", "if fuel", "@", "def ")):
            yield "".join(lines[:at] + lines[end:])
            if end > at + 1:
                yield "".join(lines[:at] + [each[4:] for each in lines[at + 1 : end]] + lines[end:])


def fails(program, configuration):
    try:
        Comparison(program).check(configuration)
    except (Mismatch, kp.Error, SyntaxError) as error:
        return isinstance(error, Mismatch)
    return False


def reduced(program, configuration):
    for part in ("body", "functions"):
        for text in simpler(getattr(program, part)):
            candidate = copy.copy(program)
            setattr(candidate, part, text)
            if fails(candidate, configuration):
                return reduced(candidate, configuration)
    return program
