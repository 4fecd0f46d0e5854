"""The element types, with PyTorch's other names for them, and the memory formats."""

import builtins
from math import e, inf, nan, pi

from mezzo._C import (
    bfloat16,
    bool,
    dtype,
    float16,
    float32,
    float64,
    int32,
    int64,
    memory_format,
    uint8,
)

half, float, double, int, long = float16, float32, float64, int32, int64
contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
newaxis = None

__all__ = [
    "bfloat16", "bool", "channels_last", "channels_last_3d", "contiguous_format", "double", "e",
    "finfo", "float", "float16", "float32", "float64", "get_default_dtype", "half", "iinfo", "inf",
    "int", "int32", "int64", "long", "memory_format", "nan", "newaxis", "pi", "preserve_format",
    "set_default_dtype", "uint8",
]  # fmt: skip

# The stored bits of the fraction, and the largest exponent.
_FLOAT_FORMATS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype = float32) -> None:
        if type not in _FLOAT_FORMATS:
            raise TypeError(f"finfo: {type} is not a floating-point dtype; use iinfo")
        fraction, exponent = _FLOAT_FORMATS[type]
        self.dtype = repr(type).removeprefix("mezzo.")
        self.bits = 8 * type.itemsize
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = 10.0 ** -builtins.int(0.30103 * fraction)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if type not in (uint8, int32, int64):
            raise TypeError(f"iinfo: {type} is not an integer dtype")
        self.dtype = repr(type).removeprefix("mezzo.")
        self.bits = 8 * type.itemsize
        self.min = 0 if type is uint8 else -(1 << self.bits - 1)
        self.max = self.min + (1 << self.bits) - 1


def get_default_dtype() -> dtype:
    """Always float32."""
    return float32


def set_default_dtype(d: dtype) -> None:
    """Accepts only float32."""
    if d is not float32:
        raise NotImplementedError(f"the default dtype is always float32; pass dtype={d} instead")
