"""Averages of a model's weights over the course of training (Izmailov et al., 2018)."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mezzo._C import Tensor, int64
from mezzo._C.functions import where, zeros
from mezzo._grad_mode import no_grad
from mezzo.nn.modules.batchnorm import _BatchNorm
from mezzo.nn.modules.module import Module
from mezzo.optim.lr_scheduler.base import LRScheduler, per_group, require
from mezzo.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """The plain mean."""
    return _mean


def _mean(average: Tensor, value: Tensor, count: Any) -> Tensor:
    mean: Tensor = average + (value - average) / (count + 1)
    return mean


class _MovingAverage:
    def __init__(self, decay: float) -> None:
        require(0 <= decay <= 1, f"decay must be from 0 to 1, but is {decay}")
        self.decay = decay

    def __call__(self, average: Tensor, value: Tensor, count: Any) -> Tensor:
        if average.is_floating_point():
            return average.lerp(value.to(average.dtype), 1 - self.decay)
        return average * self.decay + value * (1 - self.decay)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """The exponential moving average."""
    return _MovingAverage(decay)


class _ForEach:
    def __init__(self, average: Average) -> None:
        self.average = average

    def __call__(self, averages: list[Tensor], values: list[Tensor], count: Any) -> None:
        with no_grad():
            for average, value in zip(averages, values, strict=True):
                average.copy_(self.average(average, value, count))


def get_swa_multi_avg_fn() -> MultiAverage:
    return _ForEach(_mean)


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    return _ForEach(_MovingAverage(decay))


class AveragedModel(Module):
    """A copy of a model that follows the average of its parameters, by default the plain mean.

    Buffers are averaged too with `use_buffers`, and are otherwise copied.
    """

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        require(avg_fn is None or multi_avg_fn is None, "give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        first = next(self.module.parameters(), None)
        beside = device if first is None else first.device
        self.register_buffer("n_averaged", zeros((), dtype=int64, device=beside))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the average."""
        averaged = list(zip(self.module.parameters(), model.parameters(), strict=False))
        copied = list(zip(self.module.buffers(), model.buffers(), strict=True))
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        groups: dict[Any, tuple[list[Tensor], list[Tensor]]] = {}
        for own, other in averaged:
            averages, values = groups.setdefault((own.device, own.dtype), ([], []))
            averages.append(own.detach())
            values.append(other.detach().to(own.device))
        with no_grad():
            for averages, values in groups.values():
                self._average(averages, values, self.n_averaged.to(averages[0].device))
            for own, other in copied:
                own.copy_(other)
            self.n_averaged.add_(1)

    def _average(self, averages: list[Tensor], values: list[Tensor], count: Tensor) -> None:
        """The first call copies. The device decides that, unless a user's own function is used."""
        each = self.multi_avg_fn or _ForEach(self.avg_fn or _mean)
        if isinstance(each, _ForEach):
            is_first = count == 0
            for average, value in zip(averages, values, strict=True):
                average.copy_(where(is_first, value, each.average(average, value, count)))
        elif count == 0:
            for average, value in zip(averages, values, strict=True):
                average.copy_(value)
        else:
            each(averages, values, count)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets the running statistics of batch norms to their means over the loader's batches."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    try:
        with no_grad():
            model.train()
            for batch in loader:
                inputs = batch[0] if isinstance(batch, list | tuple) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` in `anneal_epochs` steps, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        require(anneal_strategy in ("cos", "linear"), "anneal_strategy must be 'cos' or 'linear'")
        require(anneal_epochs >= 0, f"anneal_epochs must not be negative, but is {anneal_epochs}")
        rates = per_group(optimizer, "swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _share_left(self, step: int) -> float:
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - done if self._anneal_strategy == "linear" else (1 + math.cos(math.pi * done)) / 2

    def get_lr(self) -> list[float]:
        before, now = self._share_left(self._step_count - 2), self._share_left(self._step_count - 1)
        change = now / before if before else 0
        pairs = zip(self._rates(), self.optimizer.param_groups, strict=True)
        return [group["swa_lr"] + (rate - group["swa_lr"]) * change for rate, group in pairs]
