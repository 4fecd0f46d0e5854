"""Making one batch, which is the same work in a worker and in the main process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mezzo._C import int64
from mezzo._creation import tensor
from mezzo.utils.data.collate import default_collate
from mezzo.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at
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
            return self._batch_at(key) if self.batched else self.collate(self.dataset[key])
        if self._stream is None:
            self._stream = self._samples()
        for samples in self._stream:
            return self.collate(samples)
        raise Exhausted

    def _batch_at(self, indices: Any) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        stacks_rows = type(dataset) is TensorDataset and self.collate is default_collate
        if stacks_rows and all(isinstance(index, int | np.integer) for index in indices):
            # One gather for each tensor gives what slicing and stacking its rows would.
            return [x[tensor(indices, dtype=int64, device=x.device)] for x in dataset.tensors]
        return self.collate(samples_at(dataset, indices))

    def _samples(self) -> Iterator[Any]:
        if self.batched:
            yield from BatchSampler(self.dataset, self.batch_size, self.drop_last)
        else:
            yield from self.dataset

    def restart(self) -> None:
        self._stream = None
