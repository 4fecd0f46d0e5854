"""Spectral normalisation by a hook, which keeps `weight_orig`, `weight_u` and `weight_v`."""

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn.modules.conv import _ConvTransposeNd
from mezzo.nn.modules.module import Module
from mezzo.nn.utils._weight_hook import WeightHook
from mezzo.nn.utils.parametrize import AnyModule


def check_iterations(count: int) -> int:
    if count <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, but is {count}")
    return count


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or by default the dimension of the module's weight that counts its outputs."""
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


class SpectralNorm(WeightHook):
    suffixes = "_orig", "_u", "_v"

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__(name)
        self.n_power_iterations = check_iterations(n_power_iterations)
        self.dim, self.eps = dim, eps

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        weight, left, right = self.members(module)
        iterations = self.n_power_iterations if training else 0
        return _C.nn.spectral_norm(weight, left, right, self.dim, self.eps, iterations, False)


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides a weight by its largest singular value, whose estimate improves while training."""
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    weight = hook.take_weight(module)
    module.register_parameter(f"{name}_orig", weight)
    # Until the first call this shares the parameter's memory, so that initialising it works.
    setattr(module, name, weight.detach())
    left, right = _C.nn.singular_vectors_for(weight, hook.dim, eps)
    module.register_buffer(f"{name}_u", left)
    module.register_buffer(f"{name}_v", right)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    number, hook = SpectralNorm.find(module, name)
    hook.remove(module)
    del module._forward_pre_hooks[number]
    return module
