"""What every test can rely on: a kernel cache of the run's own, and the options as they were."""

import itertools
import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

# Only there to turn a hang into a failure.
TIMEOUT_SECONDS = 120


def pytest_configure(config):
    # Through the environment, before any test imports kernpkg, so that subprocesses share it.
    cache = tempfile.TemporaryDirectory(prefix="kernpkg-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["KERNPKG_KERNEL_CACHE_DIR"] = cache.name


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
def run_python(tmp_path):
    """`run_python(*arguments)` runs a fresh interpreter in `tmp_path` and returns the process.

    `env` adds to the environment. The exit status must be zero unless `check` is false.
    """

    def run(*arguments, env=None, stdin=None, check=True):
        done = subprocess.run(
            [sys.executable, "-B", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        if check:
            assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr[-4000:]}"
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
