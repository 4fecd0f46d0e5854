"""Storages, and views of a tensor's bytes as another dtype. safetensors is written on these."""

import bisect
import ctypes
import functools
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor
from mezzo._support import method_of
from mezzo.compat.lacking import LackingDType
from mezzo.compat.surface import member_of

_WIDEST_ITEM = 8
# Where a DLTensor has the kind of its elements, and DLPack's numbers for two kinds.
_CODE_OFFSET, _FLOAT, _BFLOAT = 20, 2, 4
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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
        piece = reinterpret(self.elements(), _C.uint8).numpy()[part]
        # A file need not align its tensors.
        is_aligned = piece.ctypes.data % _WIDEST_ITEM == 0
        return UntypedStorage(mezzo.from_numpy(piece if is_aligned else piece.copy()))


@method_of(Tensor)
def untyped_storage(self: Tensor) -> UntypedStorage:
    return UntypedStorage(self)


@member_of("torch")
def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    if isinstance(obj, UntypedStorage):
        obj = reinterpret(obj.elements(), dtype or _C.float32)
    elif isinstance(obj, bytes | bytearray | memoryview):
        obj = frombuffer(obj, dtype=dtype or _C.float32)
    return (mezzo.tensor if copy else mezzo.as_tensor)(obj, dtype=dtype, device=device)


@member_of("torch")
def frombuffer(
    buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    size = -1 if count < 0 else count * dtype.itemsize
    data = mezzo.frombuffer(buffer, dtype=_C.uint8, count=size, offset=offset)
    return reinterpret(data, dtype).requires_grad_(requires_grad)


def _relabelled(x: Tensor, code: int) -> Tensor:
    """Between float16 and bfloat16, which NumPy lacks."""
    capsule = x.__dlpack__()
    ctypes.c_uint8.from_address(_pointer_in(capsule, b"dltensor") + _CODE_OFFSET).value = code
    return mezzo.from_dlpack(capsule)


def reinterpret(x: Tensor, dtype: Any) -> Tensor:
    """The same memory, as elements of `dtype`."""
    if dtype is x.dtype:
        return x.detach()
    if isinstance(dtype, LackingDType) or x.is_cuda:
        raise NotImplementedError(f"view: Mezzo cannot view a tensor on {x.device} as {dtype}")
    if x.dtype is _C.bfloat16:
        return reinterpret(_relabelled(x.detach(), _FLOAT), dtype)
    if dtype is _C.bfloat16:
        return _relabelled(reinterpret(x, _C.float16), _BFLOAT)
    return mezzo.from_numpy(x.detach().numpy().view(repr(dtype).removeprefix("mezzo.")))


_view_as_shape = Tensor.view
_DTYPES = (_C.dtype, LackingDType)


@method_of(Tensor)
def view(self: Tensor, *shape: Any, dtype: Any = None, size: Any = None) -> Tensor:
    if shape and type(shape[0]) in _DTYPES:
        dtype = shape[0]
    if dtype is not None:
        return reinterpret(self, dtype)
    return _view_as_shape(self, *shape) if size is None else _view_as_shape(self, size)
