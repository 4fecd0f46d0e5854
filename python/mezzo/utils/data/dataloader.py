"""Batches, made on demand or ahead of time by worker processes."""

import contextlib
import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from mezzo import _C, cuda
from mezzo._C import Generator
from mezzo.utils.data._fetch import Exhausted, Fetcher
from mezzo.utils.data._seeds import draw_seed
from mezzo.utils.data.collate import default_collate, default_convert, pinned
from mezzo.utils.data.dataset import Dataset, IterableDataset, Sample
from mezzo.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from mezzo.utils.data.workers import Workers, get_worker_info

__all__ = ["DataLoader", "default_collate", "get_worker_info"]

# So few requests always fit in a socket's buffer, and sending one never waits.
_MOST_PREFETCH = 64


class DataLoader(Generic[Sample]):
    """Iterates over the batches of a data set, in an order that does not depend on the workers.

    Without a GPU, `pin_memory` has nothing to do. Batches come in order whatever `in_order` says.
    """

    def __init__(
        self,
        dataset: Dataset[Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streaming = isinstance(dataset, IterableDataset)
        chooses_order = shuffle or sampler is not None
        for broken, rule in (
            (num_workers < 0 or timeout < 0, "num_workers and timeout must not be negative"),
            (
                prefetch_factor is not None and prefetch_factor < 1,
                "prefetch_factor must be positive",
            ),
            (
                num_workers == 0
                and (prefetch_factor or persistent_workers or timeout or multiprocessing_context),
                "prefetch_factor, persistent_workers, timeout and a context need workers",
            ),
            (
                streaming and (chooses_order or batch_sampler is not None),
                "an IterableDataset takes no shuffle, sampler or batch_sampler",
            ),
            (shuffle and sampler is not None, "shuffle and sampler exclude each other"),
            (
                batch_sampler is not None and (batch_size != 1 or chooses_order or drop_last),
                "batch_sampler excludes batch_size, shuffle, sampler and drop_last",
            ),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
        ):
            if broken:
                raise ValueError(f"DataLoader: {rule}")

        self.dataset: Any = dataset
        if streaming:
            sampler = itertools.repeat(None)
        elif sampler is None:
            sized: Any = dataset
            sampler = (
                RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.batch_size, self.drop_last = batch_size, drop_last
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        # Libraries build a loader again from these attributes.
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory_device, self.in_order = pin_memory_device, in_order
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.generator = pin_memory, generator
        self._persistent: _Prefetched | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("batch_size", "drop_last", "sampler") and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def _key_source(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._key_source())
        samples: Any = self.dataset
        return len(BatchSampler(samples, self.batch_size or 1, self.drop_last))

    def __iter__(self) -> Iterator[Any]:
        # Drawn even where nothing uses it, so that the workers do not change later random numbers.
        seed = draw_seed(self.generator)
        batched = self.batch_sampler is not None
        fetcher = Fetcher(
            self.dataset, self.collate_fn, batched, self.batch_size or 1, self.drop_last
        )
        if self.num_workers == 0:
            return _OnDemand(self, fetcher)
        if self._persistent is not None and self._persistent.restart():
            return self._persistent
        batches = _Prefetched(self, fetcher, seed)
        if self.persistent_workers:
            self._persistent = batches
        return batches


class _Batches(Iterator[Any]):
    """It keeps no reference to its loader: a cycle would keep workers alive after their use."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._sampler = loader._key_source()
        self._keys = iter(self._sampler)
        self._pin = loader.pin_memory and cuda.is_available()

    def __len__(self) -> int:
        return len(self._sampler)

    def __next__(self) -> Any:
        with contextlib.closing(_C.OpenActivity("DataLoader", loads_data=True)):
            return self._fetch()

    def _fetch(self) -> Any:
        raise NotImplementedError

    def _finished(self, batch: Any) -> Any:
        return pinned(batch) if self._pin else batch


class _OnDemand(_Batches):
    def __init__(self, loader: DataLoader[Any], fetcher: Fetcher) -> None:
        super().__init__(loader)
        self._fetcher = fetcher

    def _fetch(self) -> Any:
        try:
            return self._finished(self._fetcher.fetch(next(self._keys)))
        except Exhausted:
            raise StopIteration from None


class _Prefetched(_Batches):
    def __init__(self, loader: DataLoader[Any], fetcher: Fetcher, seed: int) -> None:
        super().__init__(loader)
        context = loader.multiprocessing_context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._count, self._depth = (
            loader.num_workers,
            min((loader.prefetch_factor or 2), _MOST_PREFETCH),
        )
        self._timeout, self._persistent = loader.timeout, loader.persistent_workers
        self._workers = Workers(context, self._count, fetcher, seed, loader.worker_init_fn)
        # The workers that owe an answer, in the order of the batches.
        self._owing: deque[int] = deque()
        self._fill()

    def _request(self, worker: int) -> None:
        for key in itertools.islice(self._keys, 1):
            self._workers.request(worker, key)
            self._owing.append(worker)

    def _fill(self) -> None:
        for turn in range(self._depth * self._count):
            self._request(turn % self._count)

    def restart(self) -> bool:
        """Begins another epoch, unless the workers have stopped."""
        while self._owing and self._workers.stop.alive:
            with contextlib.suppress(Exception):  # Nobody asked for these batches.
                self._workers.answer(self._owing.popleft(), self._timeout, pin=False)
        if not self._workers.stop.alive:
            return False
        self._workers.restart()
        self._keys = iter(self._sampler)
        self._fill()
        return True

    def _fetch(self) -> Any:
        while self._owing:
            if not self._workers.stop.alive:
                raise RuntimeError("DataLoader: the workers were stopped by an earlier error")
            worker = self._owing.popleft()
            try:
                batch = self._workers.answer(worker, self._timeout, self._pin)
            except Exhausted:
                continue
            except Exception:
                if self._workers.stop.alive:
                    self._request(worker)
                raise
            except BaseException:  # An interrupt, after which answers and requests may not match.
                self._workers.stop()
                raise
            self._request(worker)
            return self._finished(batch)
        if not self._persistent:
            self._workers.stop()
        raise StopIteration
