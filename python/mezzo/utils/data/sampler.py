"""Orders in which to visit samples. Each pass of a random one draws anew from its generator."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from mezzo._C import Generator, Tensor, float64
from mezzo._creation import as_tensor
from mezzo.utils.data._seeds import draw_stream

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

Index = TypeVar("Index", covariant=True)


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value <= 0:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}")
    return int(value)


class Sampler(Generic[Index]):
    """The base of all samplers. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Shuffled indices, or with `replacement` independent ones."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _positive("the number of samples in the data set", len(data_source))
        _positive("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        stream, size = draw_stream(self.generator), len(self.data_source)
        # In rounds, as `num_samples` may stand for "endless".
        most = 1024 if self.replacement else size
        for done in range(0, self.num_samples, most):
            drawn = (
                stream.randint(size, size=most) if self.replacement else stream.permutation(size)
            )
            yield from drawn[: self.num_samples - done].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in draw_stream(self.generator).permutation(len(self)).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices with chances in proportion to `weights`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, dtype=float64, device="cpu").detach()
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be a vector, but have shape {list(self.weights.shape)}")
        self.num_samples = _positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        weights = self.weights.numpy()
        if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise ValueError("weights must be finite, not negative, and not all zero")
        stream, chances = draw_stream(self.generator), weights / weights.sum()
        yield from stream.choice(len(chances), self.num_samples, self.replacement, chances).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` items of another sampler."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = _positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.sampler)
        while len(batch := list(islice(items, self.batch_size))) == self.batch_size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)
