"""Modules that hold others, as Python's lists and dictionaries do."""

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from mezzo._C import Tensor
from mezzo._C.nn import Module, Parameter
from mezzo.nn.module import Buffer, Members

__all__ = ["Buffer", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    _kind = "module"

    def _put(self, name: str, item: Any) -> None:
        if self._kind == "parameter" and isinstance(item, Tensor):
            item = item if isinstance(item, Parameter) else Parameter(item)
        Members(self, self._kind)[name] = item

    def __len__(self) -> int:
        return len(self._names(self._kind))


class _Listed(_Container):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    def _like(self, named: dict[str, Any]) -> Self:
        return type(self)(named.values())

    def _renumber(self, items: list[Any]) -> None:
        Members(self, self._kind).clear()
        self.extend(items)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names(self._kind))

    def __getitem__(self, index: int | slice) -> Any:
        names = self._names(self._kind)
        if isinstance(index, slice):
            return self._like({name: getattr(self, name) for name in names[index]})
        return getattr(self, names[index])

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._names(self._kind)[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def append(self, item: Any) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        index = operator.index(index)
        # Appending first refuses an item of the wrong type before anything has moved.
        *items, added = self.append(item)
        items.insert(index, added)
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item

    def __add__(self, other: Iterable[Any]) -> Self:
        return self._like({}).extend(self).extend(other)

    __iadd__ = extend


class ModuleList(_Listed):
    """A list of submodules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_Listed):
    """A list of parameters. A plain tensor becomes one."""

    _kind = "parameter"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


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


class _Keyed(_Container):
    def __init__(self, items: Any) -> None:
        super().__init__()
        self.update(() if items is None else items)

    def __getitem__(self, key: str) -> Any:
        return Members(self, self._kind)[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del Members(self, self._kind)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names(self._kind))

    # Inheriting these would bring a metaclass that clashes with Module's, and equality by contents.
    __contains__ = Mapping.__contains__
    keys, values, items = Mapping.keys, Mapping.values, Mapping.items
    update = MutableMapping.update

    def pop(self, key: str) -> Any:
        return Members(self, self._kind).pop(key)

    def clear(self) -> None:
        Members(self, self._kind).clear()


class ModuleDict(_Keyed):
    """Submodules by name, in the order in which they were added."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__(modules)


class ParameterDict(_Keyed):
    """Parameters by name. A plain tensor becomes one."""

    _kind = "parameter"

    def __init__(self, parameters: Any = None) -> None:
        # PyTorch sorts the keys of a plain dictionary here, which decides an optimizer's order.
        plain = type(parameters) is dict
        super().__init__(sorted(parameters.items()) if plain else parameters)

    get = Mapping.get
