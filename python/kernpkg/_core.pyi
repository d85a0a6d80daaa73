import builtins
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from types import EllipsisType, ModuleType
from typing import (
    Any,
    Generic,
    Literal,
    Self,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    Unpack,
    final,
    overload,
)

import numpy as np
from numpy.typing import NDArray
from typing_extensions import ParamSpec, TypeVar

from kernpkg._explain import Explanation
from kernpkg.config import _KernelOptions

__version__: str

class Error(Exception):
    """The base of kernpkg's exceptions.

    `filename` and `lineno` give the kernel line at fault, or are None.
    """

    filename: str | None
    lineno: int | None

class CompileError(Error, RuntimeError):
    """A kernel or function cannot be compiled."""

class CompileTypeError(CompileError, TypeError):
    """A kernel uses a value of the wrong type."""

class CompileNameError(CompileError, KeyError):
    """A kernel uses an undefined name."""

class CompileAttributeError(CompileError, AttributeError):
    """A kernel uses an attribute that does not exist."""

class BoundsError(Error, IndexError):
    """An index is out of range."""

class DivisionError(Error, ZeroDivisionError):
    """An integer was divided by zero."""

class NotFiniteError(Error, FloatingPointError):
    """`verify_fp` found a NaN or an infinity."""

class KernelAssertionError(Error, AssertionError):
    """An `assert` failed in debug mode."""

class ArgumentError(Error, RuntimeError, TypeError):
    """An argument is missing, extra or of the wrong type."""

class RangeError(Error, RuntimeError, OverflowError):
    """A number does not fit its type."""

class InvalidValueError(Error, RuntimeError, ValueError):
    """A value has the right type but is not allowed."""

class DeviceError(Error, RuntimeError, ValueError):
    """A device is unknown or not available."""

class OptionError(Error, AttributeError, ValueError):
    """No option of this name can be set here."""

class ExecutionError(Error, RuntimeError):
    """An operation could not be carried out."""

class MemberError(Error, AttributeError, RuntimeError):
    """A struct or a vector has no member of this name."""

class SubscriptError(Error, KeyError, TypeError):
    """An index is of the wrong kind."""

class CompileValueError(CompileError, InvalidValueError):
    """A kernel uses a constant that is not allowed there."""

class CompileIndexError(CompileError, BoundsError):
    """A kernel uses a constant index that is out of range."""

class UnsupportedError(Error, NotImplementedError):
    """kernpkg does not have this feature yet."""

class OutOfMemoryError(Error, MemoryError):
    """Memory could not be allocated."""

class InternalError(Error, RuntimeError):
    """A bug in kernpkg; please report it."""

def options_changed(
    log_level: int,
    returns_plain_scalars: builtins.bool,
    has_wide_floats: builtins.bool,
    has_wide_integers: builtins.bool,
    cache_bytes: int,
    /,
) -> None:
    """Mark settings stale, and take those that hold for the whole process."""

def has_used_default_types() -> builtins.bool:
    """Whether `float`, `int` or a literal has been given a type yet."""

def _describe_cpu() -> tuple[str, str, str, int, int]: ...
def _is_cache_entry(path: str, /) -> builtins.bool: ...
def _cuda_obstacle() -> str | None: ...
def check_cpu_flags(flags: str, /) -> None:
    """Raise unless the text names a CPU."""

_Number: TypeAlias = SupportsFloat | SupportsIndex

class Operand:
    """The base of scalars, vectors, matrices, quaternions and transforms."""

class ScalarBase(Operand):
    """The base of the scalar types."""
    def __new__(cls, value: _Number = 0) -> Self: ...
    @property
    def value(self) -> Any:
        """The number as a plain bool, int or float."""
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __round__(self, ndigits: int | None = None, /) -> Any: ...
    def __abs__(self) -> Self: ...
    def __neg__(self) -> Self: ...
    def __pos__(self) -> Self: ...
    def __add__(self, other: _Number, /) -> Self: ...
    def __radd__(self, other: _Number, /) -> Self: ...
    def __sub__(self, other: _Number, /) -> Self: ...
    def __rsub__(self, other: _Number, /) -> Self: ...
    def __mul__(self, other: _Number, /) -> Self: ...
    def __rmul__(self, other: _Number, /) -> Self: ...
    def __truediv__(self, other: _Number, /) -> Self: ...
    def __rtruediv__(self, other: _Number, /) -> Self: ...
    def __floordiv__(self, other: _Number, /) -> Self: ...
    def __rfloordiv__(self, other: _Number, /) -> Self: ...
    def __mod__(self, other: _Number, /) -> Self: ...
    def __rmod__(self, other: _Number, /) -> Self: ...
    def __pow__(self, other: _Number, /) -> Self: ...
    def __rpow__(self, other: _Number, /) -> Self: ...
    def __lt__(self, other: _Number, /) -> builtins.bool: ...
    def __le__(self, other: _Number, /) -> builtins.bool: ...
    def __gt__(self, other: _Number, /) -> builtins.bool: ...
    def __ge__(self, other: _Number, /) -> builtins.bool: ...

class _Integer(ScalarBase):
    def __index__(self) -> int: ...
    def __invert__(self) -> Self: ...
    def __and__(self, other: _Number, /) -> Self: ...
    def __rand__(self, other: _Number, /) -> Self: ...
    def __or__(self, other: _Number, /) -> Self: ...
    def __ror__(self, other: _Number, /) -> Self: ...
    def __xor__(self, other: _Number, /) -> Self: ...
    def __rxor__(self, other: _Number, /) -> Self: ...
    def __lshift__(self, other: _Number, /) -> Self: ...
    def __rlshift__(self, other: _Number, /) -> Self: ...
    def __rshift__(self, other: _Number, /) -> Self: ...
    def __rrshift__(self, other: _Number, /) -> Self: ...

