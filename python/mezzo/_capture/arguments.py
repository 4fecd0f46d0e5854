"""The arguments of one call of a captured step."""

import dataclasses
from typing import Any

from mezzo._C import Tensor
from mezzo._structure import COMPARED_BY_VALUE

# Anything deeper, or longer, is no batch. It is guarded like the rest of what the step reads.
_DEEPEST, _LONGEST = 6, 1024


class Arguments:
    """Two calls with the same `key` differ only in their `tensors`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Tensor] = []
        #: Those that the key knows only by their ids.
        self.objects: list[Any] = []
        self.key = self._items(args, 0) + (self._describe(kwargs, 0) if kwargs else "")

    def are_unchanged(self) -> bool:
        now = Arguments(self.args, self.kwargs)
        return now.key == self.key and list(map(id, now.tensors)) == list(map(id, self.tensors))

    def _items(self, items: Any, depth: int) -> str:
        return ",".join([self._describe(item, depth + 1) for item in items])

    def _identity(self, value: Any) -> str:
        self.objects.append(value)
        return f"<{id(value)}>"

    def _describe(self, value: Any, depth: int) -> str:
        kind = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            is_plain = kind is Tensor and not getattr(value, "__dict__", None)
            return "T" if is_plain else self._identity(value)
        if kind in COMPARED_BY_VALUE:
            return repr(value)
        is_container = isinstance(value, tuple | list | dict)
        if depth > _DEEPEST or not (
            len(value) <= _LONGEST if is_container else dataclasses.is_dataclass(kind)
        ):
            return self._identity(value)
        if is_container:
            items = value.items() if isinstance(value, dict) else value
        else:
            items = [getattr(value, field.name) for field in dataclasses.fields(kind)]
        attributes = getattr(value, "__dict__", {}).items()
        return (
            f"{self._identity(kind)}({self._items(items, depth)};{self._items(attributes, depth)})"
        )


def tensors_in(result: Any) -> list[Tensor]:
    return [result] if type(result) is Tensor else Arguments((result,), {}).tensors
