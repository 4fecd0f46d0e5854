"""Storages, which safetensors and transformers are written on."""

import bisect
import functools
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor
from mezzo._support import method_of
from mezzo.compat.surface import member_of

_WIDEST_ITEM = 8


@member_of("torch", "torch.storage")
class UntypedStorage:
    """All the memory that a tensor is a view of."""

    def __init__(self, view: Tensor) -> None:
        if not isinstance(view, Tensor):
            raise NotImplementedError("in Mezzo, a storage comes from a tensor or from a file")
        self._view = view.detach()

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> "UntypedStorage":
        return cls(
            mezzo.from_numpy(np.memmap(filename, mode="r+" if shared else "c", shape=nbytes))
        )

    @property
    def device(self) -> _C.device:
        return self._view.device

    def data_ptr(self) -> int:
        return self._view.data_ptr() - self._view.storage_offset() * self._view.element_size()

    def _holds_fewer(self, count: int) -> bool:
        try:
            self._view.as_strided((count,), (1,), 0)
        except RuntimeError:
            return True
        return False

    @functools.cached_property
    def _count(self) -> int:
        """The core tells a storage's size only by refusing a view beyond it."""
        usual = self._view.numel()
        if self._holds_fewer(usual + 1) and not self._holds_fewer(usual):
            return usual
        return bisect.bisect_left(range(1 << 48), True, key=self._holds_fewer) - 1

    def elements(self) -> Tensor:
        """A vector of it all, in the dtype of the tensor that it came from."""
        return self._view.as_strided((self._count,), (1,), 0)

    def nbytes(self) -> int:
        return self._count * self._view.element_size()

    size = __len__ = nbytes

    def untyped(self) -> "UntypedStorage":
        return self

    def __getitem__(self, part: slice) -> "UntypedStorage":
        piece = self.elements().view(_C.uint8).numpy()[part]
        # A file need not align its tensors.
        is_aligned = piece.ctypes.data % _WIDEST_ITEM == 0
        return UntypedStorage(mezzo.from_numpy(piece if is_aligned else piece.copy()))


@method_of(Tensor)
def untyped_storage(self: Tensor) -> UntypedStorage:
    return UntypedStorage(self)


@member_of("torch", "torch.storage")
class TypedStorage(UntypedStorage):
    """The older form, whose size counts elements."""

    def size(self) -> int:
        return self._count

    __len__ = size

    def untyped(self) -> UntypedStorage:
        return UntypedStorage(self._view)

    def __getitem__(self, part: Any) -> Any:
        if isinstance(part, slice):
            raise NotImplementedError("Mezzo cannot slice a typed storage; use untyped_storage()")
        return self.elements()[part].item()


@method_of(Tensor)
def storage(self: Tensor) -> TypedStorage:
    return TypedStorage(self)


@member_of("torch")
def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    if isinstance(obj, UntypedStorage):
        obj = obj.elements().view(dtype or _C.float32)
    elif isinstance(obj, bytes | bytearray | memoryview):
        obj = mezzo.frombuffer(obj, dtype=dtype or _C.float32)
    return (mezzo.tensor if copy else mezzo.as_tensor)(obj, dtype=dtype, device=device)
