"""Schedules that scale the rate. Most scale the current one, so that several can act together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from mezzo._C import curves
from mezzo.optim.lr_scheduler.base import LRScheduler, per_group, require
from mezzo.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "PolynomialLR",
    "StepLR",
]

Function = Callable[[int], float]


class _FromFunctions(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Function | Sequence[Function], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas: list[Function] = per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Holds the attributes of callable objects, but nothing of functions."""
        attributes = [
            None if isinstance(f, FunctionType) else dict(getattr(f, "__dict__", {}))
            for f in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": attributes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        own = dict(state_dict)
        for function, attributes in zip(self.lr_lambdas, own.pop("lr_lambdas"), strict=True):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict(own)


class LambdaLR(_FromFunctions):
    """The initial rate times a function of the step."""

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * function(self.last_epoch) for base, function in pairs]


class MultiplicativeLR(_FromFunctions):
    """Multiplies the rate by a function of the step, at each step."""

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        pairs = zip(self._rates(), self.lr_lambdas, strict=False)
        return [rate * function(self.last_epoch) for rate, function in pairs]


class _Scaling(LRScheduler):
    # As in PyTorch, only a schedule of jumps changes the rate in the step that resumes it.
    _jumps = False

    def _factor(self, step: int) -> float:
        """The share of the initial rate at `step`."""
        raise NotImplementedError

    def _change(self, step: int) -> float:
        """What the step to `step` multiplies the rate by."""
        before = self._factor(step - 1) if step > 0 else 1.0
        return self._factor(step) / before if before else 1.0

    def get_lr(self) -> list[float]:
        resuming = self._is_initial and self.last_epoch > 0 and not self._jumps
        return [rate * (1 if resuming else self._change(self.last_epoch)) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class _Decaying(_Scaling):
    gamma: float

    def _decays(self, step: int) -> int:
        """How often `gamma` has been applied by `step`."""
        raise NotImplementedError

    def _factor(self, step: int) -> float:
        return math.pow(self.gamma, self._decays(step))

    def _change(self, step: int) -> float:
        return self.gamma ** (self._decays(step) - (self._decays(step - 1) if step > 0 else 0))


class StepLR(_Decaying):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    _jumps = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        require(step_size > 0, f"step_size must be positive, but is {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        return step // self.step_size


class MultiStepLR(_Decaying):
    """Multiplies the rate by `gamma` at each milestone."""

    _jumps = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        # A milestone between two steps is never met.
        self.milestones = Counter(int(step) for step in milestones if step == int(step))
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        return sum(count for milestone, count in self.milestones.items() if 0 <= milestone <= step)


class ExponentialLR(_Decaying):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _decays(self, step: int) -> int:
        return step


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    _jumps = True

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 <= factor <= 1, f"factor must be from 0 to 1, but is {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1.0

    def get_lr(self) -> list[float]:
        leaves_zero = self.factor == 0 and self.last_epoch == self.total_iters
        return self._get_closed_form_lr() if leaves_zero else super().get_lr()


class LinearLR(_Scaling):
    """Scales the rate by a factor that moves linearly over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 < start_factor <= 1, f"start_factor must be in (0, 1], but is {start_factor}")
        require(0 <= end_factor <= 1, f"end_factor must be from 0 to 1, but is {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return curves.linear(self.start_factor, self.end_factor, step, self.total_iters)


class PolynomialLR(_Scaling):
    """Takes the rate to zero over `total_iters` steps, along a power of the share that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        require(total_iters > 0, f"total_iters must be positive, but is {total_iters}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return curves.polynomial(step, self.total_iters, self.power)
