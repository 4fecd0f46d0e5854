"""Invertible functions, and the distributions of what they make of another's draws."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.compat.distributions import constraints
from mezzo.compat.surface import member_of, provide
from mezzo.distributions import Distribution, Independent
from mezzo.distributions.distribution import broadcast_all, sum_last
from mezzo.nn import functional as F

_MODULE = "torch.distributions"
_exported = member_of(f"{_MODULE}.transforms")


@_exported
class Transform:
    """With a `cache_size` of 1, the last result is inverted exactly, even if it has saturated."""

    bijective = False
    domain: Any
    codomain: Any
    event_dim: Any = property(lambda self: self.domain.event_dim)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"a transform's cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = None, None

    def __call__(self, x: Tensor) -> Any:
        return self._last[1] if x is self._last[0] else self._keep(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Any:
        return self._last[0] if y is self._last[1] else self._keep(self._inverse(y), y)[0]

    def _keep(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._last = x, y
        return x, y

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": (None, None)}

    @property
    def inv(self) -> "Transform":
        return _Inverse(self)

    def _call(self, x: Tensor) -> Any:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        raise NotImplementedError

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    inv: Any = property(lambda self: self._original)

    def _call(self, x: Tensor) -> Any:
        return self._original._inv_call(x)

    def _inverse(self, y: Tensor) -> Any:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._original.forward_shape(shape)


@_exported
class ComposeTransform(Transform):
    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts, self.bijective = list(parts), all(part.bijective for part in parts)
        rank = max((part.event_dim for part in parts), default=0)
        ends = (parts[0].domain, parts[-1].codomain) if parts else (constraints.real,) * 2
        self.domain, self.codomain = (constraints.independent(x, rank - x.event_dim) for x in ends)

    def _call(self, x: Tensor) -> Any:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Any:
        return functools.reduce(lambda value, part: part.inv(value), self.parts[::-1], y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        total = sum_last(mezzo.zeros_like(x), self.event_dim)
        for count, part in enumerate(self.parts, 1):
            made = y if count == len(self.parts) else part(x)
            own = part.log_abs_det_jacobian(x, made)
            total, x = total + sum_last(own, self.event_dim - part.event_dim), made
        return total

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda sizes, part: part.forward_shape(sizes), self.parts, shape)


class _Increasing(Transform):
    bijective, domain, sign = True, constraints.real, 1


@_exported
class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Any:
        return x.exp()

    def _inverse(self, y: Tensor) -> Any:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return x


@_exported
class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Any:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Any:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return F.logsigmoid(x)


def _inside_unit_interval(x: Tensor) -> Tensor:
    limits = mezzo.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


@_exported
class SigmoidTransform(_Increasing):
    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Any:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Any:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return F.logsigmoid(x) + F.logsigmoid(-x)


@_exported
class TanhTransform(_Increasing):
    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Any:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Any:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        # tanh(x) is 2 sigmoid(2x) - 1. In this form the slope does not round to zero.
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


@_exported
class AffineTransform(Transform):
    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Any:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Any:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Any:
        return sum_last(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        others = (getattr(x, "shape", ()) for x in (self.loc, self.scale))
        return mezzo.broadcast_shapes(shape, *others)


provide(f"{_MODULE}.transforms", identity_transform=ComposeTransform([]))


@member_of(_MODULE, f"{_MODULE}.transformed_distribution")
class TransformedDistribution(Distribution):
    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)

    def __init__(
        self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, base = ComposeTransform(self.transforms), base_distribution
        if any(x.domain.event_dim != x.codomain.event_dim for x in self.transforms):
            raise NotImplementedError("Mezzo does not support transforms that change the rank")
        shape, base_rank = whole.forward_shape(base._extended_shape()), len(base.event_shape)
        if shape != base._extended_shape():
            base = base.expand(shape[: len(shape) - base_rank])
        if whole.event_dim > base_rank:
            base = Independent(base, whole.event_dim - base_rank)
        self.base_dist = base
        super().__init__(base.batch_shape, base.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Any:
        expanded = super().expand(batch_shape)
        expanded.base_dist = self.base_dist.expand(batch_shape)
        return expanded

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        with mezzo.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        stretch: Any = 0.0
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            own = transform.log_abs_det_jacobian(source, value)
            stretch = stretch + sum_last(own, len(self.event_shape) - transform.event_dim)
            value = source
        return self.base_dist.log_prob(value) - stretch
