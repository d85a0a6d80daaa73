def test_import_is_silent_and_loads_nothing_that_numpy_has_not(run_script):
    done = run_script("""
        import sys
        import numpy

        before = set(sys.modules)
        import kernpkg

        print(*(name for name in set(sys.modules) - before if not name.startswith("kernpkg")))
    """)
    assert (done.stdout, done.stderr) == ("\n", "")
