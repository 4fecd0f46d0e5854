"""The schedule that follows a metric."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from mezzo._C import curves
from mezzo.optim.lr_scheduler.base import LRScheduler, per_group, require, set_rate
from mezzo.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        require(factor < 1, f"factor must be below 1, but is {factor}")
        require(mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        require(threshold_mode in ("rel", "abs"), "threshold_mode must be 'rel' or 'abs'")
        self._attach(optimizer)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs: list[float] = per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _reduce(self) -> None:
        given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
        self.min_lrs = per_group(self.optimizer, "min_lr", given)
        for group, floor in zip(self.optimizer.param_groups, self.min_lrs, strict=True):
            set_rate(group, curves.reduced(float(group["lr"]), self.factor, floor, self.eps))

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        metric = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        maximizes, is_relative = self.mode == "max", self.threshold_mode == "rel"
        reduces, self.best, self.num_bad_epochs, self.cooldown_counter = curves.has_plateaued(
            (maximizes, is_relative, self.threshold, self.patience, self.cooldown),
            (self.best, self.num_bad_epochs, self.cooldown_counter),
            metric,
        )
        if reduces:
            self._reduce()
        self._last_lr = self._rates()
