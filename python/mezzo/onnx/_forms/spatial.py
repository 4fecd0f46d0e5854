"""Convolutions, pools and resizing."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.nn import functional as F
from mezzo.onnx._forms.tools import (
    alike,
    composed,
    form,
    node,
    nodes,
    opset,
    per_axis,
    refuse_if,
    value,
    varies,
    with_sizes,
)
from mezzo.onnx._trace import tracer


def _spatial(name: str) -> Callable[[Callable[..., Any]], None]:
    """Registers a form for 1 to 3 axes. It is given their number, and always has a batch."""

    def register(function: Callable[..., Any]) -> None:
        def run(axes: int, y: Any, input: Tensor, /, *args: Any, **options: Any) -> Any:
            if input.ndim == axes + 2:
                return function(axes, y, input, *args, **options)
            made = getattr(F, f"{name}{axes}d")(input[None], *args, **options)
            return made[0] if isinstance(made, Tensor) else [x[0] for x in made]

        for axes in (1, 2, 3):
            form(f"{name}{axes}d")(functools.partial(run, axes))

    return register


def _settings(axes: int, **settings: Any) -> dict[str, Any]:
    """Attributes cannot vary. One that does shows as a difference between the two traces."""
    return {name: [int(n) for n in per_axis(x, axes)] for name, x in settings.items()}


@_spatial("conv")
def _conv(
    axes: int,
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    given = _settings(axes, strides=stride, dilations=dilation, kernel_shape=weight.shape[2:])
    if padding == "same":
        spans = [
            d * (k - 1) for d, k in zip(given["dilations"], given["kernel_shape"], strict=True)
        ]
        pads = [n // 2 for n in spans] + [n - n // 2 for n in spans]
    else:
        pads = 2 * _settings(axes, pads=0 if padding == "valid" else padding)["pads"]
    return node("Conv", *alike(y, input, weight, bias), pads=pads, group=int(groups), **given)


@_spatial("conv_transpose")
def _conv_transpose(
    axes: int,
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    given = _settings(axes, strides=stride, dilations=dilation, output_padding=output_padding)
    given |= _settings(axes, pads=2 * per_axis(padding, axes), kernel_shape=weight.shape[2:])
    return node("ConvTranspose", *alike(y, input, weight, bias), group=int(groups), **given)


def _windows(axes: int, kernel: Any, stride: Any, padding: Any, ceil: bool) -> Any:
    steps = kernel if stride is None or stride in ((), []) else stride
    pads = 2 * per_axis(padding, axes)
    return _settings(axes, kernel_shape=kernel, strides=steps, pads=pads) | {"ceil_mode": int(ceil)}


def _is_whole(x: Tensor, kernel: Any, padding: Any) -> bool:
    """Whether the window is the input's own size, as in `max_pool1d(x, x.size(2))`."""
    pairs = list(zip(per_axis(kernel, x.ndim - 2), x.shape[2:], strict=True))
    is_own = all(k == n and varies(k) == varies(n) for k, n in pairs)
    return is_own and any(varies(k) for k, _ in pairs) and not any(per_axis(padding, 1))


def _pooled(pooled: Any, x: Tensor, ceil_mode: bool) -> Any:
    if ceil_mode:  # Before opset 22, inference counts a last window that no runtime makes.
        pooled.dims = None
        with_sizes(pooled, [*x.shape[:2], *[-1] * (x.ndim - 2)])
    return pooled


