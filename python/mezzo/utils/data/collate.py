"""Turning samples into batches."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from mezzo._C import Tensor, float64
from mezzo._C.functions import stack
from mezzo._creation import tensor

#: Functions that collate samples of further classes.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {}


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def _mapping_like(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    if not isinstance(model, MutableMapping):
        return entries
    result = copy.copy(model)
    result.update(entries)
    return result


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """As in PyTorch, a named tuple stays one, and a plain tuple becomes a list."""
    return type(model)(*items) if hasattr(model, "_fields") else items


def _map_leaves(function: Callable[[Any], Any], data: Any) -> Any:
    if hasattr(data, "pin_memory"):  # A batch class of the user's is left whole.
        return function(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: _map_leaves(function, data[key]) for key in data})
    if _is_sequence(data):
        return _sequence_like(data, [_map_leaves(function, item) for item in data])
    return function(data)


def default_convert(data: Any) -> Any:
    """Turns the NumPy arrays in a sample into tensors."""
    return _map_leaves(lambda x: tensor(np.asarray(x)) if _is_numeric_array(x) else x, data)


def pinned(batch: Any) -> Any:
    """Calls `pin_memory` on all in a batch that has it."""
    return _map_leaves(lambda x: x.pin_memory() if hasattr(x, "pin_memory") else x, batch)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples along a new first dimension, keeping their dictionaries and sequences."""
    first = batch[0]
    for kind, function in default_collate_fn_map.items():
        if isinstance(first, kind):
            return function(batch, collate_fn_map=default_collate_fn_map)
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric_array(first):
        if len(shapes := {np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError(
                f"default_collate: the samples have different shapes, {sorted(shapes)}"
            )
        return tensor(np.stack(batch))
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _mapping_like(
            first, {key: default_collate([x[key] for x in batch]) for key in first}
        )
    if _is_sequence(first):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: the samples have different lengths, {sorted(lengths)}"
            )
        return _sequence_like(first, [default_collate(x) for x in zip(*batch, strict=True)])
    raise TypeError(
        "default_collate takes tensors, numeric arrays, numbers, strings, dictionaries and "
        f"sequences, not {type(first).__name__}; pass a collate_fn"
    )
