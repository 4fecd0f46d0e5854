"""The methods, and the functions of layers, that PyTorch has at its top level too."""

from mezzo import _in_place as _in_place  # It adds methods.
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._functions import vstack
from mezzo.nn.functional import (
    adaptive_avg_pool1d,
    avg_pool1d,
    bilinear,
    celu,
    channel_shuffle,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    group_norm,
    hardshrink,
    layer_norm,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    pairwise_distance,
    pdist,
    pixel_shuffle,
    pixel_unshuffle,
    prelu,
    rms_norm,
    selu,
    threshold,
)  # fmt: skip
from mezzo.nn.functional import dropout as _dropout

__all__ = [
    "abs_", "adaptive_avg_pool1d", "arccosh", "arcsinh", "arctanh", "avg_pool1d", "bilinear",
    "celu", "channel_shuffle", "clamp_", "clamp_max_", "clamp_min_", "clip_", "conv1d", "conv2d",
    "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "dropout", "exp_",
    "fill_", "floor_", "ger", "get_device", "group_norm", "hardshrink", "is_complex", "is_signed",
    "layer_norm", "log_", "max_pool1d", "max_pool2d", "max_pool3d", "nan_to_num_", "neg_",
    "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "prelu", "relu_", "rms_norm",
    "round_", "row_stack", "rsqrt_", "selu", "sigmoid_", "sqrt_", "square_", "tanh_", "threshold",
    "zero_",
]  # fmt: skip

arccosh, arcsinh, arctanh, ger, row_stack = ops.acosh, ops.asinh, ops.atanh, ops.outer, vstack
abs_, clamp_, clamp_max_ = Tensor.abs_, Tensor.clamp_, Tensor.clamp_max_
clamp_min_, clip_, exp_ = Tensor.clamp_min_, Tensor.clip_, Tensor.exp_
fill_, floor_, get_device = Tensor.fill_, Tensor.floor_, Tensor.get_device
is_complex, is_signed, log_ = Tensor.is_complex, Tensor.is_signed, Tensor.log_
nan_to_num_, neg_, relu_ = Tensor.nan_to_num_, Tensor.neg_, Tensor.relu_
round_, rsqrt_, sigmoid_ = Tensor.round_, Tensor.rsqrt_, Tensor.sigmoid_
sqrt_, square_, tanh_, zero_ = Tensor.sqrt_, Tensor.square_, Tensor.tanh_, Tensor.zero_


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """As `nn.functional.dropout`."""
    return _dropout(input, p, train)


Tensor.ger = Tensor.outer  # type: ignore[method-assign]
for _name in ("acosh", "asinh", "atanh"):
    for _suffix in ("", "_"):
        setattr(Tensor, f"arc{_name[1:]}{_suffix}", getattr(Tensor, _name + _suffix))
