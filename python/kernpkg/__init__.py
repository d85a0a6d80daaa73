"""Decorated Python functions, compiled into SIMD, multi-core kernels."""

# Editors read __init__.pyi, which `make stubs` makes from these imports and from _LAZY.

import importlib as _importlib
import typing as _typing
from builtins import float as float, int as int  # noqa: UP029

from kernpkg import _core, config as config, types as types
from kernpkg._ahead_of_time import (
    compile_aot_module as compile_aot_module,
    load_aot_module as load_aot_module,
)
from kernpkg._constants import (
    HALF_PI as HALF_PI,
    INF as INF,
    LN2 as LN2,
    LN10 as LN10,
    LOG2E as LOG2E,
    LOG10E as LOG10E,
    NAN as NAN,
    PHI as PHI,
    PI as PI,
    TAU as TAU,
    E as E,
    constant as constant,
    e as e,
    half_pi as half_pi,
    inf as inf,
    ln2 as ln2,
    ln10 as ln10,
    log2e as log2e,
    log10e as log10e,
    nan as nan,
    phi as phi,
    pi as pi,
    tau as tau,
)
from kernpkg._core import (
    ArgumentError as ArgumentError,
    BoundsError as BoundsError,
    CompileAttributeError as CompileAttributeError,
    CompileError as CompileError,
    CompileIndexError as CompileIndexError,
    CompileNameError as CompileNameError,
    CompileTypeError as CompileTypeError,
    CompileValueError as CompileValueError,
    Device as Device,
    DeviceError as DeviceError,
    DivisionError as DivisionError,
    Error as Error,
    Event as Event,
    ExecutionError as ExecutionError,
    Float as Float,
    Function as Function,
    Graph as Graph,
    Int as Int,
    InternalError as InternalError,
    InvalidValueError as InvalidValueError,
    Kernel as Kernel,
    KernelAssertionError as KernelAssertionError,
    Launch as Launch,
    MemberError as MemberError,
    Module as Module,
    NotFiniteError as NotFiniteError,
    OptionError as OptionError,
    OutOfMemoryError as OutOfMemoryError,
    RangeError as RangeError,
    Scalar as Scalar,
    ScopedDevice as ScopedDevice,
    ScopedStream as ScopedStream,
    Stream as Stream,
    SubscriptError as SubscriptError,
    UnsupportedError as UnsupportedError,
    __version__ as __version__,
    array as array,
    array1d as array1d,
    array2d as array2d,
    array3d as array3d,
    array4d as array4d,
    bfloat16 as bfloat16,
    bool as bool,
    capture_launch as capture_launch,
    clone as clone,
    copy as copy,
    empty as empty,
    empty_like as empty_like,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    from_dlpack as from_dlpack,
    from_numpy as from_numpy,
    from_ptr as from_ptr,
    full as full,
    full_like as full_like,
    func as func,
    func_grad as func_grad,
    func_replay as func_replay,
    get_cuda_device as get_cuda_device,
    get_cuda_device_count as get_cuda_device_count,
    get_cuda_devices as get_cuda_devices,
    get_cuda_driver_version as get_cuda_driver_version,
    get_cuda_supported_archs as get_cuda_supported_archs,
    get_cuda_toolkit_version as get_cuda_toolkit_version,
    get_device as get_device,
    get_devices as get_devices,
    get_event_elapsed_time as get_event_elapsed_time,
    get_mempool_release_threshold as get_mempool_release_threshold,
    get_mempool_used_mem_current as get_mempool_used_mem_current,
    get_mempool_used_mem_high as get_mempool_used_mem_high,
    get_module as get_module,
    get_module_options as get_module_options,
    get_preferred_device as get_preferred_device,
    get_stream as get_stream,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    is_cpu_available as is_cpu_available,
    is_cuda_available as is_cuda_available,
    is_device_available as is_device_available,
    is_mempool_access_enabled as is_mempool_access_enabled,
    is_mempool_access_supported as is_mempool_access_supported,
    is_mempool_enabled as is_mempool_enabled,
    is_mempool_supported as is_mempool_supported,
    is_peer_access_enabled as is_peer_access_enabled,
    is_peer_access_supported as is_peer_access_supported,
    kernel as kernel,
    launch as launch,
    map as map,
    ones as ones,
    ones_like as ones_like,
    record_event as record_event,
    ref as ref,
    set_device as set_device,
    set_mempool_access_enabled as set_mempool_access_enabled,
    set_mempool_enabled as set_mempool_enabled,
    set_mempool_release_threshold as set_mempool_release_threshold,
    set_module_options as set_module_options,
    set_peer_access_enabled as set_peer_access_enabled,
    set_stream as set_stream,
    synchronize as synchronize,
    synchronize_device as synchronize_device,
    synchronize_event as synchronize_event,
    synchronize_stream as synchronize_stream,
    to_dlpack as to_dlpack,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    wait_event as wait_event,
    wait_stream as wait_stream,
    zeros as zeros,
    zeros_like as zeros_like,
)
from kernpkg._dtypes import (
    dtype_from_numpy as dtype_from_numpy,
    dtype_to_numpy as dtype_to_numpy,
    fixedarray as fixedarray,
)
from kernpkg._generics import overload as overload
from kernpkg._named_types import (
    mat22 as mat22,
    mat22d as mat22d,
    mat22f as mat22f,
    mat22h as mat22h,
    mat33 as mat33,
    mat33d as mat33d,
    mat33f as mat33f,
    mat33h as mat33h,
    mat44 as mat44,
    mat44d as mat44d,
    mat44f as mat44f,
    mat44h as mat44h,
    quat as quat,
    quatd as quatd,
    quatf as quatf,
    quath as quath,
    spatial_matrix as spatial_matrix,
    spatial_matrixd as spatial_matrixd,
    spatial_matrixf as spatial_matrixf,
    spatial_matrixh as spatial_matrixh,
    spatial_vector as spatial_vector,
    spatial_vectord as spatial_vectord,
    spatial_vectorf as spatial_vectorf,
    spatial_vectorh as spatial_vectorh,
    transform as transform,
    transformd as transformd,
    transformf as transformf,
    transformh as transformh,
    vec2 as vec2,
    vec2b as vec2b,
    vec2d as vec2d,
    vec2f as vec2f,
    vec2h as vec2h,
    vec2i as vec2i,
    vec2l as vec2l,
    vec2s as vec2s,
    vec2ub as vec2ub,
    vec2ui as vec2ui,
    vec2ul as vec2ul,
    vec2us as vec2us,
    vec3 as vec3,
    vec3b as vec3b,
    vec3d as vec3d,
    vec3f as vec3f,
    vec3h as vec3h,
    vec3i as vec3i,
    vec3l as vec3l,
    vec3s as vec3s,
    vec3ub as vec3ub,
    vec3ui as vec3ui,
    vec3ul as vec3ul,
    vec3us as vec3us,
    vec4 as vec4,
    vec4b as vec4b,
    vec4d as vec4d,
    vec4f as vec4f,
    vec4h as vec4h,
    vec4i as vec4i,
    vec4l as vec4l,
    vec4s as vec4s,
    vec4ub as vec4ub,
    vec4ui as vec4ui,
    vec4ul as vec4ul,
    vec4us as vec4us,
)
from kernpkg._options import init as init
from kernpkg._source import exec_source as exec_source
from kernpkg._struct import struct as struct
from kernpkg._switches import (
    ScopedMempool as ScopedMempool,
    ScopedMempoolAccess as ScopedMempoolAccess,
    ScopedPeerAccess as ScopedPeerAccess,
)
from kernpkg.lib._index import MODULES as _LIBRARY

