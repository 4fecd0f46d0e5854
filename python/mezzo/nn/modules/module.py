"""The base class of modules. Its attributes have PyTorch's names, as libraries reach into them."""

import builtins
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from mezzo import _C
from mezzo._C import Tensor, call_in_scope
from mezzo._grad_mode import no_grad
from mezzo._handles import Hook, Hooks, RemovableHandle, add_hook
from mezzo.nn import _hooks, _state
from mezzo.nn._hooks import any_global_hook, namers
from mezzo.nn._state import State
from mezzo.nn.modules._global_hooks import *
from mezzo.nn.modules._global_hooks import after_registration_hooks
from mezzo.nn.parameter import Buffer, Parameter

_IncompatibleKeys = _state.IncompatibleKeys
_KINDS = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "module"}


class _WrappedHook:
    """A hook that is passed its module first, which it holds weakly so as to make no cycle."""

    def __init__(self, hook: Hook, module: "Module") -> None:
        self.hook, self.module = hook, weakref.ref(module)

    def __call__(self, /, *args: Any) -> Any:
        return self.hook(self.module(), *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WrappedHook, (self.hook, self.module())


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base class of all models and layers.

    Parameters, buffers and submodules that are assigned to attributes become its members. Call the
    module itself, and not its `forward`, so that hooks run.
    """

    call_super_init = False
    _version = 1
    _autocast_policy: _C.Policy | None = None
    # A wrapper leaves the name of its child `module` out of state dictionaries.
    _is_wrapper = False

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}: Module.__init__ takes no arguments")
        self.__dict__.update(
            training=True,
            _parameters={},
            _buffers={},
            _non_persistent_buffers_set=set(),
            _backward_pre_hooks=OrderedDict(),
            _backward_hooks=OrderedDict(),
            _is_full_backward_hook=None,
            _forward_hooks=OrderedDict(),
            _forward_hooks_with_kwargs=OrderedDict(),
            _forward_hooks_always_called=OrderedDict(),
            _forward_pre_hooks=OrderedDict(),
            _forward_pre_hooks_with_kwargs=OrderedDict(),
            _state_dict_hooks=OrderedDict(),
            _state_dict_pre_hooks=OrderedDict(),
            _load_state_dict_pre_hooks=OrderedDict(),
            _load_state_dict_post_hooks=OrderedDict(),
            _modules={},
        )
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing a "forward" method')

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # This is `has_hooks`, written out because every layer of every step passes here.
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or self._autocast_policy
            or any_global_hook
        ):
            return self._call_impl(*args, **kwargs)
        if namers:
            return call_in_scope(self, None, self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, **options: Any) -> None:
        """`mezzo.compile` in place, which leaves the names in the state dictionary as they are."""
        import mezzo

        self.forward = mezzo.compile(self.forward, **options)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return _hooks.call_with_hooks(self, self.forward, args, kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs])` runs before `forward`, and may return other arguments."""
        marks = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return add_hook(self._forward_pre_hooks, hook, prepend, *marks)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs], output)` runs after `forward`, and may return an output."""
        marks = [self._forward_hooks_with_kwargs] * with_kwargs
        marks += [self._forward_hooks_always_called] * always_call
        return add_hook(self._forward_hooks, hook, prepend, *marks)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return another `grad_output`."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return another `grad_input`."""
        self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older name. `grad_input` is that of the module's inputs here too."""
        return self.register_full_backward_hook(hook)

    # Members

    def _check_member(self, store: str, name: str, value: Any, kind: builtins.type) -> None:
        what = _KINDS[store]
        if store not in self.__dict__:
            raise AttributeError(f"cannot add the {what} '{name}' before super().__init__()")
        if not isinstance(name, str):
            raise TypeError(f"a {what}'s name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {what}'s name must not be empty or contain a dot, but is '{name}'")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"the {what} '{name}' must be a {kind.__name__} or None, not {type(value).__name__}"
            )

    def _check_free(self, store: str, name: str) -> None:
        if name not in self.__dict__[store] and hasattr(self, name):
            raise KeyError(f"cannot add the {_KINDS[store]} '{name}': that attribute exists")

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        self._check_member("_parameters", name, param, Parameter)
        self._check_free("_parameters", name)
        self._parameters[name] = after_registration_hooks("parameter", self, name, param)

    def register_buffer(
        self,
        name: str,
        tensor: Tensor | None,
        persistent: bool = True,
        *,
        across_ranks: str | None = None,
    ) -> None:
        """Adds a tensor that follows the module, and if `persistent` is saved with it.

        `across_ranks` says what DistributedDataParallel makes of it after each backward pass: rank
        0's values ("broadcast"), the "average", the "sum" of all changes, or nothing ("local").
        """
        self._check_member("_buffers", name, tensor, Tensor)
        self._check_free("_buffers", name)
        if across_ranks is not None:
            if across_ranks not in (rules := list(_C.BufferRule.__members__)):
                raise ValueError(f"across_ranks must be one of {rules}, but is {across_ranks!r}")
            self.__dict__.setdefault("_across_ranks", {})[name] = across_ranks
        self._buffers[name] = after_registration_hooks("buffer", self, name, tensor)
        transient = self._non_persistent_buffers_set
        transient.discard(name) if persistent else transient.add(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        self._check_member("_modules", name, module, Module)
        self._check_free("_modules", name)
        self._modules[name] = after_registration_hooks("module", self, name, module)

    def register_module(self, name: str, module: "Module | None") -> None:
        self.add_module(name, module)

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_modules" in own:
            if name in (members := own["_parameters"]):
                return members[name]
            if name in (members := own["_modules"]):
                return members[name]
            if name in (members := own["_buffers"]):
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def _make_room(self, name: str, store: str) -> None:
        """Drops whatever has this name, unless it is in `store`, where it keeps its position."""
        own = self.__dict__
        own.pop(name, None)
        for other in _KINDS:
            if other != store and other in own:
                own[other].pop(name, None)
        own.get("_non_persistent_buffers_set", set()).discard(name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter) or name in own.get("_parameters", ()):
            self._check_member("_parameters", name, value, Parameter)
            self._make_room(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in own.get("_modules", ()):
            self._check_member("_modules", name, value, Module)
            self._make_room(name, "_modules")
            self._modules[name] = after_registration_hooks("module", self, name, value)
        elif (is_new := isinstance(value, Buffer)) or name in own.get("_buffers", ()):
            self._check_member("_buffers", name, value, Tensor)
            transient = not value.persistent if is_new else name in self._non_persistent_buffers_set
            self._make_room(name, "_buffers")
            self.register_buffer(name, value, not transient)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if any(name in self.__dict__.get(store, ()) for store in _KINDS):
            self._make_room(name, "")
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__.copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _member_at(self, target: str, kind: builtins.type, what: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, name, None)
        if not (name in owner._buffers if what == "buffer" else isinstance(found, kind)):
            raise AttributeError(f"{type(owner).__name__} has no {what} '{name}'")
        return found

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path."""
        return self._member_at(target, Module, "module") if target else self

    def set_submodule(self, target: str, module: "Module", strict: bool = False) -> None:
        """Puts a module at a dotted path, where with `strict` there must be one already."""
        if not target or not isinstance(module, Module):
            raise ValueError("set_submodule needs a path and a Module")
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def get_parameter(self, target: str) -> Any:
        """The parameter at a dotted path."""
        return self._member_at(target, Parameter, "parameter")

    def get_buffer(self, target: str) -> Any:
        """The buffer at a dotted path."""
        return self._member_at(target, Tensor, "buffer")

    # Listings

    def _named_members(
        self,
        get_members_fn: Callable[["Module"], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Tensor]]:
        seen = set()
        below = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in below if recurse else [(prefix, self)]:
            for name, member in get_members_fn(module):
                if member is not None and member not in seen:
                    if remove_duplicate:
                        seen.add(member)
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        seen = set()
        for name, child in self._modules.items():
            if child is not None and child not in seen:
                seen.add(child)
                yield name, child

    def children(self) -> Iterator["Module"]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set["Module"] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    # Changes to the whole tree

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Calls `fn` on every module below this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        _C.zero_grad(list(self.parameters()), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Converts every tensor. Parameters keep their identity, so optimizers stay valid."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None and (converted := fn(parameter)) is not parameter:
                    grad = parameter.grad
                    parameter.data = converted
                    parameter.grad = None if grad is None else fn(grad)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        *,
        tensor: Tensor | None = None,
        memory_format: Any = None,
    ) -> Self:
        """Moves or converts parameters and buffers. Takes a device, a dtype or a tensor."""
        if isinstance(device, _C.dtype):
            device, dtype = None, device
        elif isinstance(model := device if tensor is None else tensor, Tensor):
            device, dtype = model.device, model.dtype
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"to: a module's dtype must be floating-point, but is {dtype}")
        formats = _C.memory_format
        rank = {formats.channels_last: 4, formats.channels_last_3d: 5}.get(memory_format)

        def convert(x: Tensor) -> Tensor:
            order = memory_format if rank in (None, x.ndim) else None
            return x.to(device, dtype if x.is_floating_point() else None, memory_format=order)

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Gives every tensor new memory on `device`, with no values."""
        return self._apply(lambda x: _C.functions.empty_like(x, device=device), recurse)

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda x: x.cuda(device))

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def _converted(self, dtype: _C.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        return self._converted(_C.float32)

    def double(self) -> Self:
        return self._converted(_C.float64)

    def half(self) -> Self:
        return self._converted(_C.float16)

    def bfloat16(self) -> Self:
        return self._converted(_C.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Converts every tensor, the integer ones too."""
        return self._apply(lambda x: x.type(dst_type))

    # State dictionaries

    def get_extra_state(self) -> Any:
        """A subclass defines this and `set_extra_state` to keep more in its state dictionary."""
        raise NotImplementedError

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        """Saves this module's own state, without its children's."""
        for name, x in _state.stored_tensors(self).items():
            destination[prefix + name] = x if keep_vars else x.detach()
        if self.__class__.get_extra_state is not Module.get_extra_state:
            destination[prefix + _state.EXTRA_STATE] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Parameters and persistent buffers, sharing their memory, and any extra state."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in tuple(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                below = _state.child_prefix(self, prefix, name)
                child.state_dict(destination=destination, prefix=below, keep_vars=keep_vars)
        for hook in tuple(self._state_dict_hooks.values()):
            if (replaced := hook(self, destination, prefix, metadata)) is not None:
                destination = replaced
        return destination

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own state, and adds whatever does not fit to the three lists."""
        lists = missing_keys, unexpected_keys, error_msgs
        for hook in tuple(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, *lists)
        assign = local_metadata.get("assign_to_params_buffers", False)
        own: dict[str, Any] = _state.stored_tensors(self)
        if self.__class__.set_extra_state is not Module.set_extra_state:
            own[_state.EXTRA_STATE] = None
        for name, tensor in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * strict
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            elif problem := _state.load_tensor(self, name, tensor, state_dict[key], assign):
                error_msgs.append(problem.format(key))
        if strict:
            unexpected_keys += _state.unclaimed_keys(self, state_dict, prefix, set(own))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies values in, or with `assign` takes the tensors themselves.

        The keys may all have, or all lack, a wrapper's prefix "module.". Whatever fits is loaded,
        even if the rest then raises.
        """
        return _state.load(self, state_dict, strict, assign)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)`."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may change the dictionary."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        hooks: Hooks = self._load_state_dict_pre_hooks
        return add_hook(hooks, _WrappedHook(hook, self) if with_module else hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook` gets the module, and then the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` may change the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Printing

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """What a subclass shows of itself between the brackets."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(extra) <= 1:
            return f"{self._get_name()}({''.join(extra)})"
        body = "\n".join(extra + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"
