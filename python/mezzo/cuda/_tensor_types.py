"""The older spelling of dtypes on a GPU, as in `cuda.FloatTensor(data)`."""

from typing import Any

from mezzo import _legacy
from mezzo._C import Tensor

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor",
]  # fmt: skip


class _GpuTensorType(_legacy.TensorType):
    def __call__(cls, *args: Any) -> Tensor:
        return super().__call__(*args).cuda()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cuda


def _on_gpu(kind: _legacy.TensorType) -> _GpuTensorType:
    # `Tensor.type` reads the device from the name.
    return _GpuTensorType(f"cuda.{kind.__name__}", (), {"dtype": kind.dtype, "__module__": "mezzo"})


BFloat16Tensor = _on_gpu(_legacy.BFloat16Tensor)
BoolTensor = _on_gpu(_legacy.BoolTensor)
ByteTensor = _on_gpu(_legacy.ByteTensor)
CharTensor = _on_gpu(_legacy.CharTensor)
DoubleTensor = _on_gpu(_legacy.DoubleTensor)
FloatTensor = _on_gpu(_legacy.FloatTensor)
HalfTensor = _on_gpu(_legacy.HalfTensor)
IntTensor = _on_gpu(_legacy.IntTensor)
LongTensor = _on_gpu(_legacy.LongTensor)
ShortTensor = _on_gpu(_legacy.ShortTensor)
