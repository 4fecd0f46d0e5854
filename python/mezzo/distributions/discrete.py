"""Distributions over classes. Each takes `probs` or `logits`, and finds the other when asked."""

import functools
from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._dtypes import finfo
from mezzo._functions import broadcast_shapes
from mezzo._grad_mode import enable_grad
from mezzo.distributions.distribution import Distribution, broadcast_all


def _the_one_given(probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor:
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise ValueError("either probs or logits must be given, but not both")
    return broadcast_all(*given)[0]


def _off_the_ends(probs: Tensor) -> Tensor:
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Bernoulli(Distribution):
    """1 with the probability `probs`, and else 0."""

    _batched = ("probs", "logits")

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _the_one_given(probs, logits)
        super().__init__(given.shape, (), validate_args)
        if probs is None:
            self.logits = given
            self._require(lambda: given.eq(given), "logits must not be NaN")
        else:
            self.probs = given
            self._require(lambda: (given >= 0) & (given <= 1), "probs must be from 0 to 1")

    # They are kept, so they need their history even if they are first wanted under no_grad.
    @functools.cached_property
    def probs(self) -> Tensor:
        with enable_grad():
            return self.logits.sigmoid()

    @functools.cached_property
    def logits(self) -> Tensor:
        with enable_grad():
            return _off_the_ends(self.probs).logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs.eq(0.5), float("nan"))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def _cross_entropy(self, targets: Tensor) -> Tensor:
        logits, targets = broadcast_all(self.logits, targets)
        return _C.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(lambda: value.eq(0) | value.eq(1), "a value is neither 0 nor 1")
        return -self._cross_entropy(value)

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)


class Categorical(Distribution):
    """A position along the last dimension of `probs` or `logits`, which need not be normalised."""

    _batched = ("probs", "logits")

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _the_one_given(probs, logits)
        if given.ndim == 0:
            raise ValueError("Categorical: the classes need a dimension")
        super().__init__(given.shape[:-1], (), validate_args)
        if probs is None:
            self.logits = given.log_softmax(-1)
            self._require(lambda: self.logits.eq(self.logits), "logits must not be NaN")
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self._require(lambda: self.probs >= 0, "probs must not be negative, NaN or all 0")

    @functools.cached_property
    def probs(self) -> Tensor:
        with enable_grad():
            return self.logits.exp()

    @functools.cached_property
    def logits(self) -> Tensor:
        with enable_grad():
            return _off_the_ends(self.probs).log()

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, probs = self._extended_shape(sample_shape), self.probs.detach()
        draws = ops.multinomial(
            probs.reshape(-1, probs.size(-1)), shape[: len(sample_shape)].numel(), True
        )
        return draws.t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        classes = self.logits.size(-1)
        self._require(
            lambda: (value >= 0) & (value < classes) & value.eq(value.long()), "a value is no class"
        )
        shape = broadcast_shapes(value.shape, self.batch_shape)
        chosen = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, classes).gather(-1, chosen).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)
