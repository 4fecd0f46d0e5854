"""A training command as one of several ranks. For a lone process, all of this does nothing.

Each batch is divided among the ranks. Rank 0 alone reads and writes the run's folder, evaluates and
prints, so machines need share no disk.
"""

import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import mezzo
import mezzo.distributed as dist
from mezzo import Tensor
from mezzo.distributed._group import launched_size

# The other ranks wait while rank 0 evaluates.
TIMEOUT = timedelta(minutes=30)


def enter(device: str | None) -> None:
    """Joins the other ranks, if a launcher started this process."""
    if launched_size() > 1 and not dist.is_initialized():
        dist.init_process_group({"cpu": "gloo", "cuda": "nccl"}.get(device or ""), timeout=TIMEOUT)
    if not leads():
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115


def leave() -> None:
    """Ends every process but rank 0, which carries on alone."""
    led = leads()
    dist.destroy_process_group()
    if not led:
        raise SystemExit


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def leads() -> bool:
    return rank() == 0


def part_of(examples: Sequence[int]) -> Sequence[int]:
    """A run of consecutive entries, which may be empty."""
    each, rest = divmod(len(examples), size())
    first = rank() * each + min(rank(), rest)
    return examples[first : first + each + (rank() < rest)]


def from_leader(make: Callable[[], Any]) -> Any:
    """What `make` gives on rank 0."""
    values = [make() if leads() else None]
    if size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def on_any_rank(*conditions: bool) -> list[bool]:
    if size() == 1:
        return list(conditions)
    votes = mezzo.tensor(conditions)
    dist.all_reduce(votes)
    return list(votes.tolist())


def joined(part: Tensor, dim: int, length: int) -> Tensor:
    """The whole of a tensor whose `length` entries along `dim` are divided as by `part_of`."""
    if size() == 1:
        return part
    parts: list[Any] = [None] * size()
    dist.all_gather_object(parts, part.cpu())
    return mezzo.cat(parts[:length], dim)
