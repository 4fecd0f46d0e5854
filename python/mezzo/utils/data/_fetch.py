"""Making one batch, which is the same work in a worker and in the main process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mezzo.utils.data.dataset import IterableDataset, samples_at
from mezzo.utils.data.sampler import BatchSampler


class Exhausted(Exception):
    """An iterable data set has no more samples."""


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    # For iterable data sets, which have no batch sampler.
    batch_size: int
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def fetch(self, key: Any) -> Any:
        """`key` is an index or a list of them, and means nothing to an iterable data set."""
        if not isinstance(self.dataset, IterableDataset):
            return self.collate(
                samples_at(self.dataset, key) if self.batched else self.dataset[key]
            )
        if self._stream is None:
            self._stream = self._samples()
        for samples in self._stream:
            return self.collate(samples)
        raise Exhausted

    def _samples(self) -> Iterator[Any]:
        if self.batched:
            yield from BatchSampler(self.dataset, self.batch_size, self.drop_last)
        else:
            yield from self.dataset

    def restart(self) -> None:
        self._stream = None
