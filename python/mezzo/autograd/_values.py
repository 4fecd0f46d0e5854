"""Passing the tensors among a function's arguments or results through C++."""

from typing import Any

from mezzo._C import Tensor


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def tensors_among(values: Any) -> list[Tensor | None]:
    """One entry for each of a tuple's values, or for a single value."""
    return [value if isinstance(value, Tensor) else None for value in as_tuple(values)]


def with_tensors(values: Any, tensors: list[Tensor]) -> Any:
    """Puts the entries of `tensors_among` back."""
    pairs = zip(as_tuple(values), tensors, strict=True)
    merged = [value if tensor is None else tensor for value, tensor in pairs]
    return getattr(values, "_make", tuple)(merged) if isinstance(values, tuple) else merged[0]
