"""The element types, with PyTorch's other names for them, and the memory formats."""

import builtins
from math import e, inf, nan, pi

from mezzo._C import (
    bfloat16,
    bool,
    dtype,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    memory_format,
    set_default_dtype,
    uint8,
)

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
#: For `autocast`: E4M3 for inputs and weights, and E5M2 for gradients.
float8 = float8_e4m3fn
contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
newaxis = None

__all__ = [
    "bfloat16", "bool", "channels_last", "channels_last_3d", "contiguous_format", "double", "e",
    "finfo", "float", "float8", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64",
    "get_default_dtype", "half", "iinfo", "inf", "int", "int8", "int16", "int32", "int64", "long",
    "memory_format", "nan", "newaxis", "pi", "preserve_format", "set_default_dtype", "short",
    "uint8",
]  # fmt: skip


class finfo:
    """The limits of a floating-point dtype, or of the default one."""

    def __init__(self, type: dtype | None = None) -> None:
        type = type or get_default_dtype()
        if not isinstance(type, dtype) or not type.is_floating_point:
            raise TypeError(f"finfo: {type} is not a floating-point dtype; use iinfo")
        self.dtype = repr(type).removeprefix("mezzo.")
        self.bits = 8 * type.itemsize
        fraction = type._digits - 1
        bias = 2 ** (self.bits - fraction - 2) - 1
        self.eps = 2.0**-fraction
        self.max = type._largest
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - bias)
        self.resolution = 10.0 ** -builtins.int(0.30103 * fraction)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if not isinstance(type, dtype) or type.is_floating_point or type is bool:
            raise TypeError(f"iinfo: {type} is not an integer dtype")
        self.dtype = repr(type).removeprefix("mezzo.")
        self.bits = 8 * type.itemsize
        self.max = (1 << type._digits) - 1
        self.min = -self.max - 1 if type.is_signed else 0