class bool(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class int8(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class int16(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class int32(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class int64(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class uint8(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class uint16(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class uint32(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class uint64(_Integer):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class float32(ScalarBase):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class float64(ScalarBase):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class float16(ScalarBase):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class bfloat16(ScalarBase):
    """A dtype and an annotation. Calling it casts a number as a kernel would."""

class Tensor(Operand):
    """The base of vectors, matrices, quaternions and transforms."""

    dtype: type[ScalarBase]
    _length_: int
    _shape_: tuple[int, ...]
    def __init__(self, *components: Any) -> None: ...
    @classmethod
    def from_ptr(cls, ptr: int, /) -> Self:
        """A copy of the value at an address in the host's memory."""
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __neg__(self) -> Self: ...
    def __pos__(self) -> Self: ...
    def __invert__(self) -> Self: ...
    def __add__(self, other: Tensor | _Number, /) -> Any: ...
    def __radd__(self, other: Tensor | _Number, /) -> Any: ...
    def __sub__(self, other: Tensor | _Number, /) -> Any: ...
    def __rsub__(self, other: Tensor | _Number, /) -> Any: ...
    def __mul__(self, other: Tensor | _Number, /) -> Any: ...
    def __rmul__(self, other: Tensor | _Number, /) -> Any: ...
    def __matmul__(self, other: Tensor | _Number, /) -> Any: ...
    def __rmatmul__(self, other: Tensor | _Number, /) -> Any: ...
    def __truediv__(self, other: Tensor | _Number, /) -> Any: ...
    def __rtruediv__(self, other: Tensor | _Number, /) -> Any: ...
    def __mod__(self, other: Tensor | _Number, /) -> Any: ...
    def __rmod__(self, other: Tensor | _Number, /) -> Any: ...
    def __and__(self, other: Tensor | _Number, /) -> Any: ...
    def __rand__(self, other: Tensor | _Number, /) -> Any: ...
    def __or__(self, other: Tensor | _Number, /) -> Any: ...
    def __ror__(self, other: Tensor | _Number, /) -> Any: ...
    def __xor__(self, other: Tensor | _Number, /) -> Any: ...
    def __rxor__(self, other: Tensor | _Number, /) -> Any: ...
    def __lshift__(self, other: Tensor | _Number, /) -> Any: ...
    def __rlshift__(self, other: Tensor | _Number, /) -> Any: ...
    def __rshift__(self, other: Tensor | _Number, /) -> Any: ...
    def __rrshift__(self, other: Tensor | _Number, /) -> Any: ...

class Vector(Tensor):
    """A vector, made from nothing (zeros), one number for all components, or numbers and
    sequences that give each.
    """

    x: Any
    """Component 0."""
    y: Any
    """Component 1."""
    z: Any
    """Component 2."""
    w: Any
    """Component 3."""

class Quaternion(Tensor):
    """A quaternion (x, y, z, w), where w is the real part. Zeros by default."""

    x: Any
    """Component 0."""
    y: Any
    """Component 1."""
    z: Any
    """Component 2."""
    w: Any
    """Component 3."""

class Matrix(Tensor):
    """A matrix, made from nothing (zeros), one number for all components, its rows, or its
    components row after row.
    """
    def get_row(self, r: SupportsIndex, /) -> Vector:
        """m[r]"""
    def get_col(self, c: SupportsIndex, /) -> Vector:
        """m[:, c]"""
    def set_row(self, r: SupportsIndex, v: Any, /) -> None:
        """m[r] = v"""
    def set_col(self, c: SupportsIndex, v: Any, /) -> None:
        """m[:, c] = v"""

class Transformation(Tensor):
    """A translation `p` and a rotation `q`. The identity by default."""

    p: Vector
    """The translation."""
    q: Quaternion
    """The rotation."""
    def __init__(self, *components: Any, p: Any = ..., q: Any = ...) -> None: ...

# In Python these make a type. In a kernel they make a value, and take its components too.
def vector(*args: Any, length: Any = ..., dtype: Any = ...) -> Any:
    """The type of vectors of that length and scalar type."""

def matrix(*args: Any, shape: Sequence[Any] = ..., dtype: Any = ...) -> Any:
    """The type of matrices of that shape and scalar type."""

def quaternion(*args: Any, dtype: Any = ..., **parts: Any) -> Any:
    """The type of quaternions of that scalar type."""

def transformation(*args: Any, dtype: Any = ..., p: Any = ..., q: Any = ...) -> Any:
    """The type of transforms of that scalar type."""

Scalar: Any
Float: Any
Int: Any
ref: Any

class StructBase:
    """What holds the members of a struct."""
    def __init__(self, *members: Any, **named: Any) -> None: ...
    def __copy__(self) -> Self: ...
    def numpy_value(self) -> tuple[Any, ...]:
        """The members as a tuple, to store in an ndarray of numpy_dtype()."""

def define_struct(
    cls: type, name: str, members: tuple[tuple[str, Any], ...], module: str | Module | None, /
) -> tuple[int, Module]:
    """Gives a class its name, its (name, annotation) pairs and its `module` argument. Returns a
    number that identical definitions share, and the Module.
    """

def _annotate_indirect(kind: int, dtype: Any, ndim: Any, /) -> Any: ...
def _make_indirect(annotation: Any, members: tuple[Any, ...], /) -> Any: ...
def _annotation_of(instance: object, /) -> Any: ...
def _addresses_of(a: array[Any], /) -> tuple[int, int]: ...
def _arrays_in(a: array[Any], /) -> list[array[Any]]: ...
def _repeated(one: array[Any], shape: tuple[int, ...], /) -> array[Any, Any]: ...
def _adopt(data: object, dtype: Any, what: str, /) -> array[Any, Any]: ...
def _meet_torch(
    tensor: type,
    descriptor: type,
    scalars: dict[Any, Any],
    is_grad_enabled: Any,
    increment_version: Any,
    /,
) -> None: ...
def _torch_counter(a: array[Any], spare: Any, /) -> Any: ...

@final
class _Lease: ...

@final
class Graph:
    """Captured work, for capture_launch(). It keeps alive all that it uses."""
    @property
    def device(self) -> Device:
        """Where it was captured, and runs."""

def capture_launch(graph: Graph, stream: Stream | None = None) -> None:
    """Run a graph; on CUDA, queue it on `stream` or the device's current one.

    During a capture, it becomes a part of that graph.
    """

def _scratch(
    maker: Callable[..., array[Any]], /, *arguments: Any, **keywords: Any
) -> array[Any]: ...
def _begin_capture(
    device: Any, stream: Stream | None, external: builtins.bool, mode: int, loads: builtins.bool, /
) -> None: ...
def _end_capture(device: Any, stream: Stream | None, /) -> Graph: ...
def _capture_conditional(
    condition: array[Any], stream: Stream | None, first: Any, second: Any, loops: builtins.bool, /
) -> builtins.bool: ...
def describe_type(t: object, /) -> tuple[str, str, Any] | None:
    """A type's kind, name and usual spelling; None for what is no type."""

def numpy_dtype_of(t: object, /) -> np.dtype[Any]:
    """NumPy's dtype for a scalar, component or struct."""

@final
class Device:
    """A place where arrays live and kernels run. get_device() returns one."""
    @property
    def alias(self) -> str:
        """The name that selects the device."""
    @property
    def is_cpu(self) -> builtins.bool:
        """Whether this is the CPU."""
    @property
    def is_cuda(self) -> builtins.bool:
        """Whether this is a CUDA GPU."""
    @property
    def ordinal(self) -> int:
        """The N of 'cuda:N'; -1 for the CPU."""
    @property
    def name(self) -> str:
        """The product's name, or "CPU"."""
    @property
    def arch(self) -> int:
        """The compute capability, such as 86; 0 for the CPU."""
    @property
    def sm_count(self) -> int:
        """The number of multiprocessors; 0 for the CPU."""
    @property
    def uuid(self) -> str | None:
        """The GPU's identifier, as nvidia-smi shows it, or None."""
    @property
    def pci_bus_id(self) -> str | None:
        """The GPU's domain, bus and slot, or None."""
    @property
    def total_memory(self) -> int:
        """The size of its memory, in bytes."""
    @property
    def free_memory(self) -> int:
        """The bytes that no process or pool holds."""
    @property
    def is_mempool_supported(self) -> builtins.bool:
        """Whether it can allocate in the order of a stream."""
    @property
    def is_mempool_enabled(self) -> builtins.bool:
        """Whether new arrays come from its stream-ordered pool."""
    @property
    def context(self) -> int | None:
        """The handle of its primary context; None for the CPU."""
    @property
    def has_stream(self) -> builtins.bool:
        """Whether it has a `stream`: any GPU has."""
    @property
    def is_capturing(self) -> builtins.bool:
        """Whether a graph is being captured on it; on the CPU, by this thread."""
    @property
    def is_primary(self) -> builtins.bool:
        """Whether its context is the primary one: any GPU's is."""
    @property
    def is_uva(self) -> builtins.bool:
        """Whether it shares one address space with the host."""
    def can_access(self, other: _DeviceLike) -> builtins.bool:
        """Whether this device can reach the memory of arrays that are now made on `other`."""
    @property
    def has_context(self) -> builtins.bool:
        """Whether kernpkg has needed that context yet."""
    stream: Stream
    """The Stream that takes its work when no other is named."""
    def set_stream(self, stream: Stream, sync: _Flag = True) -> None:
        """Make `stream` current. With `sync`, it first waits for the one that it replaces."""
    def get_cuda_output_format(self, preferred_cuda_output: _Output = None) -> _Output:
        """Whether code for this device is built as "ptx" or "cubin"; None for the CPU.

        A preference stands for a module's `cuda_output`, and comes before the global one.
        """
    def get_cuda_compile_arch(self, preferred_cuda_output: _Output = None) -> int | None:
        """The architecture that code for this device is built for, such as 75; None for the CPU."""

_DeviceLike: TypeAlias = Device | str | None
_Output: TypeAlias = Literal["ptx", "cubin"] | None

@final
class ScopedDevice:
    """Do as set_device() within a `with` block. None changes nothing."""
    def __new__(cls, device: _DeviceLike) -> Self: ...
    @property
    def device(self) -> Device | None:
        """The Device, or None."""
    def __enter__(self) -> Device: ...
    def __exit__(self, *exception: object) -> None: ...

def get_device(ident: _DeviceLike = None) -> Device:
    """The Device of that name, or the default one."""

def set_device(ident: _DeviceLike) -> None:
    """Choose the device for new arrays and for launches, in every thread."""

def get_devices() -> list[Device]:
    """A list of the CPU and then every CUDA device."""

def is_cpu_available() -> builtins.bool:
    """Whether kernels can run on the CPU, which they always can."""

def is_cuda_available() -> builtins.bool:
    """Whether there is a CUDA device, and NVRTC to compile kernels for it."""

def synchronize() -> None:
    """Wait for every device, and raise the first fault of their kernels.

    A CPU launch has finished when it returns.
    """

def synchronize_device(device: _DeviceLike = None) -> None:
    """Wait for one device, as synchronize() does for all.

    With none named or set, it waits for all.
    """

def is_device_available(device: _DeviceLike) -> builtins.bool:
    """Whether get_device() would find this device."""

def get_preferred_device() -> Device:
    """'cuda:0' if is_cuda_available(), or else the CPU."""

def get_cuda_device(ordinal: int | None = None) -> Device:
    """The Device 'cuda:N', or else 'cuda'."""

def get_cuda_devices() -> list[Device]:
    """A list of the CUDA devices; empty without a driver."""

def get_cuda_device_count() -> int:
    """The number of CUDA devices; 0 without a driver."""

def get_cuda_driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, as (major, minor), or None."""

def get_cuda_toolkit_version() -> tuple[int, int] | None:
    """NVRTC's version, as (major, minor), or None."""

def get_cuda_supported_archs() -> list[int]:
    """The architectures that NVRTC compiles for; empty without it."""

def is_mempool_supported(device: _DeviceLike) -> builtins.bool:
    """Whether the device can allocate in the order of a stream."""

def is_mempool_enabled(device: _DeviceLike) -> builtins.bool:
    """Whether new arrays come from the device's pool."""

def set_mempool_enabled(device: _DeviceLike, enable: _Flag) -> None:
    """Choose whether later arrays come from the device's pool."""

def set_mempool_release_threshold(device: _DeviceLike, threshold: float) -> None:
    """Set how much memory the pool keeps at a synchronisation: a number of bytes, or from 0 to 1
    a fraction of the device's memory.
    """

def get_mempool_release_threshold(device: _DeviceLike = None) -> int:
    """How many bytes the pool keeps at a synchronisation."""

def get_mempool_used_mem_current(device: _DeviceLike = None) -> int:
    """The pool's bytes that are in use."""

def get_mempool_used_mem_high(device: _DeviceLike = None) -> int:
    """The most bytes of the pool that were ever in use at once."""

def is_peer_access_supported(target_device: _DeviceLike, peer_device: _DeviceLike) -> builtins.bool:
    """Whether the peer could reach the target's unpooled memory directly."""

def is_peer_access_enabled(target_device: _DeviceLike, peer_device: _DeviceLike) -> builtins.bool:
    """Whether the peer reaches the target's unpooled memory directly."""

def set_peer_access_enabled(
    target_device: _DeviceLike, peer_device: _DeviceLike, enable: _Flag
) -> None:
    """Let the peer reach the target's unpooled memory, which speeds up copies."""

def is_mempool_access_supported(
    target_device: _DeviceLike, peer_device: _DeviceLike
) -> builtins.bool:
    """Whether the peer could reach the target's pool directly."""

def is_mempool_access_enabled(
    target_device: _DeviceLike, peer_device: _DeviceLike
) -> builtins.bool:
    """Whether the peer reaches the target's pool directly."""

def set_mempool_access_enabled(
    target_device: _DeviceLike, peer_device: _DeviceLike, enable: _Flag
) -> None:
    """Let the peer reach the target's pool, which speeds up copies."""

@final
class Event:
    """A mark that a stream records, and that the host or any stream can wait for.

    `cuda_event` is the handle of another library's event, which the caller keeps alive.
    """
    def __new__(
        cls,
        device: _DeviceLike = None,
        cuda_event: int | None = None,
        enable_timing: _Flag = False,
        interprocess: _Flag = False,
    ) -> Self: ...
    @property
    def device(self) -> Device:
        """The Device whose streams can record it."""
    @property
    def cuda_event(self) -> int:
        """The driver's handle, for other libraries."""
    @property
    def is_complete(self) -> builtins.bool:
        """Whether the work before its last record has finished. Does not wait."""

@final
class Stream:
    """A queue of launches and copies, which a CUDA device carries out in order.

    Work on a stream of negative `priority` goes first. `cuda_stream` is the handle of another
    library's stream, which the caller keeps alive; None or 0 is the legacy default stream.
    """
    def __new__(
        cls, device: _DeviceLike = None, priority: int = 0, cuda_stream: int | None = ...
    ) -> Self: ...
    @property
    def device(self) -> Device:
        """The Device that does its work."""
    @property
    def cuda_stream(self) -> int:
        """The driver's handle, for other libraries."""
    @property
    def priority(self) -> int:
        """-1 if its work goes first, and otherwise 0."""
    @property
    def is_complete(self) -> builtins.bool:
        """Whether all its work has finished. Does not wait."""
    @property
    def is_capturing(self) -> builtins.bool:
        """Whether its work now goes into a graph."""
    def record_event(self, event: Event | None = None, external: _Flag = False) -> Event:
        """Mark the work queued so far with `event`, or with a new Event, and return it."""
    def wait_event(self, event: Event, external: _Flag = False) -> None:
        """Make later work wait for an event of any device. The host does not wait."""
    def wait_stream(
        self, other_stream: Stream, event: Event | None = None, external: _Flag = False
    ) -> None:
        """Make later work wait for what the other stream has been given so far."""

@final
class ScopedStream:
    """Make `stream` and its device current within a `with` block. None changes nothing.

    With `sync_enter` it first waits for the stream that it replaces, and with `sync_exit`
    that one afterwards waits for it. The host waits for neither.
    """
    def __new__(
        cls, stream: Stream | None, sync_enter: _Flag = True, sync_exit: _Flag = False
    ) -> Self: ...
    @property
    def stream(self) -> Stream | None:
        """The Stream, or None."""
    def __enter__(self) -> Stream | None: ...
    def __exit__(self, *exception: object) -> None: ...

def get_stream(device: _DeviceLike = None) -> Stream:
    """The current Stream of a CUDA device."""

def set_stream(stream: Stream, device: _DeviceLike = None, sync: _Flag = False) -> None:
    """Make `stream` current on its device, in every thread.

    With `sync`, it first waits for the one that it replaces.
    """

def record_event(event: Event | None = None, external: _Flag = False) -> Event:
    """Stream.record_event, on the default device's current stream."""

def wait_event(event: Event, external: _Flag = False) -> None:
    """Stream.wait_event, on the default device's current stream."""

def wait_stream(other_stream: Stream, event: Event | None = None, external: _Flag = False) -> None:
    """Stream.wait_stream, on the default device's current stream."""

def synchronize_stream(stream_or_device: Stream | _DeviceLike = None) -> None:
    """Wait for a stream, or a device's current one, and raise the first fault of its kernels."""

def synchronize_event(event: Event) -> None:
    """Wait for the work before an event, and raise the first fault of its kernels."""

def get_event_elapsed_time(
    start_event: Event, end_event: Event, synchronize: _Flag = True
) -> float:
    """The milliseconds between two events that were made with `enable_timing`.

    Without `synchronize`, both must already be complete.
    """

_Element = TypeVar("_Element")
_Rank = TypeVar("_Rank", covariant=True, default=int)
_Slices: TypeAlias = slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
_Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
_Flag: TypeAlias = builtins.bool | None

@final
class array(Generic[_Element, _Rank]):
    """Typed memory of one to four dimensions.

    With `data`, a sequence or buffer is converted to `dtype` and copied; `copy=False` shares
    a buffer's memory instead. With `ptr` and `shape`, the array lies over memory that the
    caller keeps alive, or that `deleter(ptr, capacity)` frees. With `shape` alone, it is
    allocated and left unset. With only `dtype` and `ndim`, the result is an annotation for a
    kernel's parameter, the same as `array[dtype]`.
    """
    def __new__(
        cls,
        data: object = None,
        dtype: object = None,
        shape: _Axes = None,
        strides: _Axes = None,
        ptr: int | None = None,
        capacity: int | None = None,
        device: _DeviceLike = None,
        pinned: _Flag = False,
        copy: _Flag = True,
        deleter: Callable[[int, int], object] | None = None,
        ndim: int | None = None,
        grad: array[Any] | None = None,
        requires_grad: _Flag = False,
        retain_grad: _Flag = False,
    ) -> array[Any, Any]: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in bytes."""
    @property
    def ndim(self) -> int:
        """The number of axes, from 1 to 4."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def deleter(self) -> Callable[[builtins.int, builtins.int], object] | None:
        """What array() was given to free the memory with, or None."""
    @property
    def is_transposed(self) -> builtins.bool:
        """Whether it comes of an odd number of transpose() calls in a row."""
    @property
    def capacity(self) -> int:
        """The memory's size in bytes."""
    @property
    def dtype(self) -> Any:
        """The element type, such as kernpkg.float32."""
    @property
    def device(self) -> Device:
        """The Device that holds the data."""
    @property
    def ptr(self) -> int | None:
        """The address of the first element; None if there is no memory."""
    @property
    def is_contiguous(self) -> builtins.bool:
        """Whether the elements lie in row-major order with no gaps."""
    requires_grad: builtins.bool
    """Whether it has a gradient. Setting it makes one of zeros, or drops it."""
    retain_grad: builtins.bool
    """Whether the backward pass leaves the gradient of the elements that were stored."""
    grad: Self | Any
    """The gradient, an array of the same dtype, shape and device; or None."""
    @property
    def __array_interface__(self) -> dict[str, Any]: ...
    @property
    def pinned(self) -> builtins.bool:
        """Whether it is host memory that a GPU can copy by itself."""
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def to(self, device: _DeviceLike, requires_grad: _Flag = None) -> array[_Element, Any]:
        """This array if it is on `device`, and otherwise a contiguous copy there."""
    def numpy(self) -> NDArray[Any]:
        """A NumPy array over the same memory, which it keeps alive.

        For a CUDA array it is a copy, made once all work on the device has finished.
        """
    def list(self) -> builtins.list[Any]:
        """The elements as one flat list, in row-major order."""
    def fill_(self, value: object) -> None:
        """Set every element to `value`, which must fit the dtype."""
    def zero_(self) -> None:
        """Set every element to zero."""
    def assign(self, src: object) -> None:
        """Convert an array, buffer or sequence to this dtype and copy it here, in row-major
        order.

        A shorter source leaves the later elements as they are.
        """
    def contiguous(self) -> array[_Element, Any]:
        """This array if it is contiguous, and otherwise a copy that is."""
    def flatten(self) -> array[_Element, Any]:
        """A view of one dimension. It raises where that would take a copy."""
    def reshape(self, shape: _Axes) -> array[_Element, Any]:
        """A view with another shape, in which one extent may be -1.

        It raises where that would take a copy.
        """
    def transpose(self, axes: _Axes = None) -> array[_Element, Any]:
        """A view with the axes in the given order, or reversed."""
    def view(self, dtype: object) -> array[Any, Any]:
        """The same bytes as another type of the same size.

        Between scalars and vectors or matrices, the last axes become the components or the
        reverse.
        """
    def cptr(self) -> Any:
        """A ctypes pointer to the scalars or structs of a contiguous CPU array.

        It keeps the memory alive, and checks no bounds. Half floats appear as uint16.
        """
    def __ctype__(self) -> Self: ...
    def __deepcopy__(self, memo: object, /) -> array[_Element, Any]: ...
    def __dlpack__(
        self,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: _Flag = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __len__(self) -> int: ...
    def __array__(self, dtype: Any = None, /, *, copy: _Flag = None) -> NDArray[Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __add__(self, other: Any, /) -> Any: ...
    def __radd__(self, other: Any, /) -> Any: ...
    def __iadd__(self, other: Any, /) -> Self: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __rsub__(self, other: Any, /) -> Any: ...
    def __isub__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __rmul__(self, other: Any, /) -> Any: ...
    def __imul__(self, other: Any, /) -> Self: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __rtruediv__(self, other: Any, /) -> Any: ...
    def __itruediv__(self, other: Any, /) -> Self: ...
    def __floordiv__(self, other: Any, /) -> Any: ...
    def __rfloordiv__(self, other: Any, /) -> Any: ...
    def __ifloordiv__(self, other: Any, /) -> Self: ...
    def __mod__(self, other: Any, /) -> Any: ...
    def __rmod__(self, other: Any, /) -> Any: ...
    def __imod__(self, other: Any, /) -> Self: ...
    def __pow__(self, other: Any, /) -> Any: ...
    def __rpow__(self, other: Any, /) -> Any: ...
    def __ipow__(self, other: Any, /) -> Self: ...
    def __neg__(self) -> array[_Element, Any]: ...
    def __pos__(self) -> array[_Element, Any]: ...
    def __array_ufunc__(self, *arguments: Any, **keywords: Any) -> Any: ...
    # Single elements are only for the bodies of kernels. No array has rank 0, so the first overload
    # takes just those whose rank is Any. A plain `array[T]` has one axis.
    @overload
    def __getitem__(self: array[_Element, Literal[0]], index: int | tuple[int, ...], /) -> Any: ...
    @overload
    def __getitem__(self: array[_Element, Literal[2]], index: int, /) -> array[_Element]: ...
    @overload
    def __getitem__(self: array[_Element, Literal[3]], index: int, /) -> array2d[_Element]: ...
    @overload
    def __getitem__(self: array[_Element, Literal[4]], index: int, /) -> array3d[_Element]: ...
    @overload
    def __getitem__(
        self: array[_Element, Literal[3]], index: tuple[int, int], /
    ) -> array[_Element]: ...
    @overload
    def __getitem__(
        self: array[_Element, Literal[4]], index: tuple[int, int], /
    ) -> array2d[_Element]: ...
    @overload
    def __getitem__(
        self: array[_Element, Literal[4]], index: tuple[int, int, int], /
    ) -> array[_Element]: ...
    @overload
    def __getitem__(self, index: int | tuple[int, ...], /) -> _Element: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, index: _Slices, /) -> array[_Element, Any]: ...
    @overload
    def __getitem__(self, index: object, /) -> Any: ...
    def __setitem__(self, index: Any, value: _Element, /) -> None: ...

array1d: TypeAlias = array[_Element]
array2d: TypeAlias = array[_Element, Literal[2]]
array3d: TypeAlias = array[_Element, Literal[3]]
array4d: TypeAlias = array[_Element, Literal[4]]

def empty(
    shape: _Axes = None,
    dtype: object = None,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
    strides: _Axes = None,
    n: builtins.int | None = None,
    ndim: builtins.int | None = None,
) -> array[Any, Any]:
    """A new array, left unset; float32 by default."""

def zeros(
    shape: _Axes = None,
    dtype: object = None,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
    strides: _Axes = None,
    n: builtins.int | None = None,
    ndim: builtins.int | None = None,
) -> array[Any, Any]:
    """A new array of zeros; float32 by default."""

def ones(
    shape: _Axes = None,
    dtype: object = None,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
    strides: _Axes = None,
    n: builtins.int | None = None,
    ndim: builtins.int | None = None,
) -> array[Any, Any]:
    """A new array of ones; float32 by default."""

def full(
    shape: _Axes = None,
    value: object = 0,
    dtype: object = None,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
    strides: _Axes = None,
    n: builtins.int | None = None,
    ndim: builtins.int | None = None,
) -> array[Any, Any]:
    """A new array of `value`; by default a float gives float32 and an int gives int32."""

def empty_like(
    src: object,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new array of the shape and dtype of `src`, left unset."""

def zeros_like(
    src: object,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new array of zeros with the shape and dtype of `src`."""

def ones_like(
    src: object,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new array of ones with the shape and dtype of `src`."""

def full_like(
    src: object,
    value: object,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new array of `value` with the shape and dtype of `src`."""

def clone(
    src: object,
    device: _DeviceLike = None,
    requires_grad: _Flag = None,
    pinned: _Flag = None,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new, contiguous array with the contents of `src`."""

def copy(
    dest: object,
    src: object,
    dest_offset: int = 0,
    src_offset: int = 0,
    count: int = 0,
    stream: Stream | None = None,
) -> None:
    """Copy elements between arrays or buffers of one dtype, which may overlap.

    Offsets count elements in row-major order. A `count` of 0 takes the rest of `src`.

    With CUDA memory the copy is queued on `stream`, or else on the current stream of `dest`,
    or else of `src`. One to the host is waited for, unless `dest` is pinned.
    """

def from_numpy(
    arr: NDArray[Any],
    dtype: object = None,
    shape: _Axes = None,
    device: _DeviceLike = None,
    requires_grad: _Flag = False,
    retain_grad: _Flag = False,
) -> array[Any, Any]:
    """A new array with a copy of `arr`. To share its memory, use array(arr, copy=False).

    With no `dtype`, data of two dimensions gives vectors, and of three matrices.
    """

def from_ptr(
    ptr: int, length: int, dtype: object = None, shape: _Axes = None, device: _DeviceLike = None
) -> array[Any, Any]:
    """An array over `length` elements at an address, which the caller keeps alive."""

def from_dlpack(source: object, dtype: object = None, hint: object = None) -> array[Any, Any]:
    """An array over the memory of a DLPack capsule, or of an object with __dlpack__().

    `dtype` may take the last axes as a vector or a matrix, or change an integer's sign.
    """

def to_dlpack(wp_array: array[Any]) -> Any:
    """A DLPack capsule over an array's memory, which it keeps alive."""

_Options: TypeAlias = Mapping[str, object] | str | None
_ModuleLike: TypeAlias = Module | ModuleType | str | None
_Dim: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

@final
class Builtin:
    __name__: str
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

builtin_functions: dict[str, Builtin]

@final
class Module:
    """A name under which kernels share options and are loaded together. get_module() does not
    find one that is made directly.
    """
    def __new__(cls, name: str, loader: object = None) -> Module: ...
    @property
    def name(self) -> str: ...
    @property
    def options(self) -> MutableMapping[str, Any]:
        """The options in force, which can be set here."""
    @property
    def kernels(self) -> dict[str, Kernel]:
        """A new dict of its kernels, by key."""
    @property
    def functions(self) -> dict[str, Function]:
        """A new dict of its functions, by key."""
    @property
    def structs(self) -> dict[str, type]:
        """A new dict of its structs, by name."""
    def load(self, device: _DeviceLike = None, block_dim: int | None = None) -> Module:
        """Compile its kernels for one device, as force_load() does, and return the module."""
    def unload(self) -> None:
        """Free the code of its kernels. Each reads its globals again when it is next launched."""
    def mark_modified(self) -> None:
        """The same as unload."""
    def hash_module(self, block_dim: int | None = None) -> bytes:
        """A digest of its options, its kernels, and the functions and values that they would now
        read.
        """
    def get_module_hash(self, block_dim: int | None = None) -> bytes:
        """The same as hash_module."""
    def _members(self) -> list[Kernel | Function]: ...

def map(
    func: Callable[..., Any],
    /,
    *inputs: object,
    out: object = None,
    return_kernel: _Flag = False,
    block_dim: builtins.int | None = None,
    device: _DeviceLike = None,
) -> Any:
    """Apply a built-in, a @func, a plain function or a lambda to each element of arrays.

    The arrays broadcast as NumPy's do, and a number, a vector or a struct goes to every call.
    The result is an array, or a list of them if the function returns several values. They are
    new unless `out` gives them, and `out` may overlap the inputs. A new one of floats
    requires a gradient if any input does, and an open Tape records the map.

    It runs on `device`, or else where the arrays are. With `return_kernel`, nothing runs, and
    the result is a Kernel that takes the inputs and then the outputs.
    """

def _is_traced(data: object, /) -> builtins.bool: ...
def _infer(
    callee: object, arguments: tuple[object, ...], module: Module, /
) -> tuple[tuple[Any, ...], Any]: ...
def _dissect(
    decorated: Kernel | Function, /
) -> tuple[dict[str, Any], dict[tuple[int, int], Any], dict[str, Function]]: ...
def _answers_of(kernel: Kernel, /) -> dict[tuple[int, str], Any]: ...
def _overrides_of(module: Module, /) -> dict[str, Any]: ...
def _overloads_of(function: Function, /) -> tuple[Function, ...]: ...
def _join_overloads(*functions: Function) -> Function: ...
def _modules() -> list[Module]: ...
def _structure(id: Any, record: type[_Element], name: str, /) -> _Element: ...
def _stack(length: int, dtype: type[_Element], /) -> array[_Element]: ...
def _dense(a: array[_Element], /) -> array[_Element]: ...
def _item(a: array[_Element], index: int, /) -> _Element: ...

_structures: dict[int, Any]
_whole_directories: dict[Device, list[array[Any]]]

def _record_kind(records: array[Any], /) -> int: ...
def _time_launches(wanted: _Flag, /) -> None: ...
def get_module(name: _ModuleLike) -> Module:
    """The Module of that name, made if need be. Kernels are in the one that is named after their
    Python module, unless their decorator says otherwise.
    """

def get_module_options(module: _ModuleLike = None) -> dict[str, Any]:
    """A new dict of the options in force in a module: by default, the caller's."""

def set_module_options(options: _Options, module: _ModuleLike = None) -> None:
    """Set options, from a dict or an option string, for the kernels of a module: by default, the
    caller's. Kernels that are already compiled follow at their next launch.
    """

class _Decorated:
    __name__: str
    @property
    def key(self) -> str: ...
    @property
    def func(self) -> Callable[..., Any]: ...
    @property
    def module(self) -> Module: ...

_Parameters = ParamSpec("_Parameters", default=...)
_Result = TypeVar("_Result", covariant=True, default=Any)

@final
class Function(_Decorated, Generic[_Parameters, _Result]):
    """A function that kernels can call; @func makes one. Called from Python, it follows a
    kernel's rules. As an annotation, it is a parameter that takes a function.
    """
    def __new__(
        cls,
        func: Callable[..., Any],
        key: str | None = None,
        namespace: str | None = None,
        module: _ModuleLike = None,
        code_transformers: Sequence[object] | None = None,
    ) -> Function: ...
    def __call__(self, *arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result: ...

@final
class Kernel(_Decorated):
    """A function that launch() runs on many threads; @kernel makes one."""
    def __new__(
        cls,
        func: Callable[..., None],
        key: str | None = None,
        module: _ModuleLike = None,
        options: _Options = None,
        code_transformers: Sequence[object] | None = None,
        source: None = None,
    ) -> Kernel: ...
    @property
    def is_generic(self) -> _Flag:
        """Whether a parameter's type is left open."""
    @property
    def generic_parent(self) -> Kernel | None:
        """The kernel that it is an instance of, or None."""
    @property
    def overloads(self) -> dict[str, Kernel]:
        """A new dict of its instances, by their types."""
    def add_overload(self, arg_types: object, /) -> Kernel:
        """The same as overload(self, arg_types)."""
    def get_overload(self, arg_types: object, /) -> Kernel | None:
        """The instance for these types if it exists, or None."""
    def explain(
        self,
        device: _DeviceLike = None,
        *,
        layout: Literal["dense", "strided", "folded", "flat"] = "dense",
    ) -> Explanation:
        """An Explanation of what the compiler decides for this kernel, line by line: the vector
        width, how each access and atomic is done, which branches diverge, which checks
        remain, and what the adjoint saves. Print it, or look through its `notes`.

        `layout` is "dense" for contiguous arrays, "strided" for any others, "folded" for
        contiguous arrays and a launch whose last axis is short, or "flat" for any other such
        launch. A generic kernel must have exactly one overload.
        """
    def _load(self, device: _DeviceLike, /) -> None: ...
    def _facts(self) -> list[tuple[bytes, bytes]]: ...
    @property
    def options(self) -> Mapping[str, Any]:
        """The options set for this kernel alone."""
    def _llvm(self, variant: int | str = 0, options: _Options = None) -> str: ...
    def _assembly(self, variant: int | str = 0, options: _Options = None) -> str: ...
    def _cuda(
        self, variant: int | str = 0, options: _Options = None, *, llvm: _Flag = ...
    ) -> str: ...
    def _cuda_image(
        self,
        arch: int,
        variant: int | str = 0,
        options: _Options = None,
        *,
        llvm: _Flag = ...,
        cubin: _Flag = False,
    ) -> bytes: ...
    def _plan(self, options: _Options = None) -> dict[str, Any]: ...
    @property
    def _annotations(self) -> tuple[Any, ...]: ...
    @property
    def _unload_count(self) -> int: ...

@overload
def func(
    f: Callable[_Parameters, _Result], *, name: str | None = None, module: _ModuleLike = None
) -> Function[_Parameters, _Result]:
    """Decorate a function so that kernels, and other such functions, can call it.

    Each parameter needs a type annotation, and may have a default. The result's type is
    inferred if it is not annotated. `name` is the name that messages use.

    A function with the name of an earlier one in the same scope overloads it, or replaces it
    if their parameters have the same types.
    """

@overload
def func(
    f: None = None, *, name: str | None = None, module: _ModuleLike = None
) -> Callable[[Callable[_Parameters, _Result]], Function[_Parameters, _Result]]:
    """Decorate a function so that kernels, and other such functions, can call it.

    Each parameter needs a type annotation, and may have a default. The result's type is
    inferred if it is not annotated. `name` is the name that messages use.

    A function with the name of an earlier one in the same scope overloads it, or replaces it
    if their parameters have the same types.
    """

def func_grad(forward_fn: Function) -> Callable[[Callable[..., None]], Function]:
    """Decorate the function that gives the gradient of a @func in the backward pass.

    It takes the parameters of `forward_fn`, which choose among its overloads, and then the
    adjoint of each result. It adds to `adjoint[parameter]`, and returns nothing.
    """

def func_replay(forward_fn: Function) -> Callable[[Callable[..., Any]], Function]:
    """Decorate the function that the backward pass calls in place of a @func.

    It has the parameters of `forward_fn`, and gives the same results with no effects.
    """

def _func_tangent(forward_fn: Function) -> Callable[[Callable[..., Any]], Function]: ...
@overload
def kernel(
    f: Callable[..., None],
    *,
    name: str | None = None,
    module: _ModuleLike = None,
    module_options: _Options = None,
    options: _Options = None,
    **keywords: Unpack[_KernelOptions],
) -> Kernel:
    """Decorate a function so that launch() can run it once for each thread of a grid.

    Each parameter needs a type annotation. The kernel is compiled at its first launch, which
    is also when the globals and closure variables that it uses are read, once.

    `name` is the name that messages use. `module` is a Module, the name of one, or "unique"
    for one of its own, whose options `module_options` then sets. `options`, a dict or an
    option string, and any other keywords set options for this kernel alone.
    """

@overload
def kernel(
    f: None = None,
    *,
    name: str | None = None,
    module: _ModuleLike = None,
    module_options: _Options = None,
    options: _Options = None,
    **keywords: Unpack[_KernelOptions],
) -> Callable[[Callable[..., None]], Kernel]:
    """Decorate a function so that launch() can run it once for each thread of a grid.

    Each parameter needs a type annotation. The kernel is compiled at its first launch, which
    is also when the globals and closure variables that it uses are read, once.

    `name` is the name that messages use. `module` is a Module, the name of one, or "unique"
    for one of its own, whose options `module_options` then sets. `options`, a dict or an
    option string, and any other keywords set options for this kernel alone.
    """

@final
class Launch:
    """A recorded launch, from launch(..., record_cmd=True). It keeps its arguments alive. One
    that is made directly starts with no threads, and with each argument zero.
    """
    def __new__(
        cls,
        kernel: Kernel,
        device: _DeviceLike = None,
        *,
        max_blocks: int = 0,
        block_dim: int = 0,
        adjoint: _Flag = False,
    ) -> Launch: ...
    @property
    def kernel(self) -> Kernel: ...
    @property
    def device(self) -> Device: ...
    def launch(self, stream: Stream | None = None) -> None:
        """Run the kernel under the options now in force; on CUDA, on `stream` or the current
        one.
        """
    def set_dim(self, dim: _Dim) -> None:
        """Set the grid."""
    def set_param_at_index(self, index: int, value: object, adjoint: _Flag = False) -> None:
        """Set one argument, by its parameter's position from 0."""
    def set_param_by_name(self, name: str, value: object, adjoint: _Flag = False) -> None:
        """Set one argument, by its parameter's name."""
    def set_params(self, values: Sequence[object]) -> None:
        """Set the arguments from the first on. If one of the values is wrong, none is set."""
    def set_param_at_index_from_ctype(self, index: int, value: object) -> None:
        """The same as set_param_at_index."""
    def set_param_by_name_from_ctype(self, name: str, value: object) -> None:
        """The same as set_param_by_name."""
    def set_params_from_ctypes(self, values: Sequence[object]) -> None:
        """The same as set_params."""

@overload
def launch(
    kernel: Kernel,
    dim: _Dim,
    inputs: Sequence[object] = (),
    outputs: Sequence[object] = (),
    adj_inputs: Sequence[object] = (),
    adj_outputs: Sequence[object] = (),
    device: _DeviceLike = None,
    stream: Stream | None = None,
    adjoint: _Flag = False,
    record_tape: _Flag = True,
    record_cmd: Literal[False] = False,
    max_blocks: int = 0,
    block_dim: int | None = None,
) -> None:
    """Run a kernel once for each thread of a grid. On the CPU it returns when all have finished.
    On CUDA it returns at once, and a fault is raised by the next call that waits.

    `dim` is the grid: an integer, or up to four. The kernel's arguments are `inputs` followed
    by `outputs`. An array parameter takes, without a copy, an array of the right dtype and
    number of dimensions on the launch's device: a kernpkg array, on the CPU a NumPy array or
    any other buffer, and on CUDA anything with __cuda_array_interface__. None is empty. Such
    data of shape (n, 3) passes for an array[vec3], and a sequence for a vec3. A generic
    kernel is compiled for each list of types that it is launched with.

    It runs on the device of `stream`, or else on `device`, or else on the one that was set,
    or else where its arrays are. On CUDA, `block_dim` is the threads in a block and
    `max_blocks` caps the grid; they default to the options of those names.

    With `record_cmd`, nothing runs, and the result is a Launch. An open Tape records the
    launch unless `record_tape` is false. With `adjoint`, the kernel's adjoint runs in its
    place, on the gradients in `adj_inputs` and `adj_outputs`, where None stands for an
    array's own `grad`.
    """

@overload
def launch(
    kernel: Kernel,
    dim: _Dim,
    inputs: Sequence[object] = (),
    outputs: Sequence[object] = (),
    adj_inputs: Sequence[object] = (),
    adj_outputs: Sequence[object] = (),
    device: _DeviceLike = None,
    stream: Stream | None = None,
    adjoint: _Flag = False,
    record_tape: _Flag = True,
    *,
    record_cmd: Literal[True],
    max_blocks: int = 0,
    block_dim: int | None = None,
) -> Launch:
    """Run a kernel once for each thread of a grid. On the CPU it returns when all have finished.
    On CUDA it returns at once, and a fault is raised by the next call that waits.

    `dim` is the grid: an integer, or up to four. The kernel's arguments are `inputs` followed
    by `outputs`. An array parameter takes, without a copy, an array of the right dtype and
    number of dimensions on the launch's device: a kernpkg array, on the CPU a NumPy array or
    any other buffer, and on CUDA anything with __cuda_array_interface__. None is empty. Such
    data of shape (n, 3) passes for an array[vec3], and a sequence for a vec3. A generic
    kernel is compiled for each list of types that it is launched with.

    It runs on the device of `stream`, or else on `device`, or else on the one that was set,
    or else where its arrays are. On CUDA, `block_dim` is the threads in a block and
    `max_blocks` caps the grid; they default to the options of those names.

    With `record_cmd`, nothing runs, and the result is a Launch. An open Tape records the
    launch unless `record_tape` is false. With `adjoint`, the kernel's adjoint runs in its
    place, on the gradients in `adj_inputs` and `adj_outputs`, where None stands for an
    array's own `grad`.
    """

_CPU_MACHINE: str
_Target: TypeAlias = tuple[builtins.bool, int, str]

def _choose_cuda_target(
    module: Module, architecture: int, is_named: _Flag, use_ptx: _Flag | None, /
) -> _Target: ...
def _save_for_cpu(module: Module, path: bytes, /) -> None: ...
def _save_for_cuda(module: Module, path: bytes, target: _Target, /) -> None: ...
def _load_archive(module: Module, path: bytes, device: Device, /) -> None: ...
def _runs_on(target: _Target, architecture: int, /) -> _Flag: ...
def _rows_updated(
    kernel: Kernel, dim: Any, inputs: Sequence[Any], begin: int, end: int, /
) -> dict[str, tuple[int, list[tuple[int, int]]]]: ...
def _run_passes(
    ir_text: str, passes: str, variant: int | str = 0, options: _Options = None
) -> str: ...
def radix_sort_pairs(
    keys: Any, values: Any, count: int, begin_bit: int = 0, end_bit: int | None = None
) -> None:
    """Sort the first `count` keys, and move the values with them. The sort is stable.

    Both arrays need 2 * count elements, of which the second half is overwritten. Keys are
    integers or floats of 32 or 64 bits, and values are anything of 4 or 8 bytes. Floats go
    -NaN, -inf, ..., -0.0, 0.0, ..., inf, NaN. Only the key's bits from `begin_bit` up to
    `end_bit` count.
    """

def segmented_sort_pairs(
    keys: Any, values: Any, count: int, segment_start_indices: Any, segment_end_indices: Any = None
) -> None:
    """Sort each segment of the first `count` pairs, as radix_sort_pairs does.

    Segments are given by int32 arrays, in any order, and must not overlap. With no ends, each
    runs to the next start. Pairs that are in no segment stay where they are.
    """

def array_scan(in_array: Any, out_array: Any, inclusive: _Flag = True) -> None:
    """Write the running sums of `in_array`, in row-major order and component by component.

    Unless `inclusive`, each sum stops before its own element. The arrays have one size and
    one dtype, of 32- or 64-bit scalars, and may be the same.
    """

def runlength_encode(
    values: Any,
    run_values: Any,
    run_lengths: Any,
    run_count: Any = None,
    value_count: int | None = None,
) -> Any:
    """Write the value and the length of each run of equal numbers among the first `value_count`.

    All the arrays hold int32, and the outputs need `value_count` elements. Returns the number
    of runs, or else `run_count` with that as its first element.
    """

def _is_dense(value: array[Any], apart_from: array[Any] = ..., /) -> bool: ...
def _is_differentiated(value: array[Any], /) -> bool: ...
def _build_tree(
    nodes: array[Any],
    count: int,
    lowers: array[Any],
    uppers: array[Any],
    groups: array[Any] | None,
    table: array[Any],
    method: int,
    leaf_size: int,
    /,
) -> None: ...
def _refit_tree(
    nodes: array[Any], count: int, lowers: array[Any], uppers: array[Any], /
) -> None: ...
def _sum_tree(nodes: array[Any], count: int, sums: array[Any], columns: int, /) -> None: ...

# For kernpkg._jax.
def _begin_loan() -> object: ...
def _borrow(
    loan: object,
    address: int,
    dtype: Any,
    shape: tuple[int, ...],
    device: Device,
    is_writable: _Flag,
    /,
) -> array[Any, Any]: ...
def _end_loan(loan: object, /) -> None: ...
def _xla_constant(dtype: Any, value: object, what: str, /) -> tuple[bytes, Any]: ...
def _xla_revision(kernel: Kernel, /) -> tuple[int, int]: ...
def _study(
    kernel: Kernel, device: _DeviceLike, dim: tuple[int, ...] | None, /
) -> tuple[list[Any], Any, Any, Any]: ...
def _xla_differentiate(
    kernel: Kernel, launch_rank: int, varies: bytes, /
) -> tuple[Kernel | None, Kernel | None, list[Any], int, Any]: ...
def _xla_publish(
    key: int,
    kernel: Kernel,
    device: Device,
    dim: tuple[int, ...],
    block_dim: int,
    arguments: tuple[bytes | tuple[int, tuple[int, ...]], ...],
    batch: tuple[int, ...],
    slots: tuple[tuple[int, tuple[int, ...], _Flag], ...],
    cursor_slot: int,
    spare_chunks: int,
    /,
) -> list[int]: ...
def _xla_handler(is_cuda: _Flag, /) -> int: ...
def _xla_forget_streams() -> None: ...
def _xla_serve(function: Callable[..., None], is_cuda: _Flag, frame: int, /) -> int | None: ...

class _Steps:
    def open(self) -> None:
        """Start recording this thread's work."""
    def close(self) -> None:
        """Stop recording."""
    def reset(self) -> None:
        """Drop every step."""
    def replay(self, seed: Callable[[], object], outputs: tuple[object, ...], /) -> None:
        """Call a function that seeds a tuple of outputs, then run the backward pass."""
    def add_function(
        self, function: Callable[[], object], arrays: tuple[array[Any], ...], /
    ) -> None:
        """See Tape.record_func."""
    def writes(self, a: array[Any], /) -> builtins.bool:
        """Whether an array is a result of some step."""
    def add_launch(self, *arguments: Any) -> None:
        """See Tape.record_launch."""
    def describe(self, start: int, /) -> tuple[list[tuple[Any, ...]], int]:
        """Tuples for the operations from a step on, and the step to go on from."""
    def arguments(self) -> list[Any]:
        """The structs, and the arrays with gradients, that the steps use."""
    def saved_bytes(self) -> int:
        """The size of the saved values."""

class _Tangents:
    def __enter__(self) -> _Tangents: ...
    def __exit__(self, *exception: object) -> None: ...
    def of(self, primal: Any, /) -> array[Any, Any]:
        """An array's tangent, which starts as zeros."""
