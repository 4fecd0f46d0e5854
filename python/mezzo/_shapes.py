"""Joining, cutting and placing, in terms of the basic views and copies."""

import itertools
import typing
from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._creation import tensor
from mezzo._functions import hstack, listed, meshgrid, tensor_split
from mezzo._support import method_of

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "cartesian_prod", "column_stack",
    "combinations", "constant_pad_nd", "diagflat", "diagonal_scatter", "dsplit", "dstack", "hsplit",
    "narrow_copy", "put", "select_scatter", "slice_scatter", "split_with_sizes", "take",
    "tril_indices", "triu_indices", "unravel_index", "vsplit",
]  # fmt: skip


def _widened(tensors: tuple[typing.Any, ...], keys: Sequence[typing.Any]) -> typing.Any:
    """Indexes a tensor of too few dimensions with the key for its rank."""
    results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in listed(tensors))
    return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> typing.Any:
    """Each tensor, with a scalar as a vector."""
    return _widened(tensors, [None])


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> typing.Any:
    """Each tensor, with a vector as a row."""
    return _widened(tensors, [(None, None), None])


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> typing.Any:
    """Each tensor, with a matrix as one channel of an image."""
    return _widened(tensors, [(None, None, None), (None, ..., None), (..., None)])


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the third dimension."""
    return ops.cat(atleast_3d(tensors), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins columns, where a vector is one."""
    return hstack([x.reshape(x.numel(), 1) if x.ndim < 2 else x for x in tensors])


def _split_evenly(op: str, x: Tensor, where: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    if x.ndim <= dim or (isinstance(where, int) and (where <= 0 or x.size(dim) % where)):
        raise RuntimeError(f"{op}: dimension {dim} of {list(x.shape)} cannot be split by {where}")
    return tensor_split(x, where, dim)


@method_of(Tensor)
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Equal pieces of the rows, or those between positions."""
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@method_of(Tensor)
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """As `vsplit`, for the columns or a vector's elements."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim != 1))


@method_of(Tensor)
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """As `vsplit`, for the third dimension."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)


@method_of(Tensor)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of these sizes."""
    return input.split(list(split_sizes), dim)


@method_of(Tensor)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A contiguous copy of `narrow`."""
    return input.narrow(dim, start, length).clone(memory_format=_C.memory_format.contiguous_format)


@method_of(Tensor)
def sum_to_size(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Undoes broadcasting from `size`, by summing."""
    shape = list(ops.empty(()).expand(*size or [()]).shape)
    aligned = [1] * (input.ndim - len(shape)) + shape
    if list(_C.broadcast_shapes([shape, input.shape])) != list(input.shape):
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to {list(input.shape)}")
    if shape and shape == list(input.shape):
        return input
    dims = [d for d, wanted in enumerate(aligned) if wanted == 1]
    return input.sum(dims).view(shape)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad`, with a constant."""
    return _C.functional.pad(input, pad, "constant", value)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal."""
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError("block_diag: a block can have at most 2 dimensions")
    blocks: Sequence[Tensor] = atleast_2d(tensors) or [ops.empty(1, 0)]
    edges = [0, *itertools.accumulate(x.size(1) for x in blocks)]
    return ops.cat(
        [constant_pad_nd(x, (edges[i], edges[-1] - edges[i + 1])) for i, x in enumerate(blocks)]
    )


@method_of(Tensor)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on one diagonal."""
    return input.reshape(input.numel()).diag(offset)


def _fill(op: str, part: Tensor, source: Tensor) -> None:
    if part.shape != source.shape:
        raise RuntimeError(
            f"{op}: src must have shape {list(part.shape)}, not {list(source.shape)}"
        )
    part.copy_(source)


@method_of(Tensor)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of a diagonal."""
    result = input.clone()
    _fill("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


@method_of(Tensor)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of one entry of a dimension."""
    result = input.clone()
    _fill("select_scatter", result.select(dim, index), src)
    return result


@method_of(Tensor)
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice."""
    result = input.clone()
    _fill("slice_scatter", result.transpose(0, dim)[start:end:step].transpose(0, dim), src)
    return result


@method_of(Tensor)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at row-major positions."""
    return input.reshape(input.numel())[index.reshape(index.numel())].view(index.shape)


@method_of(Tensor)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at row-major positions."""
    places, values = index.reshape(index.numel()), source.reshape(source.numel())
    if len(places) != len(values):
        raise IndexError(f"put: there are {len(places)} positions for {len(values)} values")
    return input.reshape(input.numel()).index_put([places], values, accumulate).view(input.shape)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of row-major positions, as a tensor for each dimension."""
    if indices.is_floating_point():
        raise TypeError(f"unravel_index: the indices must be integers, but are {indices.dtype}")
    rest, coordinates = indices.long(), []
    for size in reversed([shape] if isinstance(shape, int) else shape):
        coordinates.append(rest % size)
        rest = rest // size
    return tuple(reversed(coordinates))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector."""
    if len(tensors) == 1:
        return tensors[0]
    return ops.stack([x.flatten() for x in meshgrid(*tensors)], 1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` of a vector's elements."""
    if input.ndim != 1:
        raise RuntimeError(f"combinations: expected a vector, but got shape {list(input.shape)}")
    if r == 0:
        return ops.empty(0, dtype=input.dtype, device=input.device)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    rows = list(choose(range(len(input)), r))
    return take(input, tensor(rows, dtype=_C.int64, device=input.device).view(len(rows), r))


def _coordinates(mask: Tensor, dtype: _C.dtype, device: typing.Any) -> Tensor:
    return _C.nonzero(mask).t().contiguous().to(device, dtype)


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: _C.dtype = _C.int64, device: typing.Any = None
) -> Tensor:
    """The rows and the columns of a matrix's lower triangle."""
    return _coordinates(ops.ones(row, col, dtype=_C.bool).tril(offset), dtype, device)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: _C.dtype = _C.int64, device: typing.Any = None
) -> Tensor:
    """The rows and the columns of a matrix's upper triangle."""
    return _coordinates(ops.ones(row, col, dtype=_C.bool).triu(offset), dtype, device)
