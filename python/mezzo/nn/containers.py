"""Modules that hold others as Python's lists do."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from mezzo._C import Tensor
from mezzo._C.nn import Module, Parameter

__all__ = ["ModuleList", "ParameterList", "Sequential"]


class _Listed(Module):
    _kind = "module"

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    def _like(self, named: dict[str, Any]) -> Self:
        return type(self)(named.values())

    def __len__(self) -> int:
        return len(self._names(self._kind))

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names(self._kind))

    def __getitem__(self, index: int | slice) -> Any:
        names = self._names(self._kind)
        if isinstance(index, slice):
            return self._like({name: getattr(self, name) for name in names[index]})
        return getattr(self, names[index])

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._names(self._kind)[index], item)

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def append(self, item: Any) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend


class ModuleList(_Listed):
    """A list of submodules."""


class ParameterList(_Listed):
    """A list of parameters. A plain tensor becomes one."""

    _kind = "parameter"

    def _put(self, name: str, item: Tensor) -> None:
        self.register_parameter(name, item if isinstance(item, Parameter) else Parameter(item))


class Sequential(_Listed):
    """Calls its modules one after another. A single dictionary gives them names."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        super().__init__(() if named else modules)
        for name, module in modules[0].items() if named else ():
            self.add_module(name, module)

    def _like(self, named: dict[str, Any]) -> Any:
        return Sequential(named)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
