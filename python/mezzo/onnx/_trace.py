"""Follows a forward pass op by op, and writes each op's form into a graph.

Every op really runs, which checks its arguments and gives its result's type. One that depends on
neither an input nor a variable size needs no form, as its result is a constant.
"""

import functools
import inspect
import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mezzo import _C
from mezzo._C import Tensor
from mezzo._support import Size
from mezzo.nn import Module
from mezzo.onnx._graph import Graph, Value, user_line
from mezzo.onnx._sizes import broadcast, converted, is_symbol, symbol

#: By op, a function of its result and its arguments. It returns a Value or a traced tensor for each
#: tensor of the result.
FORMS: dict[str, Callable[..., Any]] = {}

# These ask for nothing that a run can change, or are the tracer's own tools.
_NEVER_TRACED = (
    "__len__ call_in_scope dim element_size follow_twin get_device is_contiguous is_floating_point "
    "is_pinned make_traceable requires_grad_ run_traced storage_id storage_offset "
    "overrides_are_on stored_strides stride switch_overrides"
)
# Each of these only wraps Python code, which is traced in its place.
_WRAPPERS: dict[str, Callable[..., Any]] = {
    "call": lambda cache, inputs, settings, body: body(False),
    "checkpoint": lambda forward, inputs: forward(inputs),
    "run_function": lambda name, context, forward, inputs: forward([False] * len(inputs))[0],
}
_HOST_READS = ("item", "numpy", "values_of")
_RESHAPING_IN_PLACE = ("squeeze_", "transpose_", "unsqueeze_")
_OPERATORS = "add|sub|mul|pow|truediv|floordiv|mod|and|or|xor|lshift|rshift"
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class ExportError(NotImplementedError):
    """The model does what ONNX cannot say."""


@dataclass(eq=False)
class _Entry:
    """What is known of a tensor. A view follows its parent, and has no value of its own."""

    tensor: Tensor
    #: None for a constant.
    value: Value | None = None
    parent: "_Entry | None" = None
    #: Makes a view again, once its parent has the value that is given.
    remake: Callable[[Value], Value] | None = None
    has_variable_arguments: bool = False

    def varies(self) -> bool:
        if self.parent is None:
            return self.value is not None
        return self.has_variable_arguments or self.parent.varies()

    def root(self) -> "_Entry":
        return self if self.parent is None else self.parent.root()


class _Thread(threading.local):
    tracer: "Tracer"


_thread = _Thread()


def tracer() -> "Tracer":
    return _thread.tracer


def untraced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _C.run_traced(None, functools.partial(function, *args, **kwargs))


def _leaves(x: Any) -> Iterator[Any]:
    if isinstance(x, tuple | list):
        for item in x:
            yield from _leaves(item)
    elif isinstance(x, slice):
        yield from (x.start, x.stop, x.step)
    else:
        yield x


def tensors_in(x: Any) -> list[Tensor]:
    return [leaf for leaf in _leaves(x) if isinstance(leaf, Tensor)]


def _frozen(x: Any) -> Any:
    """A view is made again from its arguments, and by then a list may have changed."""
    return type(x)(map(_frozen, x)) if type(x) in (tuple, list) else x


@functools.cache
def _op_names() -> dict[int, str]:
    """Makes the extension's functions traceable, and gives their names by their ids."""
    passed_over = "", *_NEVER_TRACED.split()
    functions = {x: x.__name__ for x in _C.divertible_functions() if x.__name__ not in passed_over}
    functions |= {vars(Tensor)[name].fget: name for name in ("shape", "T", "mT", "data")}
    functions[inspect.unwrap(vars(Tensor)["data"].fset)] = "assignment to data"
    for function in functions:
        _C.make_traceable(function)
    return {id(function): name for function, name in functions.items()}


def _draws() -> int:
    places = ["cpu", *range(_C.cuda_device_count())]
    return sum(_C.default_generator(place)._draws for place in places)


