"""Tape. The extension records and replays; this seeds the gradients and describes the record."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kernpkg import _core
from kernpkg._core import ArgumentError, InvalidValueError, Kernel, array
from kernpkg._report import public
from kernpkg._struct import members_of
from kernpkg.types import is_struct, type_is_struct, type_size

_this_thread = threading.local()

# By their id(), arrays over what may be another library's seeds, which it still needs afterwards.
lent_seeds: weakref.WeakValueDictionary[int, array[Any]] = weakref.WeakValueDictionary()


class Copy(NamedTuple):
    """A copy among `Tape.launches`. A fill, or a copy of constant data, has no source."""

    destination: array[Any]
    source: array[Any] | None


class Tape:
    """Records launches and copies, so that `backward` can find their gradients.

        with kernpkg.Tape() as tape:
            kernpkg.launch(step, dim=n, inputs=[x, loss])
        tape.backward(loss)
        print(x.grad)

    It records the thread that opened it, keeps its arrays alive, and saves the values that the
    backward pass needs before they are overwritten.
    """

    __module__ = "kernpkg"

    def __init__(self) -> None:
        self._steps = _core._Steps()
        self._launches: list[Any] = []
        self._described = 0
        self._gradients: dict[Any, Any] = {}
        self._former: list[Callable[[], Any]] = []  # what was recorded before the last reset
        self.scopes: list[tuple[int, str | None, dict[str, Any] | None]] = []
        self.loss: array[Any] | None = None

    def __enter__(self) -> Self:
        self._steps.open()
        _this_thread.tape = weakref.ref(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._steps.close()
        _this_thread.tape = None

    @public
    def backward(
        self, loss: array[Any] | None = None, grads: Mapping[array[Any], Any] | None = None
    ) -> None:
        """Add to the `grad` of each input the gradient of `loss`, an array of one number.

        Or start from `grads`, which maps outputs to their gradients. Each is copied to the output's
        `grad`, which is made if there is none. With neither, it starts from what `grad` holds.
        Afterwards every array has the values that it had before, even if this raises.
        """
        seeds = [] if grads is None else list(_items_of(grads))
        if loss is not None:
            _check_loss(loss)
        for output, seed in seeds:
            _check_seed(output, seed)
        self._copy_lent_seeds()

        def plant() -> None:
            if loss is not None:
                _gradient_of(loss).fill_(1)
            for output, seed in seeds:
                if output.grad is None:
                    output.requires_grad = True
                if output.grad is not seed:
                    _gradient_of(output).assign(seed)

        self._steps.replay(plant, (loss, *(output for output, _ in seeds)))

    def _copy_lent_seeds(self) -> None:
        """A backward pass uses up the gradients of its results."""
        for each in self._steps.arguments() if lent_seeds else ():
            gradient = each.grad if isinstance(each, array) else None
            if gradient is not None and id(gradient) in lent_seeds and self._steps.writes(each):
                each.grad = _core.clone(gradient)

    @property
    def gradients(self) -> dict[Any, Any]:
        """The gradient of each recorded array that has one, and a struct of them for a struct."""
        former = [each() for each in self._former]
        found = {each: _adjoint_of(each) for each in (*former, *self._steps.arguments())}
        return self._gradients | {key: value for key, value in found.items() if value is not None}

    @property
    def launches(self) -> list[Any]:
        """What was recorded: a function, a copy, or for a launch the list
        `[kernel, dim, max_blocks, inputs, outputs, device, block_dim, metadata]`."""
        operations, self._described = self._steps.describe(self._described)
        self._launches += [_describe(*each) for each in operations]
        return self._launches

    def get_adjoint(self, a: Any) -> Any:
        """An array's gradient, or a struct of the gradients of a struct's arrays. `zero` then
        covers them. Any other value is its own adjoint."""
        if not isinstance(a, array) and not is_struct(a):
            return a
        if (adjoint := _adjoint_of(a)) is not None:
            self._gradients[a] = adjoint
        return adjoint

    def zero(self) -> None:
        """Zero the gradient of every recorded array."""
        former = [each() for each in self._former]
        arrays = {
            each.grad for each in (*former, *self._steps.arguments()) if isinstance(each, array)
        }
        for gradient in arrays.union(*map(_arrays_in, self._gradients.values())):
            if gradient is not None:
                gradient.zero_()

    def reset(self) -> None:
        """Zero the gradients, and forget all that was recorded."""
        arguments = self._steps.arguments()
        self._steps.reset()
        if arguments:
            self._former = list(map(_refer_to, arguments))
        self.zero()
        self._launches, self._described, self._gradients, self.scopes = [], 0, {}, []

    def record_launch(
        self,
        kernel: Kernel,
        dim: int | Sequence[int],
        max_blocks: int,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        device: _core.Device | str | None,
        block_dim: int = 0,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Record a launch that has just run unrecorded, such as that of a `Launch`."""
        count = len(self.launches)
        self._steps.add_launch(kernel, dim, inputs, outputs, device, max_blocks, block_dim)
        if metadata and len(self.launches) > count:
            self.launches[-1][-1] = metadata

    def record_func(self, backward: Callable[[], object], arrays: Iterable[array[Any]]) -> None:
        """Have the backward pass call `backward()` at this point. It finds `arrays`, which must
        have gradients, with the values that they have now."""
        if not callable(backward):
            raise ArgumentError(f"`backward` must be callable, not {type(backward).__name__}")
        self._steps.add_function(backward, tuple(arrays))

    def record_scope_begin(self, scope_name: str, metadata: dict[str, Any] | None = None) -> None:
        """Begin a group of launches, which only `visualize` shows."""
        self.scopes.append((len(self.launches), scope_name, metadata or {}))

    def record_scope_end(self, remove_scope_if_empty: bool = True) -> None:
        """End the innermost group."""
        if 2 * sum(name is None for _, name, _ in self.scopes) >= len(self.scopes):
            raise InvalidValueError("record_scope_end() has no record_scope_begin() to match")
        start, name, _ = self.scopes[-1]
        if remove_scope_if_empty and name is not None and start == len(self.launches):
            self.scopes.pop()
        else:
            self.scopes.append((len(self.launches), None, None))

    def visualize(
        self,
        filename: str | os.PathLike[str] | None = None,
        simplify_graph: bool = True,
        hide_readonly_arrays: bool = False,
        array_labels: Mapping[array[Any], str] | None = None,
        choose_longest_node_name: bool = True,
        ignore_graph_scopes: bool = False,
        track_inputs: Sequence[array[Any]] | None = None,
        track_outputs: Sequence[array[Any]] | None = None,
        track_input_names: Sequence[str] | None = None,
        track_output_names: Sequence[str] | None = None,
        graph_direction: str = "LR",
    ) -> str:
        """The recorded launches and their arrays as a Graphviz graph, also saved as `filename`."""
        from kernpkg import _tape_graph

        return _tape_graph.visualize(
            self,
            filename,
            simplify_graph,
            hide_readonly_arrays,
            array_labels,
            choose_longest_node_name,
            ignore_graph_scopes,
            track_inputs,
            track_outputs,
            track_input_names,
            track_output_names,
            graph_direction,
        )


