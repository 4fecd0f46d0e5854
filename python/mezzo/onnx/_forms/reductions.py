"""Reductions, scans, ordering and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.onnx._forms.elementwise import wide_type
from mezzo.onnx._forms.tools import (
    alike,
    axes_of,
    composed,
    form,
    node,
    nodes,
    opset,
    permuted,
    value,
)
from mezzo.onnx._graph import Value


def _add_reduction(name: str, op: str) -> None:
    @form(name)
    def reduce(
        y: Tensor, x: Tensor, dim: Any = None, keepdim: Any = False, *, dtype: Any = 0
    ) -> Any:
        source = value(value(x, y), wide_type(y.dtype))
        axes = axes_of(dim, x.ndim)
        return node(f"Reduce{op}", source, axes=axes, keepdims=int(keepdim)) if x.ndim else source


for _name, _op in {
    "sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min",
    "logsumexp": "LogSumExp",
}.items():  # fmt: skip
    _add_reduction(_name, _op)

composed("any")(lambda x, dim=None, keepdim=False: x.bool().sum(dim, keepdim) > 0)
composed("all")(lambda x, dim=None, keepdim=False: (~x.bool()).sum(dim, keepdim) == 0)
composed("count_nonzero")(lambda x, dim=None: x.bool().sum(dim))
composed("nansum")(lambda x, dim=None, keepdim=False: x.where(x == x, 0).sum(dim, keepdim))


@composed("nanmean")
def _nanmean(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return input.nansum(dim, keepdim) / (~input.isnan()).sum(dim, keepdim)


def _add_extreme(name: str) -> None:
    @composed(f"arg{name}")
    def position(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            found = getattr(input.flatten(), f"arg{name}")(0)
            return found.view([1] * input.ndim) if keepdim else found
        source = value(input, wide_type(input.dtype))
        return node(f"Arg{name.title()}", source, axis=int(dim), keepdims=int(keepdim))

    @composed(name)
    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            return getattr(mezzo, f"{name}imum")(input, dim if other is None else other)
        values = getattr(input, f"a{name}")(dim, keepdim)
        return values if dim is None else (values, position(input, dim, keepdim))


_add_extreme("max")
_add_extreme("min")


@composed("var")
def _var(
    x: Tensor, dim: Any = None, unbiased: Any = None, keepdim: Any = False, correction: Any = None
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    lost = int(unbiased is None or unbiased) if correction is None else correction
    count = math.prod(x.size(axis) for axis in axes_of(dim, x.ndim))
    return (x - x.mean(dim, True)).square().sum(dim, keepdim) / (count - lost)


composed("std")(lambda x, *args, **options: _var(x, *args, **options).sqrt())


@composed("vector_norm")
def _vector_norm(x: Tensor, order: float, dim: Any, keepdim: bool) -> Any:
    if order in (1, 2):
        axes = axes_of(dim, x.ndim)
        return node(f"ReduceL{int(order)}", x, axes=axes, keepdims=int(keepdim))
    if math.isinf(order):
        return (x.abs().amax if order > 0 else x.abs().amin)(dim, keepdim)
    if order == 0:
        return x.bool().sum(dim, keepdim)
    return (x.abs() ** order).sum(dim, keepdim) ** (1 / order)


@composed("normalize")
def _normalize(input: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Any:
    return input / mezzo.linalg.vector_norm(input, p, dim, True).clamp_min(eps)


@composed("cosine_similarity")
def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    a, b = (_normalize(x, 2, dim, eps) for x in (x1 + 0 * x2, x2 + 0 * x1))
    return (a * b).sum(dim)


@composed("pairwise_distance")
def _distance(x1: Tensor, x2: Tensor, p: float = 2, eps: float = 1e-6, keepdim: Any = False) -> Any:
    return mezzo.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


@composed("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float, by_matmul: bool | None) -> Any:
    # As in the op itself, many rows go through a product, which needs far less memory.
    is_many = any(type(size) is int and size > 25 for size in (x1.size(-2), x2.size(-2)))
    if p != 2 or not (is_many if by_matmul is None else by_matmul):
        return mezzo.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    squares = x1.square().sum(-1, True) + x2.square().sum(-1).unsqueeze(-2)
    return (squares - 2 * (x1 @ x2.mT)).clamp_min(0).sqrt()


@composed("nearest_code")
def _nearest_code(input: Tensor, codes: Tensor) -> Any:
    return (codes.float().square().sum(1) - 2 * (input.float() @ codes.float().t())).argmin(-1)


def _add_softmax(name: str, op: str) -> None:
    @form(name)
    def softmax(y: Tensor, input: Tensor, dim: int | None = None, dtype: Any = None) -> Any:
        if input.ndim == 0:
            return getattr(input[None], name)(0, dtype)[0]
        axis = int(input.ndim not in (0, 1, 3)) if dim is None else dim % input.ndim
        if opset() >= 13:
            return node(op, value(input, y), axis=axis)
        # Until then, it took all the axes from this one on as one.
        order = list(range(input.ndim))
        order[axis], order[-1] = order[-1], order[axis]
        return permuted(node(op, permuted(value(input, y), order), axis=-1), order)


_add_softmax("softmax", "Softmax")
_add_softmax("log_softmax", "LogSoftmax")


@form("cumsum")
def _cumsum(y: Tensor, input: Tensor, dim: int, *, dtype: Any = None) -> Value:
    return node("CumSum", value(input, wide_type(y.dtype)), value(dim, "int64"))


@composed("topk")
def _topk(input: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if input.ndim == 0:
        return [x[0] for x in input[None].topk(1)]
    keys = input
    if input.is_floating_point():  # ONNX leaves the place of NaN open, and PyTorch puts it on top.
        keys = input.clamp_max(mezzo.finfo(input.dtype).max).masked_fill(input.isnan(), math.inf)
    source = value(keys, wide_type(input.dtype))
    _, places = nodes("TopK", 2, source, [k], axis=int(dim), largest=int(largest))
    return node("GatherElements", input, places, axis=int(dim)), places


@composed("sort")
def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return _topk(input, input.size(dim) if input.ndim else 1, dim, descending)


composed("argsort")(lambda input, *args, **options: _sort(input, *args, **options)[1])


@composed("kthvalue")
def _kthvalue(input: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    return [x.narrow(dim, k - 1, 1) if keepdim else x.select(dim, k - 1) for x in input.sort(dim)]


@composed("median")
def _median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return input.flatten().median(0).values
    values, places = _kthvalue(input, (input.size(dim) + 1) // 2, dim, keepdim)
    if not input.is_floating_point():
        return values, places
    has_nan, first = input.isnan().max(dim, keepdim)
    return values.masked_fill(has_nan, math.nan), first.where(has_nan, places)


@form("matmul __matmul__ mm bmm mv dot")
def _matmul(y: Tensor, input: Tensor, *other: Tensor, **named: Tensor) -> Value:
    return node("MatMul", *alike(y, input, *other, *named.values()))


composed("outer")(lambda input, vec2: input[:, None] * vec2)


@composed("addmm baddbmm")
def _addmm(input: Tensor, *factors: Tensor, beta: Any = 1, alpha: Any = 1, **named: Tensor) -> Any:
    a, b = *factors, *(named[name] for name in sorted(named))
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else product.add(input, alpha=beta)


@form("einsum")
def _einsum(y: Tensor, equation: str, operands: Sequence[Tensor]) -> Value:
    return node("Einsum", *alike(y, *operands), equation=equation.replace(" ", ""))


@composed("tensordot")
def _tensordot(a: Tensor, b: Tensor, left: Sequence[int], right: Sequence[int]) -> Any:
    letters = [chr(ord("a") + i) for i in range(len(a.shape + b.shape))]
    ours, theirs = letters[: a.ndim], letters[a.ndim :]
    for i, j in zip(left, right, strict=True):
        theirs[j] = ours[i]
    free = [x for x in ours + theirs if (x in ours) != (x in theirs)]
    return mezzo.einsum(f"{''.join(ours)},{''.join(theirs)}->{''.join(free)}", a, b)
