"""The element types, with PyTorch's other names for them."""

from mezzo._C import bfloat16, bool, float16, float32, float64, int32, int64, uint8

half, float, double, int, long = float16, float32, float64, int32, int64

__all__ = [
    "bfloat16", "bool", "double", "float", "float16", "float32", "float64", "half", "int", "int32",
    "int64", "long", "uint8",
]  # fmt: skip
