"""Attributes and small functions of tensors that libraries use, and Mezzo's core leaves out."""

import math
import os
import typing
from collections.abc import Callable, Sequence
from typing import Any

import mezzo
from mezzo import _C, Tensor, _results
from mezzo._support import method_of, named
from mezzo.compat import defaults
from mezzo.compat.surface import answer, member_of, provide, provide_from
from mezzo.nn import functional as F

_tensor: Any = Tensor
_dtype: Any = _C.dtype

for _name in ("meta", "mkldnn", "mps", "nested", "quantized", "sparse", "sparse_csr", "xla", "xpu"):
    setattr(Tensor, f"is_{_name}", False)
_tensor.layout = defaults.strided
_tensor.itemsize = property(Tensor.element_size)
_tensor.is_signed = lambda self: self.dtype.is_signed
_tensor.is_conj = _tensor.is_inference = answer(False)
# Memory that crosses streams is tracked without it.
_tensor.record_stream = answer(None)
_dtype.is_complex = False
# Libraries parse this.
_dtype.__str__ = lambda self: repr(self).replace("mezzo.", "torch.")

_numpy, _type = Tensor.numpy, Tensor.type
_random: Any = Tensor.random_


@method_of(Tensor)
def random_(self: Tensor, *bounds: Any, generator: Any = None, **named_bounds: Any) -> Tensor:
    """Without bounds, it draws from all the natural numbers that the dtype holds exactly."""
    if not bounds and not named_bounds:
        if self.is_floating_point():
            bounds = (int(2 / mezzo.finfo(self.dtype).eps) + 1,)
        else:
            bounds = (2 if self.dtype is _C.bool else min(mezzo.iinfo(self.dtype).max + 1, 2**62),)
    filled: Tensor = _random(self, *bounds, generator=generator, **named_bounds)
    return filled


@member_of("torch")
@method_of(Tensor)
def signbit(input: Tensor) -> Tensor:
    return (input < 0) | ((input == 0) & (1 / input.detach() < 0))


@member_of("torch")
@method_of(Tensor)
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    is_negative = signbit(mezzo.as_tensor(other, device=input.device))
    return input.abs() * (1.0 - 2 * is_negative).to(mezzo.result_type(input, 1.0))


@member_of("torch.nn.functional")
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 0, dim: int = -1
) -> Tensor:
    noise = mezzo.empty_like(logits, dtype=_C.float32).exponential_().clamp(min=1e-30).log()
    soft = ((logits - noise.to(logits.dtype)) / tau).softmax(dim)
    if not hard:
        return soft
    chosen = mezzo.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


@method_of(Tensor)
def numpy(self: Tensor, *, force: bool = False) -> Any:
    return _numpy(self.detach().cpu() if force else self)


@method_of(Tensor)
@named("type")
def _legacy_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    result = _type(self, mezzo.FloatTensor if dtype is Tensor else dtype, non_blocking)
    return result.replace("mezzo.", "torch.") if dtype is None else result


@method_of(Tensor)
def resize_(self: Tensor, *size: Any) -> Tensor:
    """A tensor that grows keeps its elements, and leaves the memory that it shared."""
    shape = size[0] if len(size) == 1 and isinstance(size[0], Sequence) else size
    if self.requires_grad:
        raise RuntimeError("resize_: a tensor that requires grad cannot be resized")
    flat, count = self.detach().reshape(-1), math.prod(shape)
    if count > len(flat):
        flat = mezzo.cat([flat, flat.new_empty(count - len(flat))])
    self.data = flat[:count].view(shape)
    return self


@method_of(Tensor)
def resize_as_(self: Tensor, the_template: Tensor) -> Tensor:
    return resize_(self, the_template.shape)


@member_of("torch")
@method_of(Tensor)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> _results.ValuesAndIndices:
    """The least of the commonest values, and its last position."""
    ordered, order = input.movedim(dim, -1).sort(-1)
    ordered = ordered.contiguous()
    ends = mezzo.searchsorted(ordered, ordered, right=True)
    commonest = (ends - mezzo.searchsorted(ordered, ordered)).argmax(-1, keepdim=True)
    indices = order.gather(-1, ends.gather(-1, commonest) - 1).movedim(-1, dim)
    found = input.gather(dim, indices), indices
    return _results.ValuesAndIndices(*(x if keepdim else x.squeeze(dim) for x in found))


