"""Views, joins and other rearrangements. A view's form has to serve any dtype."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.onnx._forms.tools import (
    alike,
    axes_of,
    composed,
    form,
    listed,
    node,
    permuted,
    refuse_if,
    reshaped,
    unsqueezed,
    value,
    varies,
    with_sizes,
)
from mezzo.onnx._graph import Value

_END = 2**63 - 1


def sliced(x: Any, axis: int, start: Any, stop: Any, step: Any = None) -> Value:
    source = value(x)
    if (
        not any(map(varies, (start, stop, step)))
        and not start
        and stop is None
        and step in (None, 1)
    ):
        return source
    bounds = [0 if start is None else start], [_END if stop is None else stop]
    part = node("Slice", source, *bounds, [axis], None if step is None else [step])
    if source.dims is not None and any(map(varies, (start, stop, step))):
        part.dims = [None if d == axis else size for d, size in enumerate(source.dims)]
    return part


def selected(x: Any, axis: int, index: Any) -> Value:
    return node("Gather", x, value(index, "int64"), axis=axis)


@composed("view reshape")
def _reshape(input: Tensor, *sizes: Any, **named: Any) -> Value:
    return reshaped(input, listed(sizes or [*named.values()]))


@composed("view_as reshape_as")
def _reshape_as(input: Tensor, other: Tensor) -> Value:
    return reshaped(input, other.shape)


@composed("flatten")
def _flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Value:
    sizes = input.shape
    first, last = axes_of([start_dim, end_dim], input.ndim)
    return reshaped(input, [*sizes[:first], math.prod(sizes[first : last + 1]), *sizes[last + 1 :]])


@composed("unflatten")
def _unflatten(input: Tensor, dim: int, sizes: Sequence[Any]) -> Value:
    old, axis = input.shape, dim % input.ndim
    parts = [old[axis] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return reshaped(input, [*old[:axis], *parts, *old[axis + 1 :]])


@composed("unsqueeze")
def _unsqueeze(input: Tensor, dim: int) -> Value:
    return unsqueezed(input, dim % (input.ndim + 1))


@composed("squeeze")
def _squeeze(input: Tensor, dim: Any = None) -> Value:
    axes = [d for d in axes_of(dim, input.ndim) if input.ndim and input.size(d) == 1]
    return node("Squeeze", input, axes=axes) if axes else value(input)


@composed("permute")
def _permute(input: Tensor, *order: Any, dims: Any = None) -> Value:
    return permuted(input, axes_of(listed(order or dims or ()), input.ndim))


@composed("transpose")
def _transpose(input: Tensor, dim0: int, dim1: int) -> Value:
    order = list(range(input.ndim))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return permuted(input, order)


composed("t T")(lambda input: permuted(input, reversed(range(input.ndim))))
composed("mT")(lambda input: _transpose(input, -2, -1))


@composed("movedim")
def _movedim(input: Tensor, source: Any, destination: Any) -> Value:
    moved = dict(zip(axes_of(destination, input.ndim), axes_of(source, input.ndim), strict=True))
    others = (d for d in range(input.ndim) if d not in moved.values())
    return permuted(input, [moved[d] if d in moved else next(others) for d in range(input.ndim)])


@composed("expand broadcast_to")
def _expand(input: Tensor, *sizes: Any, size: Any = None) -> Value:
    wanted = listed(sizes or size or ())
    kept = [-1] * (len(wanted) - input.ndim) + list(input.shape)
    full = [old if new == -1 else new for old, new in zip(kept, wanted, strict=True)]
    return with_sizes(node("Expand", input, full), full)


composed("expand_as")(lambda input, other: _expand(input, other.shape))


@composed("narrow")
def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Value:
    axis, sizes = dim % input.ndim, list(input.shape)
    first = start + sizes[axis] if start < 0 else start
    sizes[axis] = length
    return with_sizes(sliced(input, axis, first, first + length), sizes)


composed("select")(lambda input, dim, index: selected(input, dim % input.ndim, index))


@form("split")
def _split(pieces: Any, input: Tensor, sizes: Any = None, dim: int = 0, **named: Any) -> Any:
    (sizes,) = named.values() or [sizes]
    if not isinstance(sizes, Sequence):
        whole = len(pieces) - 1
        sizes = [*[sizes] * whole, input.size(dim) - whole * sizes]
    starts = itertools.accumulate(sizes, initial=0)
    return [_narrow(input, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@form("chunk")
def _chunk(pieces: Any, input: Tensor, chunks: int, dim: int = 0) -> Any:
    return _split(pieces, input, (input.size(dim) + chunks - 1) // chunks, dim)


@form("unbind")
def _unbind(pieces: Any, input: Tensor, dim: int = 0) -> Any:
    return [selected(input, dim % input.ndim, index) for index in range(len(pieces))]


@composed("diagonal")
def _diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    matrices = input.movedim((dim1, dim2), (-2, -1))
    matrices = matrices[..., :, offset:] if offset >= 0 else matrices[..., -offset:, :]
    # The last rows of a tall matrix have no entry on the diagonal.
    width = matrices.size(-1)
    flat = matrices[..., :width, :].flatten(-2)
    return sliced(flat, flat.ndim - 1, 0, (width + 1) * matrices.size(-2), width + 1)


@composed("unfold")
def _windows(input: Tensor, dimension: int, size: Any, step: Any) -> Value:
    axis = dimension % input.ndim
    places = mezzo.arange(0, input.size(axis) - size + 1, step)[:, None] + mezzo.arange(size)
    order = [*range(axis + 1), *range(axis + 2, input.ndim + 1), axis + 1]
    return permuted(selected(input, axis, places), order)


@form("cat")
def _cat(y: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Value:
    # An empty vector may stand beside tensors of any rank.
    return node("Concat", *alike(y, *(x for x in tensors if len(x.shape) == y.ndim)), axis=int(dim))


@form("stack")
def _stack(y: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Value:
    axis = dim % y.ndim
    return node("Concat", *(unsqueezed(x, axis) for x in alike(y, *tensors)), axis=axis)


@form("repeat tile")
def _tile(y: Tensor, input: Tensor, *counts: Any, **named: Any) -> Value:
    times = listed(counts or [*named.values()])
    times = [1] * (y.ndim - len(times)) + times
    added = len(times) - input.ndim
    sizes = [1] * added + list(input.shape)
    tiled = node("Tile", unsqueezed(input, *range(added)), times)
    return with_sizes(tiled, [a * b for a, b in zip(sizes, times, strict=True)])


@composed("repeat_interleave")
def _interleave(input: Tensor, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Any:
    x = input.flatten() if dim is None else input
    axis = (dim or 0) % x.ndim
    if isinstance(repeats, Tensor):
        ends = repeats.expand(x.size(axis)).cumsum(0)
        places = node("Range", value(0, "int64"), ends[-1].long(), 1)
        passed = node("Not", node("Less", unsqueezed(places, 1), ends.long()))
        return selected(x, axis, node("ReduceSum", value(passed, "int64"), axes=[1], keepdims=0))
    sizes = [*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]]
    return x.unsqueeze(axis + 1).expand(sizes).flatten(axis, axis + 1)


@composed("flip")
def _flip(input: Tensor, *axes: Any, dims: Any = None) -> Value:
    flipped = listed(axes or dims)
    return node(
        "Slice", input, *([x] * len(flipped) for x in (-1, -_END)), flipped, [-1] * len(flipped)
    )


@composed("rot90")
def _rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        input = input.flip(dims[1]).transpose(dims[0], dims[1])
    return input


@composed("roll")
def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Value:
    if not listed(dims):
        return reshaped(input.flatten().roll(shifts, 0), input.shape)
    x = value(input)
    for shift, axis in zip(listed(shifts), axes_of(dims, input.ndim), strict=True):
        cut = -shift % input.size(axis)
        x = node("Concat", sliced(x, axis, cut, None), sliced(x, axis, 0, cut), axis=axis)
    return with_sizes(x, input.shape)


def _diagonal_numbers(x: Tensor) -> Any:
    rows, columns = (mezzo.arange(size, device=x.device) for size in x.shape[-2:])
    return columns - rows[:, None]


composed("tril")(lambda x, diagonal=0: x.masked_fill(_diagonal_numbers(x) > diagonal, 0))
composed("triu")(lambda x, diagonal=0: x.masked_fill(_diagonal_numbers(x) < diagonal, 0))


@composed("diag_embed")
def _diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    rows = mezzo.nn.functional.pad(input, (max(offset, 0), max(-offset, 0))).unsqueeze(-2)
    square = rows.expand(*input.shape[:-1], rows.size(-1), -1)
    placed = square.masked_fill(_diagonal_numbers(square) != offset, 0)
    return placed.movedim((-2, -1), (dim1, dim2))


@composed("diag")
def _diag(input: Tensor, diagonal: int = 0) -> Any:
    return input.diag_embed(diagonal) if input.ndim == 1 else input.diagonal(diagonal)


@composed("pad")
def _pad(input: Tensor, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Any:
    margins = [*pad, *[0] * (2 * input.ndim - len(pad))]
    before, after = margins[-2::-2], margins[::-2]
    if mode == "circular":
        for axis, (size, a, b) in enumerate(zip(input.shape, before, after, strict=True)):
            if varies(a) or varies(b) or a or b:
                places = mezzo.arange(-a, size + b, device=input.device) % size
                input = input.index_select(axis, places)
        return input
    refuse_if(mode != "constant" and min(margins) < 0, f"cropping in the mode '{mode}'")
    source = input.int() if input.dtype is mezzo.bool else input
    kind = "edge" if mode == "replicate" else mode
    sizes = [
        size + a + b if varies(a) or varies(b) or a or b else size
        for size, a, b in zip(input.shape, before, after, strict=True)
    ]
    return with_sizes(node("Pad", source, [*before, *after], value, mode=kind), sizes)
