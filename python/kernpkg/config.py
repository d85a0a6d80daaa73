"""The options that steer kernpkg.

Set one by assignment (`kernpkg.config.verify_fp = True`), with `kernpkg.init(verify_fp=True)`, or
in the environment (`KERNPKG_VERIFY_FP=1`). Some can also be set for one module or one kernel, and
the narrowest setting wins. A kernel is compiled again at its next launch if a change affects it.
`with kernpkg.config.override(...)` sets some for a while, and `print(kernpkg.config)` shows those
that differ from their defaults.
"""

# An option's type says which values it takes and how text is parsed; Option() says when it is read
# and where it may be set: G for globally, M for a module, K for a kernel. Its docstring ends with
# what it costs. For C to see it, give it a row in csrc/base/options.def if it shapes generated
# code, or else in pyext/settings.def.

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from enum import IntEnum
from os import PathLike
from typing import Annotated, Final, Literal

from kernpkg import _core, _options, _report
from kernpkg._options import Alias, Option, install

_Path = str | PathLike[str]
_Count = range(2**31)


class DeterministicMode(IntEnum):
    """The values of the `deterministic` option. The last two have the same effect."""

    NOT_GUARANTEED = 0
    RUN_TO_RUN = 1
    GPU_TO_GPU = 2


@_report.public
def override(
    options: Mapping[str, object] | str | None = None, /, **keywords: object
) -> AbstractContextManager[None]:
    """Set global options within a `with` block, and then put back what they were.

    It takes what `kernpkg.init` does, less the options that are read at initialisation. Every
    thread sees the change.
    """
    return _options.Overriding(options, keywords)


version: Final = _core.__version__
"""The version of kernpkg, the same as `kernpkg.__version__`. Read-only."""

require_version: Annotated[
    str | None, Option("initialisation", "G", check=_options.check_version)
] = None
"""The version of kernpkg that the program needs, such as "0.1". Setting it raises if this one is
older, or has another major version. Cost: none.
"""

default_fp: Annotated[type[_core.float32] | type[_core.float64], Option("initialisation", "G")] = (
    _core.float32
)
"""What `float` means in annotations, in kernels and as a dtype, and the type of a float literal
that meets no other. `vec3`, `mat33` and the like stay float32. Random numbers and noise take and
give `float`, but keep their float32 values. It cannot change once a kernel, function, struct or
array has relied on it. Cost: float64 takes twice the memory and halves the lanes of a vector, and
most GPUs are far slower at it.
"""

default_ip: Annotated[type[_core.int32] | type[_core.int64], Option("initialisation", "G")] = (
    _core.int32
)
"""What `int` means in annotations, in kernels and as a dtype, the type of an integer literal that
meets no other, and what `tid()`, `len()` and `shape` give. A launch's axes keep their limit, and
the random functions use the low 32 bits of an `int`. `vec3i` and the like stay int32, and so must
the indices of an indexed array, a graph's condition, and what `utils` wants as int32. It cannot
change once a kernel, function, struct or array has relied on it. Cost: int64 takes twice the
memory, and on the CPU an index that is computed in it may be gathered, up to ten times slower.
"""

default_up: Final[type[_core.uint32] | type[_core.uint64]] = _core.uint32
"""The unsigned type as wide as `default_ip`. Read-only."""

arch: Annotated[Literal["cpu", "cuda"] | None, Option("initialisation", "G")] = None
"""The default device, where new arrays go. None takes CUDA if both its driver and NVRTC load, and
otherwise the CPU. It cannot change once the default device has been used. Cost: with None or
"cuda", starting the driver at the first use of a device.
"""

enable_fallback: Annotated[bool, Option("initialisation", "G")] = True
"""When `arch` is "cuda" and CUDA cannot be used, warn and take the CPU. With False, using the
default device raises and says what is missing. It cannot change once that device has been used.
Cost: none.
"""

enable_mempools_at_init: Annotated[bool, Option("initialisation", "G", only="cuda")] = True
"""Allocate CUDA arrays from a stream-ordered pool, on devices that have one. Once a CUDA device has
been used it cannot change, but `set_mempool_enabled` still can. Cost: a pool keeps some freed
memory from other libraries; without one, each allocation and free waits for the driver.
"""

