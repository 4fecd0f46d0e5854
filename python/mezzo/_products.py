"""Products and distances that are made of others."""

from mezzo import linalg
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._functions import tensordot
from mezzo._support import method_of

__all__ = ["addbmm", "addmv", "addr", "cross", "dist", "inner", "kron", "renorm", "vdot"]


@method_of(Tensor)
def __rmatmul__(self: Tensor, other: Tensor) -> Tensor:
    return ops.matmul(other, self)


@method_of(Tensor)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The same as `dot`, as no tensor is complex."""
    return input.dot(other)


@method_of(Tensor)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Contracts the last dimensions of both."""
    return input * other if 0 in (input.ndim, other.ndim) else tensordot(input, other, ([-1], [-1]))


@method_of(Tensor)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta input + alpha mat vec."""
    return ops.addmm(input.unsqueeze(-1), mat, vec.unsqueeze(1), beta=beta, alpha=alpha).squeeze(1)


@method_of(Tensor)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta input + alpha times the outer product."""
    return ops.addmm(input, vec1.unsqueeze(1), vec2.unsqueeze(0), beta=beta, alpha=alpha)


@method_of(Tensor)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta input + alpha times the sum of a batch of products."""
    if batch1.ndim != 3 or batch2.ndim != 3 or len(batch1) != len(batch2):
        raise RuntimeError(f"addbmm: {list(batch1.shape)} and {list(batch2.shape)} do not pair")
    left, right = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return ops.addmm(input, left, right, beta=beta, alpha=alpha)


@method_of(Tensor)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product."""
    rank = max(input.ndim, other.ndim)
    outer, within = ([1] * (rank - x.ndim) + list(x.shape) for x in (input, other))
    left = input.reshape([size for n in outer for size in (n, 1)])
    right = other.reshape([size for n in within for size in (1, n)])
    return (left * right).reshape([a * b for a, b in zip(outer, within, strict=True)])


@method_of(Tensor)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, by default the first dimension of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    return linalg.cross(input, other, dim=dim)


@method_of(Tensor)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
    return linalg.vector_norm(input - other, p)


@method_of(Tensor)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is above `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError("renorm: needs 2 dimensions or more, p > 0 and maxnorm >= 0")
    others = list(range(input.ndim))
    del others[dim]
    norms = linalg.vector_norm(input, p, others, keepdim=True)
    return (input * ops.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)).to(input.dtype)
