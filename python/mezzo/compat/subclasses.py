"""Subclasses of Tensor, and `__torch_function__`.

C++ hands each op that is given such a tensor to its `__torch_function__`, from a layer too.
Functions that are written in Python are wrapped to do the same, once a subclass exists.
"""

import contextlib
import copy
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from mezzo import _C, Tensor, nn
from mezzo._support import method_of
from mezzo.compat import meta
from mezzo.compat.surface import member_of, provide

_NOT_OPS = frozenset([
    "__array_wrap__", "__class__", "__copy__", "__deepcopy__", "__format__", "__getattr__",
    "__hash__", "__init__", "__init_subclass__", "__iter__", "__len__", "__new__", "__reduce__",
    "__repr__", "__torch_function__", "_make_subclass", "_pybind11_conduit_v1_", "as_subclass",
    "capture", "compile", "dim", "is_tensor", "load", "save",
])  # fmt: skip


# These run the program's own code, or serve the tracers.
_NEVER_OVERRIDDEN = frozenset([
    "__init__", "_pybind11_conduit_v1_", "call_in_scope", "checkpoint", "dim", "is_floating_point",
    "run_function", "storage_id",
])  # fmt: skip


@member_of("torch._C")
@contextlib.contextmanager
def DisableTorchFunctionSubclass() -> Iterator[None]:
    outer = _C.switch_overrides(False)
    try:
        yield
    finally:
        _C.switch_overrides(outer)


def _overrides(x: object) -> bool:
    return isinstance(x, meta.Overrider) and not isinstance(x, meta.OnMeta | meta.MetaDevice)


def _overriders(values: Any, found: list[Any]) -> list[Any]:
    """One argument of each class, in order, but subclasses before their bases."""
    for x in values:
        if type(x) in (list, tuple):
            _overriders(x, found)
        elif _overrides(x) and all(type(x) is not type(y) for y in found):
            bases = (index for index, y in enumerate(found) if isinstance(x, type(y)))
            found.insert(next(bases, len(found)), x)
    return found


@member_of("torch.overrides")
def has_torch_function(values: Any) -> bool:
    return bool(_overriders(values, [])) and _C.overrides_are_on()


@member_of("torch.overrides")
def handle_torch_function(public_api: Any, relevant_args: Any, *args: Any, **kwargs: Any) -> Any:
    found = _overriders(relevant_args, [])
    for x in found:
        result = x.__torch_function__(public_api, tuple(map(type, found)), args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"{public_api.__name__} is not implemented for {list(map(type, found))}")


class _Method:
    """Equal to a method of C++, but unlike that it can be looked for in a set."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self.__name__ = method, method.__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._method(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._method

    def __hash__(self) -> int:
        return id(self._method)


def _dispatching(op: Callable[..., Any], is_method: bool) -> Callable[..., Any]:
    method = _Method(op) if is_method and not inspect.isfunction(op) else op

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not has_torch_function(given := (*args, *kwargs.values())):
            return op(*args, **kwargs)
        # A subclass recognises the op by its public name: `Tensor.clone`, or `torch.cat`.
        return handle_torch_function(method if is_method else call, given, *args, **kwargs)

    return call


def _override(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes a call of C++ that has an `Overrider`, or the word "meta", among its arguments."""
    if meta.is_involved(args, kwargs):
        with DisableTorchFunctionSubclass():
            return meta.run(function, args, kwargs)
    method = _methods.get(function)
    # A subclass's own methods have been here, so this is `Tensor.method(x)`: the plain one.
    if method is not None and (function.__name__ == "" or isinstance(args[0], _Overriding)):
        with DisableTorchFunctionSubclass():
            return function(*args, **kwargs)
    return handle_torch_function(method or function, (*args, *kwargs.values()), *args, **kwargs)


def _is_op(name: str, value: Any) -> bool:
    return name not in _NOT_OPS and callable(value) and not inspect.isclass(value)


