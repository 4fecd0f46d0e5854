"""Parameter groups and state, as PyTorch shows them."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from mezzo import _C, _followers
from mezzo._C import Tensor
from mezzo._creation import as_tensor
from mezzo._grad_mode import enable_grad
from mezzo.optim._kernel_views import Group, States, as_option

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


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


class Optimizer:
    """The base of all optimizers. A subclass in Python defines `step`."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or groups, not a tensor")
        listed = _listed(params)
        if not listed:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        self.state: MutableMapping[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)
        _followers.enrol("optimizer", self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, or (name, parameter) pairs, with options of their own."""
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _listed(given)
        group = self.defaults | param_group | {"params": params}
        if params and all(isinstance(entry, tuple) for entry in params):
            group["param_names"], group["params"] = map(list, zip(*params, strict=True))
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer updates tensors, not {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("an optimizer can update only leaf tensors")
        if not set(map(id, self._parameters())).isdisjoint(map(id, group["params"])):
            raise ValueError("a parameter is in more than one group")
        self.param_groups.append(self._adopt_group(group))

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _adopt_group(self, group: dict[str, Any]) -> dict[str, Any]:
        return group

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            _C.zero_grad(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def state_dict(self) -> dict[str, Any]:
        """Options and state, with parameters as numbers. It shares the optimizer's tensors."""
        parameters = self._parameters()
        numbers: dict[int, int] = {}
        for position, parameter in enumerate(parameters):
            numbers.setdefault(id(parameter), position)
        states = {n: dict(self.state.get(parameters[n], {})) for n in numbers.values()}
        return {
            "state": {number: state for number, state in states.items() if state},
            "param_groups": [
                _settings(group) | {"params": [numbers[id(x)] for x in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies options and state. If they do not fit, it raises and nothing has changed."""
        groups = state_dict["param_groups"]
        saved, own = ([len(g["params"]) for g in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"load_state_dict: the saved groups have {saved} parameters, but the optimizer's "
                f"have {own}"
            )
        numbers = [number for group in groups for number in group["params"]]
        states = {
            parameter: self._copy_of_state(parameter, state_dict["state"][number])
            for number, parameter in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.update(copy.deepcopy(_settings(loaded)))
        self.state = defaultdict(dict, states)

    def _copy_of_state(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            name: copy.deepcopy(value) if name == "step" else _copy_beside(parameter, value)
            for name, value in saved.items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {name}: {group[name]}" for name in sorted(_settings(group))]
        return "\n".join([*lines, ")"])


class FusedOptimizer(Optimizer):
    """An optimizer whose step runs in C++."""

    def __init__(self, algorithm: str, params: Params, defaults: dict[str, Any]) -> None:
        self._start(algorithm)
        super().__init__(params, defaults)

    def _start(self, algorithm: str) -> None:
        self._algorithm = algorithm
        self.kernel: _C.optim.Kernel = getattr(_C.optim, algorithm)()
        self._states = States(self.kernel)

    @property
    def state(self) -> MutableMapping[Tensor, Any]:
        return self._states

    @state.setter
    def state(self, states: MutableMapping[Tensor, Any]) -> None:
        given = {parameter: dict(state) for parameter, state in states.items()}
        self._states.clear()
        self._states.update(given)

    def _adopt_group(self, group: dict[str, Any]) -> dict[str, Any]:
        names = self.kernel.option_names()
        options = {name: as_option(group[name]) for name in names if name in group}
        self.kernel.add_group(group["params"], options)
        return Group(group, self.kernel, len(self.param_groups))

    def _copy_of_state(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        # PyTorch has written a missing buffer as None, and a step count as a number.
        tensors = {name: as_tensor(value) for name, value in saved.items() if value is not None}
        return _C.optim.copy_of_state(parameter, tensors)

    def follow_applied_steps(self, warmup_steps: float, total_steps: float = math.inf) -> None:
        """Scales every rate by a linear warm-up, then a cosine to 0 at `total_steps`.

        The device works it out from the steps that were applied, so skipped ones do not count.
        """
        for group in (self.defaults, *self.param_groups):
            group["applied_schedule"] = (warmup_steps, total_steps)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.kernel.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = closure() if closure else None
        self.kernel.step()
        return loss

    def __getstate__(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if name not in ("kernel", "_states")}
        return own | {"state": [(x, dict(state)) for x, state in self.state.items()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = dict(state)
        groups, states = own.pop("param_groups"), own.pop("state")
        super().__setstate__(own)
        self._start(self._algorithm)
        self.param_groups = []
        for group in groups:
            self.param_groups.append(self._adopt_group(group))
        self.state = dict(states)
