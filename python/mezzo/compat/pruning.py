"""`torch.nn.utils.prune`: a hook makes the weight from `NAME_orig` and `NAME_mask` at each call."""

from collections.abc import Iterable, Mapping
from typing import Any

import mezzo
from mezzo import Tensor, linalg, nn
from mezzo.compat.surface import member_of, provide, refuse

_MODULE = "torch.nn.utils.prune"
_exported = member_of(_MODULE)


def _count_of(amount: float, total: int) -> int:
    """An integer is a count, and a float a share."""
    is_count = isinstance(amount, int)
    if not 0 <= amount <= (total if is_count else 1):
        raise ValueError(f"prune: an amount is a share from 0 to 1, or up to {total}, not {amount}")
    return int(amount) if is_count else round(amount * total)


def _without_least(mask: Tensor, scores: Tensor, amount: float, dim: int | None = None) -> Tensor:
    """There is a score for each element, or for each slice along `dim`."""
    least = scores.flatten().topk(_count_of(amount, scores.numel()), largest=False)[1]
    if dim is None:
        return mask.flatten().index_fill(0, least, 0).view(mask.shape)
    if mask.ndim < 2:
        raise ValueError(f"prune: a tensor of shape {list(mask.shape)} has no slices to prune")
    return mask.index_fill(dim, least, 0)


def _hook_of(module: nn.Module, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    found = (i for i, x in hooks if isinstance(x, BasePruningMethod) and x._tensor_name == name)
    return next(found, None)


@_exported
class BasePruningMethod:
    """A subclass defines `compute_mask`, and says by `PRUNING_TYPE` what that is shown."""

    PRUNING_TYPE: str
    _tensor_name: str
    dim: int

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        raise NotImplementedError

    def apply_mask(self, module: nn.Module) -> Any:
        weight, mask = (getattr(module, f"{self._tensor_name}_{x}") for x in ("orig", "mask"))
        return mask.to(weight.dtype) * weight

    def __call__(self, module: nn.Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def _prune_further(self, scores: Tensor, mask: Tensor) -> Tensor:
        """An amount then counts among the elements or slices that are left."""
        left: Any = ...
        if self.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif self.PRUNING_TYPE == "structured":
            is_left = mask.movedim(self.dim, 0).flatten(1).any(1)
            left = (slice(None),) * (self.dim % mask.ndim) + (is_left,)
        narrowed = mask.clone()
        narrowed[left] = self.compute_mask(scores[left], mask[left]).to(mask.dtype)
        return narrowed

    @classmethod
    def apply(
        cls, module: nn.Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> "BasePruningMethod":
        method, weight, earlier = (
            cls(*args, **kwargs),
            getattr(module, name),
            _hook_of(module, name),
        )
        method._tensor_name = name
        scores = (weight if importance_scores is None else importance_scores).detach()
        if scores.shape != weight.shape:
            raise ValueError(f"prune: scores of shape {list(scores.shape)} do not fit '{name}'")
        if earlier is None:
            mask = method.compute_mask(scores, mezzo.ones_like(weight))
            module.register_parameter(f"{name}_orig", weight)
            del module._parameters[name]
            module.register_forward_pre_hook(method)
        else:
            mask = method._prune_further(scores, getattr(module, f"{name}_mask"))
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        return method

    def prune(self, t: Tensor, default_mask: Any = None, importance_scores: Any = None) -> Tensor:
        scores = t if importance_scores is None else importance_scores
        mask = mezzo.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(scores, mask)


@_exported
class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


@_exported
class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != t.shape:
            raise ValueError(f"prune: a mask of {list(self.mask.shape)} for {list(t.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


@_exported
class L1Unstructured(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _without_least(default_mask, t.abs(), self.amount)


@_exported
class RandomUnstructured(L1Unstructured):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _without_least(default_mask, mezzo.rand(t.shape, device=t.device), self.amount)


@_exported
class LnStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = amount, n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        slices = t.movedim(self.dim, 0).reshape(t.size(self.dim), -1)
        norms = linalg.vector_norm(slices, 2 if self.n == "fro" else self.n, 1)
        return _without_least(default_mask, norms, self.amount, self.dim)


@_exported
class RandomStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = amount, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        draws = mezzo.rand(t.size(self.dim), device=t.device)
        return _without_least(default_mask, draws, self.amount, self.dim)


def _as_function(method: type[BasePruningMethod]) -> Any:
    def apply(module: nn.Module, name: str, *args: Any, **kwargs: Any) -> nn.Module:
        method.apply(module, name, *args, **kwargs)
        return module

    return apply


provide(
    _MODULE,
    identity=_as_function(Identity),
    custom_from_mask=_as_function(CustomFromMask),
    l1_unstructured=_as_function(L1Unstructured),
    random_unstructured=_as_function(RandomUnstructured),
    ln_structured=_as_function(LnStructured),
    random_structured=_as_function(RandomStructured),
)
refuse(_MODULE, "lists of pruning methods; apply one after another", "PruningContainer")


@_exported
def global_unstructured(
    parameters: Iterable[tuple[nn.Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[nn.Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    if (method := pruning_method(**kwargs)).PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is not unstructured")
    weights = {(module, name): getattr(module, name) for module, name in parameters}
    scores = [
        (importance_scores or {}).get(key, x).detach().flatten() for key, x in weights.items()
    ]
    masks = [
        getattr(module, f"{name}_mask", mezzo.ones_like(x)).flatten()
        for (module, name), x in weights.items()
    ]
    joined = method._prune_further(mezzo.cat(scores), mezzo.cat(masks))
    for (key, weight), mask in zip(weights.items(), joined.split([*map(len, masks)]), strict=True):
        CustomFromMask.apply(*key, mask.view(weight.shape))


@_exported
def remove(module: nn.Module, name: str) -> nn.Module:
    """The zeros stay, in what is an ordinary parameter again."""
    if (number := _hook_of(module, name)) is None:
        raise ValueError(f"prune.remove: '{name}' of {type(module).__name__} is not pruned")
    method: Any = module._forward_pre_hooks.pop(number)
    weight = getattr(module, f"{name}_orig")
    weight.data = method.apply_mask(module).detach()
    for suffix in ("", "_orig", "_mask"):
        delattr(module, name + suffix)
    module.register_parameter(name, weight)
    return module


@_exported
def is_pruned(module: nn.Module) -> bool:
    hooks = (hook for part in module.modules() for hook in part._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