# sin, tid and the rest come from the compiler's table. They hide Python's abs, min and print here.
globals().update(_core.builtin_functions)
# A kernel cannot tell these from those in `types`, so in Python they are the same too.
vector, matrix = types.vector, types.matrix
quaternion, transformation = types.quaternion, types.transformation

# Names that are imported on first use, and the module that defines each.
_LAZY = _LIBRARY | {
    name: f"kernpkg.{module}"
    for module, names in {
        "_diagnostics": """Logger ScopedLogLevel ScopedLogger get_logger set_logger
            is_conditional_graph_supported is_cubql_available print_diagnostics""",
        "_explain": "Explanation",
        "_fabric": "fabricarray fabricarrayarray indexedfabricarray indexedfabricarrayarray",
        "_geometry._bvh": "Bvh",
        "_geometry._hash_grid": "HashGrid",
        "_geometry._marching_cubes": "MarchingCubes",
        "_geometry._mesh": "Mesh",
        "_graph": "CaptureMode ScopedCapture capture_begin capture_end capture_if capture_while",
        "_indirect": "indexedarray indexedarray1d indexedarray2d indexedarray3d indexedarray4d",
        "_jax.convert": "from_jax to_jax dtype_from_jax dtype_to_jax device_from_jax device_to_jax",
        "_jax.interface": """jax_kernel jax_callable JaxCallableGraphMode JaxModulePreloadMode
            clear_jax_callable_graph_cache""",
        "_modules": "clear_kernel_cache clear_lto_cache force_load load_module",
        "_tape": "Tape",
        "_timing": """ScopedTimer TimingResult timing_begin timing_end timing_print TIMING_ALL
            TIMING_GRAPH TIMING_KERNEL TIMING_KERNEL_BUILTIN TIMING_MEMCPY TIMING_MEMSET""",
        "_torch.conversions": """from_torch to_torch dtype_from_torch dtype_to_torch
            device_from_torch device_to_torch stream_from_torch stream_to_torch""",
        "_torch.interface": "torch_kernel",
        "_transforms": "transform_expand",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY:
        value = getattr(_importlib.import_module(_LAZY[name]), name)
    elif name in ("autograd", "jax_experimental", "optim", "profiler", "utils"):
        value = _importlib.import_module(f"kernpkg.{name}")
    elif name.startswith(("vec", "mat", "quat[", "transform[")) and (
        value := _importlib.import_module("kernpkg._pickling.values").tensor_class_named(name)
    ):
        return value  # pickle finds a class by its name
    elif name in ("HashGridQueryH", "HashGridQueryD"):  # Warp's old names, which dir() leaves out
        return __getattr__("HashGridQuery")
    elif name[:1] == "_" or not (value := _importlib.import_module("kernpkg._later").find(name)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


DeviceLike = Device | str | None
DeterministicMode = config.DeterministicMode

# For `config.log_level`; the same numbers as in `logging`.
LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR = 10, 20, 30, 40

# Warp's names for the same causes.
WarpCodegenError = CompileError
WarpCodegenAttributeError = CompileAttributeError
WarpCodegenIndexError = BoundsError
WarpCodegenKeyError = CompileNameError
WarpCodegenTypeError = CompileTypeError
WarpCodegenValueError = InvalidValueError
