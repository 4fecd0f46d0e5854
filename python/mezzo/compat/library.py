"""`torch.library`: ops that are written in Python. Compiled ones need PyTorch itself."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mezzo import autograd
from mezzo.compat.surface import answer, member_of, provide, refuse

_DISPATCHER = "PyTorch's dispatcher; use custom_op"
_ops: dict[str, "CustomOp"] = {}


class CustomOp:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._signature = inspect.signature(function)
        members = {"forward": staticmethod(function), "setup_context": lambda *args: None}
        self._taped: Any = type(name, (autograd.Function,), members)

    @property
    def default(self) -> "CustomOp":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self._signature.bind(*args, **kwargs)
        call.apply_defaults()
        if call.kwargs:
            raise NotImplementedError("a custom op's arguments cannot be keyword-only in Mezzo")
        return self._taped.apply(*call.args)

    def register_fake(self, function: Any) -> Any:
        """Only PyTorch's compiler would call it."""
        return function

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        self._taped.backward = staticmethod(backward)
        if setup_context is not None:
            self._taped.setup_context = staticmethod(setup_context)


@member_of("torch.library")
def custom_op(name: str, fn: Any = None, /, *, mutates_args: Any, **hints: Any) -> Any:
    if fn is None:
        return lambda decorated: custom_op(name, decorated, mutates_args=mutates_args)
    op = _ops[name] = CustomOp(name, fn)
    namespace, _, short = name.partition("::")
    provide(module := f"torch.ops.{namespace}", **{short: op})
    if module in sys.modules:
        setattr(sys.modules[module], short, op)
    return op


@member_of("torch.library")
def register_fake(op: Any, func: Any = None, /, **hints: Any) -> Any:
    return func or (lambda decorated: decorated)


@member_of("torch.library")
def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None) -> None:
    (_ops[op] if isinstance(op, str) else op).register_autograd(
        backward, setup_context=setup_context
    )


@member_of("torch.ops")
def load_library(path: str) -> None:
    """Loads nothing. The ops of torchvision's two libraries are in `vision_ops`."""
    if Path(path).parts[-2:] not in (("torchvision", "_C.so"), ("torchvision", "image.so")):
        raise OSError(f"{path} is compiled against PyTorch, and Mezzo cannot load it")


@member_of("torch.library")
class Library:
    """Takes only kernels for the meta device, which nothing but PyTorch's compiler would call."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if (kind, dispatch_key) != ("IMPL", "Meta"):
            raise NotImplementedError(f"Library: Mezzo does not support {_DISPATCHER}")

    def impl(self, op_name: Any, fn: Any) -> None:
        pass


refuse("torch.library", _DISPATCHER, "define impl")
provide("torch._custom_ops")
refuse("torch._C", _DISPATCHER, "_disabled_torch_function_impl")
provide("torch.utils._python_dispatch", is_traceable_wrapper_subclass=answer(False))
refuse("torch.utils._python_dispatch", _DISPATCHER, "TorchDispatchMode")
# PyTorch Geometric lists these for tensor classes of its own, which its layers can do without.
_OVERLOADS = (
    "_pin_memory.default _sparse_addmm.default _sparse_mm_reduce_impl.default _to_copy.default "
    "add.Tensor add_.Tensor alias.default cat.default clone.default detach.default flip.default "
    "index.Tensor index_select.default mm.default select.int slice.Tensor sort.default sort.stable "
    "squeeze.default squeeze.dim sub.Tensor sub_.Tensor unbind.int unsqueeze.default"
)
for _overload in _OVERLOADS.split():
    _op, _form = _overload.split(".")
    refuse(f"torch.ops.aten.{_op}", _DISPATCHER, _form)
