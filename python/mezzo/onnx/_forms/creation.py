"""New tensors, fills and random numbers."""

from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.onnx._forms.tools import composed, form, listed, node, value, with_sizes
from mezzo.onnx._graph import Value


def _filled(y: Tensor, sizes: Any, filling: Any) -> Value:
    return with_sizes(node("Expand", value(filling, y), list(sizes)), sizes)


def _add_factories(name: str, make: Any) -> None:
    """`make` takes the result and its sizes. The other arguments show in the result."""
    form(name)(lambda y, *sizes, size=None, **options: make(y, listed(size or sizes)))
    form(f"{name}_like")(lambda y, input, **options: make(y, input.shape))


def _noise(op: str, sizes: Any, **attributes: float) -> Value:
    zeros = with_sizes(node("Expand", value(0, np.float32), list(sizes)), sizes)
    return node(f"Random{op}Like", zeros, **{name: float(x) for name, x in attributes.items()})


_add_factories("empty", lambda y, sizes: _filled(y, sizes, 0))
_add_factories("zeros", lambda y, sizes: _filled(y, sizes, 0))
_add_factories("ones", lambda y, sizes: _filled(y, sizes, 1))
_add_factories("rand", lambda y, sizes: _noise("Uniform", sizes))
_add_factories("randn", lambda y, sizes: _noise("Normal", sizes))
form("full")(lambda y, size, fill_value, **options: _filled(y, listed(size), fill_value))
form("full_like")(lambda y, input, fill_value, **options: _filled(y, input.shape, fill_value))
composed("zero_")(lambda input: _filled(input, input.shape, 0))
composed("fill_")(lambda input, value: _filled(input, input.shape, value))
composed("copy_")(lambda input, src, non_blocking=False: _filled(input, input.shape, src))


@composed("uniform_")
def _uniform(input: Tensor, a: float = 0, b: float = 1, *, generator: Any = None) -> Value:
    return _noise("Uniform", input.shape, low=a, high=b)


@composed("normal_")
def _normal(input: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Value:
    return _noise("Normal", input.shape, mean=mean, scale=std)


@composed("bernoulli")
def _bernoulli(input: Tensor, p: Any = None, *, generator: Any = None) -> Any:
    return mezzo.rand(input.shape, device=input.device) < (input if p is None else p)


composed("bernoulli_")(lambda input, p=0.5, *, generator=None: _bernoulli(input, p))


def _add_dropout(name: str, axes: int | None) -> None:
    @composed(name)
    def drop(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        if not training or p == 0:
            return input
        drawn = input.ndim if axes is None else 2 if axes == 2 else input.ndim - axes
        sizes = [*input.shape[:drawn], *[1] * (input.ndim - drawn)]
        return input * (mezzo.rand(sizes, device=input.device) >= p) * (1 / (1 - p) if p < 1 else 0)


_add_dropout("dropout", None)
for _axes in (1, 2, 3):
    _add_dropout(f"dropout{_axes}d", _axes)


@form("arange")
def _arange(y: Tensor, start: Any = None, end: Any = None, step: Any = 1, **options: Any) -> Value:
    bounds = (0, start, step) if end is None else (0 if start is None else start, end, step)
    is_whole = not any(isinstance(x, float) or value(x).dtype.kind == "f" for x in bounds)
    scalars = (node("Reshape", x, []) if isinstance(x, Tensor) else x for x in bounds)
    return node("Range", *(value(x, np.int64 if is_whole else np.float64) for x in scalars))


@form("linspace")
def _linspace(y: Tensor, start: Any, end: Any, steps: Any, **options: Any) -> Any:
    counted = mezzo.arange(steps, dtype=mezzo.float64)
    return counted / counted[-1:].clamp_min(1) * (end - start) + start


@composed("eye")
def _eye(n: Any, m: Any = None, **options: Any) -> Any:
    return mezzo.arange(n)[:, None] == mezzo.arange(n if m is None else m)
