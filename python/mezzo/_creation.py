"""Tensors from Python and NumPy data."""

from typing import Any

import numpy as np

from mezzo import _C
from mezzo._C import Tensor

__all__ = ["as_tensor", "is_tensor", "tensor"]

Device = _C.device | str | int


def tensor(
    data: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copies a number, a nested sequence, an array or a tensor. Python floats give float32."""
    if isinstance(data, Tensor):
        return data.detach().to(device, dtype, copy=True).requires_grad_(requires_grad)
    array = np.asarray(data)
    if dtype is None and array.dtype == np.float64 and not _holds_doubles(data):
        dtype = _C.float32
    if dtype is not None and dtype is not _C.bfloat16:
        array = array.astype(repr(dtype).removeprefix("mezzo."), copy=False)
    result = _C.copy_array(array, "cpu" if device is None else device)
    return result.to(dtype or result.dtype).requires_grad_(requires_grad)


def _holds_doubles(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and _holds_doubles(data[0])
    return isinstance(data, np.ndarray | np.float64 | Tensor)


def as_tensor(data: Any, dtype: _C.dtype | None = None, device: Device | None = None) -> Tensor:
    """As `tensor`, but shares the memory of a tensor or an array where it can."""
    if isinstance(data, np.ndarray) and data.flags.writeable and data.flags.c_contiguous:
        data = _C.functions.from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)
