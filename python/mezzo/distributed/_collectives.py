"""Collectives. They are off the tape, and those on tensors can be captured.

NCCL's are queued like any other work of the GPU, and Gloo's are complete when they return. So a
result can be used at once, whatever `async_op` says.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from mezzo._C import ProcessGroup, ReduceOp, Tensor, note_collective, uint8
from mezzo._C.functions import empty, stack
from mezzo._creation import tensor as new_tensor
from mezzo.distributed._group import resolved

__all__ = [
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
]

Group = ProcessGroup | None


class Work:
    """What `async_op=True` returns. Later work is ordered after the collective already."""

    def wait(self) -> bool:
        return True


def _work(async_op: bool) -> Work | None:
    note_collective()
    return Work() if async_op else None


def _check_count(op: str, items: Sequence[Any], group: Group) -> None:
    if len(items) != (size := resolved(group).size()):
        raise ValueError(f"{op}: the list has {len(items)} entries, but there are {size} ranks")


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combines the tensors of all ranks, in place."""
    resolved(group)._all_reduce(tensor, op, "")
    return _work(async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_reduce`, but only rank `dst`'s tensor changes."""
    ranks = resolved(group)
    if not 0 <= dst < ranks.size():
        raise ValueError(f"reduce: there is no rank {dst} among {ranks.size()}")
    ranks._all_reduce(
        tensor if ranks.rank() == dst else tensor.detach().clone(), op, f"for rank {dst}"
    )
    return _work(async_op)


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Overwrites the tensor with rank `src`'s."""
    resolved(group)._broadcast(tensor, src, "")
    return _work(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills the output with the inputs of all ranks, one after another."""
    resolved(group)._all_gather(output_tensor, input_tensor, "")
    return _work(async_op)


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
    ranks = resolved(group)
    is_source = ranks.rank() == src
    data = np.frombuffer(pickle.dumps(value) if is_source else b"", np.uint8)
    length = new_tensor(len(data))
    ranks._broadcast(length, src, "an object")
    payload = new_tensor(data) if is_source else empty(int(length), dtype=uint8)
    ranks._broadcast(payload, src, "an object")
    return value if is_source else pickle.loads(payload.numpy().data)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Group = None) -> None:
    """Overwrites the entries with rank `src`'s. They are pickled, so ranks must be trusted."""
    object_list[:] = broadcast_object(list(object_list), src, group)


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fills each entry with that rank's object. They are pickled, so ranks must be trusted."""
    _check_count("all_gather_object", object_list, group)
    object_list[:] = [broadcast_object(obj, rank, group) for rank in range(len(object_list))]
