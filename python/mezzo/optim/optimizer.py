"""Parameter groups, state and hooks, as PyTorch has them."""

import copy
import functools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from mezzo import _C, _followers
from mezzo._C import Tensor
from mezzo._creation import as_tensor
from mezzo._grad_mode import enable_grad
from mezzo._handles import Hook, Hooks, RemovableHandle, add_hook
from mezzo._shards import own_state, whole_state

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]
ParamsT = Params
Rate = float | Tensor

_HOOKS = tuple(
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
)
_global_pre_hooks: Hooks = OrderedDict()
_global_post_hooks: Hooks = OrderedDict()


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


#: A default that every group has to replace.
required = _Required()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_pre_hook`, for every optimizer."""
    return add_hook(_global_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_post_hook`, for every optimizer."""
    return add_hook(_global_post_hooks, hook)


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _listed(params: Any) -> list[Any]:
    if isinstance(params, set):
        raise TypeError("an optimizer needs its parameters in a fixed order, which a set lacks")
    return list(params)


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name != "params"}


def _copy_beside(parameter: Tensor, value: Any) -> Any:
    if isinstance(value, Tensor):
        dtype = parameter.dtype if value.is_floating_point() else value.dtype
        return value.detach().to(parameter.device, dtype, copy=True)
    if isinstance(value, dict):
        return {key: _copy_beside(parameter, entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy_beside(parameter, entry) for entry in value)
    return copy.deepcopy(value)


def _has_step_hooks(optimizer: "Optimizer") -> bool:
    own = vars(optimizer)
    return bool(
        own.get("_optimizer_step_pre_hooks")
        or own.get("_optimizer_step_post_hooks")
        or _global_pre_hooks
        or _global_post_hooks
    )


def _with_hooks(step: Hook) -> Hook:
    @functools.wraps(step)
    def hooked(self: "Optimizer", *args: Any, **kwargs: Any) -> Any:
        # A step that calls its base class's runs the hooks only once.
        if not _has_step_hooks(self) or type(self).step is not hooked:
            return step(self, *args, **kwargs)
        given = self, *args
        for hook in (*_global_pre_hooks.values(), *self._hooks_for("step_pre").values()):
            if (replaced := hook(self, given, kwargs)) is not None:
                given, kwargs = replaced
        result = step(*given, **kwargs)
        for hook in (*self._hooks_for("step_post").values(), *_global_post_hooks.values()):
            hook(self, given, kwargs)
        return result

    vars(hooked)["hooked"] = hooked
    return hooked


class Optimizer:
    """The base of all optimizers. A subclass defines `step`.

    `param_groups` and `state` are ordinary lists and dictionaries, which may change at any time.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        step: Any = cls.step
        if step is not Optimizer.step and getattr(step, "hooked", None) is not step:
            cls.step = _with_hooks(step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or groups, not a tensor")
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        vars(self).update({name: OrderedDict() for name in _HOOKS})
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)
        _followers.enrol("optimizer", self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, or (name, parameter) pairs, with options of their own.

        The dictionary itself becomes the group.
        """
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _listed(given)
        if params and all(isinstance(entry, tuple) for entry in params):
            param_group["param_names"], params = map(list, zip(*params, strict=True))
        param_group["params"] = params
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer updates tensors, not {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("an optimizer can update only leaf tensors")
        if not set(map(id, parameters_of(self))).isdisjoint(map(id, params)):
            raise ValueError("a parameter is in more than one group")
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"a parameter group needs a value for {name}")
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            _C.zero_grad(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def _hooks_for(self, kind: str) -> Hooks:
        """Made on demand, as optimizers that wrap another often never call `__init__`."""
        hooks: Hooks = vars(self).setdefault(f"_optimizer_{kind}_hooks", OrderedDict())
        return hooks

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)` may return other `(args, kwargs)`."""
        return add_hook(self._hooks_for("step_pre"), hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)`."""
        return add_hook(self._hooks_for("step_post"), hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer)`."""
        return add_hook(self._hooks_for("state_dict_pre"), hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(optimizer, state_dict)` may return another dictionary."""
        return add_hook(self._hooks_for("state_dict_post"), hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """`hook(optimizer, state_dict)` may return another dictionary."""
        return add_hook(self._hooks_for("load_state_dict_pre"), hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """`hook(optimizer)`."""
        return add_hook(self._hooks_for("load_state_dict_post"), hook, prepend)

    def _through_hooks(self, kind: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in tuple(self._hooks_for(kind).values()):
            if (replaced := hook(self, state_dict)) is not None:
                state_dict = replaced
        return state_dict

    def state_dict(self) -> dict[str, Any]:
        """Options and state, with parameters as numbers. It shares the optimizer's tensors."""
        for hook in tuple(self._hooks_for("state_dict_pre").values()):
            hook(self)
        numbers: dict[Any, int] = {}
        for position, parameter in enumerate(parameters_of(self)):
            numbers.setdefault(parameter, position)
        states: dict[Any, Any] = {
            n: whole_state(x, self.state[x]) for x, n in numbers.items() if x in self.state
        }
        states |= {key: x for key, x in self.state.items() if not isinstance(key, Tensor)}
        groups = [
            _settings(group) | {"params": [numbers[x] for x in group["params"]]}
            for group in self.param_groups
        ]
        return self._through_hooks("state_dict_post", {"state": states, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies options and state. If they do not fit, it raises and nothing has changed."""
        state_dict = self._through_hooks("load_state_dict_pre", dict(state_dict))
        groups = state_dict["param_groups"]
        saved, own = ([len(g["params"]) for g in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"load_state_dict: the saved groups have {saved} parameters, but the optimizer's "
                f"have {own}"
            )
        numbers = [number for group in groups for number in group["params"]]
        parameters = dict(zip(numbers, parameters_of(self), strict=True))
        states: dict[Any, Any] = defaultdict(dict)
        for key, state in state_dict["state"].items():
            if key in parameters:
                kept = own_state(parameters[key], state)
                states[parameters[key]] = self._copy_of_state(parameters[key], kept)
            else:
                states[key] = copy.deepcopy(state)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.update(copy.deepcopy(_settings(loaded)))
        # Subclasses bring the state of their older versions up to date there.
        self.__setstate__({"state": states, "param_groups": self.param_groups})
        for hook in tuple(self._hooks_for("load_state_dict_post").values()):
            hook(self)

    def _copy_of_state(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            name: copy.deepcopy(value) if name == "step" else _copy_beside(parameter, value)
            for name, value in saved.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets no hooks, and nothing else that is tied to this object."""
        tied = *_HOOKS, "_kernel", "step", "_mixed_precision"
        return {name: value for name, value in vars(self).items() if name not in tied}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state.get("state"), list):  # As Mezzo 0.1 pickled it.
            self.state = defaultdict(dict, state["state"])

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {name}: {group[name]}" for name in sorted(_settings(group))]
        return "\n".join([*lines, ")"])


class FusedOptimizer(Optimizer):
    """An optimizer whose step runs in C++, on the groups and the state that it finds here."""

    # Its name in `_C.optim`, and those of the tensors that it may keep for a parameter.
    _algorithm: str
    _state_names: tuple[str, ...]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if defaults.get("differentiable"):
            raise ValueError(f"{type(self).__name__}: differentiable=True is not supported")
        super().__init__(params, defaults)
        self._kernel.follow()  # Refuses options that make no sense.

    @functools.cached_property
    def _kernel(self) -> _C.optim.Kernel:
        kernel: _C.optim.Kernel = getattr(_C.optim, self._algorithm)(self)
        return kernel

    def _copy_of_state(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        # PyTorch has written a missing buffer as None, and a step count as a number.
        own = {
            name: as_tensor(value)
            for name, value in saved.items()
            if name in ("step", *self._state_names) and value is not None
        }
        others = {k: x for k, x in saved.items() if k not in own}
        return _C.optim.copy_of_state(parameter, own) | super()._copy_of_state(parameter, others)

    def follow_applied_steps(self, warmup_steps: float, total_steps: float = math.inf) -> None:
        """Scales every rate by a linear warm-up, then a cosine to 0 at `total_steps`.

        The device works it out from the steps that were applied, so skipped ones do not count.
        """
        for group in (self.defaults, *self.param_groups):
            group["applied_schedule"] = (warmup_steps, total_steps)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._kernel.step(None)
        return loss


def step_unless(
    optimizer: Any, step: Hook, overflow: Tensor | None, *args: Any, **kwargs: Any
) -> Any:
    """Calls the optimizer's `step`, unless `overflow` is not zero.

    The device decides if the step is nothing but a fused kernel. Otherwise the host has to wait.
    """
    if overflow is None:
        return step(*args, **kwargs)
    is_fused = getattr(step, "__func__", None) is FusedOptimizer.step
    if is_fused and not (args or kwargs or _has_step_hooks(optimizer)):
        return optimizer._kernel.step(overflow)
    return None if overflow.item() else step(*args, **kwargs)
