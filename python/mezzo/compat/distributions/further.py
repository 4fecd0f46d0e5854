"""Distributions of PyTorch's that are a small step from Mezzo's own."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.compat import solvers
from mezzo.compat.surface import NAMES, member_of, provide, refuse
from mezzo.distributions import Categorical, Distribution, Normal, register_kl
from mezzo.distributions.distribution import broadcast_all
from mezzo.nn import functional as F

_MODULE = "torch.distributions"


def _exponential_noise(shape: Sequence[int], like: Tensor) -> Tensor:
    return like.new_empty(shape).exponential_().clamp_min(mezzo.finfo(like.dtype).tiny)


class _Reparameterized(Distribution):
    has_rsample = True

    def __init__(self, validate_args: bool | None, **parameters: Any) -> None:
        """The last parameter has to be positive."""
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values, strict=True))
        super().__init__(values[0].shape, (), validate_args)
        self._require(lambda: values[-1] > 0, f"{[*parameters][-1]} must be positive")


@member_of(_MODULE, f"{_MODULE}.exponential")
class Exponential(_Reparameterized):
    _batched = ("rate",)
    rate: Tensor
    mean: Any = property(lambda self: 1 / self.rate)
    variance: Any = property(lambda self: self.rate**-2)

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return _exponential_noise(self._extended_shape(sample_shape), self.rate) / self.rate

    def log_prob(self, value: Tensor) -> Any:
        self._require(lambda: value >= 0, "a value must not be negative")
        return self.rate.log() - self.rate * value

    def entropy(self) -> Any:
        return 1 - self.rate.log()


class _Placed(_Reparameterized):
    _batched = ("loc", "scale")
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _noise(self, sample_shape: Sequence[int]) -> Tensor:
        return _exponential_noise(self._extended_shape(sample_shape), self.loc)


@member_of(_MODULE, f"{_MODULE}.laplace")
class Laplace(_Placed):
    mean: Any = property(lambda self: self.loc)
    variance: Any = property(lambda self: 2 * self.scale**2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self.loc + self.scale * (self._noise(sample_shape) - self._noise(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        return -(value - self.loc).abs() / self.scale - self.entropy() + 1

    def entropy(self) -> Any:
        return 1 + (2 * self.scale).log()


@member_of(_MODULE, f"{_MODULE}.gumbel")
class Gumbel(_Placed):
    _EULER = 0.5772156649015329
    mean: Any = property(lambda self: self.loc + self._EULER * self.scale)
    variance: Any = property(lambda self: (math.pi * self.scale) ** 2 / 6)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self.loc - self.scale * self._noise(sample_shape).log()

    def log_prob(self, value: Tensor) -> Any:
        below = (self.loc - value) / self.scale
        return below - below.exp() - self.scale.log()

    def entropy(self) -> Any:
        return self.scale.log() + 1 + self._EULER


@member_of(_MODULE, f"{_MODULE}.log_normal")
class LogNormal(_Placed):
    mean: Any = property(lambda self: (self.loc + self.scale**2 / 2).exp())
    variance: Any = property(lambda self: (self.scale**2).expm1() * self.mean**2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return Normal(self.loc, self.scale, False).rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Any:
        self._require(lambda: value > 0, "a value must be positive")
        return Normal(self.loc, self.scale, False).log_prob(value.log()) - value.log()

    def entropy(self) -> Any:
        return Normal(self.loc, self.scale, False).entropy() + self.loc


@member_of(_MODULE, f"{_MODULE}.one_hot_categorical")
class OneHotCategorical(Distribution):
    probs: Any = property(lambda self: self._numbers.probs)
    logits: Any = property(lambda self: self._numbers.logits)
    mean: Any = probs
    variance: Any = property(lambda self: self.probs * (1 - self.probs))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        self._numbers = Categorical(probs, logits, validate_args)
        super().__init__(self.probs.shape[:-1], self.probs.shape[-1:], validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Any:
        return type(self)(self.probs.expand(*batch_shape, -1), None, self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        return F.one_hot(self._numbers.sample(sample_shape), self.event_shape[0]).to(self.probs)

    def log_prob(self, value: Tensor) -> Any:
        return self._numbers.log_prob(value.argmax(-1))

    def entropy(self) -> Any:
        return self._numbers.entropy()


@member_of(_MODULE, f"{_MODULE}.multivariate_normal")
class MultivariateNormal(Distribution):
    has_rsample = True
    _batched = ("loc", "scale_tril")
    mean: Any = property(lambda self: self.loc)
    variance: Any = property(lambda self: self.scale_tril.square().sum(-1))
    covariance_matrix = property(lambda self: self.scale_tril @ self.scale_tril.mT)

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if sum(x is not None for x in (covariance_matrix, precision_matrix, scale_tril)) != 1:
            raise ValueError("give one of covariance_matrix, precision_matrix and scale_tril")
        if precision_matrix is not None:
            covariance_matrix = solvers.inv(precision_matrix)
        factor = solvers.cholesky(covariance_matrix) if scale_tril is None else scale_tril
        batch = mezzo.broadcast_shapes(loc.shape[:-1], factor.shape[:-2])
        self.loc, self.scale_tril = loc.expand(*batch, -1), factor.expand(*batch, -1, -1)
        self._factor = factor
        super().__init__(batch, loc.shape[-1:], validate_args)

    def _whitened(self, columns: Tensor) -> Tensor:
        return solvers.solve_triangular(self._factor, columns, upper=False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        noise = self.loc.new_empty((*self._extended_shape(sample_shape), 1)).normal_()
        return self.loc + (self._factor @ noise).squeeze(-1)

    def log_prob(self, value: Tensor) -> Any:
        distance = self._whitened((value - self.loc)[..., None]).square().sum((-2, -1))
        return (self.event_shape[0] - distance) / 2 - self.entropy()

    def entropy(self) -> Any:
        spread = self.scale_tril.diagonal(0, -2, -1).log().sum(-1)
        return spread + self.event_shape[0] * (1 + math.log(math.tau)) / 2


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_divergence(p: Any, q: Any) -> Any:
    trace = q._whitened(p.scale_tril).square().sum((-2, -1))
    return trace / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_divergence(p: Any, q: Any) -> Any:
    return mezzo.distributions.kl_divergence(p._numbers, q._numbers)


def _is_positive_definite(matrices: Tensor) -> Any:
    least = solvers.eigvalsh(matrices.detach())[..., 0]
    return mezzo.isclose(matrices, matrices.mT, atol=1e-6).flatten(-2).all(-1) & (least > 0)


provide(f"{_MODULE}.constraints", positive_definite=SimpleNamespace(check=_is_positive_definite))
# By PyTorch's module for each.
_LACKING = {
    "binomial": "Binomial", "cauchy": "Cauchy", "logistic_normal": "LogisticNormal",
    "mixture_same_family": "MixtureSameFamily", "multinomial": "Multinomial",
    "negative_binomial": "NegativeBinomial", "poisson": "Poisson",
    "relaxed_bernoulli": "RelaxedBernoulli", "relaxed_categorical": "RelaxedOneHotCategorical",
    "studentT": "StudentT", "transformed_distribution": "TransformedDistribution",
    "transforms": "AffineTransform SigmoidTransform TanhTransform Transform", "wishart": "Wishart",
}  # fmt: skip
for _file, _names in _LACKING.items():
    refuse(f"{_MODULE}.{_file}", "this distribution", _names)
    provide(_MODULE, **NAMES[f"{_MODULE}.{_file}"])
