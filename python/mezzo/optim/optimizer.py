"""Parameter groups and state, as PyTorch shows them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._grad_mode import enable_grad

Params = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """The base of all optimizers. A subclass in Python defines `step`."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or groups, not a tensor")
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        self.state: MutableMapping[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer updates tensors, not {type(parameter).__name__}")
        group = self.defaults | param_group | {"params": params}
        self.param_groups.append(self._adopt_group(group))

    def _adopt_group(self, group: dict[str, Any]) -> dict[str, Any]:
        return group

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            _C.zero_grad(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define step")


def _as_option(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [float(entry) for entry in value]
    return value if isinstance(value, bool) else float(value)


class _Group(dict[str, Any]):
    """A parameter group that passes changes on to the C++ optimizer."""

    def __init__(self, values: dict[str, Any], kernel: _C.optim.Kernel, index: int) -> None:
        super().__init__(values)
        self._kernel, self._index = kernel, index
        self._options = frozenset(kernel.option_names())

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params":
            raise ValueError("a group's parameters cannot be replaced; use add_param_group")
        if name in self._options:
            self._kernel.set_option(self._index, name, _as_option(value))
        super().__setitem__(name, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value


class _ParameterState(MutableMapping[str, Tensor]):
    """The tensors that the C++ optimizer keeps for one parameter."""

    def __init__(self, kernel: _C.optim.Kernel, parameter: Tensor) -> None:
        self._kernel, self._parameter = kernel, parameter

    def _tensors(self) -> dict[str, Tensor]:
        return self._kernel.state(self._parameter)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors()[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._kernel.set_state(self._parameter, self._tensors() | {name: value})

    def __delitem__(self, name: str) -> None:
        tensors = self._tensors()
        del tensors[name]
        self._kernel.set_state(self._parameter, tensors)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors())

    def __len__(self) -> int:
        return len(self._tensors())

    def __repr__(self) -> str:
        return repr(self._tensors())


class FusedOptimizer(Optimizer):
    """An optimizer whose step runs in C++."""

    def __init__(self, kernel: _C.optim.Kernel, params: Params, defaults: dict[str, Any]) -> None:
        self.kernel = kernel
        super().__init__(params, defaults)

    def _adopt_group(self, group: dict[str, Any]) -> dict[str, Any]:
        options = {name: _as_option(group[name]) for name in self.kernel.option_names()}
        self.kernel.add_group(group["params"], options)
        for parameter in group["params"]:
            self.state[parameter] = _ParameterState(self.kernel, parameter)
        return _Group(group, self.kernel, len(self.param_groups))

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.kernel.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = closure() if closure else None
        self.kernel.step()
        return loss
