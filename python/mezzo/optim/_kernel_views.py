"""Dictionaries that show a C++ optimizer's options and state, and pass changes on to it."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Self

from mezzo._C import Tensor
from mezzo._C.optim import Kernel


def as_option(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [float(entry) for entry in value]
    return value if isinstance(value, bool) else float(value)


class Group(dict[str, Any]):
    def __init__(self, values: dict[str, Any], kernel: Kernel, index: int) -> None:
        super().__init__(values)
        self._kernel, self._index = kernel, index
        self._options = frozenset(kernel.option_names())

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params":
            raise ValueError("a group's parameters cannot be replaced; use add_param_group")
        if name in self._options:
            self._kernel.set_option(self._index, name, as_option(value))
        super().__setitem__(name, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __ior__(self, values: Any) -> Self:  # type: ignore[override, misc]
        self.update(values)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ParameterState(MutableMapping[str, Tensor]):
    def __init__(self, kernel: Kernel, parameter: Tensor) -> None:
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


class States(MutableMapping[Tensor, Any]):
    """As in PyTorch, it lists the parameters that have state, and gives the others an empty one."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __getitem__(self, parameter: Tensor) -> ParameterState:
        return ParameterState(self._kernel, parameter)

    def __setitem__(self, parameter: Tensor, state: Mapping[str, Tensor]) -> None:
        self._kernel.set_state(parameter, dict(state))

    def __delitem__(self, parameter: Tensor) -> None:
        self[parameter] = {}

    def __contains__(self, parameter: object) -> bool:
        try:
            return isinstance(parameter, Tensor) and bool(self._kernel.state(parameter))
        except ValueError:
            return False

    def __iter__(self) -> Iterator[Tensor]:
        return (parameter for parameter in self._kernel.parameters() if parameter in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        for parameter in self:
            del self[parameter]

    def __repr__(self) -> str:
        return repr(dict(self))
