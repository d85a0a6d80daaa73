"""`python -m programs.worker` checks each "SEED CONFIGURATION" on standard input, and answers each
with a line of JSON: null, or what went wrong. Its parent learns of a crash by a missing answer."""

import faulthandler
import functools
import gc
import json
import sys
import traceback

from .comparison import Comparison, Mismatch
from .generator import Program
from .reduction import reduced

TIMEOUT_SECONDS = 300


@functools.lru_cache(maxsize=1)
def comparison_of(seed):
    return Comparison(Program(seed))


def problem_with(seed, configuration):
    try:
        comparison_of(seed).check(configuration)
    except Mismatch as mismatch:
        program = reduced(Program(seed), configuration)
        return f"{mismatch}\nreduced to:\n{program.source()}"
    except Exception:
        return traceback.format_exc(limit=-1) + Program(seed).source()
    return None


if __name__ == "__main__":
    faulthandler.enable()
    gc.freeze()  # or each collection would walk all of NumPy
    for line in sys.stdin.read().splitlines():
        seed, configuration = line.split()
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        print(json.dumps(problem_with(int(seed), configuration)), flush=True)