mode: Annotated[
    Literal["release", "debug"],
    Option("compile", "GM", Alias("debug", {True: "debug", False: "release"})),
] = "release"
"""With "debug", a failed `assert` in a kernel raises and neither LLVM nor NVRTC optimises, whatever
`optimization_level` says; it implies `lineinfo`. With "release", asserts are skipped. Cost: with
"debug", kernels run several times slower.
"""

check_out_of_bound: Annotated[
    bool | Literal["warn"],
    Option(
        "compile",
        "GMK",
        Alias(
            "enforce_array_accesses_within_bounds", {True: True, False: "warn", "no_check": False}
        ),
    ),
] = True
"""Whether an array index out of range raises IndexError. With "warn" the access is skipped, a load
gives zero, and the launch logs a warning. With False nothing is checked, and a bad index can
corrupt memory or crash the process. Cost: little for indices that follow the thread's, and a
comparison for each other access.
"""

verify_fp: Annotated[bool, Option("compile", "GM")] = False
"""Raise FloatingPointError, with the line, when a kernel reads a NaN or an infinity from an array
or writes one to it, gradients included. Cost: a test on every access to a float array.
"""

fast_math: Annotated[bool, Option("compile", "GM", Alias("allow_fp_reordering"))] = False
"""Let LLVM reorder and approximate float `+`, `-`, `*` and `/`. NVRTC also approximates functions
such as `sin`, and rounds subnormal float32 to zero. The last digits of results may change, and NaN,
infinities and the sign of zero may not be kept. Cost: results that depend on the compiler.
"""

fuse_fp: Annotated[bool, Option("compile", "GM")] = True
"""Compute `a * b + c` with one rounding, on CUDA and on CPUs that have the instruction. With False
it rounds twice, as NumPy does. Cost: with False, two instructions in place of one.
"""

deterministic: Annotated[
    bool | int,
    Option(
        "compile",
        "GM",
        allowed=range(len(DeterministicMode)),
        names={mode.name.lower(): mode for mode in DeterministicMode},
    ),
] = DeterministicMode.NOT_GUARANTEED
"""A `DeterministicMode`. With RUN_TO_RUN or GPU_TO_GPU, atomic sums of floats are exact until the
launch ends and are then rounded once, so they repeat bit for bit with any threads, width or device.
A kernel that also reads or stores what it sums into is refused, unless each thread keeps to its own
element. The results of other atomics still depend on the order of the threads. Cost: slower sums,
and for each launch, scratch memory of tens of times the size of such an array.
"""

max_unroll: Annotated[int, Option("compile", "GM", allowed=_Count)] = 16
"""Unroll loops that have constant bounds and at most this many trips; 0 unrolls none. Cost: higher
values make longer code, which takes longer to compile.
"""

unrolling_limit: Annotated[int, Option("compile", "GM", allowed=_Count)] = 32
"""Warn of a loop with more trips than this that has to be unrolled, because it runs over a tuple or
`static()` uses its counter; 0 never warns. The code is the same. Cost: none.
"""

opt_level: Annotated[int, Option("compile", "GM", allowed=range(2))] = 1
"""With 0, float arithmetic that the source repeats is repeated in kernpkg's own IR, which
`print_ir` shows. LLVM or NVRTC may still share it; see `optimization_level`. Cost: with 0, longer
code, and last digits may change, as other products are fused.
"""

cfg_optimization: Annotated[bool, Option("compile", "GM")] = True
"""With False, each `if` statement stays a branch in kernpkg's own IR, even if it is cheap or its
condition is a constant other than `static()`. An arm that the source rules out is still not
compiled. Cost: with False, kernels with short branches run slower.
"""

optimization_level: Annotated[int | None, Option("compile", "GM", allowed=range(4))] = None
"""How hard LLVM or NVRTC works. In LLVM, 0 runs no passes, 1 combines instructions, 2 also hoists
work out of loops, 3 also unrolls them, and None runs a short list that compiles faster than 2. In
NVRTC, None and 3 optimise fully. Cost: higher levels take longer to compile, and 0 runs slower.
"""

