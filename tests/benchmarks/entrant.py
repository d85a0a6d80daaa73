"""Times kernels for one library, in a process of its own, for as long as it is asked to.

Usage: entrant.py RUNNER, with KERNEL_LIB set. It reads pickles of ("forward" or "backward", the
kernel's name), and answers each with a pickle of the figures, or of None if it has no such thing.
"""

import importlib
import os
import pickle
import sys

from workloads import WORKLOADS


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # some libraries talk
    runner = importlib.import_module(sys.argv[1])

    def answer(value):
        pickle.dump(value, answers)
        answers.flush()

    answer("ready")
    while sys.stdin.buffer.peek():
        direction, name = pickle.load(sys.stdin.buffer)
        answer(getattr(runner, direction)(name, WORKLOADS[name]()))


if __name__ == "__main__":
    main()
