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
        result = func(*arguments)
        outputs = result if isinstance(result, tuple | list) else (result,)
        differentiable = [y for y in outputs if isinstance(y, Tensor) and y.requires_grad]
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
