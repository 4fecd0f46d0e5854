"""The gamma distribution, and the two whose draws are its draws, normalised."""

from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._dtypes import finfo
from mezzo.distributions.distribution import Distribution, broadcast_all

# A draw is made for a concentration that is this much larger, and then shrunk.
_BOOST = 10
# Under 0.4% of the proposals are then rejected, so this many are all but never rejected together.
_PROPOSALS = 4


def _log_gamma_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """In float64 and as logarithms, since a small concentration gives draws that no float holds.

    The method is Marsaglia and Tsang's (2000), with no loop that would wait for the device. So few
    proposals are rejected that gradients can go through the accepted one (Naesseth et al., 2017).
    """
    a = concentration.double().expand(shape).unsqueeze(-1)

    def blank(count: int) -> Tensor:
        return ops.empty((*shape, count), dtype=_C.float64, device=a.device)

    d = a + (_BOOST - 1 / 3)
    normal = blank(_PROPOSALS).normal_()
    log_v = 3 * (normal / (9 * d.detach()).sqrt()).log1p()
    log_chance = normal.square() / 2 + d.detach() * (log_v - log_v.expm1())
    is_accepted = -blank(_PROPOSALS).exponential_() < log_chance
    accepted = normal.gather(-1, is_accepted.long().argmax(-1, True))
    boosted = d.log() + 3 * (accepted / (9 * d).sqrt()).log1p()
    shrinkage = blank(_BOOST).exponential_() / (a + ops.arange(_BOOST, device=a.device))
    return boosted.squeeze(-1) - shrinkage.sum(-1)


def _shares(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    limits = finfo(concentration.dtype)
    shares = _log_gamma_draws(concentration, shape).softmax(-1).to(concentration.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


class Gamma(Distribution):
    """Of shape `concentration`, and of scale 1 / `rate`."""

    has_rsample = True
    _batched = ("concentration", "rate")

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)
        self._require(
            lambda: (self.concentration > 0) & (self.rate > 0), "the parameters must be positive"
        )

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = _log_gamma_draws(self.concentration, self._extended_shape(sample_shape)).exp()
        return (draws / self.rate).to(self.rate.dtype).clamp(min=finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(lambda: value >= 0, "a value is negative")
        a, rate = self.concentration, self.rate
        return a * rate.log() + ops.xlogy(a - 1, value) - rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Dirichlet(Distribution):
    """Shares that add up to 1 along the last dimension of `concentration`."""

    has_rsample = True
    _batched = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim == 0:
            raise ValueError("Dirichlet: the concentration needs a dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)
        self._require(lambda: concentration > 0, "the concentration must be positive")

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def log_normalizer(self) -> Tensor:
        """The logarithm of the multivariate beta function of the concentration."""
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def mean_log(self) -> Tensor:
        """The expected logarithm of each share."""
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _shares(self.concentration, self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(
            lambda: (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-5),
            "shares must not be negative, and must add up to 1",
        )
        return ops.xlogy(self.concentration - 1, value).sum(-1) - self.log_normalizer()

    def entropy(self) -> Tensor:
        return self.log_normalizer() - ((self.concentration - 1) * self.mean_log()).sum(-1)


class Beta(Distribution):
    """The first of two shares."""

    has_rsample = True
    _batched = ("concentration1", "concentration0")

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, (), validate_args)
        self._require(
            lambda: (self.concentration1 > 0) & (self.concentration0 > 0),
            "the concentrations must be positive",
        )

    def as_dirichlet(self) -> Dirichlet:
        """The distribution of both shares."""
        return Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def variance(self) -> Tensor:
        return self.as_dirichlet().variance.select(-1, 0)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.as_dirichlet().rsample(sample_shape).select(-1, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(lambda: (value >= 0) & (value <= 1), "a value is not from 0 to 1")
        return self.as_dirichlet().log_prob(ops.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self.as_dirichlet().entropy()
