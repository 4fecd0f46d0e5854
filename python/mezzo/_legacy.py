"""PyTorch's older spelling of dtypes, as in `FloatTensor(data)` and `x.type(LongTensor)`."""

import numbers
import typing

from mezzo import _C
from mezzo._C import Tensor
from mezzo._creation import tensor
from mezzo._support import Size, method_of

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor",
]  # fmt: skip


def construct(dtype: _C.dtype, *args: typing.Any) -> Tensor:
    """Integers, or a Size, give an uninitialised tensor of that shape; anything else is data."""
    if len(args) == 1 and not isinstance(args[0], numbers.Integral | Size):
        return tensor(args[0], dtype=dtype)
    return _C.functions.empty(*args or (0,), dtype=dtype)


class TensorType(type):
    """The class of the CPU tensors of one dtype."""

    dtype: _C.dtype

    def __call__(cls, *args: typing.Any) -> Tensor:
        return construct(cls.dtype, *args)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and not instance.is_cuda


_NAMES: dict[_C.dtype, str] = {}


def _declare(name: str, dtype: _C.dtype) -> TensorType:
    _NAMES[dtype] = name
    return TensorType(name, (), {"dtype": dtype, "__module__": "mezzo"})


DoubleTensor = _declare("DoubleTensor", _C.float64)
FloatTensor = _declare("FloatTensor", _C.float32)
HalfTensor = _declare("HalfTensor", _C.float16)
BFloat16Tensor = _declare("BFloat16Tensor", _C.bfloat16)
LongTensor = _declare("LongTensor", _C.int64)
IntTensor = _declare("IntTensor", _C.int32)
ShortTensor = _declare("ShortTensor", _C.int16)
CharTensor = _declare("CharTensor", _C.int8)
ByteTensor = _declare("ByteTensor", _C.uint8)
BoolTensor = _declare("BoolTensor", _C.bool)
_NAMES.update({_C.float8_e4m3fn: "Float8_e4m3fnTensor", _C.float8_e5m2: "Float8_e5m2Tensor"})


@method_of(Tensor)
def type(
    self: Tensor, dtype: _C.dtype | TensorType | str | None = None, non_blocking: bool = False
) -> typing.Any:
    """Converts to a dtype or a tensor type; without one, gives the name of this tensor's type."""
    if dtype is None:
        return f"mezzo.{'cuda.' if self.is_cuda else ''}{_NAMES[self.dtype]}"
    if isinstance(dtype, _C.dtype):
        return self.to(dtype, non_blocking)
    *modules, name = (dtype if isinstance(dtype, str) else dtype.__name__).split(".")
    for known, known_name in _NAMES.items():
        if name == known_name:
            return (self.cuda() if "cuda" in modules else self.cpu()).to(known)
    raise ValueError(f"type: there is no tensor type {dtype!r}")


@method_of(Tensor)
def new(self: Tensor, *args: typing.Any) -> Tensor:
    """As `FloatTensor(...)`, with this tensor's dtype and device."""
    return construct(self.dtype, *args).to(self.device)
