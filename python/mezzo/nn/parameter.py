"""The tensors that a module registers when they are assigned to its attributes."""

from typing import Any

from mezzo._C import Tensor
from mezzo._C.functions import empty
from mezzo._C.nn import Parameter

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter"]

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


class UninitializedTensorMixin:
    """A tensor that has a device and a dtype, and gets its shape later."""

    cls_to_become: Any

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Makes it an ordinary tensor of this shape, without values."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("a lazy module's tensor has no shape before the module's first call")

    shape: Any = property(_refuse)
    size: Any = _refuse
    numel: Any = _refuse

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, str(self.device), self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter of a lazy module."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return _new_parameter(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer of a lazy module."""

    cls_to_become = Tensor

    def __init__(self, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.data = empty(0, device=device, dtype=dtype)
        self.requires_grad = requires_grad


def is_lazy(param: Any) -> bool:
    return isinstance(param, UninitializedTensorMixin)
