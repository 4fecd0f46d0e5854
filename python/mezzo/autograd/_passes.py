"""Starting a backward pass, and listening to one."""

import typing
from collections.abc import Callable, Iterable

from mezzo import _C
from mezzo._C import Tensor
from mezzo._support import method_of, named

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None


def _listed(tensors: Seeds) -> list[typing.Any]:
    if tensors is None:
        return []
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _retains(retain_graph: bool | None, create_graph: bool) -> bool:
    return create_graph if retain_graph is None else retain_graph


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    targets = _listed(inputs)
    if inputs is not None and not targets:
        raise RuntimeError("backward: inputs must not be empty")
    retain = _retains(retain_graph, create_graph)
    _C.backward(_listed(tensors), _listed(grad_tensors), retain, create_graph, targets)


def _batched_grad(
    outputs: list[Tensor],
    seeds: list[Tensor],
    retain: bool,
    create_graph: bool,
    inputs: list[Tensor],
) -> list[typing.Any]:
    if not seeds or any(x is None or x.ndim == 0 or len(x) == 0 for x in seeds):
        raise RuntimeError("grad: is_grads_batched needs a batch of grad_outputs for each output")
    passes = [
        _C.grad(outputs, list(own), retain or i + 1 < len(seeds[0]), create_graph, inputs)
        for i, own in enumerate(zip(*seeds, strict=True))
    ]
    return [None if x[0] is None else _C.functions.stack(x) for x in zip(*passes, strict=True)]


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: typing.Literal[True] = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """Returns the gradients of `outputs` with respect to `inputs`, and changes no `grad`.

    With `is_grads_batched`, there is a pass for each entry of the seeds' first dimension.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward")
    targets = _listed(inputs)
    retain = _retains(retain_graph, create_graph)
    run = _batched_grad if is_grads_batched else _C.grad
    found = run(_listed(outputs), _listed(grad_outputs), retain, create_graph, targets)
    for position in (i for i, gradient in enumerate(found) if gradient is None):
        if materialize_grads:
            found[position] = _C.functions.zeros_like(targets[position], requires_grad=create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}; "
                "pass allow_unused=True to get None for it"
            )
    return tuple(found)


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False) -> Tensor:
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old way to make a leaf of a tensor."""


@method_of(Tensor)
@named("backward")
def _tensor_backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Adds this tensor's gradients to the `grad` of every leaf, or of `inputs` alone."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@method_of(Tensor)
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> _C.HookHandle:
    """Shows `hook` each gradient of this tensor. It may return a replacement."""
    return _C.register_hook(self, lambda given: [hook(*given)])


@method_of(Tensor)
def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], object]
) -> _C.HookHandle:
    """Calls `hook` with this leaf whenever its `grad` is complete."""

    def call(given: list[Tensor]) -> tuple[()]:
        hook(*given)
        return ()

    return _C.register_leaf_hook(self, call)


@method_of(_C.HookHandle)
def __enter__(self: _C.HookHandle) -> _C.HookHandle:
    return self


@method_of(_C.HookHandle)
def __exit__(self: _C.HookHandle, *error: object) -> None:
    self.remove()
