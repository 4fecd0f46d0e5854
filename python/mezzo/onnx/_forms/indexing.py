"""Subscripts, gathers and scatters."""

import functools
from collections.abc import Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo._creation import index_from
from mezzo.onnx._forms.tools import (
    composed,
    form,
    node,
    opset,
    permuted,
    refuse_if,
    reshaped,
    unsqueezed,
    value,
    varies,
)
from mezzo.onnx._forms.views import selected, sliced
from mezzo.onnx._graph import Value
from mezzo.onnx._trace import positions_of, scattered


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (mezzo.bool, mezzo.uint8)


def _items_of(key: Any) -> list[Any]:
    """The entries of a subscript, with lists, arrays and bools as tensors."""
    nested = Tensor | Sequence | slice | type(...) | None
    is_several = isinstance(key, tuple) or (
        isinstance(key, list) and any(isinstance(item, nested) for item in key)
    )
    items = []
    for item in key if is_several else [key]:
        is_number = hasattr(item, "__index__") and not hasattr(item, "__len__")
        is_basic = isinstance(item, Tensor | slice | type(...) | None) or is_number
        items.append(item if is_basic and not isinstance(item, bool) else index_from(item))
    return items


def _subscript(x: Value, rank: int, key: Any) -> Value:
    items = _items_of(key)
    named = (item for item in items if item is not None and item is not ...)
    skipped = rank - sum(item.ndim if _is_mask(item) else 1 for item in named)
    axis = 0
    indices: dict[int, Tensor] = {}
    for item in items:
        if item is ...:
            axis, skipped = axis + skipped, 0
        elif item is None:
            x, axis, rank = unsqueezed(x, axis), axis + 1, rank + 1
        elif isinstance(item, slice):
            x, axis = sliced(x, axis, item.start, item.stop, item.step), axis + 1
        elif _is_mask(item):
            if item.ndim == 0:
                x, item, rank = unsqueezed(x, axis), item[None], rank + 1
            indices |= dict(enumerate(item.nonzero(as_tuple=True), axis))
            axis += item.ndim
        elif isinstance(item, Tensor) and item.ndim > 0:
            indices[axis], axis = item, axis + 1
        else:
            x, rank = selected(x, axis, item), rank - 1
    return _gathered(x, rank, indices) if indices else x


def _gathered(x: Value, rank: int, indices: dict[int, Tensor]) -> Value:
    """The indices' common shape stands where they did if they are adjacent, and otherwise first."""
    axes = list(indices)
    if len(axes) == 1:
        return selected(x, axes[0], indices[axes[0]])
    zeros = functools.reduce(mezzo.add, (index.long() * 0 for index in indices.values()))
    points = mezzo.stack([index + zeros for index in indices.values()], -1)
    others = [axis for axis in range(rank) if axis not in indices]
    found, depth = node("GatherND", permuted(x, axes + others), points), zeros.ndim
    ahead = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    rest = range(depth, depth + len(others))
    return permuted(found, [*rest[:ahead], *range(depth), *rest[ahead:]])


composed("__getitem__")(lambda input, key: _subscript(value(input), input.ndim, key))


@composed("__setitem__")
def _set_item(input: Tensor, key: Any, source: Any) -> Any:
    is_one = not isinstance(source, Tensor) or source.ndim == 0
    if _is_mask(key) and is_one:
        return input.masked_fill(key.bool()[(..., *[None] * (input.ndim - key.ndim))], source)
    old = value(input)
    return scattered(old, _subscript(positions_of(old), input.ndim, key), value(source, old))


@composed("index_put")
def _index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    key = tuple(slice(None) if index is None else index for index in indices)
    if not accumulate:
        return _set_item(input, key, values)
    places = mezzo.arange(input.numel(), device=input.device).view(input.shape)[key]
    sums = input.flatten().scatter_add(0, places.flatten(), values.expand_as(places).flatten())
    return sums.view(input.shape)


@composed("nonzero")
def _nonzero(input: Tensor) -> Value:
    return permuted(node("NonZero", value(input, bool)), [1, 0])


