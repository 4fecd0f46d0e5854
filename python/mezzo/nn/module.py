"""Python's view of the C++ Module: attributes, iteration and printing.

C++ owns the members. Each is also kept in the module's `__dict__`, which makes reading it an
ordinary attribute access, and keeps a Python subclass and its attributes alive.
"""

import typing
from collections import OrderedDict
from collections.abc import Iterator, Mapping

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.nn import Module, Parameter
from mezzo._support import method_of

method = method_of(Module)


class IncompatibleKeys(typing.NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _check_new_member(module: Module, name: str, kind: str) -> None:
    if not module._is_constructed():
        raise AttributeError(f"cannot add the {kind} '{name}' before super().__init__()")
    if hasattr(type(module), name):
        raise KeyError(
            f"cannot add the {kind} '{name}': {type(module).__name__} has that attribute"
        )


@method
def register_parameter(self: Module, name: str, param: Tensor | None) -> None:
    _check_new_member(self, name, "parameter")
    if param is not None and not isinstance(param, Parameter):
        raise TypeError(f"'{name}' must be an nn.Parameter or None, not {type(param).__name__}")
    self._set_tensor(name, param, True, True)
    vars(self)[name] = param


@method
def register_buffer(
    self: Module, name: str, tensor: Tensor | None, persistent: bool = True
) -> None:
    _check_new_member(self, name, "buffer")
    if tensor is not None and not isinstance(tensor, Tensor):
        raise TypeError(f"'{name}' must be a Tensor or None, not {type(tensor).__name__}")
    self._set_tensor(name, tensor, False, persistent)
    vars(self)[name] = tensor


@method
def add_module(self: Module, name: str, module: Module | None) -> None:
    _check_new_member(self, name, "module")
    if module is not None and not isinstance(module, Module):
        raise TypeError(f"'{name}' must be a Module or None, not {type(module).__name__}")
    self._set_child(name, module)
    vars(self)[name] = module


@method
def __setattr__(self: Module, name: str, value: typing.Any) -> None:
    constructed = self._is_constructed()
    kind = self._kind_of(name) if constructed else None
    if isinstance(value, Parameter) or kind == "parameter":
        self.register_parameter(name, value)
    elif isinstance(value, Module) or kind == "module":
        self.add_module(name, value)
    elif kind == "buffer":
        self.register_buffer(name, value, self._is_persistent(name))
    elif constructed and name in self._options():
        self._set_option(name, value)
    else:
        object.__setattr__(self, name, value)


@method
def __getattr__(self: Module, name: str) -> typing.Any:
    if self._is_constructed():
        if self._kind_of(name):
            return vars(self).setdefault(name, self._member(name))
        if name in (options := self._options()):
            return options[name]
    raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


@method
def __delattr__(self: Module, name: str) -> None:
    if self._is_constructed() and self._kind_of(name):
        self._remove(name)
        vars(self).pop(name, None)
    else:
        object.__delattr__(self, name)


@method
def __call__(self: Module, *args: typing.Any, **kwargs: typing.Any) -> typing.Any:
    return self.forward(*args, **kwargs)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


@method
def named_parameters(
    self: Module, prefix: str = "", recurse: bool = True
) -> Iterator[tuple[str, Tensor]]:
    return ((_join(prefix, name), tensor) for name, tensor in self._named_parameters(recurse))


@method
def parameters(self: Module, recurse: bool = True) -> Iterator[Tensor]:
    return (tensor for _, tensor in self._named_parameters(recurse))


@method
def named_buffers(
    self: Module, prefix: str = "", recurse: bool = True
) -> Iterator[tuple[str, Tensor]]:
    return ((_join(prefix, name), tensor) for name, tensor in self._named_buffers(recurse))


@method
def buffers(self: Module, recurse: bool = True) -> Iterator[Tensor]:
    return (tensor for _, tensor in self._named_buffers(recurse))


@method
def named_children(self: Module) -> Iterator[tuple[str, Module]]:
    seen = set()
    for name in self._names("module"):
        child = getattr(self, name)
        if child is not None and child not in seen:
            seen.add(child)
            yield name, child


@method
def children(self: Module) -> Iterator[Module]:
    return (child for _, child in self.named_children())


@method
def named_modules(
    self: Module, memo: set[Module] | None = None, prefix: str = ""
) -> Iterator[tuple[str, Module]]:
    memo = set() if memo is None else memo
    if self not in memo:
        memo.add(self)
        yield prefix, self
        for name, child in self.named_children():
            yield from child.named_modules(memo, _join(prefix, name))


@method
def modules(self: Module) -> Iterator[Module]:
    return (module for _, module in self.named_modules())


@method
def state_dict(self: Module) -> dict[str, Tensor]:
    return OrderedDict(self._state_dict())


@method
def load_state_dict(
    self: Module, state_dict: Mapping[str, Tensor], strict: bool = True
) -> tuple[list[str], list[str]]:
    """Copies values in. If it raises, nothing has changed."""
    for name, value in state_dict.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"load_state_dict: {name} is a {type(value).__name__}, not a Tensor")
    return IncompatibleKeys(*self._load_state_dict(list(state_dict.items()), strict))


@method
def train(self: Module, mode: bool = True) -> typing.Any:
    self.training = mode
    for child in self.children():
        child.train(mode)
    return self


@method
def eval(self: Module) -> typing.Any:
    return self.train(False)


@method
def to(
    self: Module,
    device: typing.Any = None,
    dtype: _C.dtype | None = None,
    non_blocking: bool = False,
) -> typing.Any:
    """Moves or converts parameters and buffers in place. Takes a device, a dtype or a tensor."""
    if isinstance(device, _C.dtype):
        device, dtype = None, device
    elif isinstance(device, Tensor):
        device, dtype = device.device, device.dtype
    self._to(device, dtype)
    return self


@method
def cuda(self: Module, device: typing.Any = None) -> typing.Any:
    return self.to("cuda" if device is None else device)


@method
def cpu(self: Module) -> typing.Any:
    return self.to("cpu")


@method
def extra_repr(self: Module) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


@method
def __repr__(self: Module) -> str:
    children = [f"({name}): {getattr(self, name)!r}" for name in self._names("module")]
    if not children:
        return f"{type(self).__name__}({self.extra_repr()})"
    body = "\n".join(self.extra_repr().splitlines() + children).replace("\n", "\n  ")
    return f"{type(self).__name__}(\n  {body}\n)"
