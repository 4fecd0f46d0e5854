"""Linear layers, norms and losses."""

from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.nn import functional as F
from mezzo.onnx._forms.tools import (
    alike,
    composed,
    form,
    listed,
    node,
    opset,
    permuted,
    refuse_if,
    value,
)


@form("linear")
def _linear(y: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    x, matrix, shift = alike(y, input, weight, bias)
    if (input.ndim, weight.ndim) == (2, 2):
        return node("Gemm", x, matrix, shift, transB=1)
    product = node("MatMul", x, permuted(matrix, reversed(range(weight.ndim))))
    return product if shift is None else node("Add", product, shift)


@composed("bilinear")
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    halfway = F.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    return _affine((halfway * input1.unsqueeze(-2)).sum(-1), None, bias)


def _affine(x: Any, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Any:
    """`trailing` counts the axes of `x` that follow those of the weight."""
    spread = (..., *[None] * trailing)
    scaled = x if weight is None else x * (weight[spread] if trailing else weight)
    return scaled if bias is None else scaled + (bias[spread] if trailing else bias)


def _standardized(x: Tensor, axes: list[int], eps: float) -> Any:
    centred = x - x.mean(axes, True)
    return centred / (centred.square().mean(axes, True) + eps).sqrt()


@form("layer_norm")
def _layer_norm(
    y: Tensor,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    sizes = listed(normalized_shape)
    if opset() < 17:
        return _affine(_standardized(input.float(), list(range(-len(sizes), 0)), eps), weight, bias)
    operands = alike(y, input, mezzo.ones(sizes) if weight is None else weight, bias)
    return node("LayerNormalization", *operands, axis=-len(sizes), epsilon=float(eps))


@composed("rms_norm")
def _rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    x = input if input.dtype is mezzo.float64 else input.float()
    squares = x.square().mean(list(range(-len(listed(normalized_shape)), 0)), True)
    return _affine(
        x / (squares + (mezzo.finfo(x.dtype).eps if eps is None else eps)).sqrt(), weight, None
    )


@composed("group_norm")
def _group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    grouped = F.instance_norm(input.reshape(input.size(0), num_groups, -1), eps=eps)
    return _affine(grouped.reshape(input.shape), weight, bias, input.ndim - 2)


def _channel_operands(y: Tensor, input: Tensor, weight: Any, bias: Any, *statistics: Any) -> Any:
    channels = input.size(1)
    scale = mezzo.ones(channels) if weight is None else weight
    return alike(y, input, scale, mezzo.zeros(channels) if bias is None else bias, *statistics)


@form("batch_norm")
def _batch_norm(
    y: Tensor,
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = None,
    eps: float = 1e-5,
) -> Any:
    if training or running_mean is None:
        standardized = _standardized(input, [0, *range(2, input.ndim)], eps)
        return _affine(standardized, weight, bias, input.ndim - 2)
    operands = _channel_operands(y, input, weight, bias, running_mean, running_var)
    return node("BatchNormalization", *operands, epsilon=float(eps))


@form("batch_norm_layer")
def _batch_norm_layer(y: Tensor, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, variance, _, eps, _, _, training, _ = rest
    return _batch_norm(y, x, mean, variance, weight, bias, training, None, eps)


@form("instance_norm")
def _instance_norm(
    y: Tensor,
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = None,
    eps: float = 1e-5,
) -> Any:
    if not use_input_stats:
        return _batch_norm(y, input, running_mean, running_var, weight, bias, eps=eps)
    operands = _channel_operands(y, input, weight, bias)
    return node("InstanceNormalization", *operands, epsilon=float(eps))


@composed("local_response_norm")
def _local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Any:
    squares = F.pad(input.square().movedim(1, -1), (size // 2, (size - 1) // 2))
    return input / (squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1) * alpha + k) ** beta


# Models such as a VQ-VAE return a loss beside their output.


def _reduced(losses: Tensor, size_average: Any, reduce: Any, reduction: str) -> Any:
    refuse_if(size_average is not None or reduce is not None, "size_average and reduce")
    return losses if reduction == "none" else getattr(losses, reduction)()


def _add_distance(name: str, distance: Any) -> None:
    @composed(name)
    def loss(
        input: Tensor,
        target: Tensor,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> Any:
        return _reduced(distance(input - target), size_average, reduce, reduction)


_add_distance("mse_loss", lambda x: x.square())
_add_distance("l1_loss", lambda x: x.abs())


@composed("cross_entropy")
def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0,
) -> Any:
    refuse_if(size_average is not None or reduce is not None, "size_average and reduce")
    refuse_if(label_smoothing or target.is_floating_point(), "soft labels")
    refuse_if(input.ndim == 1, "an input without a batch")
    operands = input, target, None if weight is None else value(weight, input)
    options = {"ignore_index": int(ignore_index), "reduction": reduction}
    return node("SoftmaxCrossEntropyLoss", *operands, **options)
