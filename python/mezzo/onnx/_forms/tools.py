"""What forms are written with.

A form takes its op's own arguments. It either adds nodes, or is composed of other ops, which are
traced in their turn. Its result is converted to the op's dtype afterwards.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mezzo._C import Tensor
from mezzo._support import Function
from mezzo.onnx._graph import Value
from mezzo.onnx._sizes import converted, is_symbol, number_in
from mezzo.onnx._trace import FORMS, tracer


def form(names: str) -> Callable[[Function], Function]:
    """The function is given the op's result first. "F." or "Tensor." narrows a name."""

    def register(function: Function) -> Function:
        FORMS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def composed(names: str) -> Callable[[Function], Function]:
    """The same, for a function that needs only the op's arguments."""

    def register(function: Function) -> Function:
        form(names)(lambda result, /, *args, **kwargs: function(*args, **kwargs))
        return function

    return register


def opset() -> int:
    return tracer().graph.opset


def value(x: Any, dtype: Any = None) -> Value:
    """Of a tensor or a number. `dtype` is NumPy's, or a tensor or a value that has it."""
    if isinstance(dtype, Tensor):
        dtype = tracer().numpy_type(dtype.dtype)
    elif isinstance(dtype, Value):
        dtype = dtype.dtype
    if not isinstance(x, Tensor | Value):
        return number_in(tracer().graph, x, dtype)
    found = tracer().value_of(x) if isinstance(x, Tensor) else x
    return found if dtype is None else converted(found, dtype)


def node(op: str, *inputs: Any, **attributes: Any) -> Value:
    return nodes(op, 1, *inputs, **attributes)[0]


def nodes(op: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
    """A list among the inputs is of integers, and a number takes the first input's dtype."""
    values: list[Value | None] = []
    for x in inputs:
        if isinstance(x, list | tuple):
            x = integers(x)
        elif x is not None:
            x = value(x, None if isinstance(x, Tensor | Value) else values[0])
        values.append(x)
    return tracer().graph.add_many(op, count, *values, **attributes)


def alike(result: Tensor, *inputs: Any) -> list[Value | None]:
    """The inputs, in the dtype of the result."""
    return [None if x is None else value(x, result) for x in inputs]


def varies(x: Any) -> bool:
    return is_symbol(x) or isinstance(x, Tensor | Value)


def integers(sizes: Iterable[Any]) -> Value:
    sizes = list(sizes)
    if not any(map(varies, sizes)):
        return tracer().graph.constant([int(x) for x in sizes], np.int64)
    parts = [node("Reshape", value(x, np.int64), [1]) if varies(x) else [x] for x in sizes]
    return node("Concat", *parts, axis=0) if len(parts) > 1 else value(parts[0])


def with_sizes(x: Value, sizes: Sequence[Any]) -> Value:
    """Adds what is known of the sizes, as ONNX infers none from a shape that is computed."""
    inferred = x.dims or [None] * len(sizes)
    given = [getattr(n, "label", None) if varies(n) or n < 0 else int(n) for n in sizes]
    x.dims = [a if b is None else b for a, b in zip(inferred, given, strict=True)]
    return x


def reshaped(x: Any, sizes: Sequence[Any]) -> Value:
    # Without `allowzero`, a size of 0 means that of the input.
    is_empty = any(not varies(n) and n == 0 for n in sizes)
    return with_sizes(node("Reshape", x, list(sizes), allowzero=1 if is_empty else None), sizes)


def unsqueezed(x: Any, *axes: int) -> Value:
    return node("Unsqueeze", x, axes=list(axes)) if axes else value(x)


def permuted(x: Any, order: Iterable[int]) -> Value:
    order = list(order)
    return value(x) if order == sorted(order) else node("Transpose", x, perm=order)


def listed(sizes: Any) -> list[Any]:
    """Reads `f(2, 3)`, `f((2, 3))` and `f(2)` alike, from their `*args` or from one argument."""
    if not isinstance(sizes, Sequence):
        return [sizes]
    return listed(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], Sequence) else list(sizes)


def axes_of(dim: Any, rank: int) -> list[int]:
    """None and an empty list mean all."""
    return [int(d) % max(rank, 1) for d in (dim is not None and listed(dim)) or range(rank)]


def per_axis(setting: Any, count: int) -> list[Any]:
    given = listed(setting)
    return given * count if len(given) == 1 else given


def refuse_if(condition: Any, what: str) -> None:
    if condition:
        raise NotImplementedError(what)