class Tracer:
    def __init__(self, graph: Graph, modules: Mapping[str, Module]) -> None:
        self.graph, self._names = graph, _op_names()
        weights = {
            f"{path}.{name}".lstrip("."): x
            for path, module in modules.items()
            for name, x in (module._parameters | module._buffers).items()
            if x is not None
        }
        self._weights = {id(x): (name, x, x._version) for name, x in reversed(weights.items())}
        self._is_half = any(x.dtype is _C.float16 for x in weights.values()) and not any(
            module._autocast_policy for module in modules.values()
        )
        #: The Python twin of each module of C++.
        self.twins = {id(m._cpp_module): m for m in modules.values() if "_cpp_module" in vars(m)}
        self._entries: dict[int, _Entry] = {}
        self._constants: dict[Any, tuple[Tensor, Value]] = {}
        self._oldest_storage = _C.storage_id(_C.functions.empty(0))

    def run(self, work: Callable[[], Any]) -> Any:
        with self.graph:
            _thread.tracer = self
            try:
                return _C.run_traced(self._call, work)
            finally:
                del _thread.tracer

    def numpy_type(self, dtype: _C.dtype) -> np.dtype[Any]:
        """Mixed precision and bfloat16, which few runtimes have, become float32."""
        if dtype is _C.bfloat16 or (dtype is _C.float16 and not self._is_half):
            dtype = _C.float32
        return np.dtype(repr(dtype).removeprefix("mezzo."))

    def bind(self, x: Tensor, value: Value | None) -> None:
        self._entries[id(x)] = _Entry(x, value)

    def value_of(self, x: Tensor) -> Value:
        if not self._varies(x):
            return self._constant(x)
        entry = self._entries[id(x)]
        if entry.parent and entry.remake:
            return entry.remake(self.value_of(entry.parent.tensor))
        assert entry.value is not None
        return entry.value

    def _varies(self, x: object) -> bool:
        if not isinstance(x, Tensor):
            return is_symbol(x)
        if id(x) in self._entries:
            return self._entries[id(x)].varies()
        if _C.storage_id(x) > self._oldest_storage and id(x) not in self._weights:
            raise ExportError(
                f"onnx.export: at {user_line()}, a tensor comes from a C++ extension or from "
                "another thread, whose work has no ONNX form"
            )
        return False

    def _constant(self, x: Tensor) -> Value:
        key = id(x), x._version, untraced(lambda: x.shape)
        if key not in self._constants:
            name, _, version = self._weights.get(id(x), (None, None, None))
            name = name if version == x._version else None
            array = untraced(_C.values_of, x)
            value = self.graph.constant(array.copy(), self.numpy_type(x.dtype), name)
            self._constants[key] = x, value
        return self._constants[key][1]

    def sizes_of(self, x: Tensor) -> Size:
        example: Size = untraced(lambda: x.shape)
        if not self._varies(x) or not (value := self.value_of(x)).has_variable_source:
            return example
        graph, sizes = self.graph, list(example)
        for axis, extent in enumerate(value.dims or [None] * len(sizes)):
            if not isinstance(extent, int):
                size = graph.add("Gather", graph.add("Shape", value), graph.constant(axis, "int64"))
                sizes[axis] = symbol(sizes[axis], size, extent)
        return Size(sizes)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = self._names[id(function)]
        if name in _WRAPPERS:
            return _WRAPPERS[name](*args, **kwargs)
        if name in ("shape", "size", "numel"):
            untraced(function, *args, **kwargs)
            return self._answer(name, *args, **kwargs)
        if name == "broadcast_shapes":
            return broadcast(untraced(function, *args), *args)
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        if (out := kwargs.pop("out", None)) is not None:
            result = function(*args, **kwargs)
            for target, source in zip(tensors_in(out), tensors_in(result), strict=True):
                target.copy_(source)
            return out
        if name == "__init__":  # Its first argument is not yet an object.
            if any(map(self._varies, _leaves((args[1:], *kwargs.values())))):
                raise _no_form(f"{type(args[0]).__name__}(...)")
            untraced(function, *args, **kwargs)
            return self.bind(args[0], None) if isinstance(args[0], Tensor) else None
        return self._call_op(name, function, args, kwargs)

    def _answer(self, name: str, input: Tensor, dim: int | None = None) -> Any:
        sizes = self.sizes_of(input)
        return math.prod(sizes) if name == "numel" else sizes if dim is None else sizes[dim]

    def _call_op(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        first = args[0] if args and isinstance(args[0], Tensor) else None
        rest = args[first is not None :], *kwargs.values()
        has_variable_arguments = any(list(map(self._varies, _leaves(rest))))
        varies = has_variable_arguments or self._varies(first)
        if varies and name in _HOST_READS:
            return self._read(name, function, args[0])
        writes = re.fullmatch(rf"\w*[^_]_|__i({_OPERATORS})__|__setitem__", name) is not None
        if first is not None and writes and name in _RESHAPING_IN_PLACE:
            return self._reshape_in_place(name, function, first, args[1:], kwargs)
        if first is not None and writes and varies:
            root = self._entry_of(first).root()
            root.value = self.value_of(root.tensor)  # Before a constant is overwritten.

        version, draws = first._version if first is not None else 0, untraced(_draws)
        others: list[Any] = [(x, x._version) for x in tensors_in(rest) if self._varies(x)]
        result = untraced(function, *args, **kwargs)
        if result is NotImplemented:
            return result
        if not writes and result is not first and any(x._version != was for x, was in others):
            raise _no_form(name, " here: it updates statistics that depend on the input")
        varies |= untraced(_draws) != draws
        apply = functools.partial(self._apply, name, function, result)
        if first is not None and (writes or (result is first and first._version != version)):
            if varies:
                self._write(first, self._typed(apply(first, args[1:], kwargs)[0], first))
            return result
        made = tensors_in(result)
        if first is not None and made and all(x is first for x in made):
            return result
        if first is not None and made and _C.storage_id(made[0]) == _C.storage_id(first):
            self._add_views(made, first, apply, args[1:], kwargs, has_variable_arguments)
        elif not varies:
            for x in made:
                if id(x) not in self._entries:
                    self.bind(x, None)
        elif made or any(map(self._varies, tensors_in((args, *kwargs.values())))):
            values = apply(args[0], args[1:], kwargs) if args else apply(None, None, kwargs)
            for x, value in zip(made, values, strict=True):
                self.bind(x, self._typed(value, x))
        return result

    def _entry_of(self, x: Tensor) -> _Entry:
        return self._entries.setdefault(id(x), _Entry(x))

    def _typed(self, value: Value, like: Tensor) -> Value:
        return converted(value, self.numpy_type(like.dtype))

    def _apply(
        self, name: str, function: Any, result: Any, first: Any, rest: Any, kwargs: dict[str, Any]
    ) -> list[Value]:
        """The values of the form of an op. For an op that writes, that is its target's new one."""
        args = () if rest is None else (first, *rest)
        key = name
        if found := re.fullmatch(rf"__([ri]?)({_OPERATORS})__", name):
            key, args = f"__{found[2]}__", args[::-1] if found[1] == "r" else args
        elif name not in FORMS and not name.endswith("__"):
            key = name.removesuffix("_")
        scope = {_C.functional.__name__: "F", _C.__name__: "Tensor"}.get(function.__module__)
        if (form := FORMS.get(f"{scope}.{key}") or FORMS.get(key)) is None:
            raise _no_form(name)
        options = {_NUMPY_KEYWORDS.get(k, k): x for k, x in kwargs.items()}
        try:
            made = form(first if result is None else result, *args, **options)
        except ExportError:
            raise
        except (NotImplementedError, TypeError) as error:
            raise _no_form(name, f" here: {error}") from error
        parts = (x for x in _leaves(made) if x is not None)
        return [self.value_of(x) if isinstance(x, Tensor) else x for x in parts]

    def _add_views(
        self, views: list[Tensor], base: Tensor, apply: Any, args: Any, kwargs: Any, varies: bool
    ) -> None:
        parent, args = self._entry_of(base), _frozen(args)
        remake = functools.cache(lambda _: apply(parent.tensor, args, kwargs))
        for index, view in enumerate(views):
            pick = functools.partial(lambda i, value: remake(value)[i], index)
            self._entries[id(view)] = _Entry(view, None, parent, pick, varies)
        if self._varies(views[0]):
            self.value_of(views[0])

    def _reshape_in_place(self, name: str, function: Any, x: Tensor, args: Any, kwargs: Any) -> Any:
        """The tensor becomes a view of what it was, which lives on under an alias."""
        old = self._entry_of(x)
        old.tensor = untraced(x.detach)
        self._entries[id(old.tensor)] = old
        view = getattr(old.tensor, name.removesuffix("_"))(*args, **kwargs)
        self._entries[id(x)] = _Entry(x, None, self._entry_of(view), lambda value: value)
        return untraced(function, x, *args, **kwargs)

    def _write(self, target: Tensor, value: Value) -> None:
        """To write through a view, the same view of the base's positions says where."""
        entry = self._entry_of(target)
        if (root := entry.root()) is entry:
            entry.value = value
            return
        old = self.value_of(root.tensor)
        root.value = positions_of(old)
        root.value = scattered(old, self.value_of(target), value)
        # Mostly only the view is used again, and then the graph needs no scatter.
        assert entry.parent is not None and entry.remake is not None
        now, remake = self.value_of(entry.parent.tensor), entry.remake
        entry.remake = lambda parent: value if parent is now else remake(parent)

    def _read(self, name: str, function: Any, x: Tensor) -> Any:
        if (value := self.value_of(x)).is_data:
            raise ExportError(
                f"onnx.export: at {user_line()}, the model reads a tensor's values into Python, so "
                "its graph would hold for this example alone. Compute with tensors, as by `where`"
            )
        found = untraced(function, x)
        if name != "item" or isinstance(found, bool) or not value.has_variable_source:
            return found
        scalar = self.graph.add("Reshape", value, self.graph.constant([], np.int64))
        return symbol(found, converted(scalar, type(found)))


def _no_form(op: str, detail: str = "") -> ExportError:
    return ExportError(f"onnx.export: `{op}` has no ONNX form{detail} (at {user_line()})")


def _flat(x: Value) -> Value:
    return x.graph.add("Reshape", x, x.graph.constant([-1], np.int64))


def _shaped_like(x: Value, model: Value) -> Value:
    shaped = x.graph.add("Reshape", x, x.graph.add("Shape", model))
    shaped.dims = model.dims
    return shaped


def positions_of(x: Value) -> Value:
    """Each element's position in row-major order."""
    graph = x.graph
    zero, one = (graph.constant(n, np.int64) for n in (0, 1))
    count = graph.add("Gather", graph.add("Shape", _flat(x)), zero)
    return _shaped_like(graph.add("Range", zero, count, one), x)


def scattered(x: Value, positions: Value, values: Value) -> Value:
    """`x`, with `values` at those row-major positions, to which they broadcast."""
    spread = x.graph.add("Expand", values, x.graph.add("Shape", positions))
    return _shaped_like(x.graph.add("ScatterElements", *map(_flat, (x, positions, spread))), x)
