"""Top-level functions whose arguments only Python can spell."""

import itertools
import typing
from collections.abc import Sequence

from mezzo import _C, _legacy, _random
from mezzo import linalg as linalg
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._legacy import *
from mezzo._random import *
from mezzo._support import Size, method_of
from mezzo.linalg import Dims

__all__ = [
    "allclose", "argwhere", "broadcast_shapes", "broadcast_tensors", "cdist", "diff",
    "einsum", "equal", "fliplr", "flipud", "hstack", "linalg", "meshgrid", "nonzero",
    "norm", "ravel", "std_mean", "tensor_split", "tensordot", "trace",
    "var_mean", "vstack",
]  # fmt: skip
__all__ += _legacy.__all__
__all__ += _random.__all__


def listed(tensors: tuple[typing.Any, ...]) -> list[Tensor]:
    """Reads `f(a, b)` and `f([a, b])` alike."""
    return list(tensors[0] if tensors and isinstance(tensors[0], list | tuple) else tensors)


@method_of(Tensor)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal."""
    return input.shape == other.shape and bool(ops.eq(input, other).all())


@method_of(Tensor)
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(ops.isclose(input, other, rtol, atol, equal_nan).all())


@method_of(Tensor)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> typing.Any:
    """The coordinates of the elements that are not zero: as rows, or as a vector per dimension."""
    if not as_tuple:
        return _C.nonzero(input)
    return _C.nonzero(input if input.ndim else input.view(1)).unbind(1)


@method_of(Tensor)
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, as rows."""
    return _C.nonzero(input)


@method_of(Tensor)
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """The `p`-norm of the elements along `dim`, or of all."""
    if isinstance(p, str) and p != "fro":
        raise NotImplementedError(f"norm: p must be a number or 'fro', but is {p!r}")
    order = 2 if p is None or isinstance(p, str) else p
    return linalg.vector_norm(input, order, dim, keepdim, dtype=dtype)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The variance and the mean."""
    variance = input.var(dim, unbiased, keepdim, correction=correction)
    return variance, input.mean(None if isinstance(dim, bool) else dim, keepdim)


def std_mean(input: Tensor, *args: typing.Any, **options: typing.Any) -> tuple[Tensor, Tensor]:
    """The standard deviation and the mean, from the arguments of `var_mean`."""
    variance, mean = var_mean(input, *args, **options)
    return variance.sqrt(), mean


@method_of(Tensor)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {list(input.shape)}")
    return input.diagonal().sum()


@method_of(Tensor)
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The `n`th differences of neighbours along `dim`, once the two ends are joined on."""
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = ops.cat([x for x in (prepend, input, append) if x is not None], dim)
    if n < 0:
        raise RuntimeError(f"diff: the order must not be negative, but is {n}")
    for _ in range(min(n, input.size(dim))):
        count = input.size(dim) - 1
        later, earlier = input.narrow(dim, -count, count), input.narrow(dim, 0, count)
        input = later ^ earlier if input.dtype is _C.bool else later - earlier
    return input


@method_of(Tensor)
def ravel(input: Tensor) -> Tensor:
    """All elements, as a vector."""
    return input.contiguous().view(-1)


@method_of(Tensor)
def flipud(input: Tensor) -> Tensor:
    """Reverses the rows."""
    return input.flip(0)


@method_of(Tensor)
def fliplr(input: Tensor) -> Tensor:
    """Reverses the columns."""
    return input.flip(1)


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Einstein summation. Operands are contracted from left to right."""
    return _C.einsum(equation, listed(operands))


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or the two lists given."""
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    return _C.tensordot(a, b, left, right)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance between each row of `x1` and each row of `x2`."""
    by_matmul = {
        "use_mm_for_euclid_dist_if_necessary": None,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in by_matmul:
        raise ValueError(f"cdist: compute_mode must be one of {list(by_matmul)}")
    return _C.cdist(x1, x2, p, by_matmul[compute_mode])


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that all of `shapes` broadcast to."""
    return Size(_C.broadcast_shapes(shapes))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of one shape."""
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Spreads each vector along its own dimension; "xy" swaps the first two."""
    vectors = listed(tensors)
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise RuntimeError("meshgrid: expected vectors, and an indexing of 'ij' or 'xy'")
    last = len(vectors) - 1
    grids = broadcast_tensors(*(x.view(-1, *[1] * (last - d)) for d, x in enumerate(vectors)))
    return tuple(x.transpose(0, 1) for x in grids) if indexing == "xy" and last else grids


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins columns, or vectors end to end."""
    pieces = [x.view(1) if x.ndim == 0 else x for x in tensors]
    return ops.cat(pieces, 1 if pieces and pieces[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins rows."""
    return ops.cat([x.reshape(1, x.numel()) if x.ndim < 2 else x for x in tensors])


@method_of(Tensor)
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """Exactly that many pieces of nearly one size, or the pieces between positions."""
    given = [x for x in (indices_or_sections, indices, sections) if x is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: give either the indices or the number of sections")
    total, indices_or_sections = input.size(dim), given[0]
    if isinstance(indices_or_sections, Tensor):
        return tensor_split(input, _C.values_of(indices_or_sections).tolist(), dim)
    if isinstance(indices_or_sections, int):
        size, longer = divmod(total, indices_or_sections)
        return input.split([size + (i < longer) for i in range(indices_or_sections)], dim)
    edges = [0, *(slice(int(i)).indices(total)[1] for i in indices_or_sections), total]
    return tuple(input.narrow(dim, a, max(b - a, 0)) for a, b in itertools.pairwise(edges))
