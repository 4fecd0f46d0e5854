"""Dividing a data set among the ranks of a job."""

from collections.abc import Iterator, Sized

import numpy as np

from mezzo.distributed import get_rank, get_world_size
from mezzo.utils.data.sampler import Sampler


class DistributedSampler(Sampler[int]):
    """This rank's share of the indices. Call `set_epoch` before each pass, for a new order.

    All ranks get the same number: a few indices are repeated or, with `drop_last`, left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = get_world_size() if num_replicas is None else num_replicas
        self.rank = get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"DistributedSampler: there is no rank {self.rank} among {self.num_replicas}"
            )
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.RandomState([*divmod(self.seed % 2**64, 2**32), self.epoch]).shuffle(order)
        yield from np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist()

    def __len__(self) -> int:
        return self.num_samples
