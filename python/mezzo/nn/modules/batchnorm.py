"""Norms of channels over the whole batch."""

from typing import Any, ClassVar

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.functions import ones, zeros
from mezzo.nn import init
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import blank_parameter, joined, settings

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(Module):
    """A norm of channels that may keep running statistics for evaluation."""

    _version = 2
    # The numbers of dimensions that an input may have.
    _ranks: ClassVar[tuple[int, ...]] = ()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name in ("weight", "bias"):
            self.register_parameter(name, blank_parameter(num_features, device, dtype, affine))
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=_C.int64),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.affine:
            init.ones_(self.weight)
            init.zeros_(self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{self._get_name()}: expected {' or '.join(map(str, self._ranks))} dimensions, "
                f"but the input is {list(input.shape)}"
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        # The oldest checkpoints have no count.
        count = self._buffers.get("num_batches_tracked")
        if count is not None and (local_metadata.get("version") or 1) < 2:
            state_dict.setdefault(f"{prefix}num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        shown = settings(self, "eps", "momentum", "affine", "track_running_stats")
        return joined(self.num_features, shown)


class _BatchNorm(_NormBase):
    _shares_statistics = False

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return _C.nn.batch_norm_layer(
            input,
            self.weight,
            self.bias,
            self.running_mean,
            self.running_var,
            self.num_batches_tracked,
            self.eps,
            self.momentum,
            self.track_running_stats,
            self.training,
            self._shares_statistics,
        )


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of [batch, channels] or [batch, channels, length]."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel over a batch of images."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel over a batch of volumes."""

    _ranks = (5,)


def _check_group(process_group: _C.ProcessGroup | None) -> None:
    if process_group is not None and process_group is not _C.default_group():
        raise ValueError("SyncBatchNorm: process_group must be the default group")


class SyncBatchNorm(_BatchNorm):
    """A batch norm that trains on the statistics of the whole batch, of which a part may be empty.

    That is across the replicas or ranks of the wrapper that calls it, or else the default group.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: _C.ProcessGroup | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        _check_group(process_group)
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = None
        # DistributedDataParallel looks for this in the instance's dictionary.
        self._shares_statistics = True

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(
                f"SyncBatchNorm: expected at least 2 dimensions, but got {list(input.shape)}"
            )

    @classmethod
    def convert_sync_batchnorm(
        cls, module: Module, process_group: _C.ProcessGroup | None = None
    ) -> Any:
        """Replaces each batch norm, keeping its tensors."""
        _check_group(process_group)
        converted = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = SyncBatchNorm(module.num_features, *options)
            for name in (*converted._parameters, *converted._buffers):
                setattr(converted, name, getattr(module, name))
            converted.training = module.training
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child))
        return converted
