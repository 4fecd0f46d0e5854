import gc
import multiprocessing
import os
import random
import signal
import time
from collections import Counter, namedtuple

import numpy as np
import pytest
import torch

import mezzo
from mezzo.utils import data

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

Pair = namedtuple("Pair", "left right")


class Computed:
    def __init__(self, function, length=10):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


def plain(batch):
    """What a batch of either library holds, with its types."""
    if isinstance(batch, mezzo.Tensor | torch.Tensor):
        return str(batch.dtype).partition(".")[2], batch.tolist()
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return (type(batch), [plain(x) for x in batch]) if isinstance(batch, list | tuple) else batch


def epoch(loader):
    return [index for batch in loader for index in batch.tolist()]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True, "num_workers": 2},
        {"batch_size": None},
        {"batch_sampler": [[3, 1], [0]], "num_workers": 1},
    ],
    ids=str,
)
def test_batches_are_pytorchs(options):
    def batches(t):
        def sample(i):
            image = t.arange(6).view(2, 3).transpose(0, 1) * i
            arrays = np.full(2, i, np.float32), np.int32(i), t.zeros(0)
            return {
                "image": image,
                "pair": Pair(i / 2, i > 4),
                "arrays": arrays,
                "name": str(i),
                "n": i,
            }

        loader = t.utils.data.DataLoader(Computed(sample), **options)
        return len(loader), [plain(batch) for batch in loader]

    assert batches(mezzo) == batches(torch)


@pytest.mark.parametrize("workers", [0, 2])
def test_streams_are_pytorchs(workers):
    def batches(t):
        class Uneven(t.utils.data.IterableDataset):
            def __iter__(self):
                info = t.utils.data.get_worker_info()
                return iter(range(100, 111) if info and info.id == 1 else range(3))

        loader = t.utils.data.DataLoader(
            Uneven(), 2, num_workers=workers, persistent_workers=workers > 0
        )
        next(iter(loader))
        return [batch.tolist() for _ in range(2) for batch in loader]

    assert batches(mezzo) == batches(torch)


def test_shuffling_follows_the_seed_and_not_the_workers():
    def epochs(seed=1, **options):
        mezzo.manual_seed(seed)
        loader = data.DataLoader(range(50), 8, shuffle=True, **options)
        return epoch(loader), epoch(loader)

    first, second = epochs()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert (
        epochs(num_workers=3) == epochs(num_workers=2, persistent_workers=True) == (first, second)
    )
    assert epochs(2) != (first, second)
    own = [epochs(seed, generator=mezzo.Generator().manual_seed(5)) for seed in (1, 2)]
    assert own[0] == own[1]


def test_workers_draw_different_numbers():
    def draws():
        mezzo.manual_seed(1)
        noise = Computed(lambda i: [random.random(), np.random.rand(), mezzo.rand(()).item()], 4)
        loader = data.DataLoader(noise, None, num_workers=2)
        return [x for _ in range(2) for sample in loader for x in sample]

    first = draws()
    assert (len(set(first)), first) == (24, draws())


def test_spawned_workers_and_pinning():
    rows = mezzo.randn(6, 3)
    for options in ({}, {"num_workers": 1, "multiprocessing_context": "spawn"}):
        loader = data.DataLoader(
            data.TensorDataset(rows, rows.bfloat16()), 6, pin_memory=True, **options
        )
        [batch] = loader
        assert plain(batch) == plain([rows, rows.bfloat16()])
        assert [x.is_pinned() for x in batch] == [mezzo.cuda.is_available()] * 2


def test_an_error_keeps_its_type_and_place_in_the_order():
    batches = iter(data.DataLoader(Computed(lambda i: 6 // (i - 1), 4), num_workers=2))
    assert next(batches).item() == -6
    with pytest.raises(ZeroDivisionError, match=r"(?s)worker 1.*<lambda>"):
        next(batches)
    assert epoch(batches) == [6, 3]


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, "worker 0 .* died with signal 9"),
        (lambda i: os._exit(3), {"persistent_workers": True}, "died with exit code 3"),
        (lambda i: time.sleep(60), {"timeout": 0.1}, "timed out after 0.1 seconds"),
        (lambda i: next(iter(())), {}, "StopIteration"),
        (lambda i: i, {"collate_fn": lambda batch: lambda: 0}, "pickle|local object"),
        (lambda i: i, {"worker_init_fn": lambda worker: [][worker]}, "index out of range"),
    ],
)
def test_a_failing_worker_is_reported(sample, options, message):
    with pytest.raises(Exception, match=message):
        list(data.DataLoader(Computed(sample), num_workers=2, **options))
    gc.collect()


def test_splitting_and_joining():
    parts = data.random_split(range(11), [0.3, 0.3, 0.4])
    assert [len(part) for part in parts] == [4, 3, 4]
    joined = parts[0] + parts[1] + parts[2]
    assert sorted(epoch(data.DataLoader(joined, 4))) == list(range(11))
    assert (joined[-1], epoch(data.DataLoader(parts[1], 2))) == (parts[2][3], parts[1].indices)
    with pytest.raises(ValueError, match="does not divide up 11"):
        data.random_split(range(11), [5, 5])


def test_rows_of_tensors_are_gathered_as_they_would_be_stacked(device):
    rows = data.TensorDataset(mezzo.randn(9, 2, device=device), mezzo.arange(9))
    for dataset in (rows, data.Subset(rows, [8, -2, 0, 0]), data.Subset(rows, mezzo.arange(5))):
        gathered = data.DataLoader(dataset, 3)
        stacked = data.DataLoader(dataset, 3, collate_fn=lambda x: data.default_collate(x))
        assert plain(list(gathered)) == plain(list(stacked))


def test_samplers():
    counts = Counter(data.WeightedRandomSampler(mezzo.tensor([1.0, 0.0, 3.0]), 4000))
    assert (counts[1], counts[2]) == (0, pytest.approx(3000, abs=150))
    assert sorted(data.WeightedRandomSampler([1, 0, 9], 2, replacement=False)) == [0, 2]
    assert sorted(data.SubsetRandomSampler([7, 2, 5])) == [2, 5, 7]
    assert sorted(Counter(data.RandomSampler(range(3), num_samples=7)).values()) == [2, 2, 3]
    drawn = list(data.RandomSampler(range(3), replacement=True, num_samples=1500))
    assert (len(drawn), set(drawn)) == (1500, {0, 1, 2})


def test_conflicting_options_and_ragged_samples_are_refused():
    for options in ({"shuffle": True, "sampler": [0]}, {"batch_size": 0}, {"timeout": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            data.DataLoader([1], **options)
    with pytest.raises(RuntimeError, match=r"different lengths, \[1, 2\]"):
        data.default_collate([[1], [1, 2]])


def test_stacked_data_sets_are_pytorchs():
    for kind in (lambda make: make(range(3), "abc"), lambda make: make(n=range(3), letter="abc")):
        ours, theirs = kind(data.StackDataset), kind(torch.utils.data.StackDataset)
        assert [ours[i] for i in range(len(ours))] == [theirs[i] for i in range(len(theirs))]
    with pytest.raises(ValueError, match=r"lengths differ: \[2, 3\]"):
        data.StackDataset(range(2), range(3))
