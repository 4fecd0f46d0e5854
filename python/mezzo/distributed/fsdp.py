"""Models whose parameters, gradients and optimizer state are divided among the ranks."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from mezzo import _C
from mezzo._C import ProcessGroup, Tensor
from mezzo._structure import map_tensors
from mezzo.distributed._group import Group, resolved
from mezzo.nn.modules.linear import Linear
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import is_lazy

__all__ = ["FSDPModule", "MixedPrecisionPolicy", "fully_shard"]

Sharded = TypeVar("Sharded", bound=Module | list[Module])


@dataclass(frozen=True)
class MixedPrecisionPolicy:
    """For a module that is to run wholly in `param_dtype`. Autocast needs none.

    Gradients are averaged in `reduce_dtype`, by default float32.
    """

    param_dtype: _C.dtype | None = None
    reduce_dtype: _C.dtype | None = None
    output_dtype: _C.dtype | None = None
    cast_forward_inputs: bool = True


class FSDPModule:
    """What `fully_shard` adds to a module's class."""

    _sharded_layer: "_Layer"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._sharded_layer.run(super().__call__, args, kwargs)  # type: ignore[misc]

    def set_requires_gradient_sync(
        self, requires_gradient_sync: bool, *, recurse: bool = True
    ) -> None:
        """Changes nothing: each backward pass adds its average, which comes to the same sum."""

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a sharded module cannot be copied or pickled; use its state_dict")


def _own_modules(module: Module) -> Iterator[Module]:
    """It and those below it, except any that are sharded by themselves."""
    yield module
    for child in module.children():
        if not isinstance(child, FSDPModule):
            yield from _own_modules(child)


def _places_in(module: Module) -> list[tuple[Module, str]]:
    owners = dict.fromkeys(_own_modules(module))
    return [(x, name) for x in owners for name, held in x._parameters.items() if held is not None]


def _cast(value: Any, dtype: _C.dtype | None) -> Any:
    if dtype is None:
        return value
    return map_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, value)


class _Layer:
    """The parameters that one call of `fully_shard` has taken, and where the module keeps them."""

    def __init__(
        self,
        module: Module,
        group: ProcessGroup,
        policy: MixedPrecisionPolicy,
        reshard: bool | None,
    ) -> None:
        self.module, self.group, self.policy = module, group, policy
        self.name, self.places = type(module).__name__, _places_in(module)
        self.held = [owner._parameters[name] for owner, name in self.places]
        if any(map(is_lazy, self.held)):
            raise ValueError(f"fully_shard: run {self.name} once first, as it has lazy parameters")
        uses = collections.Counter(self.held)
        shards = list(uses)
        self.indices = list(map({x: i for i, x in enumerate(shards)}.__getitem__, self.held))
        self.parameters = _C.ShardedParameters(
            self.name, shards, group, policy.param_dtype, policy.reduce_dtype, reshard
        )
        for (owner, name), shard, index in zip(self.places, self.held, self.indices, strict=True):
            is_linear = name == "weight" and type(owner).forward is Linear.forward
            if is_linear and uses[shard] == 1 and policy.param_dtype is None:
                self.parameters.set_linear_weight(index, True)
                owner.register_forward_pre_hook(functools.partial(self._keep_exact, shard, index))

    def _keep_exact(self, shard: Tensor, index: int, linear: Module, _args: object) -> None:
        """A layer may turn out to run outside autocast, as an expert's router often does."""
        weight = linear._parameters["weight"]
        if weight.dtype not in (shard.dtype, _C.linear_dtype_for(shard)):
            self.parameters.set_linear_weight(index, False)
            alone = _C.ShardedParameters(
                self.name, [shard], self.group, None, self.policy.reduce_dtype, None
            )
            (linear._parameters["weight"],) = alone.gather()

    def _substitute(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        earlier = {}
        for (owner, name), index in zip(self.places, self.indices, strict=True):
            earlier[index], owner._parameters[name] = owner._parameters[name], tensors[index]
        return list(earlier.values())

    def run(self, call: Any, args: Any, kwargs: Any) -> Any:
        places = _places_in(self.module)
        if places != self.places or any(
            owner._parameters[name] is not x
            for (owner, name), x in zip(places, self.held, strict=True)
        ):
            raise RuntimeError(
                f"fully_shard: the parameters of {self.name} have changed since it was sharded. "
                "Build the whole model first, and shard its inner modules before the outer ones"
            )
        if self.policy.cast_forward_inputs:
            args, kwargs = _cast((args, kwargs), self.policy.param_dtype)
        results = []
        self.parameters.run(self._substitute, lambda: results.append(call(*args, **kwargs)))
        return _cast(results.pop(), self.policy.output_dtype)


def _shards_of(module: Module, state: dict[str, Any], prefix: str) -> dict[str, Tensor]:
    """The module's own that `state` has, by their keys."""
    keyed = {prefix + name: x for name, x in module._parameters.items() if x is not None}
    return {key: x for key, x in keyed.items() if key in state and _C.whole_shape(x) is not None}


def _save_whole(module: Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    for key, shard in _shards_of(module, state, prefix).items():
        state[key] = _C.whole_of(shard, shard)


def _load_own_rows(module: Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    for key, shard in _shards_of(module, state, prefix).items():
        if not isinstance(value := state[key], Tensor):
            continue
        if list(value.shape) == (shape := _C.whole_shape(shard)):
            state[key] = _C.own_rows(value, shard)
        else:
            state[key] = shard
            others[-1].append(
                f"size mismatch for {key}: the state has shape {list(value.shape)}, "
                f"but the module {shape}"
            )


@functools.cache
def _sharded_class(kind: type) -> type:
    return type(f"FSDP{kind.__name__}", (FSDPModule, kind), {"__module__": kind.__module__})


def fully_shard(
    module: Sharded,
    *,
    mesh: Group = None,
    reshard_after_forward: bool | None = None,
    mp_policy: MixedPrecisionPolicy | None = None,
) -> Sharded:
    """Leaves each rank only some rows of the module's parameters, which start as rank 0's.

    Call it on each block of a model, and then on the model. The weights of one call are gathered
    together whenever that module is called. `mesh` is a process group, by default the whole job.
    """
    group = resolved(mesh)
    for part in module if isinstance(module, list) else [module]:
        if isinstance(part, FSDPModule):
            raise ValueError(f"fully_shard: this {type(part).__name__} is sharded already")
        if type(part).forward is Module.forward:
            raise ValueError(
                f"fully_shard: a {type(part).__name__} is never called; shard each module in it"
            )
        layer = _Layer(part, group, mp_policy or MixedPrecisionPolicy(), reshard_after_forward)
        for owner in dict.fromkeys(_own_modules(part)):
            _adopt_buffers(owner, group)
            if owner._parameters and _save_whole not in owner._state_dict_hooks.values():
                owner.register_state_dict_post_hook(_save_whole)
                owner.register_load_state_dict_pre_hook(_load_own_rows)
        vars(part)["_sharded_layer"] = layer
        kind: Any = type(part)
        part.__class__ = _sharded_class(kind)
    return module


def _adopt_buffers(module: Module, group: ProcessGroup) -> None:
    for name, buffer in module._buffers.items():
        if buffer is not None:
            moved = buffer if group.device.type == "cpu" else buffer.to(group.device)
            group._broadcast(moved, 0, "the first values of a buffer")
            module._buffers[name] = moved
