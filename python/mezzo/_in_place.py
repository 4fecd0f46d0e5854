"""The in-place methods that calculate a new tensor, and copy it back."""

import typing

from mezzo import _pointwise, _products, _shapes  # noqa: F401  # They add methods.
from mezzo._C import Tensor
from mezzo._support import method_of

_NAMES = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bitwise_not", "copysign", "cumprod", "cumsum",
    "deg2rad", "heaviside", "hypot", "index_reduce", "ldexp", "logit", "mvlgamma", "put", "rad2deg",
    "renorm", "scatter_reduce", "sgn", "sinc", "tril", "triu",
]  # fmt: skip


def _add(name: str) -> None:
    calculate = getattr(Tensor, name)

    def write(self: Tensor, *args: typing.Any, **options: typing.Any) -> Tensor:
        # The gradient may need the values that are about to be overwritten.
        result = calculate(self.clone() if self.requires_grad else self, *args, **options)
        if result.shape != self.shape or result.is_floating_point() > self.is_floating_point():
            raise RuntimeError(
                f"{name}_: a {result.dtype} result of shape {list(result.shape)} cannot be written "
                f"to a {self.dtype} tensor of shape {list(self.shape)}"
            )
        return self.copy_(result)

    write.__name__, write.__doc__ = f"{name}_", f"As `{name}`, in place."
    method_of(Tensor)(write)


for _name in _NAMES:
    _add(_name)
