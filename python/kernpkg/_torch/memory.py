"""What the extension needs to share memory with tensors; see pyext/interop/torch_tensor.h."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from kernpkg import _core, _frameworks
from kernpkg._core import ArgumentError, UnsupportedError, array

if torch.__version__ < "2.5":  # a launch then takes a tensor through DLPack
    raise UnsupportedError(f"this needs PyTorch 2.5 or later, but found {torch.__version__}")

SCALARS = {getattr(torch, name): scalar for name, scalar in _frameworks.SCALARS.items()}
DTYPES = {ours: theirs for theirs, ours in SCALARS.items()}


class Descriptor(NamedTuple):
    """What `from_torch(return_ctype=True)` gives: an array's addresses and layout. A launch takes
    it for that array, which it keeps alive."""

    source: array[Any]
    data: int
    grad: int
    ndim: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.source.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.source.__dlpack_device__()


def describe(a: array[Any]) -> Descriptor:
    gradient = None if a.grad is None else a.grad.ptr
    return Descriptor(a, a.ptr or 0, gradient or 0, a.ndim, a.shape, a.strides)


def cuda_place(tensor: torch.Tensor, what: str) -> tuple[int, int]:
    """The ordinal of a tensor's device, and the handle of PyTorch's current stream there."""
    device = tensor.device
    if device.type != "cuda":
        raise ArgumentError(f"{what} is a tensor on {device}, but kernels run on the CPU and CUDA")
    return device.index, torch.cuda.current_stream(device).cuda_stream


def secure(tensor: torch.Tensor, storage: torch.UntypedStorage) -> tuple[Any, Any]:
    """What an array keeps of a tensor: its version counter without its graph, and its memory."""
    tensor = tensor.detach()
    if not tensor.is_cpu or not storage.nbytes():
        return tensor, storage
    # PyTorch knows shared, pinned and CUDA memory by its deleter, so that must stay.
    if storage.is_shared() or tensor.is_pinned() or not hasattr(storage, "_swap_data_ptr_"):
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()  # forbids resizing
        return tensor, storage
    return tensor, _take_over(storage)


def _take_over(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """A storage of our own that owns the memory, of which `storage` becomes a slice.

    resize_() and share_memory_() free a storage's memory, whoever holds the storage. On a slice,
    the first raises and the second only drops a reference.
    """
    address, size = storage.data_ptr(), storage.nbytes()
    earlier = getattr(storage, "_kernpkg_owner", None)
    owner = earlier() if earlier else None
    if owner is None or owner.data_ptr() != address:
        owner = torch._C._construct_storage_from_data_pointer(address, storage.device, size)
        # All three have one address and size throughout, so other threads see no change.
        spare = owner[:]
        storage._swap_data_ptr_(spare)
        owner._swap_data_ptr_(spare)
        storage._kernpkg_owner = weakref.ref(owner)
    return owner


def counted(tensor: torch.Tensor, source: array[Any]) -> torch.Tensor:
    """`tensor`, which views `source`, with a version counter that our writes to that advance."""
    if tensor.is_inference():
        return tensor
    result = _core._torch_counter(source, torch.empty(0, device="cpu")).detach()
    if result.is_inference():
        return tensor
    result.data = tensor
    return result


_core._meet_torch(
    torch.Tensor, Descriptor, SCALARS, torch.is_grad_enabled, torch._C._increment_version
)
