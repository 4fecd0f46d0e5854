"""Collectives. They are off the tape, and those on tensors can be captured.

NCCL's are queued like any other work of the GPU, and Gloo's are complete when they return. So a
result can be used at once, whatever `async_op` says. Ranks such as `src` are numbered as in the
whole job, and those such as `group_src` within the group.
"""

import functools
import inspect
import pickle
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from mezzo._C import ReduceOp, Tensor, note_collective, uint8
from mezzo._C.functions import empty, stack
from mezzo._creation import tensor as new_tensor
from mezzo.distributed._group import Group, Outside, rank_within, resolved

__all__ = [
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "gather",
    "gather_object",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Work:
    """What `async_op=True` returns. Later work is ordered after the collective already."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return self.wait()


def for_members(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """Makes a function do nothing on the ranks that are not in its `group`."""
    position = list(inspect.signature(function).parameters).index("group")

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        group = args[position] if len(args) > position else kwargs.get("group")
        return None if isinstance(group, Outside) else function(*args, **kwargs)

    return call


def _work(async_op: bool) -> Work | None:
    note_collective()
    return Work() if async_op else None


def _check_count(op: str, items: Sequence[Any], group: Group) -> None:
    if len(items) != (size := resolved(group).size()):
        raise ValueError(f"{op}: the list has {len(items)} entries, but there are {size} ranks")


@for_members
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combines the tensors of all ranks, in place."""
    resolved(group)._all_reduce(tensor, op, "")
    return _work(async_op)


@for_members
def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """As `all_reduce`, but only rank `dst`'s tensor changes."""
    ranks, target = resolved(group), rank_within(group, dst, group_dst)
    own = tensor if ranks.rank() == target else tensor.detach().clone()
    ranks._all_reduce(own, op, f"for rank {ranks._ranks()[target]}")
    return _work(async_op)


@for_members
def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrites the tensor with rank `src`'s."""
    resolved(group)._broadcast(tensor, rank_within(group, src, group_src), "")
    return _work(async_op)


def _root(group: Group, global_rank: int | None, group_rank: int | None) -> int:
    """By default rank 0 of the job."""
    is_named = global_rank is not None or group_rank is not None
    return rank_within(group, global_rank if is_named else 0, group_rank)


def _of_root(op: str, tensors: Sequence[Tensor] | None, root: int, group: Group) -> list[Any]:
    """A parcel for each rank on the root, and none elsewhere."""
    if resolved(group).rank() != root:
        return []
    _check_count(op, tensors or (), group)
    return [(x, peer, 0) for peer, x in enumerate(tensors or ())]


@for_members
def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fills each entry of rank `dst`'s list with that rank's tensor."""
    root = _root(group, dst, group_dst)
    received = _of_root("gather", gather_list, root, group)
    resolved(group)._exchange([(tensor, root, 0)], received, "gather")
    return _work(async_op)


@for_members
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fills each rank's tensor with that entry of rank `src`'s list."""
    root = _root(group, src, group_src)
    sent = _of_root("scatter", scatter_list, root, group)
    resolved(group)._exchange(sent, [(tensor, root, 0)], "scatter")
    return _work(async_op)


@for_members
def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Sends input i to rank i, and fills output i from it. Their sizes may all differ."""
    resolved(group)._all_to_all(list(output_tensor_list), list(input_tensor_list))
    return _work(async_op)


def _pieces(x: Tensor, sizes: Sequence[int] | None, count: int) -> Sequence[Tensor]:
    if not sizes:
        if x.ndim == 0 or len(x) % count:
            raise ValueError(
                f"all_to_all_single: a tensor of shape {list(x.shape)} does not divide among "
                f"{count} ranks"
            )
        sizes = [len(x) // count] * count
    return x.detach().split(list(sizes))


@for_members
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` on the pieces of two tensors along dimension 0, by default of equal sizes."""
    count = resolved(group).size()
    outputs = _pieces(output, output_split_sizes, count)
    return all_to_all(outputs, _pieces(input, input_split_sizes, count), group, async_op)


@for_members
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills the output with the inputs of all ranks, one after another."""
    resolved(group)._all_gather(output_tensor, input_tensor, "")
    return _work(async_op)


@for_members
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills each entry of the list with that rank's tensor. All have one shape."""
    _check_count("all_gather", tensor_list, group)
    for target in tensor_list:
        if target.shape != tensor.shape:
            raise ValueError(
                f"all_gather: the list has a tensor of shape {list(target.shape)}, but the input's "
                f"is {list(tensor.shape)}"
            )
    gathered = tensor.new_empty(len(tensor_list), *tensor.shape)
    all_gather_into_tensor(gathered, tensor, group)
    for target, values in zip(tensor_list, gathered, strict=True):
        target.detach().copy_(values)
    return _work(async_op)


@for_members
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the inputs of all ranks, and gives each rank its part of the result."""
    resolved(group)._reduce_scatter(output, input, op)
    return _work(async_op)


@for_members
def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Gives each rank the combination of that entry of all ranks' lists."""
    _check_count("reduce_scatter", input_list, group)
    return reduce_scatter_tensor(
        output, stack([x.detach() for x in input_list]), op, group, async_op
    )


@for_members
def barrier(
    group: Group = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Returns when every rank, and the work that it has queued, has got here."""
    ranks = resolved(group)
    if device_ids is not None and list(device_ids) != [ranks.device.index]:
        raise ValueError(f"barrier: device_ids is {device_ids}, but this rank uses {ranks.device}")
    ranks._barrier()
    return _work(async_op)


def broadcast_object(value: Any, src: int, group: Group = None) -> Any:
    """`src` is a rank within the group."""
    ranks = resolved(group)
    is_source = ranks.rank() == src
    data = np.frombuffer(pickle.dumps(value) if is_source else b"", np.uint8)
    length = new_tensor(len(data))
    ranks._broadcast(length, src, "an object")
    payload = new_tensor(data) if is_source else empty(int(length), dtype=uint8)
    ranks._broadcast(payload, src, "an object")
    return value if is_source else pickle.loads(payload.numpy().data)


@for_members
def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Overwrites the entries with rank `src`'s. They are pickled, so ranks must be trusted."""
    object_list[:] = broadcast_object(list(object_list), _root(group, src, group_src), group)


@for_members
def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fills each entry with that rank's object. They are pickled, so ranks must be trusted."""
    _check_count("all_gather_object", object_list, group)
    object_list[:] = [broadcast_object(obj, rank, group) for rank in range(len(object_list))]


@for_members
def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """As `all_gather_object`, but only rank `dst` has a list."""
    ranks = resolved(group)
    is_target = ranks.rank() == _root(group, dst, group_dst)
    all_gather_object(
        (object_gather_list or []) if is_target else [None] * ranks.size(), obj, group
    )


@for_members
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Puts this rank's entry of rank `src`'s inputs first in the output. They are pickled."""
    inputs = broadcast_object(scatter_object_input_list or (), _root(group, src, group_src), group)
    _check_count("scatter_object_list", inputs, group)
    scatter_object_output_list[0] = inputs[resolved(group).rank()]
