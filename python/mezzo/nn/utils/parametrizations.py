"""Weight and spectral normalisation, as parametrizations."""

import functools
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.functions import norm_except_dim
from mezzo.nn import functional as F
from mezzo.nn.modules.module import Module
from mezzo.nn.utils.parametrize import AnyModule, register_parametrization
from mezzo.nn.utils.spectral_norm import check_iterations, output_dim

__all__ = ["spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _C.nn.weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, 2, self.dim), weight


def _rename_hook_keys(name: str, state: dict[str, Any], prefix: str, *others: Any) -> None:
    """Loads what the older `nn.utils.weight_norm` saved."""
    for i, old in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if old in state:
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(old)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learns a weight's direction apart from its norm in each slice along `dim`."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_hook_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        self.n_power_iterations = check_iterations(n_power_iterations)
        self.dim, self.eps = dim, eps
        if weight.ndim > 1:
            vectors = _C.nn.singular_vectors_for(weight, dim, eps)
            for name, vector in zip(("_u", "_v"), vectors, strict=True):
                self.register_buffer(name, vector)
            self._normalize(weight.detach(), 15)

    def _normalize(self, weight: Tensor, iterations: int) -> Tensor:
        return _C.nn.spectral_norm(weight, self._u, self._v, self.dim, self.eps, iterations, True)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        return self._normalize(weight, self.n_power_iterations if self.training else 0)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides a weight by its largest singular value, whose estimate improves while training."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{name}'")
    norm = _SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)
