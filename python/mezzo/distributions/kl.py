"""Kullback-Leibler divergences that have a closed form."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._C.functional import logsigmoid
from mezzo.distributions.continuous import Normal, Uniform
from mezzo.distributions.discrete import Bernoulli, Categorical
from mezzo.distributions.distribution import Distribution, Independent, sum_last
from mezzo.distributions.gamma import Beta, Dirichlet, Gamma

Divergence = Callable[[Any, Any], Tensor]

_KNOWN: dict[tuple[type, type], Divergence] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Divergence], Divergence]:
    """Makes the decorated function the divergence between these classes and their subclasses."""

    def register(function: Divergence) -> Divergence:
        _KNOWN[type_p, type_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation under `p` of log(p / q), for each entry of the batch."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _KNOWN:
            return _KNOWN[pair](p, q)
    raise NotImplementedError(
        f"no divergence of {type(p).__name__} from {type(q).__name__} is known"
    )


@register_kl(Normal, Normal)
def _of_normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Uniform, Uniform)
def _of_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (q.high < p.high), math.inf)


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's part, from its two probabilities."""
    is_regular = p.ne(0) & q.ne(0)
    return ops.where(p.ne(0) & q.eq(0), math.inf, p * log_ratio.where(is_regular, 0))


@register_kl(Bernoulli, Bernoulli)
def _of_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return ones + _term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
def _of_categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Gamma, Gamma)
def _of_gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _of_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    excess = ((p.concentration - q.concentration) * p.mean_log()).sum(-1)
    return q.log_normalizer() - p.log_normalizer() + excess


@register_kl(Beta, Beta)
def _of_betas(p: Beta, q: Beta) -> Tensor:
    return _of_dirichlets(p.as_dirichlet(), q.as_dirichlet())


@register_kl(Independent, Independent)
def _of_independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the two Independents must reinterpret equally many dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