cpu_simd_width: Annotated[
    int, Option("compile", "GMK", allowed=(0, 1, 2, 4, 8, 16, 32, 64), only="cpu")
] = 0
"""How many threads of a launch run together in the lanes of a vector. 0 chooses for the CPU and the
kernel, and 1 gives scalar code. A kernel whose threads wait for each other always gets 1. Cost: a
width other than the one chosen is usually slower.
"""

cpu_compiler_flags: Annotated[
    str | None, Option("compile", "GM", check=_core.check_cpu_flags, only="cpu")
] = None
"""The CPU to compile for, as `-march=NAME`, `-mcpu=NAME`, `-mFEATURE` and `-mno-FEATURE` with
spaces between. None is this machine's CPU and "" is the architecture's baseline. A launch raises if
the code needs a feature that this machine lacks. Cost: code for an older CPU has narrower vectors,
so it is slower.
"""

cpu_max_num_threads: Annotated[int, Option("launch", "G", allowed=_Count, only="cpu")] = 0
"""The most CPU threads that one launch uses; 0 is every core that the process may use. With 1, and
`cpu_simd_width` 1, the threads of a launch run in order. Cost: large launches slow down in
proportion.
"""

cuda_output: Annotated[Literal["ptx", "cubin"] | None, Option("compile", "GM", only="cuda")] = None
"""The form of CUDA code: PTX, which the driver finishes compiling, or a CUBIN for exactly the
device. None is PTX if the driver is at least as new as NVRTC. It is always PTX with `llvm_cuda`, or
when NVRTC cannot make a CUBIN for the device. Cost: PTX takes longer to load, and a CUBIN longer to
compile.
"""

ptx_target_arch: Annotated[
    int | None, Option("compile", "G", allowed=range(50, 1000), only="cuda")
] = 75
"""The architecture that PTX is made for, such as 75 for sm_75, unless the device is older. None is
the oldest that NVRTC knows. Devices that share a target share cache entries. Cost: an older target
cannot use newer instructions.
"""

cuda_arch_suffix: Annotated[Literal["a", "f"] | None, Option("compile", "G", only="cuda")] = None
"""Compile for one architecture ("a", as in sm_90a) or one family ("f", as in sm_100f), so that the
code may use its special instructions and runs nowhere else. "a" needs sm_90 and "f" needs sm_100.
For PTX, `ptx_target_arch` must reach the device's. Cost: a cache entry for each architecture or
family.
"""

llvm_cuda: Annotated[bool, Option("compile", "G", only="cuda")] = False
"""Make the PTX of kernels with LLVM's NVPTX target, which needs no NVRTC; sorts, scans and strided
copies still do. Maths such as `sin` then needs the toolkit's libdevice. `build_options` and
`cuda_arch_suffix` do not apply. Cost: the code lacks NVRTC's optimisations.
"""

build_options: Annotated[
    tuple[str, ...],
    Option("compile", "GM", Alias("cl_build_options", deprecated=True), only="cuda"),
] = ()
"""More flags for NVRTC, such as `("--extra-device-vectorization",)`; one string is split at its
spaces. A flag that NVRTC refuses raises when a kernel is compiled. Cost: that of the flags.
"""

default_grid_stride: Annotated[
    bool, Option("compile", "GMK", Alias("grid_stride"), only="cuda")
] = True
"""Give a CUDA kernel an outer loop, so that its grid may be smaller than the launch. With False
each CUDA thread runs one thread of the launch, and a launch that passes `max_blocks` raises. Cost:
a counter and a test in each thread.
"""

cuda_max_registers: Annotated[
    int | None, Option("compile", "GMK", Alias("gpu_max_reg"), allowed=range(1, 256), only="cuda")
] = None
"""The most registers that a CUDA thread may use; what does not fit goes to slower memory. One scope
cannot set both this and `launch_bounds`, and between scopes the narrower wins. Cost: too low a
limit slows the kernel.
"""

