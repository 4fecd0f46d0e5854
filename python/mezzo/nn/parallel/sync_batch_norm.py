"""Batch norm across ranks or replicas."""

import typing

from mezzo import _C
from mezzo._C.nn import BatchNorm1d, BatchNorm2d, BatchNorm3d, Module, _SyncBatchNorm


def _check_group(process_group: _C.ProcessGroup | None) -> None:
    if process_group is not None and process_group is not _C.default_group():
        raise ValueError("SyncBatchNorm: process_group must be the default group")


class SyncBatchNorm(_SyncBatchNorm):
    """A batch norm that trains on the statistics of the whole batch, of which a part may be empty.

    That is across the replicas or ranks of the wrapper that calls it, or else the default group.
    """

    def __init__(
        self, *args: typing.Any, process_group: _C.ProcessGroup | None = None, **kwargs: typing.Any
    ) -> None:
        _check_group(process_group)
        super().__init__(*args, **kwargs)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: Module, process_group: _C.ProcessGroup | None = None
    ) -> typing.Any:
        """Replaces each batch norm, keeping its tensors. Those of C++ models change in place."""
        _check_group(process_group)
        if isinstance(module, BatchNorm1d | BatchNorm2d | BatchNorm3d):
            converted = cls(**module._options())
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                setattr(converted, name, tensor)
            return converted.train(module.training)
        for name, child in module.named_children():
            if module._is_called_by_cpp(name):
                _C.convert_sync_batchnorm(child)
            else:
                module.add_module(name, cls.convert_sync_batchnorm(child))
        return module
