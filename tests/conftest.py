"""What every test can rely on: a kernel cache of the run's own, the options as they were, and
devices. CUDA devices are the stand-in's, or with --gpu the machine's own."""

import collections
import ctypes
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import zlib
from pathlib import Path

import pytest

import standin as standin_control
from standin import build as standin_build
from standin.machine import Machine

# Only there to turn a hang into a failure.
TIMEOUT_SECONDS = 120
MANY_CASES = 4

CUDA_FIXTURES = {"cuda", "second_cuda", "standin", "run_cuda_script"}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests, on a real card")
    parser.addoption("--every-target", action="store_true", help="run each case on all targets")
    parser.addoption("--every-fault", action="store_true", help="run tests/faults in full")
    parser.addoption("--short", action="store_true", help="run one case of each test, in process")
    parser.addoption("--sanitized", action="store_true", help="this build has sanitizers")
    parser.addoption("--fuzz-seconds", type=int, help="how long each fuzzer runs")
    parser.addoption("--fuzz-seed", type=int, default=0, help="the first input of a Python fuzzer")


def pytest_configure(config):
    # Through the environment, before any test imports kernpkg, so that subprocesses share it.
    folder = tempfile.TemporaryDirectory(prefix="kernpkg-tests-")
    config.add_cleanup(folder.cleanup)
    perf_map = Path(f"/tmp/perf-{os.getpid()}.map")  # from kernels with line tables
    config.add_cleanup(lambda: perf_map.unlink(missing_ok=True))
    os.environ["KERNPKG_KERNEL_CACHE_DIR"] = folder.name
    if "kernpkg" in sys.modules:  # by the conftest.py of a folder named on the command line
        sys.modules["kernpkg"].config.kernel_cache_dir = folder.name
    # A job in the background ignores Ctrl-C, and so would the scripts that test it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not config.option.gpu:
        install_standin(config)


def install_standin(config):
    standin_build.build()
    if not hasattr(config, "workerinput"):  # the workers of pytest-xdist inherit it
        store = tempfile.TemporaryDirectory(prefix="kernpkg-standin-")
        config.add_cleanup(store.cleanup)
        os.environ["STANDIN_STORE"] = store.name
    os.environ.update(Machine().settings())
    sys.path.insert(0, str(Machine().site))
    # Too late for LD_LIBRARY_PATH, but the loader looks first among the libraries that it has.
    ctypes.CDLL(standin_build.DRIVER)


def pytest_sessionstart(session):
    if session.config.option.gpu:
        import kernpkg as kp

        try:
            kp.get_device("cuda:0")
        except kp.Error as error:
            pytest.exit(f"--gpu needs a CUDA card: {error}", returncode=1)


def uses_cuda(item):
    return bool(CUDA_FIXTURES & set(item.fixturenames) or item.get_closest_marker("cuda"))


def spare_runs(items):
    """The cases of a test that has many take turns: each runs on the widest vectors, and on a third
    of the other targets. Any other case runs on each CPU target, and on every second CUDA one,
    which are far slower. These are the runs that are left over."""
    tests = collections.defaultdict(lambda: collections.defaultdict(dict))
    for item in items:
        if "target" in getattr(getattr(item, "callspec", None), "params", ()):
            target = str(item.callspec.params["target"])
            tests[item.function][item.name.replace(target, "")][target] = item
    for cases in tests.values():
        for number, (name, runs) in enumerate(cases.items()):
            if len(cases) < MANY_CASES:
                cuda = [run for target, run in runs.items() if target.startswith("cuda-")]
                yield from cuda[zlib.crc32(name.encode()) % 2 :: 2] if len(cuda) > 2 else ()
            elif vectors := [target for target in runs if target.endswith("-vector")]:
                others = collections.deque(runs[target] for target in runs if target != vectors[-1])
                others.rotate(-number)
                yield from (run for at, run in enumerate(others) if at % 3)


def first_cases(items):
    """One run of each test that starts no Python of its own: the first, on the widest vectors."""
    chosen = {}
    for item in items:
        target = str(getattr(getattr(item, "callspec", None), "params", {}).get("target"))
        runs = chosen.setdefault(item.function, {})
        runs.setdefault(target if target.endswith("-vector") else None, item)
    lasts = (list(runs.values())[-1] for runs in chosen.values())
    return {item for item in lasts if "run_python" not in item.fixturenames}


