"""Checkpoints hold whole tensors, also where `fully_shard` has left each rank only some rows."""

from typing import Any

from mezzo import _C
from mezzo._C import Tensor

# These have one element whatever their parameter's shape, which may be that too.
_COUNTS = ("step", "mu_product")


def whole_state(parameter: Tensor, state: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's state for a parameter, as it is saved. For a shard, all ranks must call it."""
    if _C.whole_shape(parameter) is None:
        return state
    return {
        name: _C.whole_of(x, parameter)
        if isinstance(x, Tensor) and x.shape == parameter.shape
        else x
        for name, x in state.items()
    }


def own_state(parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
    """What this rank keeps of such a state."""
    if (shape := _C.whole_shape(parameter)) is None:
        return saved
    return {
        name: _C.own_rows(x, parameter)
        if isinstance(x, Tensor) and list(x.shape) == shape and name not in _COUNTS
        else x
        for name, x in saved.items()
    }
