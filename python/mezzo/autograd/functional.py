"""Jacobians, Hessians and their products with vectors."""

from collections.abc import Callable, Sequence
from typing import Any

from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._grad_mode import enable_grad
from mezzo.autograd._passes import grad
from mezzo.autograd._values import as_tuple

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]
Function = Callable[..., Any]


def _variables(inputs: Tensors, create_graph: bool) -> tuple[Tensor, ...]:
    """New tensors, so that an input which is given twice has a gradient for each place."""
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in as_tuple(inputs)
    )


def _like(model: Any, parts: Sequence[Any]) -> Any:
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _released(value: Any, create_graph: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_released(part, create_graph) for part in value)
    return value if create_graph else value.detach()


def _pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool,
) -> tuple[Tensor, ...]:
    """As `grad`, with zeros for what is independent, unless `strict` makes that an error."""
    if len(seeds) != len(outputs):
        raise RuntimeError(f"v must have {len(outputs)} tensors, but has {len(seeds)}")
    used = [i for i, y in enumerate(outputs) if y.requires_grad or strict]
    return grad(
        [outputs[i] for i in used],
        inputs,
        [seeds[i] for i in used],
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=not strict,
    )


def _push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    v: Tensors | None,
    create_graph: bool,
    strict: bool,
) -> tuple[Tensor, ...]:
    """A pull-back is linear in its seeds, so its gradient is the product from the other side."""
    seeds = [ops.zeros_like(y, requires_grad=True) for y in outputs]
    pulled = _pull_back(outputs, inputs, seeds, True, strict)
    return _pull_back(pulled, seeds, _vectors(v, inputs), create_graph, strict)


def _vectors(v: Tensors | None, models: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    return (None,) * len(models) if v is None else as_tuple(v)


def _gradient_of(value: Any, inputs: Sequence[Tensor], strict: bool) -> tuple[Tensor, ...]:
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise RuntimeError("a Hessian needs a function that returns one tensor of one element")
    return _pull_back([value], inputs, [None], True, strict)


@enable_grad()
def vjp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> Any:
    """The function's value, and `v` times its Jacobian."""
    variables = _variables(inputs, create_graph)
    outputs = as_tuple(value := func(*variables))
    products = _pull_back(outputs, variables, _vectors(v, outputs), create_graph, strict)
    return _released((value, _like(inputs, products)), create_graph)


@enable_grad()
def jvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> Any:
    """The function's value, and its Jacobian times `v`."""
    variables = _variables(inputs, create_graph)
    value = func(*variables)
    products = _push_forward(as_tuple(value), variables, v, create_graph, strict)
    return _released((value, _like(value, products)), create_graph)


@enable_grad()
def vhp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> Any:
    """A scalar function's value, and `v` times its Hessian."""
    variables = _variables(inputs, create_graph)
    slopes = _gradient_of(value := func(*variables), variables, strict)
    products = _pull_back(slopes, variables, _vectors(v, slopes), create_graph, strict)
    return _released((value, _like(inputs, products)), create_graph)


@enable_grad()
def hvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> Any:
    """A scalar function's value, and its Hessian times `v`. Where that is symmetric, use `vhp`."""
    variables = _variables(inputs, create_graph)
    slopes = _gradient_of(value := func(*variables), variables, strict)
    products = _push_forward(slopes, variables, v, create_graph, strict)
    return _released((value, _like(inputs, products)), create_graph)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """For each output and input, a tensor of both their shapes. `vectorize` changes nothing."""
    variables = _variables(inputs, create_graph)
    value = func(*variables)

    def blocks_of(y: Tensor) -> Any:
        flat = y.reshape(-1)
        rows = [
            _pull_back([flat[i]], variables, [None], create_graph, strict) for i in range(len(flat))
        ]
        blocks = [
            ops.stack([row[i] for row in rows]).view(y.shape + x.shape)
            for i, x in enumerate(variables)
        ]
        return _like(inputs, blocks)

    return _released(_like(value, [blocks_of(y) for y in as_tuple(value)]), create_graph)


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """The Jacobian of a scalar function's gradient."""

    def gradient(*variables: Tensor) -> Any:
        return _like(inputs, _gradient_of(func(*variables), variables, strict))

    return jacobian(gradient, inputs, create_graph, strict)
