"""A weight that a hook works out from other members before each call."""

from typing import Any, Self

from mezzo._C import Tensor
from mezzo._grad_mode import no_grad
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import Parameter, is_lazy


class WeightHook:
    # What follows the weight's name in the names of those members.
    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    def members(self, module: Module) -> list[Any]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def take_weight(self, module: Module) -> Tensor:
        """Puts the hook in the parameter's place, and returns the parameter."""
        weight: Tensor | None = module._parameters.get(self.name)
        if weight is None or is_lazy(weight):
            raise ValueError(
                f"{type(module).__name__} has no parameter '{self.name}' to normalise; a lazy "
                "module needs a call first, and no weight can be normalised twice"
            )
        delattr(module, self.name)
        module.register_forward_pre_hook(self)
        return weight

    @classmethod
    def find(cls, module: Module, name: str) -> tuple[int, Self]:
        for number, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                return number, hook
        raise ValueError(f"'{name}' of {type(module).__name__} has no {cls.__name__}")

    def remove(self, module: Module) -> None:
        """Makes the weight a parameter again. The caller drops the hook."""
        with no_grad():
            weight = self.compute_weight(module)
        for suffix in ("", *self.suffixes):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight))
