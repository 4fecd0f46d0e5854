"""What may surround a module's `forward`: hooks, a casting policy, and its name in a profile."""

import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._handles import Hook, Hooks
from mezzo._structure import map_tensors
from mezzo.autograd._values import as_tuple, tensors_among, with_tensors

if TYPE_CHECKING:
    from mezzo.nn.modules.module import Module

# The hooks of all modules. `any_global_hook` has the numbers of the first four kinds.
global_forward_pre_hooks: Hooks = OrderedDict()
global_forward_hooks: Hooks = OrderedDict()
global_backward_pre_hooks: Hooks = OrderedDict()
global_backward_hooks: Hooks = OrderedDict()
global_with_kwargs: Hooks = OrderedDict()
global_always_called: Hooks = OrderedDict()
any_global_hook: Hooks = OrderedDict()

# An entry for each open `naming_all_calls`.
namers: list[None] = []


@contextmanager
def naming_all_calls() -> Iterator[None]:
    """Gives every call a scope, from which an observer learns the module's path."""
    namers.append(None)
    try:
        yield
    finally:
        namers.pop()


def set_policy(module: "Module", policy: _C.Policy | None) -> None:
    """Has `module` run under `policy` whenever it is called; None takes its policy away."""
    module._autocast_policy = policy


def has_hooks(module: "Module") -> bool:
    """Whether a call does more than `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._autocast_policy
        or any_global_hook
    )


def call_with_hooks(
    module: "Module", forward: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    call = _Call(module, forward, args, kwargs)
    return _C.call_in_scope(module, module._autocast_policy, call.run, (), {})


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (_C.float16, _C.bfloat16) else x


class _Call:
    """Lists of hooks are copied before use, since a hook may add or remove hooks."""

    def __init__(
        self, module: "Module", forward: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.module, self.forward, self.args, self.kwargs = module, forward, args, kwargs
        self.output: Any = None
        self.called: set[int] = set()

    def run(self) -> Any:
        module = self.module
        # Under a policy of float32, nothing would cast a 16-bit input.
        if module._autocast_policy and module._autocast_policy.dtype is _C.float32:
            self.args, self.kwargs = map_tensors(_widened, (self.args, self.kwargs))
        try:
            self._run_pre_hooks()
            if module._backward_hooks or global_backward_hooks:
                output = _with_backward_hooks(module, self._run_forward, self.args)
            else:
                output = self._run_forward(self.args)
        except Exception:
            self._run_forward_hooks(failed=True)
            raise
        if module._backward_pre_hooks or global_backward_pre_hooks:
            return _with_backward_pre_hooks(module, output)
        return output

    def _run_pre_hooks(self) -> None:
        module = self.module
        for number, hook in (*global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()):
            if number in module._forward_pre_hooks_with_kwargs:
                if (replaced := hook(module, self.args, self.kwargs)) is not None:
                    self.args, self.kwargs = replaced
            elif (replaced := hook(module, self.args)) is not None:
                self.args = as_tuple(replaced)

    def _run_forward(self, args: tuple[Any, ...]) -> Any:
        self.args = args
        self.output = self.forward(*args, **self.kwargs)
        self._run_forward_hooks(failed=False)
        return self.output

    def _run_forward_hooks(self, failed: bool) -> None:
        module = self.module
        for number, hook in (*global_forward_hooks.items(), *module._forward_hooks.items()):
            always = number in module._forward_hooks_always_called or number in global_always_called
            if failed and (not always or number in self.called):
                continue
            self.called.add(number)
            named = number in module._forward_hooks_with_kwargs or number in global_with_kwargs
            replaced = hook(module, self.args, *([self.kwargs] if named else []), self.output)
            if replaced is not None:
                self.output = replaced


# The tape refers to a module weakly. A hook that keeps an output would otherwise close a cycle
# through C++, which Python cannot collect.


def _with_backward_hooks(module: "Module", call: Hook, args: tuple[Any, ...]) -> Any:
    count, owner, results = len(args), weakref.ref(module), []

    def forward(inputs: list[Tensor]) -> list[Tensor | None]:
        results.append(call(with_tensors(args, inputs)))
        return tensors_among(results[0])

    def backward(grads: list[Tensor]) -> tuple[Tensor, ...]:
        of_inputs = tuple(grads[:count])
        if (found := owner()) is not None:
            for hook in (*global_backward_hooks.values(), *found._backward_hooks.values()):
                if (replaced := hook(found, of_inputs, tuple(grads[count:]))) is not None:
                    of_inputs = as_tuple(replaced)
        return of_inputs

    tapped = _C.call_with_backward_hook(forward, tensors_among(args), backward)
    return with_tensors(results.pop(), tapped)


def _with_backward_pre_hooks(module: "Module", output: Any) -> Any:
    outputs, owner = tensors_among(output), weakref.ref(module)
    count = len(outputs)

    def backward(grads: list[Tensor]) -> tuple[Tensor, ...]:
        of_outputs = tuple(grads[:count])
        if (found := owner()) is not None:
            for hook in (*global_backward_pre_hooks.values(), *found._backward_pre_hooks.values()):
                if (replaced := hook(found, of_outputs)) is not None:
                    of_outputs = as_tuple(replaced)
        return of_outputs

    return with_tensors(output, _C.call_with_backward_hook(lambda x: x, outputs, backward))
