"""A program that ends with kernels still queued."""

SCRIPT = """
    import kernpkg as kp

    @kp.kernel
    def show(x: kp.array[int], index: int):
        print(x[index])

    x = kp.full(2, 7, int, "cuda")
"""


def test_prints_come_out(run_cuda_script):
    done = run_cuda_script(SCRIPT + "    kp.launch(show, 1, [x, 1])")
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_a_fault_is_logged(run_cuda_script):
    done = run_cuda_script(SCRIPT + "    kp.launch(show, 1, [x, 2])")
    assert "nothing waited for it: index 2 is out of range" in done.stderr
    assert "print(x[index])" in done.stderr


def test_log_level_can_silence_it(run_cuda_script):
    ending = "    kp.config.log_level = 'critical'; kp.launch(show, 1, [x, 2])"
    assert run_cuda_script(SCRIPT + ending).stderr == ""


def test_ctrl_c_does_not_wait(run_cuda_script):
    ending = "    kp.launch(show, 1, [x, 1]); raise KeyboardInterrupt"
    done = run_cuda_script(SCRIPT + ending, check=False)
    assert done.stdout == "" and done.stderr.endswith("KeyboardInterrupt\n")
