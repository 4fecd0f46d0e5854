"""The parts of Tensor that are Python's own protocols."""

import typing
from collections.abc import Callable, Iterator
from copy import deepcopy

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.nn import Parameter
from mezzo._creation import tensor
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
def __array_wrap__(self: Tensor, array: typing.Any, *context: typing.Any) -> Tensor:
    """Makes NumPy's functions of a tensor, and so `tensor * array`, return a tensor."""
    return tensor(array)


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
    return iter(self.unbind() if len(self) else ())


@method_of(Tensor)
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0)


@method_of(Tensor)
def __contains__(self: Tensor, element: Tensor | float) -> bool:
    return bool(self.eq(element).any())


@method_of(Tensor)
def __pos__(self: Tensor) -> Tensor:
    return self


@method_of(Tensor)
def __format__(self: Tensor, spec: str) -> str:
    return format(self.item() if self.ndim == 0 else repr(self), spec)


@method_of(Tensor)
def __repr__(self: Tensor) -> str:
    return ("Parameter containing:\n" if isinstance(self, Parameter) else "") + _C.text_of(self)


def _as_kind(kind: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    if not issubclass(kind, Parameter):
        return data.requires_grad_(requires_grad)
    new: typing.Any = Parameter.__new__
    parameter: Tensor = new(kind, data, requires_grad)
    return parameter


@method_of(Tensor)
def __copy__(self: Tensor) -> Tensor:
    result = _as_kind(type(self), self.detach(), self.requires_grad)
    vars(result).update(vars(self))
    return result


@method_of(Tensor)
def __deepcopy__(self: Tensor, memo: dict[int, typing.Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("only a leaf tensor can be deep-copied; use detach() or clone()")
    result = memo[id(self)] = _as_kind(type(self), self.detach().clone(), self.requires_grad)
    if self.grad is not None and not isinstance(self, Parameter):
        result.grad = self.grad.clone()
    vars(result).update(deepcopy(vars(self), memo))
    return result


def _unpickle(
    kind: type[Tensor], values: typing.Any, dtype: _C.dtype, device: str, requires_grad: bool
) -> Tensor:
    return _as_kind(kind, tensor(values, dtype=dtype, device=device), requires_grad)


@method_of(Tensor)
def __reduce__(self: Tensor) -> tuple[typing.Any, ...]:
    fields = type(self), _C.values_of(self), self.dtype, str(self.device), self.requires_grad
    return _unpickle, fields, vars(self) or None


def _like(model: Tensor, options: dict[str, typing.Any]) -> dict[str, typing.Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": model.dtype, "device": model.device} | given


@method_of(Tensor)
def new_tensor(self: Tensor, data: typing.Any, **options: typing.Any) -> Tensor:
    """As `mezzo.tensor`, by default with this tensor's dtype and device."""
    return tensor(data, **_like(self, options))


def _add_factory(name: str) -> None:
    factory = getattr(_C.functions, name)

    def new(self: Tensor, *args: typing.Any, **options: typing.Any) -> Tensor:
        result: Tensor = factory(*args, **_like(self, options))
        return result

    new.__name__ = f"new_{name}"
    new.__doc__ = f"As `mezzo.{name}`, by default with this tensor's dtype and device."
    method_of(Tensor)(new)


for _name in ("empty", "zeros", "ones", "full"):
    _add_factory(_name)


@method_of(Tensor)
def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    if self.ndim != 2:
        raise RuntimeError(f"fill_diagonal_: expected a matrix, but got shape {list(self.shape)}")
    self.diagonal().fill_(fill_value)
    return self


@method_of(Tensor)
def t_(self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise RuntimeError(f"t_: a tensor of shape {list(self.shape)} is no matrix")
    return self.transpose_(0, -1)


@method_of(Tensor)
def is_complex(self: Tensor) -> bool:
    return False


@method_of(Tensor)
def is_signed(self: Tensor) -> bool:
    return self.dtype.is_signed


_random_between: typing.Any = Tensor.random_


@method_of(Tensor)
def random_(self: Tensor, *bounds: typing.Any, **options: typing.Any) -> Tensor:
    """Without bounds, it draws from all the natural numbers that the dtype holds exactly."""
    if not bounds and options.keys() <= {"generator"}:
        bounds = (min(2**self.dtype._digits + self.is_floating_point(), 2**62),)
    filled: Tensor = _random_between(self, *bounds, **options)
    return filled


_PROPERTIES: dict[str, Callable[[Tensor], object]] = {
    "H": Tensor.t,
    "is_sparse": lambda x: False,
    "itemsize": Tensor.element_size,
    "mH": lambda x: x.mT,
    "real": lambda x: x,
}
for _name, _property in _PROPERTIES.items():
    setattr(Tensor, _name, property(_property))
