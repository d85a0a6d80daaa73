"""The words for each of the compiler's remarks, by topic and kind. `{}` is the remark's amount."""

# In the order in which the notes on one piece of code are given.
TOPICS = "width steady loop branch exit call load store atomic check adjoint".split()  # noqa: SIM905

_ATOMICS = {
    "own": "no atomic, since each thread keeps to its own element",
    "register": "summed in a register, with one atomic for each chunk of threads",
    "buffer": "plain updates of a copy for each core, unless the array is too large to pay",
    "slabs": "plain updates in place if the rows of distant threads lie apart, else of copies",
    "together": "one atomic for all the lanes",
    "each": "an atomic for each thread",
    "retried": "a compare-and-swap loop for each thread",
    "ordered": "an atomic for each thread, with a memory fence, since threads wait for each other",
    "exact": "summed exactly in integers, for `deterministic`",
}

_ACCESSES = {
    "contiguous": "contiguous {topic}",
    "reversed": "contiguous {topic}, in reverse",
    "piecewise": "contiguous {topic}, except where the index clamps or wraps",
    "any_stride": "contiguous {topic} if the array's stride is one element, else a lane at a time",
    "uniform": "one {topic} for all the lanes",
    "strided": "strided {topic}, a lane at a time",
    "row": "{topic} of a piece of its row at once, a lane at a time",
    "gather": "gather: each lane loads from an address of its own",
    "paired": "gather, shared with the elements beside it",
    "repeated": "one load of a few neighbours, which a shuffle repeats across the lanes",
    "scatter": "scatter: each lane stores to an address of its own",
    "local": "vector {topic} of the threads' local memory",
    "scalar": "scalar {topic}",
    "merged": "stored together with the other side of its branch",
}

_CPU = {
    "width": {
        "native": "width {0}: {0} threads run at once, in the lanes of one vector register",
        "doubled": "width {0}: {0} threads run at once, in the lanes of two vector registers",
        "chain": "width {}: four vector registers, since each step of its work waits for the last",
        "bytes": "width {}, since its elements are small",
        "ragged": "width 1: each thread loops over a range of its own, and does little but load",
        "option": "width {}, as `cpu_simd_width` asks",
        "waits": "width 1: a loop may wait for another thread, and lanes in lockstep would hang",
        "locals": "width {}: more lanes would not fit their local arrays on the stack",
        "device": "each thread is a CUDA thread, and 32 neighbours along the last axis form a warp",
    },
    "steady": {
        "yes": "away from the edges of its arrays, it runs a faster loop, with checks hoisted out",
        "loops": "it has loops, so checks are hoisted only out of those",
        "locals": "no checks are hoisted, since it has local arrays",
        "large": "no checks are hoisted, since a second copy of so much code would not pay",
        "arithmetic": "no checks are hoisted, since contiguous accesses are little of its work",
    },
    "load": _ACCESSES,
    "store": _ACCESSES,
    "atomic": _ATOMICS,
    "check": {
        "proved": "{} proved while compiling",
        "hoisted": "{} hoisted",
        "per_vector": "{} once a vector",
        "per_thread": "{} for each thread",
        "skips": "{} for each thread, which skips the access",
        "off": "no bounds check",
    },
    "branch": {
        "uniform": "uniform branch: all lanes go the same way",
        "edges": "a branch that diverges only in the vectors where its test changes",
        "divergent": "divergent branch: each side runs, under a mask, if any lane takes it",
        "blended": "no branch: both sides are computed, and one result is chosen",
    },
    "exit": {
        "uniform": "uniform early exit: all lanes leave together",
        "edges": "an early exit that diverges only in the vectors where its test changes",
        "divergent": "divergent early exit: the rest runs under a mask, if any lane stays",
        "blended": "no early exit: the rest is computed anyway, and one result is chosen",
    },
    "loop": {
        "uniform": "uniform loop: all lanes make the same trips",
        "divergent": "divergent loop: it runs until the last lane is done",
        "unrolled": "{} trips at a time, so that each lane moves a piece of its row at once",
    },
    "call": {"kept": "a real call, since copies of the function would add too much code"},
    "adjoint": {
        "disabled": "no adjoint, since `enable_backward` is off",
        "empty": "no adjoint, since no float that it writes depends on an array of floats",
        "refused": "no adjoint: {}",
        "reloaded": "loaded again",
        "recomputed": "values of this line are computed again",
        "logged": "logged by the launch, {} bytes for each scalar, as memory will not have it",
        "saved": "the tape saves what the launch overwrites in `{}`",
        "summed": "runs the trips in the same order, and saves nothing",
        "counted": "runs the trips backward, and saves nothing",
        "stacked": "saves the state of up to {} trips; a longer loop reruns from checkpoints",
        **{f"adds_{kind}": f"gradient: {text}" for kind, text in _ATOMICS.items()},
    },
}

_CUDA_ACCESSES = {
    "contiguous": "coalesced {topic}",
    "any_stride": "coalesced {topic} if the array's stride is one element",
    "uniform": "{topic} at one address for the whole warp",
    "strided": "strided {topic}, which is not coalesced",
    "gather": "gather: each thread loads from an address of its own",
    "scatter": "scatter: each thread stores to an address of its own",
    "local": "{topic} of the thread's local memory",
}

_CUDA = {
    "load": _CUDA_ACCESSES,
    "store": _CUDA_ACCESSES,
    "atomic": {"register": "summed in a register, with one atomic for each warp"},
    "branch": {
        "uniform": "uniform branch: a warp goes one way",
        "divergent": "divergent branch: a warp may run both sides",
    },
    "exit": {
        "uniform": "uniform early exit: a warp leaves together",
        "divergent": "divergent early exit: a warp goes on while any of its threads stays",
    },
    "loop": {
        "uniform": "uniform loop: a warp's threads make the same trips",
        "divergent": "divergent loop: a warp runs until its last thread is done",
    },
    "adjoint": {"adds_register": "gradient: summed in a register, with one atomic for each warp"},
}

# By KpFault.
_CHECKS = [
    "bounds check",
    "bounds check",
    "check for division by zero",
    "check for a step of zero",
    "`verify_fp` check",
    "`verify_fp` check",
    "assertion",
    "check that the length fits int32",
    "check that the function returns",
    "check of the component's index",
    "`verify_fp` check",
    "check of the id",
]


def kinds_of(topic: str | None) -> list[str]:
    """With None, those of every topic."""
    return sorted({kind for each in TOPICS if topic in (None, each) for kind in _CPU[each]})


def describe(topic: str, kind: str, amount: int | str, is_cuda: bool) -> str:
    phrase = (is_cuda and _CUDA.get(topic, {}).get(kind)) or _CPU[topic][kind]
    return phrase.format(_CHECKS[int(amount)] if topic == "check" else amount, topic=topic)
