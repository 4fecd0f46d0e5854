"""Checking gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mezzo import _C
from mezzo._C import Tensor
from mezzo.autograd._passes import grad


def _values(x: Tensor) -> NDArray[np.float64]:
    return np.array(_C.values_of(x), dtype=np.float64).ravel()


def _differentiable(result: Any) -> list[Tensor]:
    outputs = result if isinstance(result, tuple | list) else (result,)
    return [y for y in outputs if isinstance(y, Tensor) and y.requires_grad]


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares the whole Jacobian of `func` with central differences. Give it float64 inputs."""
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    checked = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ValueError("gradcheck: no input requires grad")

    def evaluate() -> Tensor:
        differentiable = _differentiable(func(*arguments))
        if not differentiable:
            raise RuntimeError("gradcheck: no output requires grad")
        return _C.functions.cat([y.reshape(-1) for y in differentiable])

    def slopes(element: Tensor) -> NDArray[np.float64]:
        original = element.clone()
        sides = []
        for shift in (eps, -eps):
            element.add_(shift)
            sides.append(_values(evaluate()))
            element.copy_(original)
        return (sides[0] - sides[1]) / (2 * eps)

    for position, x in checked.items():
        rows = [grad(y, x, retain_graph=True, materialize_grads=True)[0] for y in evaluate()]
        claimed = np.array([_values(row) for row in rows])
        measured = np.array([slopes(x.detach()[index]) for index in np.ndindex(*x.shape)]).T
        if np.allclose(claimed, measured, rtol=rtol, atol=atol):
            continue
        if raise_exception:
            raise RuntimeError(
                f"gradcheck: the Jacobian for input {position} is\n{claimed}\n"
                f"but finite differences give\n{measured}"
            )
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Applies `gradcheck` to the gradients of `func`, as a function of its inputs and seeds."""
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    if grad_outputs is None:
        grad_outputs = [
            _C.functions.randn_like(y, requires_grad=True)
            for y in _differentiable(func(*arguments))
        ]
    seeds = (grad_outputs,) if isinstance(grad_outputs, Tensor) else tuple(grad_outputs)

    def gradients(*given: Any) -> tuple[Tensor, ...]:
        own, weights = given[: len(arguments)], given[len(arguments) :]
        leaves = [x for x in own if isinstance(x, Tensor) and x.requires_grad]
        outputs = _differentiable(func(*own))
        return grad(outputs, leaves, weights, create_graph=True, materialize_grads=True)

    return gradcheck(
        gradients, arguments + seeds, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception
    )
