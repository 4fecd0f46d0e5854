"""Weight normalisation by a hook, which keeps the members `weight_g` and `weight_v`."""

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.functions import norm_except_dim
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import Parameter
from mezzo.nn.utils._weight_hook import WeightHook
from mezzo.nn.utils.parametrize import AnyModule


class WeightNorm(WeightHook):
    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = -1 if dim is None else dim

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        magnitude, direction = self.members(module)
        return _C.nn.weight_norm(direction, magnitude, self.dim)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learns a weight's direction apart from its norm in each slice along `dim`."""
    hook = WeightNorm(name, dim)
    weight = hook.take_weight(module).detach()
    module.register_parameter(f"{name}_g", Parameter(norm_except_dim(weight, 2, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    number, hook = WeightNorm.find(module, name)
    hook.remove(module)
    del module._forward_pre_hooks[number]
    return module
