"""Tensors inside tuples, lists, dictionaries and dataclasses."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from mezzo import _C
from mezzo._C import Tensor

Rebuild = Callable[[Iterator[Tensor]], Any]

COMPARED_BY_VALUE = (bool, int, float, str, bytes, type(None), _C.dtype, _C.device, slice, range)


def take_apart(value: Any, tensors: list[Tensor]) -> tuple[str, Rebuild]:
    """Moves the tensors out of `value`. Returns a key for the rest, and a way to put others in."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return "T", next
    if isinstance(value, COMPARED_BY_VALUE):
        return repr(value), lambda _: value

    kind = type(value)
    names: list[Any] = []
    if isinstance(value, tuple | list):
        items = list(value)
        assemble = getattr(kind, "_make", kind)
    elif isinstance(value, dict):
        names, items = list(value), list(value.values())
        assemble = _refill(value, names, kind.__setitem__)
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        items = [getattr(value, name) for name in names]
        assemble = _refill(value, names, object.__setattr__)
    else:
        return f"<{id(value)}>", lambda _: value

    parts = [take_apart(item, tensors) for item in items]
    key = f"{kind.__qualname__}{names}({','.join(key for key, _ in parts)})"
    return key, lambda source: assemble([rebuild(source) for _, rebuild in parts])


def _refill(
    model: Any, names: list[Any], put: Callable[[Any, Any, Any], None]
) -> Callable[[list[Any]], Any]:
    if type(model) is dict:
        return lambda items: dict(zip(names, items, strict=True))

    def assemble(items: list[Any], template: Any) -> Any:
        result = copy.copy(template)
        for name, item in zip(names, items, strict=True):
            put(result, name, item)
        return result

    # Emptied, so that a recording does not keep the tensors that it was made from.
    return functools.partial(assemble, template=assemble([None] * len(names), model))


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    tensors: list[Tensor] = []
    _, rebuild = take_apart(value, tensors)
    return rebuild(map(function, tensors))
