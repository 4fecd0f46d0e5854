"""The small linear algebra of image transforms and initialisers, by NumPy and without gradients."""

from collections import namedtuple
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor
from mezzo.compat.surface import member_of, provide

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


def _is_positive_definite(matrices: Tensor) -> Tensor:
    least = _on_host("eigvalsh", np.linalg.eigvalsh)(matrices.detach())[..., 0]
    return mezzo.isclose(matrices, matrices.mT, atol=1e-6).flatten(-2).all(-1) & (least > 0)


provide(
    "torch.distributions.constraints",
    positive_definite=SimpleNamespace(check=_is_positive_definite),
)


@member_of("torch.distributions", "torch.distributions.multivariate_normal")
class MultivariateNormal:
    """It only draws samples, as transformers does for the embeddings of new tokens."""

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, *, scale_tril: Any = None
    ) -> None:
        if (covariance_matrix is None) == (scale_tril is None):
            raise ValueError("MultivariateNormal takes either covariance_matrix or scale_tril")
        self.loc = self.mean = loc
        self.scale_tril = (
            _functions["cholesky"](covariance_matrix) if scale_tril is None else scale_tril
        )

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shape = mezzo.broadcast_shapes(self.loc.shape, self.scale_tril.shape[:-1])
        noise = self.loc.new_empty((*sample_shape, *shape, 1)).normal_()
        drawn: Tensor = self.loc + (self.scale_tril @ noise).squeeze(-1)
        return drawn

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError("MultivariateNormal.log_prob: Mezzo can only draw samples")
