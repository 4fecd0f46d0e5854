"""Calling a module: its hooks, and the calls that come from C++."""

import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.nn import Module
from mezzo._structure import map_tensors
from mezzo._support import method_of
from mezzo.autograd._values import as_tuple, tensors_among, with_tensors

method = method_of(Module)
Hook = Callable[..., typing.Any]


@dataclass(eq=False)
class _Entry:
    kind: typing.Literal["before", "after", "backward", "scope"]
    hook: typing.Any
    with_kwargs: bool = False


class RemovableHandle:
    """Takes a module's hook away again, also at the end of a `with` block."""

    def __init__(self, module: Module, entry: _Entry) -> None:
        self._module, self._entry = module, entry

    def remove(self) -> None:
        if self._entry in (hooks := self._module._hooks):
            _set_hooks(self._module, tuple(entry for entry in hooks if entry is not self._entry))

    def __enter__(self) -> typing.Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


# A tuple, so that a hook may add or remove hooks. Most modules never get one of their own.
Module._hooks = ()


def _overrides_forward(module: Module) -> bool:
    owner = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    return "forward" in vars(module) or not owner.__module__.startswith("mezzo._C")


def update_delegate(module: Module) -> None:
    """Has C++ call the module through Python exactly if Python has something to add."""
    module._delegate_to_python(bool(_own_hooks(module)) or _overrides_forward(module))


def _own_hooks(module: Module) -> tuple[_Entry, ...]:
    hooks: tuple[_Entry, ...] = vars(module).get("_hooks", ())
    return hooks


def _set_hooks(module: Module, hooks: tuple[_Entry, ...]) -> None:
    vars(module)["_hooks"] = hooks
    if not hooks:
        del vars(module)["_hooks"]
    update_delegate(module)


def _register(module: Module, entry: _Entry, prepend: bool) -> RemovableHandle:
    hooks = _own_hooks(module)
    _set_hooks(module, (entry, *hooks) if prepend else (*hooks, entry))
    return RemovableHandle(module, entry)


@method
def register_forward_pre_hook(
    self: Module, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
) -> RemovableHandle:
    """`hook(module, args[, kwargs])` runs before `forward`, and may return other arguments."""
    return _register(self, _Entry("before", hook, with_kwargs), prepend)


@method
def register_forward_hook(
    self: Module, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
) -> RemovableHandle:
    """`hook(module, args[, kwargs], output)` runs after `forward`, and may return an output."""
    return _register(self, _Entry("after", hook, with_kwargs), prepend)


@method
def register_full_backward_hook(self: Module, hook: Hook, prepend: bool = False) -> RemovableHandle:
    """`hook(module, grad_input, grad_output)` may return another `grad_input`."""
    return _register(self, _Entry("backward", hook), prepend)


def set_policy(module: Module, policy: _C.Policy | None) -> None:
    """Has `module` run under `policy` whenever it is called; None takes its policy away."""
    others = tuple(entry for entry in _own_hooks(module) if entry.kind != "scope")
    _set_hooks(module, (*others, _Entry("scope", policy)) if policy else others)


@contextmanager
def naming_all_calls() -> Iterator[None]:
    """Gives every call a scope, from which an observer learns the module's path."""
    outer, Module._hooks = Module._hooks, (_Entry("scope", None),)
    try:
        yield
    finally:
        Module._hooks = outer


def _with_backward_hooks(module: Module, hooks: list[Hook], call: Hook) -> Hook:
    def hooked(args: tuple[typing.Any, ...]) -> typing.Any:
        count = len(args)
        results = []

        def forward(inputs: list[Tensor]) -> list[Tensor | None]:
            results.append(call(with_tensors(args, inputs)))
            return tensors_among(results[0])

        def backward(grads: list[Tensor]) -> tuple[Tensor, ...]:
            of_inputs = tuple(grads[:count])
            for hook in hooks:
                if (replaced := hook(module, of_inputs, tuple(grads[count:]))) is not None:
                    of_inputs = as_tuple(replaced)
            return of_inputs

        tapped = _C.call_with_backward_hook(forward, tensors_among(args), backward)
        return with_tensors(results.pop(), tapped)

    return hooked


def _call_with_hooks(
    module: Module, forward: Hook, args: tuple[typing.Any, ...], kwargs: dict[str, typing.Any]
) -> typing.Any:
    def work(admit: Hook | None) -> typing.Any:
        given = map_tensors(admit, (args, kwargs)) if admit else (args, kwargs)
        return _run_hooks(module, forward, *given)

    policy = next((entry.hook for entry in module._hooks if entry.kind == "scope"), None)
    return _C.call_in_scope(module, policy, work)


def _run_hooks(
    module: Module, forward: Hook, args: tuple[typing.Any, ...], kwargs: dict[str, typing.Any]
) -> typing.Any:
    entries = module._hooks
    for entry in (entry for entry in entries if entry.kind == "before"):
        extra = (kwargs,) if entry.with_kwargs else ()
        replaced = entry.hook(module, args, *extra)
        if replaced is not None:
            args, kwargs = replaced if entry.with_kwargs else (as_tuple(replaced), kwargs)

    def call(given: tuple[typing.Any, ...]) -> typing.Any:
        output = forward(*given, **kwargs)
        for entry in (entry for entry in entries if entry.kind == "after"):
            extra = (kwargs,) if entry.with_kwargs else ()
            if (replaced := entry.hook(module, given, *extra, output)) is not None:
                output = replaced
        return output

    backward = [entry.hook for entry in entries if entry.kind == "backward"]
    return (_with_backward_hooks(module, backward, call) if backward else call)(args)


@method
def __call__(self: Module, *args: typing.Any, **kwargs: typing.Any) -> typing.Any:
    if self._hooks:
        return _call_with_hooks(self, self.forward, args, kwargs)
    return self.forward(*args, **kwargs)


def _flattened(value: typing.Any) -> list[typing.Any]:
    return [x for part in value for x in _flattened(part)] if isinstance(value, tuple) else [value]


@method
def _nest_outputs(self: Module, outputs: list[typing.Any]) -> typing.Any:
    """Arranges the tensors that the C++ `forward` returns as the Python one does."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@method
def _call_from_cpp(self: Module, inputs: list[typing.Any], forward: Hook) -> list[typing.Any]:
    if isinstance(self, _C.nn._Layer):
        return [self(*inputs)]
    if _overrides_forward(self):
        raise NotImplementedError(
            f"{type(self).__name__}: C++ calls this module, and can use a forward that is written "
            "in Python only if it maps one tensor to one tensor"
        )
    used = max((i + 1 for i, x in enumerate(inputs) if x is not None), default=0)
    count = 0

    def call(*args: typing.Any) -> typing.Any:
        nonlocal count
        given = _flattened(args)
        outputs = forward(given + [None] * (len(inputs) - len(given)))
        count = len(outputs)
        return self._nest_outputs(outputs)

    outputs = _flattened(_call_with_hooks(self, call, tuple(inputs[:used]), {}))
    return outputs + [None] * (count - len(outputs))
