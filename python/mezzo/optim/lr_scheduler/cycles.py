"""Schedules that follow a cosine, or rise and fall."""

import math
from collections.abc import Sequence
from typing import Any

from mezzo.optim.lr_scheduler.base import LRScheduler, per_group, require
from mezzo.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "CosineAnnealingWarmRestarts", "OneCycleLR"]


def _along_cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate to `eta_min` along half a cosine, in `T_max` steps."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        require(self.T_max > 0 or step == 0, f"T_max must be positive, but is {self.T_max}")
        return _along_cosine(1, 0, step / self.T_max) if step else 1.0

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0 or self._is_initial:
            return self._rates()
        # From the current rates, so that other schedulers and manual changes carry over.
        before, now, floor = (
            self._height(self.last_epoch - 1),
            self._height(self.last_epoch),
            self.eta_min,
        )
        if before == 0:
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        height = self._height(self.last_epoch)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines that restart; the first takes `T_0` steps, and each next `T_mult` times more."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            require(
                value >= 1 and value == int(value),
                f"{name} must be a positive integer, not {value}",
            )
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_along_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or to `epoch`, which may be fractional."""
        if epoch is None:
            self.last_epoch += 1
            self.T_cur = self.T_cur + 1 if self.last_epoch > 0 else 0
        else:
            require(epoch >= 0, f"epoch must not be negative, but is {epoch}")
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        self._set_rates(self.get_lr())


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and anneals it, while momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        require(total > 0, "total_steps, or both epochs and steps_per_epoch, must be positive")
        require(0 <= pct_start <= 1, f"pct_start must be from 0 to 1, but is {pct_start}")
        require(anneal_strategy in ("cos", "linear"), "anneal_strategy must be 'cos' or 'linear'")
        self.total_steps, self.cycle_momentum = total, cycle_momentum
        self._anneal_func_type = anneal_strategy
        self.use_beta1 = "betas" in optimizer.defaults
        require(
            not cycle_momentum or self.use_beta1 or "momentum" in optimizer.defaults,
            "cycle_momentum needs an optimizer that has momentum or betas",
        )

        peak = pct_start * total - 1
        rise = (peak, "initial_lr", "max_lr", "max_momentum", "base_momentum")
        phases = [rise, (total - 1, "max_lr", "min_lr", "base_momentum", "max_momentum")]
        if three_phase:
            fall = (2 * peak, "max_lr", "initial_lr", "base_momentum", "max_momentum")
            phases = [
                rise,
                fall,
                (total - 1, "initial_lr", "min_lr", "max_momentum", "max_momentum"),
            ]
        keys = ("end_step", "start_lr", "end_lr", "start_momentum", "end_momentum")
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(keys, phase, strict=True)) for phase in phases
        ]

        if last_epoch == -1:
            limits: dict[str, Any] = {"max_lr": max_lr}
            if cycle_momentum:
                limits |= {"base_momentum": base_momentum, "max_momentum": max_momentum}
            for name, given in limits.items():
                for group, value in zip(
                    optimizer.param_groups, per_group(optimizer, name, given), strict=True
                ):
                    group[name] = value
            for group in optimizer.param_groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _values(self, quantity: str) -> list[float]:
        begin = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            begin = phase["end_step"]
        length = phase["end_step"] - begin
        done = (self.last_epoch - begin) / length if length else 1.0
        if self._anneal_func_type == "cos":
            done = _along_cosine(0, 1, done)
        start, end = phase[f"start_{quantity}"], phase[f"end_{quantity}"]
        return [
            (1 - done) * group[start] + done * group[end] for group in self.optimizer.param_groups
        ]

    def get_lr(self) -> list[float]:
        require(
            self.last_epoch <= self.total_steps,
            f"OneCycleLR took {self.last_epoch} steps, but total_steps is {self.total_steps}",
        )
        if self.cycle_momentum:
            for group, value in zip(
                self.optimizer.param_groups, self._values("momentum"), strict=True
            ):
                if self.use_beta1:
                    group["betas"] = (value, group["betas"][1])
                else:
                    group["momentum"] = value
        # A linear schedule would pass zero in the step after its last.
        return [max(rate, 0.0) for rate in self._values("lr")]
