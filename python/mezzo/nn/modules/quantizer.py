"""Vector quantization."""

from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn._native import Native

__all__ = ["VectorQuantizer"]


class VectorQuantizer(Native, cpp_class=_C.nn.VectorQuantizer):
    """Replaces the channels at each position by the nearest code. Codes follow moving averages."""

    def forward(self, input: Tensor) -> Any:
        """From [batch, code_size, ...] to (output, commitment loss, perplexity, indices)."""
        return super().forward(input)

    def decode(self, indices: Tensor) -> Any:
        """From indices [batch, ...] to their codes [batch, code_size, ...]."""
        return self._in_cpp().decode(indices)
