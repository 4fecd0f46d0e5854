"""Hooks that apply to every module, and run before a module's own."""

from collections import OrderedDict
from typing import Any

from mezzo._handles import Hook, Hooks, RemovableHandle, add_hook
from mezzo.nn import _hooks

__all__ = [
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_on_registration: dict[str, Hooks] = {
    kind: OrderedDict() for kind in ("parameter", "buffer", "module")
}


def after_registration_hooks(kind: str, module: object, name: str, member: Any) -> Any:
    for hook in () if member is None else tuple(_on_registration[kind].values()):
        if (replaced := hook(module, name, member)) is not None:
            member = replaced
    return member


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, parameter)` may return another parameter."""
    return add_hook(_on_registration["parameter"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, buffer)` may return another buffer."""
    return add_hook(_on_registration["buffer"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, submodule)` may return another submodule."""
    return add_hook(_on_registration["module"], hook)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_hooks.global_forward_pre_hooks, hook, False, _hooks.any_global_hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    marks = [_hooks.global_with_kwargs] * with_kwargs + [_hooks.global_always_called] * always_call
    return add_hook(_hooks.global_forward_hooks, hook, False, _hooks.any_global_hook, *marks)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_hooks.global_backward_pre_hooks, hook, False, _hooks.any_global_hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_hooks.global_backward_hooks, hook, False, _hooks.any_global_hook)
