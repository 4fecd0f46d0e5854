"""Distributions of PyTorch's that are a small step from Mezzo's own."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.compat import solvers
from mezzo.compat.distributions.transformed import SigmoidTransform
from mezzo.compat.surface import member_of, provide
from mezzo.distributions import Bernoulli, Categorical, Distribution, Gamma, Normal, register_kl
from mezzo.distributions.distribution import broadcast_all, sum_last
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


@member_of(_MODULE, f"{_MODULE}.cauchy")
class Cauchy(_Placed):
    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        turns = self.loc.new_empty(self._extended_shape(sample_shape)).uniform_(-0.5, 0.5)
        return self.loc + self.scale * (math.pi * turns).tan()

    def log_prob(self, value: Tensor) -> Any:
        return -(math.pi * self.scale).log() - ((value - self.loc) / self.scale).square().log1p()

    def entropy(self) -> Any:
        return (4 * math.pi * self.scale).log()


@member_of(_MODULE, f"{_MODULE}.studentT")
class StudentT(_Reparameterized):
    _batched = ("df", "loc", "scale")
    df: Tensor
    loc: Tensor
    scale: Tensor
    mean: Any = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, df=df, loc=loc, scale=scale)
        self._require(lambda: self.df > 0, "df must be positive")

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        precision = Gamma(self.df / 2, self.df / 2, False).rsample(sample_shape)
        return self.loc + self.scale * mezzo.randn_like(precision) * precision.rsqrt()

    def _log_normalizer(self) -> Any:
        ratio = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return ratio + self.scale.log() + (math.pi * self.df).log() / 2

    def log_prob(self, value: Tensor) -> Any:
        distance = ((value - self.loc) / self.scale).square()
        return -(self.df + 1) / 2 * (distance / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Any:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()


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


@member_of(_MODULE, f"{_MODULE}.one_hot_categorical")
class OneHotCategoricalStraightThrough(OneHotCategorical):
    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


@member_of(_MODULE, f"{_MODULE}.mixture_same_family")
class MixtureSameFamily(Distribution):
    """The last dimension of the components' batch runs over those of one mixture."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        batch, event = component_distribution.batch_shape, component_distribution.event_shape
        if batch[-1:] != mixture_distribution.logits.shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(mixture_distribution.logits.shape)} "
                f"do not fit a batch of components of {list(batch)}"
            )
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution
        self._dim = -1 - len(event)
        super().__init__(batch[:-1], event, validate_args)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.view(weights.shape + (1,) * len(self.event_shape)) * values).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def expand(self, batch_shape: Sequence[int]) -> Any:
        parts = self.component_distribution
        expanded = parts.expand((*batch_shape, parts.batch_shape[-1]))
        return type(self)(self.mixture_distribution, expanded, self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        draws = self.component_distribution.sample(sample_shape)
        index = chosen.view(chosen.shape + (1,) * -self._dim)
        return draws.take_along_dim(index, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Any:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits).logsumexp(-1)


class _Relaxed(Distribution):
    """A discrete distribution whose draws are soft, and harden as `temperature` falls."""

    has_rsample = True
    probs: Any = property(lambda self: self._hard.probs)
    logits: Any = property(lambda self: self._hard.logits)
    _kind: Any

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: Any = None
    ) -> None:
        self._hard = self._kind(probs, logits, validate_args)
        self.temperature = mezzo.as_tensor(temperature).to(self.logits)
        super().__init__(self._hard.batch_shape, self._hard.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Any:
        logits = self._hard.expand(batch_shape).logits
        return type(self)(self.temperature, None, logits, self._validate_args)

    def _gumbel_noise(self, sample_shape: Sequence[int]) -> Tensor:
        return -_exponential_noise(self._extended_shape(sample_shape), self.logits).log()


@member_of(_MODULE, f"{_MODULE}.relaxed_bernoulli")
class RelaxedBernoulli(_Relaxed):
    _kind, _squash = Bernoulli, SigmoidTransform()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        noise = self._gumbel_noise(sample_shape) - self._gumbel_noise(sample_shape)
        return self._squash((self.logits + noise) / self.temperature)

    def log_prob(self, value: Tensor) -> Any:
        # The noise's density is the sigmoid's slope.
        logit, slope = self._squash.inv(value), self._squash.log_abs_det_jacobian
        noise = logit * self.temperature - self.logits
        return self.temperature.log() + slope(noise, value) - slope(logit, value)


@member_of(_MODULE, f"{_MODULE}.relaxed_categorical")
class RelaxedOneHotCategorical(_Relaxed):
    _kind = OneHotCategorical

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return ((self.logits + self._gumbel_noise(sample_shape)) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Any:
        classes, logarithm = self.event_shape[0], value.log()
        shares = (self.logits - self.temperature * logarithm).log_softmax(-1)
        scale = math.lgamma(classes) + (classes - 1) * self.temperature.log()
        return scale + (shares - logarithm).sum(-1)


provide(f"{_MODULE}.utils", broadcast_all=broadcast_all, lazy_property=functools.cached_property)
provide(
    f"{_MODULE}.utils",
    _standard_normal=lambda shape, dtype, device: mezzo.randn(shape, dtype=dtype, device=device),
    _sum_rightmost=sum_last,
)
