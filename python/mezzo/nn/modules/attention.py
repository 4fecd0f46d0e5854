"""Attention with its projections."""

from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn import init
from mezzo.nn.modules.linear import NonDynamicallyQuantizableLinear
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import blank_parameter


class MultiheadAttention(Module):
    """Attention in several heads. It runs as one kernel only with `need_weights=False`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        _C.nn.check_attention_options(embed_dim, num_heads, dropout)
        for name, given in (("add_bias_kv", add_bias_kv), ("add_zero_attn", add_zero_attn)):
            if given:
                raise ValueError(f"MultiheadAttention: {name}=True is not supported")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = dropout, batch_first
        self.bias_k, self.bias_v, self.add_zero_attn = None, None, False
        self._qkv_same_embed_dim = stacked = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), stacked),
            ("q_proj_weight", (embed_dim, embed_dim), not stacked),
            ("k_proj_weight", (embed_dim, self.kdim), not stacked),
            ("v_proj_weight", (embed_dim, self.vdim), not stacked),
            ("in_proj_bias", (3 * embed_dim,), bias),
        ):
            self.register_parameter(name, blank_parameter(shape, device, dtype, wanted))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _projections(self) -> list[Any]:
        if self._qkv_same_embed_dim:
            return [self.in_proj_weight, None, None, None, self.in_proj_bias]
        return [None, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight, self.in_proj_bias]

    def _reset_parameters(self) -> None:
        *weights, bias = self._projections()
        for weight in weights:
            if weight is not None:
                init.xavier_uniform_(weight)
        if bias is not None:
            init.zeros_(bias)
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        mixed, weights = _C.nn.attend_in_heads(
            self._projections(),
            self.num_heads,
            self.dropout if self.training else 0.0,
            self.batch_first,
            query,
            key,
            value,
            attn_mask,
            key_padding_mask,
            is_causal,
            need_weights,
        )
        if need_weights and average_attn_weights:
            weights = weights.mean(-3)
        return self.out_proj(mixed), weights
