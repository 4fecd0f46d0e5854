"""Modules whose `forward` is written in C++.

Each part of such a module has a twin in Python: an ordinary layer where there is one of its kind,
and otherwise a `Native`. The twins own all members and modes. C++ gets a copy of those before it
runs, and calls whatever module is then in a child's place (python/bindings/twins.cpp).
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from mezzo import _C
from mezzo._C.nn import Core
from mezzo.nn import _hooks
from mezzo.nn.modules.module import Module

# Runs a call from C++ on the given module, with these tensors. None if it is of another type.
Run = Callable[[Core | None, list[Any]], list[Any] | None]

_classes: dict[type, type["Native"]] = {}


class _Blueprint:
    """A C++ module with its constructor's arguments, from which a copy constructs it again."""

    def __init__(
        self, cls: type["Native"], args: tuple[Any, ...], kwargs: dict[str, Any], is_copy: bool
    ) -> None:
        self._recipe = cls, args, kwargs
        self.root: Core = cls._cpp_class(*args, **kwargs)
        _C.nn.find_kept_tensors(self.root, is_copy)
        self.parts = [self.root]
        for part in self.parts:
            self.parts += [x for _, kind, x, _ in _C.nn.members_of(part) if kind == "module"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_blueprint, self._recipe


@contextmanager
def random_state_kept() -> Iterator[None]:
    """A copy's constructor draws values, which must not shift what the program draws next."""
    generator = _C.default_generator("cpu")
    seed, draws = generator.initial_seed(), generator._draws
    try:
        yield
    finally:
        if generator._draws != draws:
            generator._set_state(seed, draws)


def _copy_blueprint(
    cls: type["Native"], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Blueprint:
    with random_state_kept():
        blueprint = _Blueprint(cls, args, kwargs, is_copy=True)
    _C.nn.follow_twin(blueprint.root, None)
    return blueprint


class _Calls(threading.local):
    """The call from C++ that the thread is serving, if a `Native` may need its other arguments."""

    pending: "_Call | None" = None


_calls = _Calls()


class Native(Module):
    """A module of C++. A subclass that names its `cpp_class` takes that class's arguments."""

    _cpp_class: ClassVar[Any]
    _cpp_module: Any

    def __init_subclass__(cls, cpp_class: Any = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cpp_class is not None:
            cls._cpp_class = cpp_class
            _classes[cpp_class] = cls
            if hasattr(cpp_class, "_signature"):
                cls.__init__ = _constructor_for(cpp_class)  # type: ignore[method-assign]

    def __init__(self, *args: Any, device: Any = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__()
        blueprint = _Blueprint(_classes[self._cpp_class], args, kwargs, is_copy=False)
        self._attach(blueprint.root, blueprint)
        _adopt_members(self, blueprint.root, blueprint, {})
        _C.nn.follow_twin(blueprint.root, None)
        if device is not None or dtype is not None:
            self.to(device, dtype)

    def _attach(self, core: Core, blueprint: _Blueprint | None) -> None:
        members = {name for name, *_ in _C.nn.members_of(core)}
        options = {name: x for name, x in core._options().items() if name not in members}
        vars(self).update(
            options, _cpp_module=core, _cpp_blueprint=blueprint, _cpp_options=tuple(options)
        )

    def _in_cpp(self) -> Any:
        """The C++ module, brought up to date."""
        _C.nn.follow_twin(self._cpp_module, self)
        return self._cpp_module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        core, call = self._in_cpp(), _calls.pending
        is_bound = hasattr(core, "forward")
        needs_call = call and not kwargs and not (is_bound and call.is_all_tensors)
        if call and needs_call and (outputs := call.run_on(core, args)) is not None:
            return _nested(outputs)
        if not is_bound:
            raise NotImplementedError(f"{self._get_name()} can be called only by its C++ parent")
        return core.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        core = vars(self).get("_cpp_module")
        if name.startswith("_") or not hasattr(type(core), name):
            return super().__getattr__(name)
        # An extension's other methods and properties.
        if not inspect.ismethod(getattr(core, name)):
            return getattr(self._in_cpp(), name)
        return lambda *args, **kwargs: getattr(self._in_cpp(), name)(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_cpp_options", ()):
            self._cpp_module._set_option(name, value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._cpp_blueprint is None:
            raise TypeError(f"{self._get_name()} was added after construction, and has no copy")
        return state | {"_cpp_module": self._cpp_blueprint.parts.index(self._cpp_module)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        core = state["_cpp_blueprint"].parts[state["_cpp_module"]]
        super().__setstate__(state | {"_cpp_module": core})
        for name, value in core._options().items():
            if name in state["_cpp_options"] and state[name] != value:
                core._set_option(name, state[name])

    def _get_name(self) -> str:
        is_anonymous = type(self) is Native
        return _C.nn.describe(self._cpp_module)[0] if is_anonymous else super()._get_name()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._cpp_options)


def _constructor_for(cpp_class: Any) -> Any:
    """`Native.__init__`, under the signature that C++ gives."""
    argument = inspect.Parameter

    def __init__(self: Native, *args: Any, **kwargs: Any) -> None:
        Native.__init__(self, *args, **kwargs)

    arguments = [argument("self", argument.POSITIONAL_OR_KEYWORD)]
    for name, kind, required, default in cpp_class._signature():
        after_default = arguments[-1].default is not argument.empty
        given = argument.empty if required and not after_default else default
        arguments.append(argument(name, arguments[0].kind, default=given, annotation=kind))
    arguments += [
        argument(name, argument.KEYWORD_ONLY, default=None)
        for name in ("device", "dtype")
        if name not in [x.name for x in arguments]
    ]
    vars(__init__)["__signature__"] = inspect.Signature(arguments)
    return __init__


def class_for(cpp_class: type, name: str, doc: str) -> type:
    """The class that `bind_module` gives an extension."""
    namespace = {"__doc__": doc, "__module__": cpp_class.__module__, "_is_bound": True}
    return type(name, (Native,), namespace, cpp_class=cpp_class)


def _twin_of(core: Core, blueprint: _Blueprint | None, twins: dict[Core, Module]) -> Module:
    if core in twins:
        return twins[core]
    name, arguments, training = _C.nn.describe(core)
    twin: Any
    if arguments is None:
        twin = Native.__new__(_classes.get(type(core), Native))
        Module.__init__(twin)
        twin._attach(core, blueprint)
    else:
        from mezzo.nn import modules

        twin = Module.__new__(getattr(modules, name))
        # Its tensors are about to be replaced, so it should draw no values for them.
        vars(twin)["reset_parameters"] = lambda: None
        twin.__init__(**arguments)
        del vars(twin)["reset_parameters"]
    twin.training = training
    twins[core] = twin
    _adopt_members(twin, core, blueprint, twins)
    return twins[core]


def _adopt_members(
    twin: Module, core: Core, blueprint: _Blueprint | None, twins: dict[Core, Module]
) -> None:
    for name, kind, value, persistent in _C.nn.members_of(core):
        own = _twin_of(value, blueprint, twins) if kind == "module" else value
        adopt_member(twin, name, kind, own, persistent)


def adopt_member(twin: Module, name: str, kind: str, value: Any, persistent: bool) -> None:
    """Gives a twin a member that C++ has registered."""
    vars(twin)[f"_{kind}s"][name] = _twin_of(value, None, {}) if isinstance(value, Core) else value
    if not persistent:
        twin._non_persistent_buffers_set.add(name)


def _is_own(cls: type) -> bool:
    """Whether Mezzo made the class, in place of a user who may have changed what it does."""
    return cls.__module__.startswith("mezzo.") or "_is_bound" in vars(cls)


def _has_own_forward(module: Module, class_name: str) -> bool:
    """Whether the `forward` of a module does what that of the C++ class does."""
    owner = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    if not _is_own(owner) or "forward" in vars(module):
        return False
    return isinstance(module, Native) or type(module).__name__ == class_name


def is_plain(module: Any, class_name: str) -> bool:
    return (
        isinstance(module, Module)
        and _is_own(type(module))
        and not _hooks.has_hooks(module)
        and _has_own_forward(module, class_name)
    )


def _nested(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [x for part in value for x in _flattened(part)]
    return [value]


class _Call:
    """A call from C++, of whose arguments and results Python sees the tensors."""

    def __init__(self, run: Run, input_count: int, is_all_tensors: bool) -> None:
        self._run, self._input_count, self.is_all_tensors = run, input_count, is_all_tensors
        self.has_run = False

    def run_on(self, core: Core | None, args: tuple[Any, ...]) -> list[Any] | None:
        given = _flattened(args)
        outputs = self._run(core, given + [None] * (self._input_count - len(given)))
        self.has_run |= outputs is not None
        return outputs


def _call_recurrent(module: Module, class_name: str, inputs: list[Any]) -> Any:
    """C++ passes the input, two states and the lengths, as far as its caller gave them."""
    x, hidden, cell, lengths = [*inputs, None, None, None][:4]
    if class_name.startswith("LSTM") and (hidden is not None or cell is not None):
        hidden = hidden, cell
    args = (x,) if hidden is None else (x, hidden)
    return module(*args) if lengths is None else module(*args, lengths=lengths)


def _run_own(module: Module, call: _Call, *args: Any) -> Any:
    core = module._in_cpp() if isinstance(module, Native) else None
    if (outputs := call.run_on(core, args)) is not None:
        return _nested(outputs)
    return module.forward(*args)


def call_from_cpp(
    module: Any,
    class_name: str,
    inputs: list[Any],
    run: Run,
    output_count: int,
    is_all_tensors: bool,
) -> list[Any]:
    """Calls `module` in the place of a C++ child of the class `class_name`."""
    call = _Call(run, len(inputs), is_all_tensors)
    used = max((i + 1 for i, x in enumerate(inputs) if x is not None), default=0)
    args = tuple(inputs[:used])
    outer, _calls.pending = _calls.pending, call
    try:
        if is_all_tensors and class_name.removesuffix("Cell") in ("LSTM", "GRU", "RNN"):
            result = _call_recurrent(module, class_name, inputs)
        elif (
            (isinstance(module, Native) or (isinstance(module, Module) and not is_all_tensors))
            and _has_own_forward(module, class_name)
            and type(module).__call__ is Module.__call__
        ):
            forward = functools.partial(_run_own, module, call)
            if _hooks.has_hooks(module):
                result = _hooks.call_with_hooks(module, forward, args, {})
            else:
                result = _C.call_in_scope(module, None, forward, args, {})
        else:
            result = module(*args)
    finally:
        _calls.pending = outer
    if not is_all_tensors and not call.has_run:
        raise NotImplementedError(
            f"C++ calls a {class_name} with more than tensors, which {type(module).__name__} "
            f"cannot take in its place; have it call the {class_name}, or use hooks"
        )
    outputs = [] if output_count == 0 else _flattened(result)
    return outputs + [None] * (output_count - len(outputs))
