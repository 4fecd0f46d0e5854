"""Schedules that follow a cosine, or rise and fall."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mezzo._C import curves
from mezzo.optim.lr_scheduler.base import LRScheduler, per_group, require, set_rate
from mezzo.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "OneCycleLR"]


class CosineAnnealingLR(LRScheduler):
    """Takes the rate to `eta_min` along half a cosine, in `T_max` steps."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        require(self.T_max > 0 or step == 0, f"T_max must be positive, but is {self.T_max}")
        return curves.cosine(1, 0, step / self.T_max) if step else 1.0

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
        return [curves.cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or to `epoch`, which may be fractional."""
        if epoch is None:
            self.last_epoch += 1
            self.T_cur = self.T_cur + 1 if self.last_epoch > 0 else 0
        else:
            require(epoch >= 0, f"epoch must not be negative, but is {epoch}")
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        self.T_cur, self.T_i = curves.within_period(self.T_cur, int(self.T_i), int(self.T_mult))
        self._set_rates(self.get_lr())


def _check_momentum(optimizer: Optimizer, cycle_momentum: bool) -> None:
    require(
        not cycle_momentum or "betas" in optimizer.defaults or "momentum" in optimizer.defaults,
        "cycle_momentum needs an optimizer that has momentum or betas",
    )


def _set_momenta(optimizer: Optimizer, values: Sequence[float]) -> None:
    for group, value in zip(optimizer.param_groups, values, strict=True):
        if "betas" in optimizer.defaults:
            group["betas"] = (value, *group["betas"][1:])
        else:
            group["momentum"] = value


class CyclicLR(LRScheduler):
    """Triangles between `base_lr` and `max_lr`, while momentum does the opposite (Smith, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        modes = "triangular", "triangular2", "exp_range"
        require(scale_fn is not None or mode in modes, f"mode must be one of {modes}, not {mode!r}")
        _check_momentum(optimizer, cycle_momentum)
        bases = per_group(optimizer, "base_lr", base_lr)
        self.max_lrs = per_group(optimizer, "max_lr", max_lr)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn_custom = scale_fn
        own_mode = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode = scale_mode if scale_fn else own_mode
        self.base_momentums = per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = per_group(optimizer, "max_momentum", max_momentum)
        for group, base in zip(optimizer.param_groups, bases, strict=True):
            if last_epoch == -1:
                set_rate(group, base)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        """The share of its full height that a triangle reaches."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return curves.triangle_scale(self.mode, self.gamma, x)

    def get_lr(self) -> list[float]:
        height, cycle = curves.triangle(self.last_epoch, self.total_size, self.step_ratio)
        height *= self.scale_fn(cycle if self.scale_mode == "cycle" else self.last_epoch)

        def between(starts: list[float], ends: list[float]) -> list[float]:
            return [a + (b - a) * height for a, b in zip(starts, ends, strict=True)]

        if self.cycle_momentum:
            _set_momenta(self.optimizer, between(self.max_momentums, self.base_momentums))
        return between(self.base_lrs, self.max_lrs)

    def state_dict(self) -> dict[str, Any]:
        """Holds the attributes of a `scale_fn` that is an object, but nothing of a function."""
        attributes = dict(getattr(self._scale_fn_custom, "__dict__", {}))
        return super().state_dict() | {"_scale_fn_custom": attributes or None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        own = dict(state_dict)
        if attributes := own.pop("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict(own)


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
        _check_momentum(optimizer, cycle_momentum)

        rise = ("initial_lr", "max_lr", "max_momentum", "base_momentum")
        phases = [rise, ("max_lr", "min_lr", "base_momentum", "max_momentum")]
        if three_phase:
            fall = ("max_lr", "initial_lr", "base_momentum", "max_momentum")
            phases = [rise, fall, ("initial_lr", "min_lr", "max_momentum", "max_momentum")]
        ends = curves.one_cycle_ends(int(total), pct_start, three_phase)
        keys = ("end_step", "start_lr", "end_lr", "start_momentum", "end_momentum")
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(keys, (end, *phase), strict=True))
            for end, phase in zip(ends, phases, strict=True)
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
        ends = [phase["end_step"] for phase in self._schedule_phases]
        index, done = curves.within_phase(self.last_epoch, ends, self._anneal_func_type == "cos")
        phase = self._schedule_phases[index]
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
            _set_momenta(self.optimizer, self._values("momentum"))
        # A linear schedule would pass zero in the step after its last.
        return [max(rate, 0.0) for rate in self._values("lr")]
