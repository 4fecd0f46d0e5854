"""`torch.distributed.nn`: collectives that gradients go through, as contrastive losses need."""

from typing import Any

from mezzo import Tensor, autograd, distributed
from mezzo.compat.surface import member_of
from mezzo.distributed import ReduceOp

_exported = member_of("torch.distributed.nn", "torch.distributed.nn.functional")


class _AllReduce(autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, op: ReduceOp, group: Any) -> Tensor:
        ctx.op, ctx.group = op, group
        distributed.all_reduce(total := x.contiguous().clone(), op, group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce: Mezzo has no gradient for {ctx.op}")
        return all_reduce(grad, ctx.op, ctx.group), None, None


class _AllGather(autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        gathered = x.new_empty(distributed.get_world_size(group), *x.shape)
        distributed.all_gather_into_tensor(gathered, x.contiguous(), group)
        return gathered

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        own = grad.new_empty(grad.shape[1:])
        distributed.reduce_scatter_tensor(own, grad.contiguous(), group=ctx.group)
        return own, None


@_exported
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Any:
    return _AllReduce.apply(tensor, op, group)


@_exported
def all_gather(tensor: Tensor, group: Any = None) -> Any:
    return tuple(_AllGather.apply(tensor, group).unbind())