@composed("masked_select")
def _masked_select(input: Tensor, mask: Tensor) -> Any:
    spread, chosen = mezzo.broadcast_tensors(input, mask)
    return spread[chosen]


@composed("masked_scatter")
def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Any:
    chosen = mask.expand_as(input)
    # The element in front serves where nothing has been chosen yet, even if the source is empty.
    supply = mezzo.cat([source.new_zeros(1), source.flatten()])
    return supply[chosen.flatten().cumsum(0)].view(input.shape).where(chosen, input)


composed("index_select")(lambda x, dim, index: selected(x, dim % x.ndim, index.reshape(-1)))
composed("gather")(lambda x, dim, index: node("GatherElements", x, index, axis=int(dim)))


@composed("embedding")
def _embedding(input: Tensor, weight: Tensor, *training_args: Any, **training: Any) -> Value:
    return node("Gather", weight, input)


@composed("take_along_dim")
def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return input.flatten()[indices.flatten()]
    pairs = zip(input.shape, indices.shape, strict=True)
    sizes = [b if a == 1 and not varies(a) else a for a, b in pairs]
    sizes[dim] = -1
    return input.expand(sizes).gather(dim, indices.expand(sizes))


def _scattered(input: Tensor, dim: int, index: Tensor, src: Any, reduction: str | None) -> Value:
    refuse_if(reduction in ("max", "min") and opset() < 18, "it needs opset_version 18")
    if isinstance(src, Tensor) and src.ndim > 0:
        src = src[tuple(map(slice, index.shape))]
    updates = node("Expand", value(src, input), node("Shape", index))
    return node("ScatterElements", input, index, updates, axis=int(dim), reduction=reduction)


@composed("scatter")
def _scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, value: Any = None, reduce: str = ""
) -> Value:
    return _scattered(input, dim, index, value if src is None else src, reduce[:3] or None)


composed("scatter_add")(lambda x, dim, index, src: _scattered(x, dim, index, src, "add"))


@composed("scatter_reduce")
def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce == "mean":
        counts = mezzo.full_like(input, include_self).scatter_add(dim, index, mezzo.ones_like(src))
        sums = input.scatter_reduce(dim, index, src, "sum", include_self=include_self)
        mode = None if input.is_floating_point() else "floor"
        return sums.div(counts.clamp_min(1), rounding_mode=mode)
    if not include_self:  # For an extreme, any of the values that arrive serves as the start.
        start: Any = {"sum": 0, "prod": 1}.get(reduce, src)
        input = input.scatter(dim, index, start)
    reduction = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    return _scattered(input, dim, index, src, reduction)


@composed("index_add")
def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    along = index.reshape([-1] + [1] * (input.ndim - 1 - dim % input.ndim)).long()
    return input.scatter_add(dim, along.expand_as(source), source * alpha)


@composed("index_copy index_fill")
def _index_copy(input: Tensor, dim: int, index: Tensor, *source: Any, **named: Any) -> Any:
    key = (*[slice(None)] * (dim % input.ndim), index.reshape(-1))
    return _set_item(input, key, *source, *named.values())


@form("one_hot")
def _one_hot(y: Tensor, tensor: Tensor, num_classes: Any = -1) -> Value:
    count = value(tensor.max() + 1 if num_classes < 0 else num_classes, "int64")
    classes = node("Range", value(0, count), reshaped(count, []), 1)
    return node("Equal", unsqueezed(value(tensor, count), tensor.ndim), classes)


@composed("isin")
def _isin(elements: Tensor, test_elements: Tensor) -> Any:
    return (elements[..., None] == test_elements.flatten()).any(-1)


@composed("searchsorted")
def _searchsorted(boundaries: Tensor, input: Tensor, right: bool) -> Any:
    ordered = boundaries if boundaries.ndim == 1 else boundaries.unsqueeze(-2)
    return (ordered <= input[..., None] if right else ordered < input[..., None]).sum(-1)
