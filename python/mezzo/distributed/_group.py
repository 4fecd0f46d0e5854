"""Starting and ending process groups."""

import atexit
import enum
import os
import signal
import sys
import threading
import types
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from mezzo import _C
from mezzo._C import ProcessGroup

__all__ = [
    "GroupMember",
    "destroy_process_group",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_nccl_available",
    "new_group",
    "new_subgroups",
]

group = types.SimpleNamespace(WORLD=None)
"""`group.WORLD` stands for the default group."""


class Outside(enum.IntEnum):
    """What stands for a group on the ranks that are not in it. Collectives on it do nothing."""

    NON_GROUP_MEMBER = -100


GroupMember = types.SimpleNamespace(WORLD=None, NON_GROUP_MEMBER=Outside.NON_GROUP_MEMBER)
Group = ProcessGroup | Outside | None

before_leaving: list[Callable[[], None]] = []
"""What has to be done while the ranks can still reach each other."""


def is_available() -> bool:
    return True


def is_gloo_available() -> bool:
    return _C.has_collectives(on_gpu=False)


def is_nccl_available() -> bool:
    return _C.has_collectives(on_gpu=True)


def launched_size() -> int:
    """How many ranks `mezzo launch`, torchrun, mpirun or srun has started, or else 1."""
    launched = _C.placement_from_environment()
    return launched[1] if launched else 1


def is_initialized() -> bool:
    return _C.default_group() is not None


def _given_placement(
    rank: int, world_size: int, init_method: str | None
) -> tuple[int, int, int, str, int]:
    launched = _C.placement_from_environment()
    if launched is None and (rank < 0) != (world_size < 0):
        raise ValueError("init_process_group: without a launcher, give both rank and world_size")
    own_rank, size, local_rank, address, port = launched or _C.placement_of(
        max(rank, 0), max(world_size, 1)
    )
    if init_method not in (None, "env://"):
        url = urllib.parse.urlsplit(init_method)
        if url.scheme != "tcp" or not url.hostname or not url.port or url.query:
            raise ValueError(f"init_method must be env:// or tcp://HOST:PORT, not {init_method}")
        address, port = url.hostname, url.port
    return (
        rank if rank >= 0 else own_rank,
        world_size if world_size >= 0 else size,
        local_rank,
        address,
        port,
    )


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Python would hear of it only after the wait for the other ranks."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: _C.device | str | int | None = None,
) -> None:
    """Waits for the other ranks. Without a launcher or a `rank`, this process is the only one.

    `backend` is "nccl" or "gloo"; by default NCCL if there is a GPU. With NCCL, "cuda" then stands
    for this rank's GPU. No rank waits for another for longer than `timeout`, by default 10 minutes.
    """
    limit = timedelta(minutes=10) if timeout is None else timeout
    placement = _given_placement(rank, world_size, init_method)
    with _ended_by_ctrl_c():
        _C.init_process_group(
            (backend or "").lower(), placement, limit // timedelta(milliseconds=1), device_id
        )
    atexit.unregister(_leave)
    atexit.register(_leave, os.getpid())


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
) -> ProcessGroup | Outside:
    """A group of these ranks, by default all. It waits only for them, so others need not call it.

    `backend` and `timeout` are by default those of the whole job.
    """
    world = resolved(None)
    members = list(range(world.size()) if ranks is None else ranks)
    limit = None if timeout is None else timeout // timedelta(milliseconds=1)
    with _ended_by_ctrl_c():
        return world._subgroup(members, (backend or "").lower(), limit) or Outside.NON_GROUP_MEMBER


def new_subgroups(
    group_size: int, *, timeout: timedelta | None = None, backend: str | None = None
) -> tuple[ProcessGroup, list[ProcessGroup | Outside]]:
    """Divides the job into runs of `group_size` ranks. Returns this rank's group, and them all."""
    size = get_world_size()
    if group_size < 1 or size % group_size:
        raise ValueError(f"new_subgroups: {size} ranks do not divide into groups of {group_size}")
    runs = (range(first, first + group_size) for first in range(0, size, group_size))
    groups = [new_group(ranks, timeout, backend) for ranks in runs]
    return resolved(groups[get_rank() // group_size]), groups


def destroy_process_group(group: Group = None) -> None:
    """Waits for the other ranks to do the same. It happens by itself when the program ends."""
    if isinstance(group, Outside):
        return
    for duty in before_leaving:
        duty()
    with _ended_by_ctrl_c():
        if group is None or group is _C.default_group():
            _C.destroy_process_group()
        else:
            group._close()


def abort_for(error: BaseException) -> None:
    """Ends the job, if there is one, and tells the other ranks why."""
    if found := _C.default_group():
        found._abort(f"raised {type(error).__name__}: {error}"[:2000])


def _leave(owner: int) -> None:
    if os.getpid() != owner:
        return
    if not hasattr(sys, "ps1") and (error := getattr(sys, "last_value", None)):
        abort_for(error)
    try:
        destroy_process_group()
    except RuntimeError as failure:
        # Nothing that is raised here would change the exit status.
        print(f"mezzo: error: {failure}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(1)


def resolved(group: Group) -> ProcessGroup:
    if isinstance(group, Outside):
        raise ValueError(f"rank {get_rank()} is not in this group")
    if (found := group or _C.default_group()) is None:
        raise ValueError("there is no process group; call init_process_group first")
    return found


def get_rank(group: Group = None) -> int:
    """This process's rank within the group, or -1 if it is not in it."""
    return -1 if isinstance(group, Outside) else resolved(group).rank()


def get_world_size(group: Group = None) -> int:
    """The group's number of ranks, or -1 if this process is not in it."""
    return -1 if isinstance(group, Outside) else resolved(group).size()


def get_process_group_ranks(group: Group = None) -> list[int]:
    """The group's ranks, as the job numbers them."""
    return resolved(group)._ranks()


def get_global_rank(group: Group, group_rank: int) -> int:
    ranks = get_process_group_ranks(group)
    if not 0 <= group_rank < len(ranks):
        raise ValueError(f"there is no rank {group_rank} among {len(ranks)}")
    return ranks[group_rank]


def get_group_rank(group: Group, global_rank: int) -> int:
    ranks = get_process_group_ranks(group)
    if global_rank not in ranks:
        among = ranks if len(ranks) < get_world_size() else len(ranks)
        raise ValueError(f"there is no rank {global_rank} among {among}")
    return ranks.index(global_rank)


def rank_within(group: Group, global_rank: int | None, group_rank: int | None) -> int:
    """For functions that take a rank in either numbering, as `src` or `group_src`."""
    if global_rank is not None and group_rank is None:
        return get_group_rank(group, global_rank)
    if global_rank is not None or group_rank is None:
        raise ValueError("name the other rank once: as the job numbers it, or as the group does")
    get_global_rank(group, group_rank)  # Raises if there is no such rank.
    return group_rank


def get_backend(group: Group = None) -> str:
    return "gloo" if resolved(group).device.type == "cpu" else "nccl"


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's rank among those on its machine, under any launcher."""
    if launched := _C.placement_from_environment():
        return launched[2]
    if fallback_rank is None:
        raise RuntimeError("get_node_local_rank: no launcher started this process")
    return fallback_rank
