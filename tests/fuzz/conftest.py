import itertools
import random
import time

import pytest


@pytest.fixture
def seconds(request):
    """How long to fuzz for, or None for a short run that is the same each time."""
    return request.config.option.fuzz_seconds


@pytest.fixture
def fuzz(seconds, request, tmp_path, monkeypatch):
    """`fuzz(attempt, count)` calls `attempt(random)` for `count` seeds, or for the time given.

    An attempt says whether its input was accepted. Some must be and some not, or the fuzzer is not
    getting through."""
    monkeypatch.chdir(tmp_path)

    def run(attempt, count):
        first = request.config.option.fuzz_seed
        if seconds:
            end, first = time.process_time() + seconds, first or random.randrange(2**32)
        accepted = 0
        for tried, seed in enumerate(itertools.count(first), start=1):
            try:
                accepted += attempt(random.Random(seed))
            except Exception as error:
                error.add_note(f"repeat this with --fuzz-seed={seed}")
                raise
            if tried >= count and (not seconds or time.process_time() > end):
                break
        print(f"{tried} inputs, {accepted} accepted")
        assert 0 < accepted < tried

    return run
