"""apex's modules."""

from collections.abc import Iterable
from typing import Any

from mezzo import Tensor, amp, nn, optim
from mezzo.amp import opt_level
from mezzo.compat.surface import member_of, provide, provide_from

provide_from("apex.amp", amp, " ".join(opt_level.__all__))
provide("apex.optimizers", FusedAdam=optim.FusedAdam)
for _module in ("apex.normalization", "apex.normalization.fused_layer_norm"):
    provide(_module, FusedLayerNorm=nn.LayerNorm)
provide(
    "apex.parallel",
    SyncBatchNorm=nn.SyncBatchNorm,
    convert_syncbn_model=nn.SyncBatchNorm.convert_sync_batchnorm,
)


@member_of("apex.normalization", "apex.normalization.fused_layer_norm")
class FusedRMSNorm(nn.RMSNorm):
    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)


@member_of("apex.optimizers")
class FusedSGD(optim.SGD):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)


@member_of("apex.parallel")
class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """Its options only tune when the gradients travel."""

    def __init__(
        self, module: nn.Module, message_size: int = 0, delay_allreduce: bool = False
    ) -> None:
        super().__init__(module, broadcast_buffers=False)