launch_bounds: Annotated[
    int | tuple[int, ...] | None,
    Option("compile", "GMK", allowed=range(1, 1025), lengths=range(1, 3), only="cuda"),
] = None
"""The most threads that a CUDA block will have, or a pair of that and the fewest blocks that should
fit on a multiprocessor. A launch that passes a larger `block_dim` raises. Cost: large bounds leave
each thread fewer registers.
"""

block_dim: Annotated[
    int, Option("launch", "GM", Alias("default_gpu_block_dim"), allowed=range(1, 1025), only="cuda")
] = 256
"""The threads in a CUDA block, when a launch does not say. It is lowered to the most that the
kernel can run with. Cost: a size that is not a multiple of 32 leaves part of a warp idle.
"""

max_blocks: Annotated[
    int, Option("launch", "G", Alias("saturating_grid_dim"), allowed=_Count, only="cuda")
] = 0
"""The most blocks in a CUDA grid, when a launch does not say; 0 sets no limit. Results are the
same. Kernels with `grid_stride=False` ignore it. Cost: too few blocks leave part of the GPU idle.
"""

verify_cuda: Annotated[bool, Option("launch", "G", only="cuda")] = False
"""Wait for each CUDA launch, copy and fill, so that a fault is raised by the call that caused it
and not by a later one. Capturing a CUDA graph then raises. Cost: the host and the GPU never work at
the same time.
"""

manage_array_events: Annotated[
    bool, Option("launch", "G", Alias("cl_exec_manage_array_events"), only="cuda")
] = False
"""Make each CUDA launch, copy and fill wait for the stream that last wrote to each of its arrays. A
write does not wait for earlier reads, and memory that kernpkg did not allocate is followed only
through one array object. Cost: an event for each launch, copy and fill.
"""

enable_graph_capture_module_load_by_default: Annotated[bool, Option("launch", "G", only="cuda")] = (
    True
)
"""With a driver older than CUDA 12.3, which cannot load a kernel during a capture, the default of
`force_module_load` in `capture_begin`. Cost: such a capture first compiles every module's kernels.
"""

check_dep_resolution: Annotated[bool, Option("launch", "G", only="cuda")] = True
"""Raise on waiting for an Event that was never recorded. With False, as in CUDA, such a wait does
nothing. Cost: none.
"""

strip_hash: Annotated[bool, Option("compile", "GM")] = False
"""Let `load_aot_module` match kernels by name and parameter types alone, so that it runs the stored
code even if the source or a constant has changed since. Cost: stale code goes unnoticed.
"""

cache_kernels: Annotated[bool, Option("compile", "G", Alias("offline_cache"))] = True
"""Keep compiled kernels on disk, so that the next process need not run LLVM or NVRTC. With False
the cache is neither read nor written. Cost: disk space, up to `kernel_cache_max_bytes`.
"""

kernel_cache_dir: Annotated[
    _Path | None, Option("compile", "G", Alias("offline_cache_file_path"))
] = None
"""The folder for compiled kernels. None is `$XDG_CACHE_HOME/kernpkg`, or else `~/.cache/kernpkg`.
Processes can share one, and it is safe to delete. Cost: a slow file system slows each kernel's
first launch.
"""

kernel_cache_max_bytes: Annotated[int, Option("compile", "G", allowed=range(2**63))] = 2**30
"""The size past which storing a kernel deletes those that were used longest ago; 0 sets no limit.
A large cache is measured only now and then, so it can be a few thousandths over. Other files in the
folder are left alone. Cost: a kernel that was deleted is compiled again.
"""

load_module_max_workers: Annotated[
    int | None, Option("compile", "G", Alias("num_compile_threads"), allowed=_Count)
] = None
"""The most kernels that `load_module` and `force_load` compile at once. None is one for each core,
and 0 compiles on the calling thread. Cost: memory for each compile.
"""

legacy_scalar_return_types: Annotated[bool, Option("launch", "G")] = False
"""In Python, components and built-ins give plain floats and ints, whatever their scalar type. Cost:
such a number no longer carries its type into the next call.
"""

