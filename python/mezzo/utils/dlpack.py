"""DLPack capsules. Where a library has `from_dlpack`, hand it the tensor itself."""

from typing import Any

from mezzo._C import Tensor
from mezzo._exchange import __dlpack__, from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule for one use. On a GPU, the legacy default stream waits for the queued work."""
    return __dlpack__(tensor.detach())
