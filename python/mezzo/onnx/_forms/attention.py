"""Attention, spelt out in the way that runtimes recognise and fuse."""

import math
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.nn import functional as F
from mezzo.onnx._forms.tools import composed


def _weights(query: Tensor, key: Tensor, mask: Any, p: float, is_causal: bool, scale: Any) -> Any:
    scores = (query @ key.mT) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        rows, columns = (mezzo.arange(x.size(-2), device=x.device) for x in (query, key))
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    if mask is None:
        return F.dropout(scores.softmax(-1), p)
    scores = scores + mask if mask.is_floating_point() else scores.where(mask, -math.inf)
    # A query that sees no key gives zeros.
    return F.dropout(scores.softmax(-1).masked_fill(scores.amax(-1, True) == -math.inf, 0), p)


@composed("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if enable_gqa:
        heads: Any = query.size(-3)
        key, value = (x.repeat_interleave(heads // x.size(-3), -3) for x in (key, value))
    return _weights(query, key, attn_mask, dropout_p, is_causal, scale).to(value.dtype) @ value


def _as_added(mask: Tensor) -> Tensor:
    return mask if mask.is_floating_point() else mezzo.where(mask, -math.inf, 0.0)


@composed("attend_in_heads")
def _attend_in_heads(projections: Any, heads: int, p: float, batch_first: bool, *rest: Any) -> Any:
    """MultiheadAttention, up to its output layer."""
    *inputs, mask, padding, is_causal, need_weights = rest
    stacked, *separate, bias = projections
    matrices = separate if stacked is None else stacked.chunk(3)
    shifts = [None] * 3 if bias is None else bias.chunk(3)
    is_time_first = inputs[0].ndim == 3 and not batch_first
    query, key, value = (
        F.linear(x, matrix, shift)
        .unflatten(-1, (heads, -1))
        .movedim(0 if is_time_first else -3, -2)
        for x, matrix, shift in zip(inputs, matrices, shifts, strict=True)
    )
    if mask is not None:
        mask = _as_added(
            mask.unflatten(0, (-1, heads)) if mask.ndim == 3 == inputs[0].ndim else mask
        )
    if padding is not None:
        padding = _as_added(padding)[..., None, None, :]
        mask = padding if mask is None else mask + padding
    weights = _weights(query, key, mask, p, is_causal, None).to(value.dtype)
    mixed = (weights @ value).movedim(-2, 0 if is_time_first else -3).flatten(-2)
    return mixed, weights if need_weights else None
