"""Helpers for training loops."""

from collections.abc import Iterable

from mezzo import _C
from mezzo._C import Tensor


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales gradients so that their joint 2-norm is at most `max_norm`; returns the old norm."""
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    return _C.clip_grad_norm_(tensors, max_norm)