@member_of("torch._C._nn")
def _parse_to(*args: Any, **options: Any) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format among the arguments of `to`."""
    for x in args:
        if isinstance(x, Tensor):
            options |= {"device": x.device, "dtype": x.dtype}
        else:
            options[{_C.dtype: "dtype", bool: "non_blocking"}.get(type(x), "device")] = x
    place = None if options.get("device") is None else _C.device(options["device"])
    return (
        place,
        options.get("dtype"),
        bool(options.get("non_blocking")),
        options.get("memory_format"),
    )


def _add_window(name: str, weights: tuple[float, ...]) -> None:
    def window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
        span = window_length if periodic else window_length - 1
        angles = mezzo.arange(window_length, dtype=_C.float64) * (2 * math.pi / max(span, 1))
        values = sum(weight * (k * angles).cos() for k, weight in enumerate(weights))
        return mezzo.tensor(values if window_length > 1 else [1.0] * window_length).to(
            options.pop("device", None),
            options.pop("dtype", None) or _C.get_default_dtype(),
            **options,
        )

    provide("torch", **{f"{name}_window": window})


_add_window("hann", (0.5, -0.5))
_add_window("hamming", (0.54, -0.46))
_add_window("blackman", (0.42, -0.5, 0.08))


def _for_each(method: str) -> Callable[..., Any]:
    """Capture fuses the loop."""

    def apply(tensors: Sequence[Tensor], *args: Any, **options: Any) -> Any:
        columns = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args]
        results = []
        for x, *rest in zip(tensors, *columns, strict=True):
            named = {"value": rest.pop()} if method.startswith("addc") and len(rest) > 2 else {}
            if method.startswith(("maximum", "minimum")) and not isinstance(rest[0], Tensor):
                rest = [x.new_full((), rest[0])]
            results.append(getattr(x, method)(*rest, **named, **options))
        return None if method.endswith("_") else results

    return apply


_WITH_IN_PLACE_FORM = (
    "abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg pow "
    "reciprocal rsqrt sign sqrt sub"
)
for _name in _WITH_IN_PLACE_FORM.split():
    provide("torch", **{f"_foreach_{x}": _for_each(x) for x in (_name, f"{_name}_")})
provide("torch", **{f"_foreach_{x}": _for_each(x) for x in ("copy_", "norm", "zero_")})

# PyTorch has these methods and layers' functions at its top level too.
provide_from("torch", Tensor, "abs_ clamp_ clip_ exp_ fill_ log_ relu_ sigmoid_ sqrt_ tanh_ zero_")
provide_from("torch", Tensor, "get_device is_complex")
provide_from(
    "torch",
    F,
    "adaptive_avg_pool1d avg_pool1d celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
    "conv_transpose3d group_norm layer_norm max_pool1d max_pool2d max_pool3d pairwise_distance "
    "pixel_shuffle pixel_unshuffle prelu rms_norm selu",
)
provide(
    "torch",
    ger=mezzo.outer,
    dropout=lambda input, p, train: F.dropout(input, p, train),
    expand_copy=lambda input, size: input.expand(size).clone(),
    _shape_as_tensor=lambda input: mezzo.tensor(input.shape),
    _sample_dirichlet=lambda weights: mezzo.distributions.Dirichlet(weights).sample(),
    typename=lambda x: x.type() if isinstance(x, Tensor) else type(x).__qualname__,
)
for _name in ("cummax", "cummin", "kthvalue", "max", "median", "min", "mode", "sort", "topk"):
    provide("torch.return_types", **{_name: _results.ValuesAndIndices})
provide(
    "torch.types",
    _device=defaults.device,
    _dtype=_C.dtype,
    _size=Sequence[int],
    Device=typing.Union[defaults.device, str, int, None],  # noqa: UP007
    FileLike=str | os.PathLike[str] | typing.IO[bytes],
    Number=int | float | bool,
)
