"""Spellings that PyTorch has deprecated, and that published code still uses."""

import functools
import math
from collections.abc import Callable
from typing import Any

import mezzo
from mezzo import Tensor, nn
from mezzo._support import Size, method_of, named
from mezzo.compat.surface import member_of, provide


def _with_leading_factor(op: Callable[..., Any], count: int, keyword: str) -> Callable[..., Any]:
    """`x.add_(0.1, y)` means `x.add_(y, alpha=0.1)`. That form has `count` arguments in all."""

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == count:
            return op(args[0], *args[2:], **{keyword: args[1]}, **kwargs)
        return op(*args, **kwargs)

    return call


for _names, _form in {"add sub": (3, "alpha"), "addcmul addcdiv": (4, "value")}.items():
    for _name in _names.split():
        for _method in (_name, f"{_name}_"):
            setattr(Tensor, _method, _with_leading_factor(getattr(Tensor, _method), *_form))


@member_of("torch")
@named("range")
def _closed_range(start: float, end: float, step: float = 1, **options: Any) -> Any:
    """As `arange`, but with its end, and of floats."""
    options["dtype"] = options.get("dtype") or mezzo.get_default_dtype()
    stop = start + (math.floor((end - start) / step) + 0.5) * step
    return mezzo.arange(start, stop, step, **options)


@method_of(Tensor)
def set_(self: Tensor, source: Tensor | None = None) -> Tensor:
    if source is not None and not isinstance(source, Tensor):
        raise NotImplementedError("set_: in Mezzo the source has to be a tensor")
    self.data = self.new_empty(0) if source is None else source
    return self


@method_of(Tensor)
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    values = [callable(x) for x in self.flatten().tolist()]
    return self.copy_(self.new_tensor(values).view(self.shape))


@method_of(Size)
def __repr__(self: Size) -> str:
    return f"torch.Size({list(self)})"


provide("torch.nn", NLLLoss2d=nn.NLLLoss)
provide("torch.serialization", SourceChangeWarning=type("SourceChangeWarning", (Warning,), {}))
