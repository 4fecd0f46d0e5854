"""Training on ranks that have unequal numbers of batches."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from mezzo.nn.parallel import DistributedDataParallel


def Join(joinables: Sequence[Any], enable: bool = True) -> AbstractContextManager[None]:
    """PyTorch's other spelling of `DistributedDataParallel.join`, for a list of one model."""
    if len(joinables) != 1 or not isinstance(joinables[0], DistributedDataParallel):
        raise ValueError(
            "Join takes one DistributedDataParallel; its optimizers follow by themselves"
        )
    return joinables[0].join(enable=enable)
