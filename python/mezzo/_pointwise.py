"""Elementwise functions that are made of others."""

import math
import typing

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._support import method_of

__all__ = [
    "can_cast", "conj", "copysign", "deg2rad", "float_power", "fmax", "fmin", "heaviside", "hypot",
    "isneginf", "isposinf", "isreal", "ldexp", "logaddexp2", "mvlgamma", "positive",
    "promote_types", "rad2deg", "real", "result_type", "rsub", "sgn", "signbit", "sinc",
]  # fmt: skip


def result_type(tensor: Tensor | float, other: Tensor | float) -> _C.dtype:
    """The dtype that arithmetic between the two gives."""

    def stand_in(x: Tensor | float) -> typing.Any:
        return ops.empty([0] * min(x.ndim, 1), dtype=x.dtype) if isinstance(x, Tensor) else x

    return ops.where(ops.ones((), dtype=_C.bool), stand_in(tensor), stand_in(other)).dtype


def promote_types(type1: _C.dtype, type2: _C.dtype) -> _C.dtype:
    """The narrowest dtype that holds the values of both."""
    return result_type(ops.empty(0, dtype=type1), ops.empty(0, dtype=type2))


def can_cast(from_: _C.dtype, to: _C.dtype) -> bool:
    """Whether a result of one dtype may be written to a tensor of the other."""
    return (
        to.is_floating_point or from_ is _C.bool or not (from_.is_floating_point or to is _C.bool)
    )


def as_real(x: Tensor) -> Tensor:
    """Integers and booleans get the default dtype."""
    return x if x.is_floating_point() else x.to(_C.get_default_dtype())


def widened(x: Tensor) -> Tensor:
    """In float32 or float64, for a calculation of several steps."""
    return x if x.dtype is _C.float64 else x.float()


def real_type(a: Tensor | float, b: Tensor | float) -> _C.dtype:
    dtype = result_type(a, b)
    return dtype if dtype.is_floating_point else _C.get_default_dtype()


@method_of(Tensor)
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


def real(input: Tensor) -> Tensor:
    """The tensor itself, as none is complex."""
    return input


@method_of(Tensor)
def conj(input: Tensor) -> Tensor:
    """The tensor itself, as none is complex."""
    return input


@method_of(Tensor)
def isreal(input: Tensor) -> Tensor:
    """True everywhere, as no tensor is complex."""
    return ops.ones_like(input, dtype=_C.bool)


@method_of(Tensor)
def sgn(input: Tensor) -> Tensor:
    """The same as `sign`."""
    return input.sign()


@method_of(Tensor)
def signbit(input: Tensor) -> Tensor:
    """Where the sign is minus, as it is for -0."""
    if not input.is_floating_point():
        return input < 0
    return input.view(getattr(_C, f"int{8 * input.element_size()}")) < 0


@method_of(Tensor)
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """The magnitudes of `input`, with the signs of `other`."""
    signs = other if isinstance(other, Tensor) else ops.full((), other, device=input.device)
    size = input.to(real_type(input, other)).abs()
    result = ops.where(signbit(signs), -size, size)
    # As in PyTorch, the signs get a gradient of zeros.
    return (
        result.where(signs.new_ones((), dtype=_C.bool), signs.to(result.dtype))
        if signs.requires_grad
        else result
    )


@method_of(Tensor)
def isposinf(input: Tensor) -> Tensor:
    """Where it is plus infinity."""
    return input.eq(math.inf)


@method_of(Tensor)
def isneginf(input: Tensor) -> Tensor:
    """Where it is minus infinity."""
    return input.eq(-math.inf)


@method_of(Tensor)
def deg2rad(input: Tensor) -> Tensor:
    """Degrees to radians."""
    return input * (math.pi / 180)


@method_of(Tensor)
def rad2deg(input: Tensor) -> Tensor:
    """Radians to degrees."""
    return input * (180 / math.pi)


def rsub(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """other - alpha input."""
    return ops.sub(other, input, alpha=alpha)


@method_of(Tensor)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """As `maximum`, but a NaN loses."""
    return ops.where((input >= other) | other.isnan(), input, other)


@method_of(Tensor)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """As `minimum`, but a NaN loses."""
    return ops.where((input <= other) | other.isnan(), input, other)


@method_of(Tensor)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    return ops.where(input.eq(0), values, (input > 0).to(input.dtype))


@method_of(Tensor)
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """The square root of the sum of the squares."""
    length = (input.double().square() + other.double().square()).sqrt()
    return length.masked_fill(input.isinf() | other.isinf(), math.inf).to(real_type(input, other))


@method_of(Tensor)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input` times 2 to the power of `other`."""
    return (input * other.double().exp2()).to(real_type(input, other))


@method_of(Tensor)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """As `logaddexp`, in base 2."""
    unit = math.log(2)
    total = ops.logaddexp(input.double() * unit, other.double() * unit)
    return (total / unit).to(real_type(input, other))


@method_of(Tensor)
def float_power(input: Tensor | float, exponent: Tensor | float) -> Tensor:
    """`pow`, in float64."""
    base, power = (x.double() if isinstance(x, Tensor) else x for x in (input, exponent))
    return ops.pow(base, power)


@method_of(Tensor)
def sinc(input: Tensor) -> Tensor:
    """sin(pi x) / (pi x), which is 1 at 0."""
    angle = input.double() * math.pi
    is_zero = angle.eq(0)
    ratio = angle.sin() / angle.masked_fill(is_zero, 1)
    return ops.where(is_zero, 1 - angle.square() / 6, ratio).to(as_real(input).dtype)


@method_of(Tensor)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, but is {p}")
    x = widened(input)
    shifts = ops.arange(p, dtype=x.dtype, device=x.device) / 2
    total = (x.unsqueeze(-1) - shifts).lgamma().sum(-1) + p * (p - 1) / 4 * math.log(math.pi)
    return total.to(as_real(input).dtype)