class _Overriding(meta.Overrider, Tensor):
    """Comes between Tensor and each of its subclasses."""

    def __reduce__(self) -> tuple[Any, ...]:
        return as_subclass, (_plain_leaf(self), type(self)), vars(self) or None

    def __copy__(self) -> Tensor:
        vars(twin := as_subclass(_plain_leaf(self), type(self))).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        twin = memo[id(self)] = as_subclass(copy.deepcopy(_plain_leaf(self)), type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def _plain_leaf(x: Tensor) -> Tensor:
    return Tensor.detach(x).requires_grad_(x.requires_grad)


@functools.cache
def _start_dispatching() -> None:
    for name in vars(Tensor):
        if _is_op(name, method := getattr(Tensor, name)):
            setattr(_Overriding, name, _dispatching(method, is_method=True))
    for name in ("T", "mT", "data"):
        member = vars(Tensor)[name]
        setattr(_Overriding, name, member.getter(_dispatching(member.__get__, is_method=True)))
    for module in map(importlib.import_module, ("torch", "torch.nn.functional", "torch.linalg")):
        for name, value in list(vars(module).items()):
            if not name.startswith("_") and _is_op(name, value) and inspect.isfunction(value):
                setattr(module, name, _dispatching(value, is_method=False))


@method_of(Tensor)
def as_subclass(self: Tensor, cls: type[Tensor]) -> Tensor:
    alias = Tensor.view_as(self, self) if self.requires_grad else Tensor.detach(self)
    if not isinstance(self, meta.OnMeta):
        alias.__class__ = cls
    return alias


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    if issubclass(cls, nn.Parameter):
        new: Any = nn.Parameter.__new__
        made: Tensor = new(cls, data, require_grad)
        return made
    return as_subclass(Tensor.detach(data), cls).requires_grad_(require_grad)


def _converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else as_subclass(result, cls)
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return type(result)(*(_converted(x, cls) for x in result))
    if type(result) in (tuple, list):
        return type(result)(_converted(x, cls) for x in result)
    return result


def _torch_function(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """By default, results are of the subclass too."""
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    with DisableTorchFunctionSubclass():
        return _converted(func(*args, **kwargs or {}), cls)


def _adopt(cls: type) -> None:
    if cls.__module__.startswith("mezzo."):
        return
    if Tensor in cls.__bases__:
        cls.__bases__ = tuple(_Overriding if base is Tensor else base for base in cls.__bases__)
        _start_dispatching()
    elif "__torch_function__" in vars(cls) and not issubclass(cls, meta.Overrider):  # A Parameter.
        cls.__bases__ = (*cls.__bases__, meta.Overrider)


def _as_function(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return method(self, *args, **kwargs)

    return call


_DIVERTIBLE = frozenset(_C.divertible_functions())


def _bound_in(scope: Any) -> dict[str, Any]:
    found = {name: getattr(x, "__func__", x) for name, x in vars(scope).items()}
    return {
        name: x
        for name, x in found.items()
        if inspect.isbuiltin(x) and x in _DIVERTIBLE and name not in _NEVER_OVERRIDDEN
    }


#: Tensor's methods of C++, as `__torch_function__` is given them.
_methods: dict[Any, Any] = {x: _Method(vars(Tensor)[k]) for k, x in _bound_in(Tensor).items()}
_methods |= {vars(Tensor)[name].fget: name for name in ("T", "mT", "data", "grad")}
_scopes = _C, _C.functions, _C.functional, _C.init, _C.nn
_functions = [x for scope in _scopes for x in _bound_in(scope).values()]
_C.let_override([*_methods, *_functions], meta.Overrider, _override)

# Subclasses keep sets of the methods that preserve them, and a method of C++ cannot be hashed.
for _name in ("clone", "detach", "pin_memory", "requires_grad_", "to"):
    setattr(Tensor, _name, _as_function(getattr(Tensor, _name)))

_tensor: Any = Tensor
_tensor.__init_subclass__ = classmethod(_adopt)
_tensor.__torch_function__ = classmethod(_torch_function)
_tensor._make_subclass = staticmethod(_make_subclass)
provide("torch._C", DisableTorchFunction=DisableTorchFunctionSubclass, _TensorMeta=type(Tensor))
provide(
    "torch.overrides",
    has_torch_function_unary=lambda x: has_torch_function([x]),
    has_torch_function_variadic=lambda *values: has_torch_function(values),
    is_tensor_like=lambda x: hasattr(type(x), "__torch_function__"),
)
