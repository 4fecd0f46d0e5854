"""Rarer layers, which are made of Mezzo's own, and the folding of a batch norm into a layer."""

import copy
from typing import Any

import mezzo
from mezzo import Tensor, nn
from mezzo.compat.surface import member_of, provide
from mezzo.nn import functional as F

_folding = member_of("torch.nn.utils", "torch.nn.utils.fusion")


@member_of("torch", "torch.nn.functional")
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    slope = mezzo.empty_like(input).uniform_(lower, upper) if training else (lower + upper) / 2
    result = mezzo.where(input > 0, input, input * slope)
    return input.copy_(result) if inplace else result


@member_of("torch.nn", "torch.nn.modules.activation")
class RReLU(nn.Module):
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: Tensor) -> Tensor:
        return rrelu(input, self.lower, self.upper, self.training, self.inplace)


class _LPPool(nn.Module):
    _pool: Any

    def __init__(
        self, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


@member_of("torch.nn", "torch.nn.modules.pooling")
class LPPool1d(_LPPool):
    _pool = staticmethod(F.lp_pool1d)


@member_of("torch.nn", "torch.nn.modules.pooling")
class LPPool2d(_LPPool):
    _pool = staticmethod(F.lp_pool2d)


@member_of("torch.nn", "torch.nn.modules.pooling")
class LPPool3d(_LPPool):
    _pool = staticmethod(F.lp_pool3d)


@_folding
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[nn.Parameter, nn.Parameter]:
    with mezzo.no_grad():
        scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
        shift = ((0 if conv_b is None else conv_b) - bn_rm) * scale
        weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
        bias = shift if bn_b is None else shift + bn_b
    weight, bias = (nn.Parameter(x.to(conv_w.dtype), conv_w.requires_grad) for x in (weight, bias))
    return weight, bias


@_folding
def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    if conv.training or bn.training:
        raise ValueError("fuse_conv_bn_eval: both layers must be in eval mode")
    norm, fused = (bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias), copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm, transpose)
    return fused


for _module in ("torch.nn.utils", "torch.nn.utils.fusion"):
    provide(_module, fuse_linear_bn_eval=fuse_conv_bn_eval)
