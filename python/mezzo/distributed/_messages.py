"""Messages between two ranks. Those from one rank to another arrive in the order of their sending.

`isend` and `irecv` only note a message. All that are noted travel together, at the next `wait`,
`send` or `recv`, so ranks that both send and receive never hold each other up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mezzo._C import ProcessGroup, Tensor, note_collective
from mezzo.distributed._collectives import Work, for_members
from mezzo.distributed._group import Group, before_leaving, get_global_rank, rank_within, resolved

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "send"]

_Parcels = list[tuple[Tensor, int, int]]
# For each group, what is to be sent and what received.
_noted: dict[ProcessGroup, tuple[_Parcels, _Parcels]] = {}


def _exchange_noted() -> None:
    while _noted:
        group = next(iter(_noted))
        group._exchange(*_noted.pop(group), "")
        note_collective()


before_leaving.append(_exchange_noted)


class _Message(Work):
    def wait(self) -> bool:
        _exchange_noted()
        return True


@for_members
def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work:
    """Notes a message to rank `dst`. The tensor must not change before the `wait`."""
    parcel = tensor, rank_within(group, dst, group_dst), tag
    _noted.setdefault(resolved(group), ([], []))[0].append(parcel)
    return _Message()


@for_members
def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work:
    """Notes a message from rank `src`, which has filled the tensor after the `wait`."""
    if src is None and group_src is None:
        raise NotImplementedError("recv: name the sender; Mezzo cannot receive from just any rank")
    parcel = tensor, rank_within(group, src, group_src), tag
    _noted.setdefault(resolved(group), ([], []))[1].append(parcel)
    return _Message()


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Sends the tensor to rank `dst`, whose own must have its dtype and number of elements."""
    if work := isend(tensor, dst, group, tag, group_dst):
        work.wait()


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Fills the tensor from rank `src`, and returns that rank; or -1 outside the group."""
    if (work := irecv(tensor, src, group, tag, group_src)) is None:
        return -1
    work.wait()
    return get_global_rank(group, rank_within(group, src, group_src))


@dataclass
class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Work | None]
    tensor: Tensor
    peer: int | None = None
    group: Group = None
    tag: int = 0
    group_peer: int | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Starts all these messages together."""
    works = [x.op(x.tensor, x.peer, x.group, x.tag, x.group_peer) for x in p2p_op_list]
    _exchange_noted()
    return [work for work in works if work]
