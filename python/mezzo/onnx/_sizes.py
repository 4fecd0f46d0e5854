"""Sizes that vary from run to run. They are Python's numbers, and their arithmetic is traced."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mezzo._support import Size
from mezzo.onnx._graph import Graph, Value


class Symbol:
    """A number with the scalar of the graph that computes it. Comparisons see only the example."""

    value: Value
    #: The name of the variable axis whose size it is.
    label: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(number := plain(self)), (number,)

    def __hash__(self) -> int:
        """A cache would keep the example's sizes. Those that are refused do without, as einops."""
        if is_symbol(self):
            raise TypeError("onnx.export: a size that varies cannot be hashed")
        return hash(plain(self))


class _Int(Symbol, int):
    pass


class _Float(Symbol, float):
    pass


def symbol(example: float, value: Value, label: str | None = None) -> Any:
    made = _Int(example) if isinstance(example, int) else _Float(example)
    made.value, made.label = value, label
    return made


def is_symbol(x: object) -> bool:
    """One that a model has kept from an earlier trace is a plain number."""
    return isinstance(x, Symbol) and x.value.graph.is_open


def plain(x: Any) -> Any:
    return int(x) if isinstance(x, _Int) else float(x) if isinstance(x, _Float) else x


def converted(value: Value, dtype: Any) -> Value:
    if value.dtype == dtype:
        return value
    if value.array is not None and value.name is None:
        return value.graph.constant(value.array, dtype)
    return value.graph.add("Cast", value, to=value.graph.code_of(np.dtype(dtype)))


def number_in(graph: Graph, x: Any, dtype: Any) -> Value:
    return converted(x.value, dtype) if is_symbol(x) else graph.constant(plain(x), dtype)


def remainder(a: Value, b: Value) -> Value:
    """With the sign of `b`, as in Python."""
    if a.dtype.kind != "f":
        return a.graph.add("Mod", a, b)
    return a.graph.add("Sub", a, a.graph.add("Mul", floor_divide(a, b), b))


def floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a.graph.add("Floor", a.graph.add("Div", a, b))
    return a.graph.add("Div", a.graph.add("Sub", a, remainder(a, b)), b)


def broadcast(common: Sequence[int], shapes: Sequence[Any]) -> Size:
    """`common` is what the examples of `shapes` broadcast to."""
    sizes = list(common)
    for axis in range(-len(sizes), 0):
        met = [
            shape[axis] for shape in shapes if not isinstance(shape, int) and len(shape) >= -axis
        ]
        varying = [size for size in met if is_symbol(size)]
        if varying and all(is_symbol(size) or size == 1 for size in met):
            value = varying[0].value
            for size in varying[1:]:
                is_one = value.graph.add("Equal", value, value.graph.constant(1, np.int64))
                value = value.graph.add("Where", is_one, size.value, value)
            sizes[axis] = symbol(sizes[axis], value)
    return Size(sizes)


def _by_node(op: str) -> Callable[..., Value]:
    return lambda *operands: operands[0].graph.add(op, *operands)


def _arithmetic(
    calculate: Callable[..., Any], emit: Callable[..., Value], is_reflected: bool = False
) -> Callable[..., Any]:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(isinstance(x, int | float) for x in others):
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        result = calculate(*map(plain, operands))
        graph = next((x.value.graph for x in operands if is_symbol(x)), None)
        if graph is None:
            return result
        dtype = np.int64 if isinstance(result, int) else np.float64
        return symbol(result, emit(*(number_in(graph, x, dtype) for x in operands)))

    return method


def _rounding(calculate: Any, op: str) -> Callable[..., Any]:
    def method(self: Symbol, *digits: int) -> Any:
        result = calculate(plain(self), *digits)
        if digits or not is_symbol(self):
            return result
        if isinstance(self, int):
            return self
        return symbol(result, converted(self.value.graph.add(op, self.value), np.int64))

    return method


_BINARY = {name: _by_node(name.title()) for name in ("add", "sub", "mul", "pow")}
for _name, _emit in (
    _BINARY | {"truediv": _by_node("Div"), "floordiv": floor_divide, "mod": remainder}
).items():
    setattr(Symbol, f"__{_name}__", _arithmetic(getattr(operator, _name), _emit))
    setattr(Symbol, f"__r{_name}__", _arithmetic(getattr(operator, _name), _emit, True))
for _name in ("neg", "abs"):
    setattr(Symbol, f"__{_name}__", _arithmetic(getattr(operator, _name), _by_node(_name.title())))
for _name, _round in {"ceil": math.ceil, "floor": math.floor, "round": round}.items():
    setattr(Symbol, f"__{_name}__", _rounding(_round, _name.title()))
