"""Norms that keep no statistics."""

from typing import Any

from mezzo._C import Tensor
from mezzo.nn import functional as F
from mezzo.nn import init
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import Sizes, _single, blank_parameter, joined, settings

__all__ = ["FusedLayerNorm", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Scaled(Module):
    """May end with a learnt scale, which starts at 1, and shift, which starts at 0."""

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if (bias := getattr(self, "bias", None)) is not None:
            init.zeros_(bias)


class LayerNorm(_Scaled):
    """Standardises each block of trailing dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = _single(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        for name, wanted in (("weight", elementwise_affine), ("bias", elementwise_affine and bias)):
            self.register_parameter(name, blank_parameter(shape, device, dtype, wanted))
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return joined(self.normalized_shape, settings(self, "eps", "elementwise_affine"))


class RMSNorm(_Scaled):
    """Divides each block of trailing dimensions by its root mean square."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = _single(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", blank_parameter(shape, device, dtype, elementwise_affine))
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return joined(self.normalized_shape, settings(self, "eps", "elementwise_affine"))


class GroupNorm(_Scaled):
    """Standardises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        for name in ("weight", "bias"):
            self.register_parameter(name, blank_parameter(num_channels, device, dtype, affine))
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return joined(self.num_groups, self.num_channels, settings(self, "eps", "affine"))


class LocalResponseNorm(Module):
    """Divides by a power of the mean square of `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return joined(self.size, settings(self, "alpha", "beta", "k"))


# apex's name.
FusedLayerNorm = LayerNorm
