"""Norms and products, under the names that `torch.linalg` gives them."""

import functools
from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.functions import matmul

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "multi_dot", "norm", "vecdot", "vector_norm",
]  # fmt: skip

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


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of vectors of 3 that lie along `dim`."""
    if len(input.shape) != len(other.shape) or input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"cross: shapes {list(input.shape)} and {list(other.shape)} must have one rank, "
            f"and size 3 in dimension {dim}"
        )
    return input.roll(-1, dim) * other.roll(1, dim) - input.roll(1, dim) * other.roll(-1, dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of the vectors that lie along `dim`."""
    return (x * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The diagonals of a batch of matrices."""
    return A.diagonal(offset, dim1, dim2)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, from left to right. The first and the last may be vectors."""
    if len(tensors) < 2:
        raise RuntimeError(f"multi_dot: expected at least 2 tensors, but got {len(tensors)}")
    return functools.reduce(_C.functions.matmul, tensors)
