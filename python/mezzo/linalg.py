"""Norms, under the names that `torch.linalg` gives them."""

from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor

__all__ = ["matrix_norm", "norm", "vector_norm"]

Dims = int | Sequence[int] | None


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """The `ord`-norm of the elements along `dim`, or of all."""
    return _C.vector_norm(x.to(dtype=dtype), ord, () if dim is None else dim, keepdim)


def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """The Frobenius norm, which is the only one supported."""
    if ord != "fro":
        raise NotImplementedError(f"of the matrix norms only 'fro' is supported, not {ord!r}")
    return vector_norm(A, 2, dim, keepdim, dtype=dtype)


def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """A vector norm along one dimension, a matrix norm over two, or without `ord` the 2-norm."""
    dims = range(A.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    if ord is None:
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    if len(dims) == 2:
        return matrix_norm(A, ord, dims, keepdim, dtype=dtype)
    if len(dims) != 1 or isinstance(ord, str):
        raise RuntimeError(f"linalg.norm: order {ord!r} is not defined for {len(dims)} dimensions")
    return vector_norm(A, ord, dim, keepdim, dtype=dtype)
