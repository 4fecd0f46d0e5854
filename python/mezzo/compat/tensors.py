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

_tensor: Any = Tensor
_dtype: Any = _C.dtype

for _name in ("meta", "mkldnn", "mps", "nested", "quantized", "sparse_csr", "xla", "xpu"):
    setattr(Tensor, f"is_{_name}", False)
_tensor.layout = defaults.strided
_tensor.to_dense = lambda self: self
_tensor.is_conj = _tensor.is_inference = answer(False)
# Memory that crosses streams is tracked without it.
_tensor.record_stream = answer(None)
_dtype.is_complex = False
# Libraries parse this.
_dtype.__str__ = lambda self: repr(self).replace("mezzo.", "torch.")

_numpy, _type = Tensor.numpy, Tensor.type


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


@member_of("torch")
@method_of(Tensor)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Floats of one sign are in the order of their bits."""
    integers = {2: mezzo.int16, 4: mezzo.int32, 8: mezzo.int64}[input.element_size()]
    x, goal = mezzo.broadcast_tensors(input.detach(), other.detach().to(input.dtype))
    step = mezzo.where((x == 0) | ((goal > x) == (x > 0)), 1, -1).to(integers)
    moved = (
        (x.abs().contiguous().view(integers) + step).view(x.dtype).copysign(x.where(x != 0, goal))
    )
    return mezzo.where(x.isnan() | goal.isnan(), math.nan, moved.where(x != goal, goal))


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

provide(
    "torch",
    expand_copy=lambda input, size: input.expand(size).clone(),
    _softmax_backward_data=lambda grad, y, dim, dtype: y * (grad - (grad * y).sum(dim, True)),
    _shape_as_tensor=lambda input: mezzo.tensor(input.shape),
    _sample_dirichlet=lambda weights: mezzo.distributions.Dirichlet(weights).sample(),
    typename=lambda x: x.type() if isinstance(x, Tensor) else type(x).__qualname__,
)
_ALSO_FUNCTIONS = (
    "acos_ asin_ atan_ ceil_ cos_ cosh_ detach_ erf_ expm1_ frac_ index_put_ log10_ log1p_ log2_ "
    "reciprocal_ sin_ sinh_ tan_ trunc_"
)
provide_from("torch", Tensor, _ALSO_FUNCTIONS)
provide("torch", fill=lambda input, value: input.clone().fill_(value))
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
