"""Opens the modules that Mezzo 0.1 pickled. Only such a pickle imports this file.

It has `_rebuild(cls, options, slots)` for each module, and then a state with the members among the
other attributes.
"""

import functools
import inspect
import sys
from typing import Any

from mezzo import _C
from mezzo.nn import _hooks, _native, modules
from mezzo.nn.modules import ModuleList, ParameterDict, ParameterList
from mezzo.nn.modules.module import Module

# The name and kind of each member, and whether it belongs in the state dictionary.
Slots = list[tuple[str, str, bool]]


class _Entry:
    """A hook."""

    kind: str
    hook: Any
    with_kwargs: bool


# Where the classes were.
for _name in ("containers", "transformer", "parallel.sync_batch_norm"):
    sys.modules[f"mezzo.nn.{_name}"] = modules
for _name, _class in vars(modules).items():
    if isinstance(_class, type):
        _C.nn.__dict__.setdefault(_name, _class)
_C.models.__dict__["BertLayers"] = ModuleList
_hooks.__dict__["_Entry"] = _Entry


def _rebuild(cls: Any, options: dict[str, Any], slots: Slots) -> Module:
    cls = _native._classes.get(cls, cls)
    module: Module = cls.__new__(cls)
    base = next(owner for owner in cls.__mro__ if _native._is_own(owner))
    if options or issubclass(base, ParameterList | ParameterDict):
        known = inspect.signature(base).parameters
        with _native.random_state_kept():
            base.__init__(module, **{name: x for name, x in options.items() if name in known})
    else:
        Module.__init__(module)
    vars(module)["__setstate__"] = functools.partial(_set_state, module, slots)
    return module


def _merge(group: Module, into: Module) -> None:
    """C++ models had bare modules where they now have groups and layers that run."""
    into.training = group.training
    into._parameters.update(group._parameters)
    for name, child in group._modules.items():
        _set_child(into, name, child)


def _set_child(module: Module, name: str, child: Module | None) -> None:
    if type(child) is Module and isinstance(own := module._modules.get(name), Module):
        _merge(child, own)
    else:
        module._modules[name] = child


def _set_state(module: Any, slots: Slots, state: dict[str, Any]) -> None:
    del vars(module)["__setstate__"]
    for name, kind, persistent in slots:
        if kind == "module":
            _set_child(module, name, state.pop(name, None))
        else:
            vars(module).pop(name, None)
            _native.adopt_member(module, name, kind, state.pop(name, None), persistent)
    if isinstance(module, ParameterList | ParameterDict):
        vars(module).update(_size=len(slots), _keys=dict.fromkeys(module._parameters))
    if isinstance(module, modules.TransformerEncoder):
        state["use_nested_tensor"] = False
    for entry in state.pop("_hooks", ()):
        if entry.kind == "scope":
            _hooks.set_policy(module, entry.hook)
        elif entry.kind == "backward":
            module.register_full_backward_hook(entry.hook)
        else:
            when = "pre_" if entry.kind == "before" else ""
            getattr(module, f"register_forward_{when}hook")(
                entry.hook, with_kwargs=entry.with_kwargs
            )
    base = _native.Native if isinstance(module, _native.Native) else Module
    module.__setstate__(base.__getstate__(module) | state)
