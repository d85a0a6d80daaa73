"""What keeps kernels and modules alive, and their end when Python exits."""

import subprocess
import sys

import pytest


def test_a_module_holds_only_the_newest_top_level_kernel(run_script):
    run_script("""
        import gc, weakref
        import kernpkg as kp

        def make():
            @kp.kernel
            def inner():
                pass
            return inner

        made = [weakref.ref(make())]
        for n in range(3):
            @kp.kernel(name=f"step{n}")
            def step():
                pass
            made.append(weakref.ref(step))
        del step
        gc.collect()
        assert [bool(each()) for each in made] == [False, False, False, True]
        assert list(kp.get_module(__name__).kernels) == ["step2"]
    """)


@pytest.mark.unsanitized("runs under Valgrind")
def test_objects_in_classes_outlast_the_extension(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    report = subprocess.run(
        ["valgrind", "-q", "--undef-value-errors=no", sys.executable, script],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "Invalid write" not in report


SCRIPT = """
import kernpkg as kp

@kp.struct
class Particle:
    x: kp.vec3

@kp.func
def twice(x: float):
    return 2.0 * x

@kp.kernel
def step():
    pass

class Holder:
    held = [Particle(), twice, step, kp.Module("own"), kp.vec3() * 2.0, kp.zeros(1, device="cpu")]
"""
