"""Python's view of the C++ Module: attributes, iteration and printing.

C++ owns the members. Each is also kept in the module's `__dict__`, which makes reading it an
ordinary attribute access, and keeps a Python subclass and its attributes alive.
"""

import functools
import typing
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.nn import Module, Parameter
from mezzo._support import method_of, named
from mezzo.nn import _copying as _copying  # Completes the Module class.
from mezzo.nn import _recurrent as _recurrent
from mezzo.nn._hooks import update_delegate

method = method_of(Module)


class IncompatibleKeys(typing.NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _buffer_mark(value: object) -> bool | None:
    """Whether a `Buffer` is persistent; None for anything else."""
    return getattr(value, "_persistent_buffer", None) if isinstance(value, Tensor) else None


class _BufferType(type):
    def __call__(cls, data: Tensor, *, persistent: bool = True) -> Tensor:
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer)["_persistent_buffer"] = persistent
        return buffer

    def __instancecheck__(cls, instance: object) -> bool:
        return _buffer_mark(instance) is not None


class Buffer(metaclass=_BufferType):
    """A tensor that a module registers as a buffer when it is assigned to an attribute."""


class Members(MutableMapping[str, typing.Any]):
    """A live view of a module's own parameters, buffers or submodules."""

    def __init__(self, module: Module, kind: str) -> None:
        self._module, self._kind = module, kind

    def __getitem__(self, name: str) -> typing.Any:
        if not isinstance(name, str) or self._module._kind_of(name) != self._kind:
            raise KeyError(name)
        return getattr(self._module, name)

    def __setitem__(self, name: str, value: typing.Any) -> None:
        extra = (self._module._is_persistent(name),) if self._kind == "buffer" else ()
        getattr(self._module, f"register_{self._kind}")(name, value, *extra)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._module._names(self._kind))

    def __len__(self) -> int:
        return len(self._module._names(self._kind))

    def __repr__(self) -> str:
        return repr(dict(self))


for _kind in ("parameter", "buffer", "module"):
    setattr(Module, f"_{_kind}s", property(functools.partial(Members, kind=_kind)))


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
    self: Module,
    name: str,
    tensor: Tensor | None,
    persistent: bool = True,
    *,
    across_ranks: str | None = None,
) -> None:
    """`across_ranks` says what DistributedDataParallel makes of it after each backward pass: rank
    0's values ("broadcast"), the "average", the "sum" of all ranks' changes, or nothing ("local").
    """
    _check_new_member(self, name, "buffer")
    if across_ranks is not None:
        if across_ranks not in (rules := list(_C.BufferRule.__members__)):
            raise ValueError(f"across_ranks must be one of {rules}, but is {across_ranks!r}")
        vars(self).setdefault("_across_ranks", {})[name] = across_ranks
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
    if module is not None and self._is_called_by_cpp(name):
        update_delegate(module)


@method
def register_module(self: Module, name: str, module: Module | None) -> None:
    self.add_module(name, module)


@method
def __setattr__(self: Module, name: str, value: typing.Any) -> None:
    constructed = self._is_constructed()
    kind = self._kind_of(name) if constructed else None
    if isinstance(value, Parameter) or kind == "parameter":
        self.register_parameter(name, value)
    elif isinstance(value, Module) or kind == "module":
        self.add_module(name, value)
    elif (persistent := _buffer_mark(value)) is not None:
        self.register_buffer(name, value, persistent)
    elif kind == "buffer":
        self.register_buffer(name, value, self._is_persistent(name))
    elif constructed and name in self._options():
        self._set_option(name, value)
    else:
        object.__setattr__(self, name, value)
        if name == "forward" and constructed:
            update_delegate(self)


@method
@named("__getattr__")
def _getattr(self: Module, name: str) -> typing.Any:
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
@named("__dir__")
def _dir(self: Module) -> list[str]:
    members = [name for kind in ("parameter", "buffer", "module") for name in self._names(kind)]
    names = {*object.__dir__(self), *self._options(), *members}
    return sorted(name for name in names if name.isidentifier())


