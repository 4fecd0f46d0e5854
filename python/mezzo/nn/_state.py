"""Saving a module's state in a dictionary, and loading it from one."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mezzo._C import Tensor
from mezzo._C.nn import Parameter
from mezzo._grad_mode import no_grad
from mezzo._support import warn
from mezzo.nn.parameter import is_lazy

if TYPE_CHECKING:
    from mezzo.nn.modules.module import Module

State = dict[str, Any]

EXTRA_STATE = "_extra_state"
# The name under which a wrapper, such as DataParallel, holds its module.
_WRAPPED = "module"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"_IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


def child_prefix(module: "Module", prefix: str, name: str) -> str:
    return prefix if module._is_wrapper and name == _WRAPPED else f"{prefix}{name}."


def stored_tensors(module: "Module") -> dict[str, Tensor]:
    """The module's own parameters and persistent buffers."""
    transient = module._non_persistent_buffers_set
    buffers = [(name, x) for name, x in module._buffers.items() if name not in transient]
    return {name: x for name, x in (*module._parameters.items(), *buffers) if x is not None}


def load_tensor(module: "Module", name: str, own: Tensor, value: Any, assign: bool) -> str | None:
    """Returns what is wrong, if the value does not fit."""
    if not isinstance(value, Tensor):
        return f"expected a Tensor for {{}}, not {type(value).__name__}"
    if is_lazy(value):
        return None if is_lazy(own) else "{} has no values yet in the state"
    if own.ndim == 0 and value.shape == (1,):
        value = value[0]
    if value.shape != own.shape:
        return (
            f"size mismatch for {{}}: the state has shape {list(value.shape)}, "
            f"but the module {list(own.shape)}"
        )
    if not assign:
        with no_grad():
            own.copy_(value)
    elif isinstance(own, Parameter):
        parameter = value if isinstance(value, Parameter) else Parameter(value, own.requires_grad)
        setattr(module, name, parameter.requires_grad_(own.requires_grad))
    else:
        setattr(module, name, value)
    return None


def unclaimed_keys(module: "Module", state: State, prefix: str, own: set[str]) -> list[str]:
    """Those below `prefix` that belong neither to `own` nor to a child."""
    if module._is_wrapper:
        return []
    found = []
    for key in state:
        first, dot, _ = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and first not in (module._modules if dot else own):
            found.append(key)
    return found


class _Loader:
    def __init__(self, state: Mapping[str, Any], assign: bool) -> None:
        self.metadata = dict(getattr(state, "_metadata", None) or {})
        self.assign = assign
        self.keys = IncompatibleKeys([], [])
        self.errors: list[str] = []

    def fit_prefix(self, module: "Module", state: State, prefix: str) -> State:
        """Takes a wrapper's name off all keys, or puts it on, where only one side has it."""
        while module._is_wrapper:
            module = module.module
        longer = f"{prefix}{_WRAPPED}."
        marked = [key.startswith(longer) for key in state]
        if marked and all(marked) and _WRAPPED not in module._modules:
            old, new = longer, prefix
        elif not any(marked) and [*module._modules, *stored_tensors(module)] == [_WRAPPED]:
            old, new = prefix, longer
        else:
            return state
        self.metadata |= {
            (new + f"{path}.".lstrip(".").removeprefix(old))[:-1]: entry
            for path, entry in self.metadata.items()
            if f"{path}.".startswith(old)
        }
        return OrderedDict((new + key.removeprefix(old), x) for key, x in state.items())

    def load(self, module: "Module", state: State, prefix: str) -> None:
        metadata = dict(self.metadata.get(prefix[:-1], {}))
        if self.assign:
            metadata["assign_to_params_buffers"] = True
        module._load_from_state_dict(state, prefix, metadata, True, *self.keys, self.errors)
        for name, child in module._modules.items():
            if child is None:
                continue
            below = child_prefix(module, prefix, name)
            part = {key: x for key, x in state.items() if key.startswith(below)}
            if below == prefix:
                others = {*module._modules, *stored_tensors(module)} - {name}
                part = {
                    k: x for k, x in part.items() if k[len(below) :].split(".")[0] not in others
                }
                part = self.fit_prefix(child, part, prefix)
            self.load(child, part, below)
        for hook in tuple(module._load_state_dict_post_hooks.values()):
            hook(module, self.keys)


def load(
    module: "Module", state: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dictionary, not {type(state).__name__}")
    loader = _Loader(state, assign)
    own: Any = OrderedDict(loader.fit_prefix(module, dict(state), ""))
    own._metadata = loader.metadata
    loader.load(module, own, "")

    # Programs look for PyTorch's labels in the message.
    labelled = zip(("Missing", "Unexpected"), loader.keys, strict=True) if strict else ()
    problems = [
        f"{label} key(s) in state_dict: {', '.join(keys)}" for label, keys in labelled if keys
    ]
    if problems or loader.errors:
        heading = f"load_state_dict: the state does not fit {type(module).__name__}"
        raise RuntimeError("\n\t".join([heading, *problems, *loader.errors]))
    if state and len(loader.keys.unexpected_keys) == len(state):
        warn("load_state_dict: no key matches, so nothing was loaded")
    return loader.keys
