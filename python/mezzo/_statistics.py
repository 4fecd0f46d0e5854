"""Counting, searching and summarising, in terms of sorts and sums."""

import math
import typing

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._creation import tensor
from mezzo._pointwise import as_real, promote_types, widened
from mezzo._results import Extremes, ValuesAndIndices
from mezzo._support import method_of

__all__ = [
    "aminmax", "bucketize", "corrcoef", "cov", "cumulative_trapezoid", "histc", "msort",
    "nanmedian", "searchsorted", "trapezoid", "trapz", "unique", "unique_consecutive",
]  # fmt: skip


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """How many entries of the sequence are below each value, or with `right` not above it."""
    if side not in (None, "right") and (right or side != "left"):
        raise RuntimeError(f"searchsorted: side {side!r} does not go with right={right}")
    if not isinstance(input, Tensor):
        dtype = _C.float64 if isinstance(input, float) else _C.int64
        input = tensor(input, dtype=dtype, device=sorted_sequence.device)
        input = input.to(sorted_sequence.dtype) if sorted_sequence.is_floating_point() else input
    ordered = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    counts = _C.searchsorted(ordered, input, right or side == "right")
    return counts.int() if out_int32 else counts


def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket that each element falls in."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries {list(boundaries.shape)} must be a vector")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _chosen(found: list[Tensor], return_inverse: bool, return_counts: bool) -> typing.Any:
    values, inverse, counts = found
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values


def _rows_along(x: Tensor, dim: int) -> Tensor:
    moved = x.detach().movedim(dim, 0)
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def _runs(x: Tensor, dim: int) -> list[Tensor]:
    """The first slice of each run of equal ones, the run of each slice, and the runs' lengths."""
    rows = _rows_along(x, dim)
    starts = ops.ones(len(rows), dtype=_C.bool, device=x.device)
    starts[1:] = rows[1:].ne(rows[:-1]).any(1)
    runs = starts.cumsum(0) - 1
    return [x.detach().index_select(dim, _C.nonzero(starts).flatten()), runs, runs.bincount()]


@method_of(Tensor)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> typing.Any:
    """Drops each element, or slice along `dim`, that equals the one before it."""
    found = _runs(input.reshape(input.numel()), 0) if dim is None else _runs(input, dim)
    if dim is None:
        found[1] = found[1].view(input.shape)
    return _chosen(found, return_inverse, return_counts)


@method_of(Tensor)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> typing.Any:
    """The distinct values, or slices along `dim`, always in ascending order."""
    if dim is None:
        found = _C.unique(input, return_inverse, return_counts)
        return tuple(found) if len(found) > 1 else found[0]
    rows = _rows_along(input, dim)
    # Sorts are stable, so sorting by each column from the last puts the rows in order.
    order = ops.arange(len(rows), device=input.device)
    for column in reversed(rows.unbind(1)):
        order = order[column[order].argsort()]
    values, runs, counts = _runs(input.index_select(dim, order), dim)
    return _chosen([values, runs.scatter(0, order, runs), counts], return_inverse, return_counts)


@method_of(Tensor)
def msort(input: Tensor) -> Tensor:
    """Sorted along the first dimension."""
    return input.sort(0).values


@method_of(Tensor)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """The minimum and the maximum."""
    return Extremes(input.amin(dim, keepdim), input.amax(dim, keepdim))


@method_of(Tensor)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> typing.Any:
    """As `median`, of the values that are not NaN."""
    if dim is None:
        return nanmedian(input.flatten(), 0).values
    counts = input.isnan().logical_not().sum(dim, keepdim=True)
    found = (x.gather(dim, (counts - 1).clamp(min=0) // 2) for x in input.sort(dim))
    return ValuesAndIndices(*(x if keepdim else x.squeeze(dim) for x in found))


@method_of(Tensor)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`. If those are equal, the values' range is used."""
    values = widened(input.detach()).reshape(input.numel())
    if min == max and len(values):
        min, max = float(values.amin()), float(values.amax())
    if min == max:
        min, max = min - 1, max + 1
    if bins <= 0 or not 0 < max - min < math.inf:
        raise RuntimeError(f"histc: {bins} bins cannot cover the range from {min} to {max}")
    is_inside = (values >= min) & (values <= max)
    places = ((values - min) * bins / (max - min)).clamp(max=bins - 1).where(is_inside, 0).long()
    counts = ops.zeros(bins, dtype=_C.int64, device=input.device)
    return counts.scatter_add_(0, places, is_inside.long()).to(input.dtype)


@method_of(Tensor)
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances of the rows, whose columns have these frequencies and importances."""
    if input.ndim > 2:
        raise RuntimeError(f"cov: expected at most a matrix, but got shape {list(input.shape)}")
    rows = as_real(input if input.ndim == 2 else input.reshape(1, input.numel()))
    dtype = rows.dtype if aweights is None else promote_types(rows.dtype, aweights.dtype)
    if aweights is not None:  # The divisor is then a difference, of sums that may be nearly equal.
        rows, aweights = rows.double(), aweights.double()
    weights = ops.ones(rows.size(1), dtype=rows.dtype, device=rows.device)
    for factors in (fweights, aweights):
        weights = weights if factors is None else weights * factors.view(weights.shape)
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    offsets = rows - (rows * weights).sum(1, keepdim=True) / total
    return (offsets @ (offsets * weights).t() / (total - lost).clamp(min=0)).squeeze().to(dtype)


@method_of(Tensor)
def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlations of the rows."""
    moments = cov(input)
    if moments.ndim == 0:
        return moments / moments
    deviations = moments.diagonal().sqrt()
    return (moments / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


def _trapezoids(y: Tensor, x: Tensor | None, dx: float, dim: int) -> Tensor:
    """The area between each pair of neighbours, along the last dimension."""
    heights = y.movedim(dim, -1)
    if x is None:
        return (heights[..., 1:] + heights[..., :-1]) * (dx / 2)
    places = (
        x if x.ndim == 1 else x[(None,) * (len(y.shape) - len(x.shape))].movedim(dim % y.ndim, -1)
    )
    return (heights[..., 1:] + heights[..., :-1]) * (places[..., 1:] - places[..., :-1]) / 2


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, over the points `x` or with a spacing of `dx`."""
    return _trapezoids(y, x, dx, dim).sum(-1)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1
) -> Tensor:
    """As `trapezoid`, up to each point after the first."""
    return _trapezoids(y, x, dx, dim).cumsum(-1).movedim(-1, dim)


trapz = trapezoid
