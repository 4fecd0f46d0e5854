"""What all schedulers share. Attributes have PyTorch's names, since they make up the state dict."""

import copy
from collections.abc import Iterable
from typing import Any

from mezzo import _followers
from mezzo._C import Tensor
from mezzo.optim.optimizer import Optimizer


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """Reads an argument that is one value for all groups, or a list of one for each."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(len(values) == count, f"{name} has {len(values)} values for {count} parameter groups")
    return values


def set_rate(group: dict[str, Any], rate: Any) -> None:
    """A rate that is a tensor stays that tensor, which others may hold."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


class LRScheduler:
    """The base of all schedulers. A subclass defines `get_lr`."""

    # True during the step that a constructor takes.
    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"group {index} has no initial_lr; to resume, load the optimizer first"
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a scheduler needs an Optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        _followers.enrol("scheduler", self)
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False

    def _restart(self) -> None:
        """Takes the first step again, as the first part of a sequence."""
        self.last_epoch = -1
        self._initial_step()

    def _take_over(self) -> None:
        """Starts as a later part of a sequence."""
        self._update_lr(0)

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        # Groups that were added after the scheduler was made may keep their rate.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Works out the rates of `last_epoch`, for `step` to set."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def _get_closed_form_lr(self) -> list[float]:
        """Like `get_lr`, but without relying on the rates of the step before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rates that were set last, one for each group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one step, or to `epoch`."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(copy.deepcopy(state_dict))