@method
def forward(self: Module, *args: typing.Any, **kwargs: typing.Any) -> typing.Any:
    """The calculation, which a subclass defines. Call the module itself, so that hooks run."""
    raise NotImplementedError(f'Module [{type(self).__name__}] is missing a "forward" method')


def _follow(module: Module, target: str, kind: str) -> typing.Any:
    *path, last = target.split(".")
    for name, wanted in (*((name, "module") for name in path), (last, kind)):
        found: typing.Any = Members(module, wanted).get(name)
        if found is None:
            raise AttributeError(f"{type(module).__name__} has no {wanted} '{name}'")
        module = found
    return module


@method
def get_submodule(self: Module, target: str) -> typing.Any:
    """The module at a dotted path."""
    return _follow(self, target, "module") if target else self


@method
def set_submodule(self: Module, target: str, module: Module) -> None:
    """Puts a module at a dotted path."""
    path, _, name = target.rpartition(".")
    self.get_submodule(path).add_module(name, module)


@method
def get_parameter(self: Module, target: str) -> typing.Any:
    """The parameter at a dotted path."""
    return _follow(self, target, "parameter")


@method
def get_buffer(self: Module, target: str) -> typing.Any:
    """The buffer at a dotted path."""
    return _follow(self, target, "buffer")


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


@method
def named_parameters(
    self: Module, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
) -> Iterator[tuple[str, Tensor]]:
    found = self._named_parameters(recurse, remove_duplicate)
    return ((_join(prefix, name), tensor) for name, tensor in found)


@method
def parameters(self: Module, recurse: bool = True) -> Iterator[Tensor]:
    return (tensor for _, tensor in self._named_parameters(recurse, True))


@method
def named_buffers(
    self: Module, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
) -> Iterator[tuple[str, Tensor]]:
    found = self._named_buffers(recurse, remove_duplicate)
    return ((_join(prefix, name), tensor) for name, tensor in found)


@method
def buffers(self: Module, recurse: bool = True) -> Iterator[Tensor]:
    return (tensor for _, tensor in self._named_buffers(recurse, True))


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
    self: Module, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
) -> Iterator[tuple[str, Module]]:
    memo = set() if memo is None else memo
    if self in memo:
        return
    if remove_duplicate:
        memo.add(self)
    yield prefix, self
    for name in self._names("module"):
        if (child := getattr(self, name)) is not None:
            yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)


@method
def modules(self: Module) -> Iterator[Module]:
    return (module for _, module in self.named_modules())


@method
def apply(self: Module, fn: Callable[[typing.Any], object]) -> typing.Any:
    """Calls `fn` on every module below this one, and then on this one."""
    for child in self.children():
        child.apply(fn)
    fn(self)
    return self


@method
def requires_grad_(self: Module, requires_grad: bool = True) -> typing.Any:
    for parameter in self.parameters():
        parameter.requires_grad_(requires_grad)
    return self


@method
def state_dict(
    self: Module,
    destination: dict[str, Tensor] | None = None,
    prefix: str = "",
    keep_vars: bool = False,
) -> dict[str, Tensor]:
    """Parameters and persistent buffers, sharing their memory."""
    state = OrderedDict() if destination is None else destination
    state.update(self._state_dict(prefix, keep_vars))
    return state


@method
def load_state_dict(
    self: Module, state_dict: Mapping[str, Tensor], strict: bool = True
) -> tuple[list[str], list[str]]:
    """Copies values in, whether or not all keys have a prefix such as "module.".

    If it raises, nothing has changed.
    """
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
    *,
    memory_format: typing.Any = None,
) -> typing.Any:
    """Moves or converts parameters and buffers in place. Takes a device, a dtype or a tensor.

    Any `memory_format` is met already: layers keep volumes in the order that suits the device.
    """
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


def _conversion(name: str, dtype: _C.dtype) -> None:
    def convert(self: Module) -> typing.Any:
        return self.to(dtype)

    convert.__name__, convert.__doc__ = name, f"Converts floating-point members to {dtype}."
    method(convert)


_conversion("float", _C.float32)
_conversion("double", _C.float64)
_conversion("half", _C.float16)
_conversion("bfloat16", _C.bfloat16)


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
