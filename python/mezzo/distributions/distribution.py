"""What all distributions share."""

import copy
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C import functions as ops
from mezzo._functions import broadcast_tensors
from mezzo._grad_mode import no_grad
from mezzo._support import Size


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    model = next((x for x in values if isinstance(x, Tensor)), None)
    dtype, device = (_C.get_default_dtype(), None) if model is None else (model.dtype, model.device)
    return broadcast_tensors(
        *(
            x if isinstance(x, Tensor) else ops.full((), x, dtype=dtype, device=device)
            for x in values
        )
    )


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(range(-count, 0)) if count else x


class Distribution:
    """A batch of distributions, each over tensors of `event_shape`.

    Bad parameters and values raise without a wait for the device: on a GPU, at the next one.
    """

    has_rsample: bool = False
    #: The attributes that have the batch's shape, and perhaps further dimensions.
    _batched: ClassVar[tuple[str, ...]] = ()
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distribution, broadcast."""
        expanded = copy.copy(self)
        expanded._batch_shape = Size(batch_shape)
        for name in self._batched:
            if (x := vars(self).get(name)) is not None:
                setattr(expanded, name, x.expand(*batch_shape, *x.shape[len(self.batch_shape) :]))
        return expanded

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw that has no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, holds: Callable[[], Tensor], rule: str) -> None:
        if not self._validate_args:
            return
        condition = holds()
        try:
            _C.require_all(condition, f"{type(self).__name__}: {rule}")
        except RuntimeError as error:
            raise ValueError(str(error)) from None

    def __repr__(self) -> str:
        shapes = f"batch_shape={list(self.batch_shape)}, event_shape={list(self.event_shape)}"
        return f"{type(self).__name__}({shapes})"


class Independent(Distribution):
    """Counts the last dimensions of another distribution's batch as part of its events."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(
                f"Independent: a batch of {list(batch)} has no {reinterpreted_batch_ndims} "
                "dimensions to reinterpret"
            )
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def expand(self, batch_shape: Sequence[int]) -> Self:
        count = self.reinterpreted_batch_ndims
        base = self.base_dist.expand((*batch_shape, *self.event_shape[:count]))
        return type(self)(base, count, self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)