def open_tape() -> Tape | None:
    """The one that is recording this thread's work."""
    reference = getattr(_this_thread, "tape", None)
    return reference() if reference else None


def _describe(kind: str, *details: Any) -> object:
    if kind == "function":
        return details[0]
    if kind == "copy":
        return Copy(*details)
    kernel, dim, max_blocks, arguments, input_count, device, block_dim = details
    inputs, outputs = list(arguments[:input_count]), list(arguments[input_count:])
    return [kernel, dim, max_blocks, inputs, outputs, device, block_dim, {}]


def _refer_to(value: object) -> Callable[[], Any]:
    return weakref.ref(value) if isinstance(value, array) else lambda: value


def _adjoint_of(value: Any) -> Any:
    if not is_struct(value):
        return value.grad if isinstance(value, array) else None
    adjoint = type(value)()
    for name, member in members_of(value).items():
        if (inner := _adjoint_of(member)) is not None:
            setattr(adjoint, name, inner)
    return adjoint


def _arrays_in(value: Any) -> list[array[Any]]:
    if is_struct(value):
        return [each for member in members_of(value).values() for each in _arrays_in(member)]
    return [value] if isinstance(value, array) else []


def _items_of(grads: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(grads, Mapping):
        raise ArgumentError(f"`grads` must be a dict of arrays, not {type(grads).__name__}")
    return grads.items()


def _gradient_of(loss: array[Any]) -> array[Any]:
    if loss.grad is None:
        raise InvalidValueError(f"the loss, {loss!r}, has no gradient; give it requires_grad=True")
    return loss.grad


def _check_loss(loss: object) -> None:
    if not isinstance(loss, array):
        raise ArgumentError(f"`loss` must be a kernpkg array, not {type(loss).__name__}")
    if loss.size != 1 or _is_struct_or_tensor(loss.dtype):
        raise InvalidValueError(
            f"the loss must be a scalar, but is {loss!r}; sum it in a kernel, or pass its gradient "
            "with backward(grads={output: gradient})"
        )
    _gradient_of(loss)


def _is_struct_or_tensor(dtype: Any) -> bool:
    return type_is_struct(dtype) or type_size(dtype) > 1


def _check_seed(output: object, seed: Any) -> None:
    if not isinstance(output, array):
        raise ArgumentError(f"the keys of `grads` must be arrays, not {type(output).__name__}")
    if isinstance(seed, array):
        fits = seed.shape == output.shape and seed.dtype == output.dtype
    else:
        fits = np.shape(seed) == (*output.shape, *getattr(output.dtype, "_shape_", ()))
    if not fits:
        given = repr(seed) if isinstance(seed, array) else f"data of shape {np.shape(seed)}"
        raise InvalidValueError(
            f"the gradient in `grads` of {output!r} must have its shape and dtype, but is {given}"
        )
