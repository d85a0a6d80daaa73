"""The switches for memory pools and peer access, set for the length of a `with` block."""

from collections.abc import Callable

from kernpkg import _core
from kernpkg._core import Device


class _Switch:
    def __init__(
        self,
        read: Callable[..., bool],
        write: Callable[..., None],
        devices: tuple[Device | str | None, ...],
        enable: bool,
    ) -> None:
        self._read, self._write, self._enable = read, write, enable
        self._devices = [_core.get_device(device) for device in devices]
        self._saved: list[bool] = []

    def __enter__(self) -> None:
        before = self._read(*self._devices)
        self._write(*self._devices, self._enable)
        self._saved.append(before)

    def __exit__(self, *exception: object) -> None:
        self._write(*self._devices, self._saved.pop())


class ScopedMempool(_Switch):
    """Do as set_mempool_enabled() within a `with` block."""

    def __init__(self, device: Device | str | None, enable: bool) -> None:
        super().__init__(_core.is_mempool_enabled, _core.set_mempool_enabled, (device,), enable)


class ScopedPeerAccess(_Switch):
    """Do as set_peer_access_enabled() within a `with` block."""

    def __init__(
        self, target_device: Device | str | None, peer_device: Device | str | None, enable: bool
    ) -> None:
        pair = target_device, peer_device
        super().__init__(_core.is_peer_access_enabled, _core.set_peer_access_enabled, pair, enable)


class ScopedMempoolAccess(_Switch):
    """Do as set_mempool_access_enabled() within a `with` block."""

    def __init__(
        self, target_device: Device | str | None, peer_device: Device | str | None, enable: bool
    ) -> None:
        pair = target_device, peer_device
        super().__init__(
            _core.is_mempool_access_enabled, _core.set_mempool_access_enabled, pair, enable
        )