@_spatial("max_pool")
def _max_pool(
    axes: int,
    y: Any,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if not return_indices and _is_whole(input, kernel_size, padding):
        return node("GlobalMaxPool", input)
    given = _windows(axes, kernel_size, stride, padding, ceil_mode)
    given |= _settings(axes, dilations=dilation)
    found = [
        _pooled(x, input, ceil_mode) for x in nodes("MaxPool", 1 + return_indices, input, **given)
    ]
    if not return_indices:
        return found
    # ONNX counts through the whole tensor, and PyTorch through one channel.
    return found[0], node("Mod", found[1], math.prod(input.shape[2:]))


@_spatial("avg_pool")
def _avg_pool(
    axes: int,
    y: Tensor,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    refuse_if(divisor_override and ceil_mode, "divisor_override with ceil_mode")
    if not divisor_override and _is_whole(input, kernel_size, padding):
        return node("GlobalAveragePool", input)
    given = _windows(axes, kernel_size, stride, padding, ceil_mode)
    counts_padding = bool(count_include_pad or divisor_override)
    source = value(input)
    if ceil_mode and counts_padding and any(given["pads"]):
        # A last window's overhang never counts, though the padding does. Runtimes differ on that.
        pads = given.pop("pads")
        source = node("Pad", source, [0, 0, *pads[:axes], 0, 0, *pads[axes:]])
        means = node("AveragePool", source, **given)
        sizes = F.max_pool1d, F.max_pool2d, F.max_pool3d
        shape = sizes[axes - 1](input, kernel_size, stride, padding, ceil_mode=True).shape
        return with_sizes(
            node("Slice", _pooled(means, input, True), [0] * len(shape), shape), shape
        )
    means = node(
        "AveragePool", source, count_include_pad=int(counts_padding and not ceil_mode), **given
    )
    if divisor_override:
        return node("Mul", means, math.prod(given["kernel_shape"]) / divisor_override)
    return _pooled(means, input, ceil_mode)


@_spatial("max_unpool")
def _max_unpool(axes: int, y: Tensor, input: Tensor, indices: Tensor, *args: Any, **kw: Any) -> Any:
    def sizes(
        kernel_size: Any, stride: Any = None, padding: Any = 0, output_size: Any = None
    ) -> Any:
        if output_size is not None:
            return output_size[-axes:]
        settings = (per_axis(x, axes) for x in (kernel_size, stride or kernel_size, padding))
        rows = zip(input.shape[2:], *settings, strict=True)
        return [(n - 1) * step - 2 * pad + kernel for n, kernel, step, pad in rows]

    spatial = sizes(*args, **kw)
    zeros = input.new_zeros(*input.shape[:2], math.prod(spatial))
    return zeros.scatter(2, indices.flatten(2), input.flatten(2)).unflatten(2, spatial)


def _add_adaptive(
    kind: str, whole: str, pool_axis: Callable[[Tensor, Tensor, Tensor], Any]
) -> None:
    @_spatial(f"adaptive_{kind}_pool")
    def pool(
        axes: int, y: Any, input: Tensor, output_size: Any, return_indices: Any = False
    ) -> Any:
        refuse_if(return_indices, "return_indices")
        counts = per_axis(output_size, axes)
        if not any(map(varies, counts)) and counts == [1] * axes:
            return node(whole, input)
        pairs = [(n, n if m is None else m) for n, m in zip(input.shape[2:], counts, strict=True)]
        if not any(varies(n) or varies(m) or n % m for n, m in pairs):
            return getattr(F, f"{kind}_pool{axes}d")(input, [n // m for n, m in pairs])
        for axis, (size, count) in enumerate(pairs, 2):
            numbers = mezzo.arange(count, device=input.device)[:, None]
            starts, ends = numbers * size // count, -(-(numbers + 1) * size // count)
            input = pool_axis(input.movedim(axis, -1), starts, ends).movedim(-1, axis)
        return input


def _window_means(x: Tensor, starts: Tensor, ends: Tensor) -> Any:
    places = mezzo.arange(x.size(-1), device=x.device)
    return F.linear(x, (((places >= starts) & (places < ends)) / (ends - starts)).to(x.dtype))


def _window_maxima(x: Any, starts: Tensor, ends: Tensor) -> Any:
    steps = mezzo.arange(x.size(-1) // starts.size(0) + 2, device=x.device)
    return x[..., (starts + steps).minimum(ends - 1)].amax(-1)


_add_adaptive("avg", "GlobalAveragePool", _window_means)
_add_adaptive("max", "GlobalMaxPool", _window_maxima)


@composed("interpolate")
def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    axes, graph = input.ndim - 2, tracer().graph
    if size is None:
        factors = per_axis(scale_factor, axes)
        sizes = [math.floor(n * f) for n, f in zip(input.shape[2:], factors, strict=True)]
    else:
        sizes = per_axis(size, axes)
    if mode == "area":
        return getattr(F, f"adaptive_avg_pool{axes}d")(input, sizes)
    options: dict[str, Any] = {"mode": "cubic" if mode == "bicubic" else "linear"}
    mapping = "align_corners" if align_corners else "half_pixel"
    if mode == "nearest":
        options, mapping = {"mode": "nearest", "nearest_mode": "floor"}, "asymmetric"
    elif mode == "nearest-exact":
        options = {"mode": "nearest", "nearest_mode": "round_prefer_ceil"}
    if antialias:
        options |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    absent = None if opset() >= 13 else graph.constant([], np.float32)
    shape = [*input.shape[:2], *sizes]
    if size is not None or recompute_scale_factor or align_corners or any(map(varies, factors)):
        target = [absent, shape]
    else:
        target = [graph.constant([1, 1, *factors], np.float32)]
    resized = node(
        "Resize", input, absent, *target, coordinate_transformation_mode=mapping, **options
    )
    return with_sizes(resized, shape)


@composed("pixel_shuffle")
def _pixel_shuffle(input: Tensor, upscale_factor: int) -> Any:
    squares = input.unflatten(-3, (-1, upscale_factor, upscale_factor))
    return squares.movedim((-4, -3), (-3, -1)).flatten(-4, -3).flatten(-2)


@composed("pixel_unshuffle")
def _pixel_unshuffle(input: Tensor, downscale_factor: int) -> Any:
    squares = input.unflatten(-2, (-1, downscale_factor)).unflatten(-1, (-1, downscale_factor))
    return squares.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


@composed("grid_sample")
def _grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    kind = mode.removeprefix("bi") if opset() >= 20 else mode
    options = {
        "mode": kind,
        "padding_mode": padding_mode,
        "align_corners": int(bool(align_corners)),
    }
    return node("GridSample", input, value(grid, input), **options)


@composed("affine_grid")
def _affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Any:
    grid = node("AffineGrid", theta, list(size), align_corners=int(bool(align_corners)))
    grid.dims = None
    return with_sizes(grid, [size[0], *size[2:], len(size) - 2])


@composed("F.unfold")
def _unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    rows, columns = per_axis(padding, 2)
    x: Any = F.pad(input, (columns, columns, rows, rows))
    for size, gap, step in zip(
        *(per_axis(x, 2) for x in (kernel_size, dilation, stride)), strict=True
    ):
        x = x.unfold(-2, gap * (size - 1) + 1, step)[..., ::gap]
    return x.movedim((-2, -1), (-4, -3)).flatten(-5, -3).flatten(-2)


@composed("fold")
def _fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    refuse_if(input.ndim != 3, "an input without a batch")
    given = _settings(2, dilations=dilation, strides=stride, pads=2 * per_axis(padding, 2))
    return node("Col2Im", input, per_axis(output_size, 2), per_axis(kernel_size, 2), **given)
