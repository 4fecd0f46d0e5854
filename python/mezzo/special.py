"""Special functions, under the names that `torch.special` gives them."""

import math

from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._C.functions import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    round,
    softmax,
    xlogy,
)
from mezzo._pointwise import as_real, mvlgamma, real_type, sinc

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p",
    "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "psi", "round", "sinc",
    "softmax", "xlog1py", "xlogy",
]  # fmt: skip

expit, gammaln, multigammaln, psi = ops.sigmoid, ops.lgamma, mvlgamma, digamma


def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return erfc(input * -math.sqrt(0.5)) / 2


def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`. It is infinite within 1e-16 of 0."""
    return (erfinv(input.double() * 2 - 1) * math.sqrt(2)).to(as_real(input).dtype)


def xlog1py(input: Tensor, other: Tensor) -> Tensor:
    """x log(1 + y), which is 0 where x is."""
    # Up to -0.5, 1 + y is exact, so `xlogy` can decide what happens at the pole and beyond it.
    is_near = other > -0.5
    near = ops.where(is_near, input, 0) * ops.where(is_near, other, 0).log1p()
    far = ops.xlogy(ops.where(is_near, 0, input), ops.where(is_near, 1, 1 + other))
    return (near + far).to(real_type(input, other))
