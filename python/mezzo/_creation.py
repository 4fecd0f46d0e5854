"""Tensors from Python and NumPy data."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mezzo import _C
from mezzo._C import Tensor

__all__ = [
    "as_tensor",
    "empty_strided",
    "frombuffer",
    "is_tensor",
    "logspace",
    "scalar_tensor",
    "tensor",
]

Device = _C.device | str | int


def tensor(
    data: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copies a number, a nested sequence, an array or a tensor. Floats get the default dtype."""
    if isinstance(dtype, type):  # Python's bool, int or float.
        dtype = _C.functions.empty(0, dtype=dtype).dtype
    if isinstance(data, Tensor):
        return data.detach().to(device, dtype, copy=True).requires_grad_(requires_grad)
    place = "cpu" if device is None else device
    if _starts_with_tensor(data):
        pieces = [tensor(entry, dtype=dtype, device=device) for entry in data]
        if all(piece.numel() == 1 for piece in pieces) and isinstance(data[0], Tensor):
            pieces = [piece.view(()) for piece in pieces]
        joined = _C.functions.stack([piece.to(place) for piece in pieces])
        return joined.requires_grad_(requires_grad)
    array = np.asarray(data)
    if dtype is None and array.dtype == np.uint16:
        dtype = _C.int32
    if dtype is None and array.dtype == np.float64 and not _holds_doubles(data):
        dtype = _C.get_default_dtype()
    if dtype is not None and dtype not in (_C.bfloat16, _C.float8_e4m3fn, _C.float8_e5m2):
        array = array.astype(repr(dtype).removeprefix("mezzo."), copy=False)
    result = _C.copy_array(array, place)
    return result.to(dtype or result.dtype).requires_grad_(requires_grad)


def _starts_with_tensor(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    return isinstance(data[0], Tensor) or _starts_with_tensor(data[0])


def _holds_doubles(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 0 and _holds_doubles(data[0])
    return isinstance(data, np.ndarray | np.float64)


def as_tensor(data: Any, dtype: _C.dtype | None = None, device: Device | None = None) -> Tensor:
    """As `tensor`, but shares the memory of a tensor or an array where it can."""
    if isinstance(data, np.ndarray) and data.flags.writeable and data.flags.c_contiguous:
        with contextlib.suppress(TypeError):  # Of a dtype that has to be converted.
            data = _C.functions.from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def scalar_tensor(s: float, *, dtype: _C.dtype | None = None, **options: Any) -> Tensor:
    """A tensor of no dimensions, of the default dtype unless given one."""
    made: Tensor = _C.functions.full((), s, dtype=dtype or _C.get_default_dtype(), **options)
    return made


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: _C.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    if dtype is not None and not dtype.is_floating_point:
        # A GPU's `pow` may fall just short of a whole number, which would then be rounded down.
        exact = logspace(int(start), int(end), steps, base, dtype=_C.float64, device="cpu")
        return _C.functions.empty(steps, dtype=dtype, device=device).copy_(exact)
    powers = _C.functions.linspace(start, end, steps, dtype=_C.float64, device=device)
    return (
        _C.functions.pow(base, powers)
        .to(dtype or _C.get_default_dtype())
        .requires_grad_(requires_grad)
    )


def empty_strided(
    size: Sequence[int], stride: Sequence[int], *, requires_grad: bool = False, **options: Any
) -> Tensor:
    """Uninitialised, with these strides."""
    span = sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    memory: Tensor = _C.functions.empty(0 if 0 in size else span + 1, **options)
    return memory.as_strided(size, stride).detach().requires_grad_(requires_grad)


def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the memory of a buffer, or copies it if read-only or misaligned."""
    words = np.frombuffer(buffer, f"i{dtype.itemsize}", count, offset)
    shared = as_tensor(words if words.flags.aligned else words.copy())
    return shared.view(dtype).requires_grad_(requires_grad)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def index_from(data: Any) -> Tensor:
    """The tensor that a list, an array or a bool means between square brackets."""
    if not isinstance(data, list | tuple | range | np.ndarray | bool | np.bool_):
        raise IndexError(
            "a tensor is indexed by integers, slices, None, an ellipsis, and tensors, arrays or "
            f"lists of integers or bools, not by {type(data).__name__}"
        )
    index = tensor(data)
    return index.long() if index.numel() == 0 and index.is_floating_point() else index
