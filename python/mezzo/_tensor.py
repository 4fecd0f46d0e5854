"""The parts of Tensor that are Python's own protocols."""

import typing
from collections.abc import Iterator

import numpy as np

from mezzo import _C
from mezzo._C import Tensor
from mezzo._support import method_of

# Makes `array * tensor` reach the tensor's operator.
Tensor.__array_priority__ = 1000


@method_of(Tensor)
def tolist(self: Tensor) -> typing.Any:
    return _C.values_of(self).tolist()


@method_of(Tensor)
def __array__(self: Tensor, dtype: typing.Any = None, copy: bool | None = None) -> typing.Any:
    array = self.numpy()
    return array.astype(dtype or array.dtype, copy=bool(copy))


@method_of(Tensor)
def __bool__(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(f"the truth of a tensor of shape {list(self.shape)} is ambiguous")
    return bool(self.item())


@method_of(Tensor)
def __float__(self: Tensor) -> float:
    return float(self.item())


@method_of(Tensor)
def __int__(self: Tensor) -> int:
    return int(self.item())


@method_of(Tensor)
def __index__(self: Tensor) -> int:
    if self.numel() != 1 or self.is_floating_point():
        raise TypeError("only an integer tensor of one element can be an index")
    return int(self.item())


@method_of(Tensor)
def __iter__(self: Tensor) -> Iterator[Tensor]:
    return (self.select(0, i) for i in range(len(self)))


@method_of(Tensor)
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item() if self.ndim == 0 else repr(self), spec)


@method_of(Tensor)
def __repr__(self: Tensor) -> str:
    values = np.array2string(
        _C.values_of(self), precision=4, separator=", ", prefix="tensor(", floatmode="maxprec_equal"
    )
    notes = [values]
    if self.numel() == 0 and self.ndim != 1:
        notes.append(f"size={tuple(self.shape)}")
    if self.is_cuda:
        notes.append(f"device='{self.device}'")
    if self.dtype not in (_C.float32, _C.int64, _C.bool):
        notes.append(f"dtype={self.dtype}")
    if self.requires_grad:
        notes.append("requires_grad=True")
    return f"tensor({', '.join(notes)})"
