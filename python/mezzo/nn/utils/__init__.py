"""Helpers for training loops."""

from collections.abc import Iterable

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn.utils import parametrizations as parametrizations
from mezzo.nn.utils import parametrize as parametrize
from mezzo.nn.utils import rnn as rnn
from mezzo.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from mezzo.nn.utils.spectral_norm import spectral_norm as spectral_norm
from mezzo.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from mezzo.nn.utils.weight_norm import weight_norm as weight_norm


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales gradients so that their joint norm is at most `max_norm`; returns the old norm."""
    return _C.clip_grad_norm_(_listed(parameters), max_norm, float(norm_type), error_if_nonfinite)


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limits each element of each gradient to within `clip_value` of zero."""
    _C.clip_grad_value_(_listed(parameters), clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Joins all elements into one vector."""
    return _C.functions.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies a vector from `parameters_to_vector` back."""
    targets, start = [parameter.detach() for parameter in parameters], 0
    if vec.shape != (count := sum(target.numel() for target in targets),):
        raise ValueError(f"vector_to_parameters: expected shape [{count}], not {list(vec.shape)}")
    for target in targets:
        target.copy_(vec.detach().narrow(0, start, target.numel()).reshape(target.shape))
        start += target.numel()
