"""Sharing memory with other libraries, through DLPack."""

from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._support import method_of

__all__ = ["from_dlpack"]

_VERSION = (1, 0)
_UNORDERED, _LEGACY_DEFAULT_STREAM = -1, 1


@method_of(Tensor)
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return _C.dlpack_device(self.device)


@method_of(Tensor)
def __dlpack__(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule that shares this tensor. The consumer's `stream` waits for the queued work."""
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be shared; call detach() first")
    device = self.device if dl_device is None else _C.device_from_dlpack(*dl_device)
    if copy is False and device != self.device:
        raise BufferError(f"a tensor on {self.device} cannot reach {device} without a copy")
    shared = self.to(device, copy=bool(copy))
    if stream != _UNORDERED:
        if stream is not None and (stream <= 0 or not shared.is_cuda):
            raise ValueError(f"{stream} is not a DLPack stream of {device}")
        _C.backend(device).order_before(stream or _LEGACY_DEFAULT_STREAM)
    return _C.to_capsule(
        shared, max_version is not None and max_version[0] >= 1, shared is not self
    )


def _capsule_of(producer: Any) -> Any:
    device = _C.device_from_dlpack(*producer.__dlpack_device__())
    order = (
        {"stream": _C.backend(device).current_stream().handle()} if device.type == "cuda" else {}
    )
    try:
        return producer.__dlpack__(max_version=_VERSION, **order)
    except TypeError:  # The producer is older than version 1.
        return producer.__dlpack__(**order)


def from_dlpack(
    ext_tensor: Any, *, device: _C.device | str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    Read-only memory is copied.
    """
    is_array = hasattr(ext_tensor, "__dlpack__")
    shared = _C.from_capsule(_capsule_of(ext_tensor) if is_array else ext_tensor, copy is not False)
    if shared.is_cuda and not is_array:
        _C.backend(shared.device).synchronize()  # A capsule does not say which stream fills it.
    result = shared.to(device or shared.device, copy=bool(copy))
    if copy is False and result is not shared:
        raise BufferError(f"an array on {shared.device} cannot reach {device} without a copy")
    return result
