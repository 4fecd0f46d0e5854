"""An optimizer whose state is divided among the ranks."""

from typing import Any

from mezzo._C import ProcessGroup
from mezzo._structure import map_tensors
from mezzo.distributed._collectives import broadcast_object
from mezzo.distributed._group import resolved
from mezzo.optim.optimizer import FusedOptimizer, Params, parameters_of


class ZeroRedundancyOptimizer(FusedOptimizer):
    """Each rank keeps the state of some parameters, updates those, and sends them to the others.

    Its checkpoints are those of `optimizer_class`, so they load at any world size, or unsharded.
    """

    def __init__(
        self,
        params: Params,
        optimizer_class: type[FusedOptimizer],
        process_group: ProcessGroup | None = None,
        **defaults: Any,
    ) -> None:
        if getattr(optimizer_class, "step", None) is not FusedOptimizer.step:
            raise TypeError(
                f"only the optimizers of mezzo.optim can be sharded, not {optimizer_class}"
            )
        make: Any = optimizer_class
        plain: FusedOptimizer = make(params, **defaults)
        self._algorithm, self._state_names = plain._algorithm, plain._state_names
        super().__init__(plain.param_groups, plain.defaults)
        self._group = resolved(process_group)
        self._kernel.shard(self._group)
        self._consolidated: tuple[list[int], dict[int, Any]] | None = None

    def _versions(self) -> list[int]:
        return [parameter._version for parameter in parameters_of(self)]

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Brings all state to the CPU of rank `to`, for `state_dict`. Every rank must call it."""
        own = map_tensors(lambda x: x.to("cpu", copy=True), super().state_dict()["state"])
        states: dict[int, Any] = {}
        for rank in range(self._group.size()):
            shard = broadcast_object(own, rank, self._group)
            if self._group.rank() == to:
                states |= shard
        is_target = self._group.rank() == to
        self._consolidated = (self._versions(), dict(sorted(states.items()))) if is_target else None

    def state_dict(self) -> dict[str, Any]:
        if self._consolidated is None or self._consolidated[0] != self._versions():
            raise RuntimeError(
                "state_dict: the state is sharded; after the last step, call "
                f"consolidate_state_dict(to={self._group.rank()}) on every rank"
            )
        return super().state_dict() | {"state": self._consolidated[1]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._kernel.follow()
        for parameter in parameters_of(self):
            if not self._kernel.owns(parameter):
                self.state.pop(parameter, None)
        self._consolidated = None
