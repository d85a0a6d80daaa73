"""Each allocation and each driver call fails in turn: see sweep.py."""

import re

import pytest

pytestmark = pytest.mark.unsanitized("preloads an allocator, beside which ASan cannot start")

# A kind says what fails: `ours` or `python`'s allocations, or `driver` calls; whether `all` later
# ones do too; whether the cache is `cold`; and whether each run is the `first` of its process.
KINDS = {
    "cpu": ["ours-cold", "ours-all", "ours-all-cold", "ours-first", "ours", "python"],
    "cuda:0": ["ours", "ours-all", "ours-first", "driver", "driver-first", "python"],
}
# Without --every-fault, these take a sample, in the scenarios that they name or else in all.
SAMPLES = {
    ("cpu", "ours-cold"): ["launch"],
    ("cpu", "ours-all"): [],
    ("cpu", "ours-first"): ["reduce"],
    ("cpu", "python"): [],
    ("cuda:0", "ours"): ["report", "graph"],
    ("cuda:0", "driver"): ["report", "graph"],
}


def pytest_generate_tests(metafunc):
    every = [(device, kind) for device, kinds in KINDS.items() for kind in kinds]
    cases = every if metafunc.config.option.every_fault else SAMPLES
    device = "cuda:0" if "standin" in metafunc.fixturenames else "cpu"
    metafunc.parametrize("kind", [kind for where, kind in cases if where == device])


@pytest.fixture
def sweep(request, run_python, preloading, tmp_path):
    def run(device, kind):
        is_full = request.config.option.every_fault
        extent = ["each"] if is_full else ["sample", *SAMPLES[device, kind]]
        words = ["-m", "faults.sweep", kind, device, *extent]
        done = run_python(*words, env=preloading, check=False, timeout=3600 if is_full else 120)
        assert done.returncode == 0, f"at {(tmp_path / 'last').read_text()}: {done.stderr[-4000:]}"
        assert re.fullmatch(r"failed [1-9]\d+ calls\n", done.stdout), done.stdout[-4000:]
        print(device, kind, done.stdout)

    return run


def test_on_the_cpu(sweep, kind):
    sweep("cpu", kind)


def test_on_cuda(sweep, standin, kind):
    sweep("cuda:0", kind)
