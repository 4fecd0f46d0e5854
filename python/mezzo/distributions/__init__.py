"""Probability distributions over tensors, as in `torch.distributions`."""

from mezzo.distributions import kl as kl
from mezzo.distributions.continuous import Normal, Uniform
from mezzo.distributions.discrete import Bernoulli, Categorical
from mezzo.distributions.distribution import Distribution, Independent
from mezzo.distributions.gamma import Beta, Dirichlet, Gamma
from mezzo.distributions.kl import kl_divergence, register_kl

__all__ = [
    "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution", "Gamma", "Independent",
    "Normal", "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
