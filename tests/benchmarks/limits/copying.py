"""The time that a streaming kernel's bytes take at the rate of a plain copy."""

import numpy as np
from timing import best_seconds
from workloads import data_of

from limits.native import Step, aligned, bind, spinning, targets, tasks

# The kernels that touch each element once and do little with it. For each array argument, whether
# it must be read and written. A backward pass lists the arrays, and then their gradients.
ACCESSES = {
    "saxpy": ["r", "rw"],
    "saxpy_backward": ["", "", "rw", "r"],
    "particles": ["rw", "rw", "rw", "rw"],
    "particles_backward": ["", "r", "r", "r", "r", "rw", "rw", "rw"],
    "dot": ["r", "r", "rw"],
    "dot_backward": ["r", "r", "", "rw", "rw", "r"],
    "structs": ["rw"],
    "structs_backward": ["r", "rw"],
    "matvec": ["r", "r", "w"],
    "matvec_backward": ["r", "r", "", "rw", "rw", "rw"],
}


def copy_rate(working_set, seconds):
    """Bytes read plus bytes written in a second, copying one half of so many bytes to the other."""
    source, target = (aligned(np.full(working_set // 8, x, np.float32)) for x in (1, 0))
    library = tasks("streams", targets("streams")[0])
    ways = [Step(task, len(source), [source, target]) for task in ("copy", "copy_by_library")]
    with spinning():
        best = min(best_seconds(bind(library, [step]), seconds=seconds) for step in ways)
    assert target.all()
    return 2 * source.nbytes / best


def copy_seconds(task, workload, seconds):
    sizes = [x.nbytes for x in map(data_of, workload.arguments) if isinstance(x, np.ndarray)]
    uses = list(zip(sizes * (1 + task.endswith("_backward")), ACCESSES[task], strict=True))
    moved = sum(size * len(accesses) for size, accesses in uses)
    return moved / copy_rate(sum(size for size, accesses in uses if accesses), seconds)
