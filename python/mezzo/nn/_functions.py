"""The part of `nn.functional` that is made of other functions, or that only spells them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mezzo import _C, linalg
from mezzo._C import Tensor
from mezzo._C import functional as native
from mezzo._C import functions as ops
from mezzo._creation import as_tensor

__all__ = [
    "alpha_dropout", "celu_", "channel_shuffle", "ctc_loss", "elu_", "embedding", "embedding_bag",
    "feature_alpha_dropout", "gumbel_softmax", "hardshrink", "hardtanh_", "leaky_relu_",
    "lp_pool1d", "lp_pool2d", "lp_pool3d", "multi_head_attention_forward", "pdist", "selu_",
    "softmin", "softshrink", "tanhshrink", "threshold", "threshold_", "upsample",
    "upsample_bilinear", "upsample_nearest",
]  # fmt: skip


def softmin(input: Tensor, dim: int, *, dtype: _C.dtype | None = None) -> Tensor:
    """The softmax of the negated input."""
    return (-input).softmax(dim, dtype)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero from -lambd to lambd."""
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each element towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but is {lambd}")
    return input - input.clamp(-lambd, lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where the input is not above the threshold."""
    return (input.masked_fill_ if inplace else input.masked_fill)(input <= threshold, value)


celu_, elu_, hardtanh_, leaky_relu_, selu_, threshold_ = (
    partial[Tensor](activation, inplace=True)
    for activation in (
        native.celu,
        native.elu,
        native.hardtanh,
        native.leaky_relu,
        native.selu,
        threshold,
    )
)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 0, dim: int = -1
) -> Tensor:
    """A soft draw of a class. A `hard` one is one-hot, but has the soft one's gradient."""
    noise = ops.empty_like(logits, dtype=_C.float32).exponential_().log()
    soft = ((logits - noise.to(logits.dtype)) / tau).softmax(dim)
    if not hard:
        return soft
    chosen = ops.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


def _power_pool(axes: int) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Any,
        stride: Any = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The norm of order `norm_type` of each window, with no absolute values taken."""
        average = getattr(native, f"avg_pool{axes}d")
        means: Tensor = average(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        count = kernel_size**axes if isinstance(kernel_size, int) else math.prod(kernel_size)
        # A window of zeros gets no gradient, where the root's own would be infinite.
        return (means.sign() * means.abs().relu() * count).pow(1 / norm_type)

    return pool


lp_pool1d, lp_pool2d, lp_pool3d = map(_power_pool, (1, 2, 3))


def _drop_to_saturation(x: Tensor, drawn: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Sets entries of the first `drawn` dimensions to SELU's limit, and restores the moments."""
    if not 0 <= p <= 1:
        raise ValueError(f"alpha_dropout: the probability must be from 0 to 1, but is {p}")
    if not training or p == 0:
        return x
    limit = -1.7580993408473766
    gain = 1 / math.sqrt((1 - p) * (1 + p * limit**2)) if p < 1 else 0
    shape = [*x.shape[:drawn], *[1] * (x.ndim - drawn)]
    result = (x.masked_fill(ops.rand(shape, device=x.device) < p, limit) - p * limit) * gain
    return x.copy_(result) if inplace else result


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout that keeps the mean and variance of SELU's outputs."""
    return _drop_to_saturation(input, input.ndim, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """As `alpha_dropout`, for whole channels."""
    return _drop_to_saturation(input, 2, p, training, inplace)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the groups of channels."""
    if input.ndim < 3 or groups <= 0 or input.size(1) % groups:
        raise RuntimeError(f"channel_shuffle: {list(input.shape)} has no {groups} equal groups")
    channels = input.size(1)
    order = ops.arange(channels, device=input.device).view(groups, channels // groups)
    return input.index_select(1, order.t().flatten())


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance of each row from each later one."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: expected a matrix, but got shape {list(input.shape)}")
    pairs = _C.nonzero(ops.ones(len(input), len(input), dtype=_C.bool).triu(1))
    return linalg.vector_norm(input[pairs[:, 0]] - input[pairs[:, 1]], p, 1)


upsample = native.interpolate


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """An older spelling of `interpolate`."""
    return native.interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """An older spelling of `interpolate`, with the corners aligned."""
    return native.interpolate(input, size, scale_factor, "bilinear", True)


def _shorten_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    table, used = weight.detach(), indices.flatten()
    rows = table.index_select(0, used)
    norms = linalg.vector_norm(rows, norm_type, 1, keepdim=True)
    table[used] = (rows * ops.where(norms > max_norm, max_norm / (norms + 1e-7), 1)).to(rows.dtype)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Picks rows of a table, which are first shortened in place to at most `max_norm`."""
    if sparse:
        raise ValueError("embedding: sparse=True is not supported")
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    rows = native.embedding(input, weight, padding_idx)
    if not scale_grad_by_freq:
        return rows
    used = input.flatten().long()
    counts = used.new_zeros(len(weight)).index_add_(0, used, ops.ones_like(used))
    return rows.detach() + (rows - rows.detach()) / counts[input].unsqueeze(-1)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of the rows of a table that each bag of indices names."""
    if scale_grad_by_freq or sparse:
        raise ValueError("embedding_bag: scale_grad_by_freq and sparse are not supported")
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    return _C.embedding_bag(
        input, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx
    )


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: None,
    bias_v: None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: None = None,
    static_v: None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `MultiheadAttention` does, with the batch second."""
    if add_zero_attn or any(x is not None for x in (bias_k, bias_v, static_k, static_v)):
        raise ValueError(
            "multi_head_attention_forward: bias_k, bias_v, add_zero_attn, static_k and static_v "
            "are not supported"
        )
    _C.nn.check_attention_options(embed_dim_to_check, num_heads, dropout_p)
    apart = [None, q_proj_weight, k_proj_weight, v_proj_weight]
    projections: list[Any] = apart if use_separate_proj_weight else [in_proj_weight, *[None] * 3]
    mixed, weights = _C.nn.attend_in_heads(
        [*projections, in_proj_bias], num_heads, dropout_p if training else 0.0, False,
        query, key, value, attn_mask, key_padding_mask, is_causal, need_weights,
    )  # fmt: skip
    if need_weights and average_attn_weights:
        weights = weights.mean(-3)
    return native.linear(mixed, out_proj_weight, out_proj_bias), weights


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of [time, batch, classes] from `log_softmax`."""
    reductions = ["none", "mean", "sum"]
    if reduction not in reductions:
        raise ValueError(f"ctc_loss: reduction must be one of {reductions}, but is {reduction!r}")
    lengths = as_tensor(input_lengths), as_tensor(target_lengths)
    kind = reductions.index(reduction)
    return _C.ctc_loss(log_probs, targets, *lengths, blank, kind, zero_infinity)
