"""The small linear algebra of image transforms and initialisers, by NumPy and without gradients."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor
from mezzo.compat.surface import provide

_LeastSquares = namedtuple("_LeastSquares", "solution")


def _on_host(name: str, function: Callable[..., Any]) -> Callable[..., Tensor]:
    def solve(*matrices: Tensor) -> Tensor:
        if mezzo.is_grad_enabled() and any(x.requires_grad for x in matrices):
            raise NotImplementedError(f"linalg.{name}: Mezzo has no gradient for it")
        if not matrices[0].is_floating_point():
            raise RuntimeError(f"linalg.{name}: expected floats, but got {matrices[0].dtype}")
        try:
            result = function(*(_C.values_of(x.double()) for x in matrices))
        except np.linalg.LinAlgError as error:
            raise RuntimeError(f"linalg.{name}: {error}") from None
        return mezzo.tensor(result, dtype=matrices[0].dtype, device=matrices[0].device)

    solve.__name__ = name
    return solve


def _solve(a: Any, b: Any) -> Any:
    """NumPy would take a batch of vectors for one matrix."""
    are_vectors = b.shape == a.shape[:-1]
    return np.linalg.solve(a, b[..., None])[..., 0] if are_vectors else np.linalg.solve(a, b)


_functions = {x: _on_host(x, getattr(np.linalg, x)) for x in ("cholesky", "det", "inv", "pinv")}
_least_squares = _on_host("lstsq", lambda a, b: np.linalg.pinv(a) @ b)
provide(
    "torch.linalg",
    **_functions,
    solve=_on_host("solve", _solve),
    lstsq=lambda a, b, *, driver=None: _LeastSquares(_least_squares(a, b)),
)
for _name, _twin in {"det": "det", "inverse": "inv", "pinverse": "pinv"}.items():
    provide("torch", **{_name: _functions[_twin]})
    setattr(Tensor, _name, _functions[_twin])