def deselect(config, items, unwanted):
    unwanted = set(unwanted)
    config.hook.pytest_deselected(items=list(unwanted))
    items[:] = [item for item in items if item not in unwanted]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.short:
        deselect(config, items, set(items) - first_cases(items))
    elif not (config.option.every_target or config.option.gpu or config.option.keyword):
        deselect(config, items, spare_runs(items))
    unsuited = "unsanitized" if config.option.sanitized else "sanitized_only"
    deselect(config, items, (item for item in items if item.get_closest_marker(unsuited)))
    for item in items:
        if uses_cuda(item):
            item.add_marker("cuda")
        if item.get_closest_marker("gpu") and not config.option.gpu:
            item.add_marker(pytest.mark.skip("needs a real GPU"))
    if config.option.gpu:
        cardless = (item for item in items if not uses_cuda(item) or "standin" in item.fixturenames)
        deselect(config, items, cardless)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def device(request):
    """The name of each kind of device in turn."""
    return request.param


@pytest.fixture
def cuda():
    """The first CUDA device. The stand-in's is an sm_90."""
    return "cuda:0"


@pytest.fixture
def second_cuda():
    """Another CUDA device. The stand-in's is an sm_75."""
    import kernpkg as kp

    if kp.get_cuda_device_count() < 2:
        pytest.skip("needs a second GPU")
    return "cuda:1"


@pytest.fixture
def standin():
    """The stand-in's controls: see standin/control.py. --gpu leaves out the tests that ask."""
    return standin_control


@pytest.fixture(autouse=True)
def default_device(request):
    """The CPU, unless the test is about CUDA. Then the driver must have refused nothing."""
    import kernpkg as kp

    if not uses_cuda(request.node):
        with kp.ScopedDevice("cpu"):
            yield
    elif request.config.option.gpu:
        yield
    else:
        standin_control.reset()
        yield
        standin_control.reset()
        standin_control.control.driver().standin_forget_faults()
        assert standin_control.take_refusals() == []


@pytest.fixture(autouse=True)
def restore_config():
    """Lets a test set `kp.config.anything` without affecting the next."""
    from kernpkg import config

    saved = {name: getattr(config, name) for name in dir(config)}
    yield
    for name, value in saved.items():
        if getattr(config, name) != value:
            setattr(config, name, value)


@pytest.fixture
def run_python(request, tmp_path):
    """`run_python(*arguments)` runs a fresh interpreter in `tmp_path` and returns the process.

    `env` adds to the environment. The exit status must be zero unless `check` is false. The process
    sees CUDA devices only if the test is about CUDA; then `machine` may describe the stand-in's.
    """

    def environment(machine):
        if not uses_cuda(request.node):
            return os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        if not request.config.option.gpu:
            return (machine or Machine()).environment()
        if machine:
            pytest.skip("needs the stand-in")
        return dict(os.environ)

    def run(*arguments, env=None, stdin=None, check=True, machine=None, timeout=TIMEOUT_SECONDS):
        done = subprocess.run(
            [sys.executable, "-B", *map(str, arguments)],
            cwd=tmp_path,
            env=environment(machine) | {name: str(value) for name, value in (env or {}).items()},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            check=False,
        )
        if check:
            assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr[-4000:]}"
            assert "the stand-in refused" not in done.stderr, done.stderr[-4000:]
        return done

    return run


@pytest.fixture
def run_script(tmp_path, run_python):
    """`run_script(source, *arguments)` is `run_python` on a file that holds `source`, dedented."""
    numbers = itertools.count()

    def run(source, *arguments, **options):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return run_python(path, *arguments, **options)

    return run


@pytest.fixture
def run_cuda_script(run_script):
    """`run_script` with CUDA, and with the fields of standin.machine.Machine as keywords.

    `run_cuda_script(source, driver=None)`, `(source, driver=13000, nvrtc=(13, 1), archs=(86,))` and
    `(source, fail=("cuInit", 1, 100))` are examples. The script may `import standin`.
    """

    def run(source, *arguments, env=None, stdin=None, check=True, **fields):
        machine = Machine(**fields) if fields or "standin" in source else None
        return run_script(source, *arguments, env=env, stdin=stdin, check=check, machine=machine)

    return run