log_level: Annotated[
    int,
    Option(
        "launch",
        "G",
        allowed=_Count,
        names={"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50},
    ),
] = 20
"""Messages below this level of Python's `logging` are dropped. The rest go to the logger "kernpkg",
or to standard error if logging has no handler. Cost: none.
"""

verbose: Annotated[bool, Option("launch", "G")] = False
"""Log each compile with the time of its steps, as `log_level` "debug" does. Overrides `quiet`.
Cost: none.
"""

quiet: Annotated[bool, Option("launch", "G")] = False
"""Log nothing but warnings and errors, as `log_level` "warning" does. Cost: none."""

verbose_warnings: Annotated[bool, Option("launch", "G")] = False
"""Begin each warning with the file and line of the call in your program that led to it. Cost: none.
"""

print_full_traceback: Annotated[bool, Option("launch", "G")] = False
"""Keep kernpkg's own Python frames in the tracebacks of its errors, as a bug report should. With
False, those of decorators, options, tapes, modules and `utils` end at your line. Cost: none.
"""

allow_terminal_colors: Annotated[
    bool,
    Option("launch", "G", default_text="True in a terminal, unless NO_COLOR is set"),
] = _report.is_terminal()
"""Colour the carets under a line at fault, the labels of warnings, and listings that are printed.
Files never get colours. Cost: `str()` of an error then has escape codes round its carets.
"""

skip_arg_checks: Annotated[
    bool, Option("launch", "GMK", default_text="False, or True under `python -O`")
] = sys.flags.optimize > 0
"""Let an array of another dtype pass for a parameter, if its dimensions and the size of its
elements are right; the kernel reinterprets its bits. The other checks keep the process safe, so
they stay, and so does this one while a tape is in use. Cost: such a mistake gives wrong numbers,
and launches are no faster.
"""

no_numpy: Annotated[bool, Option("launch", "GMK")] = False
"""Make a NumPy array among a launch's arguments a TypeError, to find the ones that keep a program
on the CPU. Cost: a second look at the arguments of each launch.
"""

return_dict: Annotated[bool, Option("launch", "GMK")] = False
"""Make `launch` return a dict, by parameter name, of the arguments whose arrays the kernel writes.
They are the objects that were passed. An adjoint launch still returns None. Cost: a dict for each
launch.
"""

enable_backward: Annotated[bool, Option("compile", "GMK")] = True
"""Whether a kernel has an adjoint, the derivative that a tape runs. With False no gradient flows
back through it, and a tape that needs one warns. Cost: none, as an adjoint is only compiled when it
is first run.
"""

autograd_overwrites: Annotated[Literal["save", "ignore"], Option("launch", "G")] = "save"
"""What a tape does about values that an adjoint needs and that are then overwritten. With "ignore"
it saves nothing and the backward pass reads memory as it then is, so gradients may be wrong. Cost:
with "save", memory and time in proportion to what is overwritten.
"""

verify_autograd_array_access: Annotated[bool, Option("launch", "G")] = False
"""Warn when an array that a launch on the open tape has read is overwritten, naming both. It shows
where a tape may have to save values. Cost: a search at each write while a tape is open.
"""

ad_stack_size: Annotated[int, Option("compile", "GM", allowed=range(4097))] = 0
"""How many states of a loop an adjoint keeps for each thread before it recomputes them; 0 chooses.
The gradient is the same. Cost: more states take more memory for each thread, and fewer take more
time.
"""

lineinfo: Annotated[bool, Option("compile", "GMK")] = False
"""Put line tables in a kernel's object, PTX or CUBIN, for debuggers and profilers. On the CPU, gdb
can then stop on a line of Python, and `perf` names the kernel. A kernel is compiled again when it
moves in its file. Cost: larger code that takes longer to compile, and a small file for `perf`.
"""

line_directives: Annotated[bool, Option("compile", "GMK")] = True
"""Whether line tables name lines of Python. With False, and for a function with no source file,
they name those of the text that `write_code` shows, as `kernel.ll` or `kernel.cu`. Cost: none.
"""

enforce_variable_access_ordered: Annotated[bool | Literal["no_check"], Option("launch", "GMK")] = (
    False
)
"""What to do when the threads of a launch are sure to race: two store different values to one
element, or one reads what another writes. False logs a warning, once for each line. True raises
before the launch runs, and "no_check" does not look. Races that depend on the contents of arrays
are not found. Cost: none where each thread keeps to its own elements; otherwise a search of a few
threads, for each new `dim`, shape or integer argument.
"""

print_launches: Annotated[bool, Option("launch", "G", Alias("verbose_kernel_launches"))] = False
"""Print the kernel, `dim`, arguments and device of each launch. Cost: the printing takes far longer
than a small launch.
"""

print_ir: Annotated[bool | _Path, Option("compile", "GMK")] = False
"""Show kernpkg's own IR (intermediate representation) after each pass of its compiler, even for a
cached kernel. True prints it, and a path writes it to that file. Cost: printing the IR of each
compile.
"""

write_code: Annotated[
    bool | _Path,
    Option("compile", "GMK", Alias("print_kernel_llvm_ir"), Alias("write_cl", deprecated=True)),
] = False
"""Show the LLVM IR or CUDA C that kernpkg generates, even for a cached kernel. True prints it, and
a path writes it to that file. Cost: printing the code of each compile.
"""

print_kernel_asm: Annotated[bool | _Path, Option("compile", "GMK")] = False
"""Show each kernel's assembly or PTX. True prints it, and a path writes it to that file. Cost: a
compile, even for a cached kernel.
"""

print_ir_dbg_info: Annotated[bool, Option("compile", "GMK")] = False
"""End each instruction that `print_ir` shows with the file, line and column that it came from. It
implies `print_ir`. Cost: that of `print_ir`.
"""

write_wrapper: Annotated[bool | _Path, Option("compile", "GMK")] = False
"""Show how a kernel is called, even a cached one: where each argument lies in memory, how the
kernel uses it, and what a launch checks. True prints it, and a path writes it to that file. Cost:
none.
"""

annotate_inames: Annotated[bool, Option("compile", "GMK")] = False
"""Add comments to the code that `write_code` shows, which name the values that are thread indices
and the counters of `for` loops. A loop that is unrolled has no counter. Cost: one more compile; the
machine code is the same.
"""

trace_assignments: Annotated[bool, Option("compile", "GMK")] = False
"""Print a line for each assignment that a kernel or its functions carry out, with the file, line,
thread and target. An adjoint prints only those of a `@func_grad`. Cost: a print for each
assignment, so keep launches small; every function is inlined.
"""

trace_assignment_values: Annotated[bool, Option("compile", "GMK")] = False
"""As `trace_assignments`, and each line ends with the value. A product that is printed is not fused
into a later sum, so the last digit of a result may change. Cost: that of `trace_assignments`.
"""

edit_code: Annotated[bool, Option("compile", "GMK", Alias("edit_cl", deprecated=True))] = False
"""Open each kernel's LLVM IR or CUDA C in `$EDITOR`, and run what is saved. Code that does not
compile raises. Nothing checks what edited code does, so it can crash the process, and derivatives
still follow the Python source. Cost: the cache is not used, so each process asks again.
"""

debug_dump_path: Annotated[_Path | None, Option("compile", "G")] = None
"""A folder in which each compile, even of a cached kernel, leaves a folder of all its stages:
kernpkg's IR after each pass, the LLVM IR or CUDA C, and the assembly or PTX. Cost: up to a second
compile, and some twenty files, for each kernel.
"""

compile_time_trace: Annotated[bool | _Path, Option("compile", "GMK")] = False
"""Write the time of each phase of each compile as a Chrome trace, which Perfetto can show. True
writes `kernpkg-compile-trace.json` in the working directory, and a path names another file. Cost: a
few writes to that file for each compile.
"""

kernel_profiler: Annotated[bool, Option("launch", "G")] = False
"""Time each launch, for the table and the Chrome trace of `kernpkg.profiler`. If the program does
not ask for them, the table is printed when it ends. Kernels in a CUDA graph are not timed. Cost: a
few microseconds for each launch, and on CUDA two events.
"""

install(__name__)
