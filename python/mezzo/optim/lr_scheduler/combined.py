"""Schedules that are made of others."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from mezzo.optim.lr_scheduler.base import LRScheduler, require
from mezzo.optim.lr_scheduler.plateau import ReduceLROnPlateau
from mezzo.optim.optimizer import Optimizer

__all__ = ["ChainedScheduler", "SequentialLR"]


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        require(len(schedulers) > 0, f"{name} needs at least one scheduler")
        self._attach(optimizer or schedulers[0].optimizer)
        for part in schedulers:
            require(
                part.optimizer is self.optimizer, f"{name}'s schedulers must share its optimizer"
            )
            require(not isinstance(part, ReduceLROnPlateau), f"{name} cannot pass on a metric")
        self._schedulers = list(schedulers)

    def _reset_rates(self) -> None:
        self._set_rates(
            group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups
        )

    def _take_over(self) -> None:
        self._reset_rates()
        self._restart()

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._schedulers]
        return super().state_dict() | {"_schedulers": parts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        own = dict(state_dict)
        for part, state in zip(self._schedulers, own.pop("_schedulers"), strict=True):
            part.load_state_dict(state)
        super().load_state_dict(own)


class ChainedScheduler(_Combined):
    """Steps all its schedulers, each on the rates that the one before left."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)

    def _restart(self) -> None:
        for part in self._schedulers:
            part._restart()

    def step(self, epoch: int | None = None) -> None:
        require(epoch is None, "ChainedScheduler cannot jump to an epoch")
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Follows one scheduler after another, and changes at the milestones."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        require(
            len(milestones) == len(schedulers) - 1,
            f"{len(milestones)} milestones do not separate {len(schedulers)} schedulers",
        )
        self._milestones = list(milestones)
        self.last_epoch = last_epoch + 1
        self._restart()

    def _restart(self) -> None:
        self._reset_rates()
        self._schedulers[bisect_right(self._milestones, 0)]._restart()
        self._last_lr = self._rates()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect_right(self._milestones, self.last_epoch)
        own_step = self.last_epoch - (self._milestones[index - 1] if index else 0)
        part = self._schedulers[index]
        if epoch is not None:
            part.step(own_step)
        elif own_step == 0:
            part._take_over()
        else:
            part.step()
        self._last_lr = self._rates()
