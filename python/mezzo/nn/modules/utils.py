"""Helpers for the arguments of layers."""

from collections.abc import Callable, Iterable
from typing import Any

from mezzo._C import Tensor
from mezzo._C.functions import empty
from mezzo.nn.parameter import Parameter

Sizes = int | Iterable[int]


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    def parse(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, Iterable) else (value,) * n

    parse.__name__ = name
    return parse


_single, _pair, _triple, _quadruple = (_ntuple(n) for n in (1, 2, 3, 4))


def blank_parameter(shape: Any, device: Any, dtype: Any, wanted: bool = True) -> Tensor | None:
    """A parameter without values, or None unless it is `wanted`."""
    return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None


def settings(module: object, *names: str, **defaults: Any) -> str:
    """Attributes as `name=value`. Those in `defaults` are listed only if they differ."""
    changed = [name for name, default in defaults.items() if getattr(module, name) != default]
    return ", ".join(f"{name}={getattr(module, name)}" for name in (*names, *changed))


def joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part != "")


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Takes `prefix` off the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for path in [path for path in metadata if f"{path}.".startswith(prefix)]:
        metadata[path[len(prefix) :]] = metadata.pop(path)
