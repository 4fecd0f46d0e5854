"""The tensors that a module registers when they are assigned to its attributes."""

from typing import Any

from mezzo._C import Tensor
from mezzo._C.nn import Parameter

__all__ = ["Buffer", "Parameter"]

_base: Any = Parameter


def _new_parameter(cls: type, data: Tensor | None = None, requires_grad: bool = True) -> Any:
    """Subclasses pass their data to `__new__`, as in PyTorch. `__init__` then has nothing to do."""
    parameter = _base.__base__.__new__(cls)
    _base.__init__(parameter, data, requires_grad)
    return parameter


_base.__new__ = staticmethod(_new_parameter)


class _BufferType(type):
    def __call__(cls, data: Tensor, *, persistent: bool = True) -> Tensor:
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and hasattr(instance, "_is_buffer")


class Buffer(metaclass=_BufferType):
    """A tensor that a module registers as a buffer when it is assigned to an attribute."""
