"""PyTorch's face of the C++ loss scaler."""

import weakref
from typing import Any

from mezzo import _C, _followers
from mezzo._structure import map_tensors
from mezzo.optim.optimizer import Optimizer, parameters_of, step_unless

_adapters: weakref.WeakKeyDictionary[Optimizer, _C.PythonSteppable] = weakref.WeakKeyDictionary()


def steppable(optimizer: Optimizer) -> _C.PythonSteppable:
    """What stands for the optimizer in C++, which tells optimizers apart by it."""
    if optimizer not in _adapters:
        weak = weakref.proxy(optimizer)
        _adapters[optimizer] = _C.PythonSteppable(lambda: parameters_of(weak))
    return _adapters[optimizer]


def state_of(scaler: _C.GradScaler) -> dict[str, Any]:
    _, growth, backoff, interval, enabled, _, _ = scaler.options()
    scale, clean, skips, at_floor = scaler.state()
    state = {
        "scale": scale,
        "growth_factor": growth,
        "backoff_factor": backoff,
        "growth_interval": interval,
        "_growth_tracker": clean,
        "skipped_steps": skips,
        "skips_at_floor": at_floor,
    }
    return state if enabled else {}


def load_state(scaler: _C.GradScaler, state: dict[str, Any]) -> None:
    initial, _, _, _, enabled, least, most = scaler.options()
    if not enabled:
        return
    if not state:
        raise RuntimeError("GradScaler: the state is empty; a disabled scaler saved it")
    growth, backoff = state["growth_factor"], state["backoff_factor"]
    scaler.set_options((initial, growth, backoff, state["growth_interval"], enabled, least, most))
    skips = state.get("skipped_steps", 0), state.get("skips_at_floor", 0)
    scaler.set_state(state["scale"], state["_growth_tracker"], *skips)


class GradScaler:
    """Loss scaling for float16, on the device: only the getters wait for it.

    The scale follows the first loss to its device, and stays from `min_scale` to `max_scale`; make
    both `init_scale` for a static one. A run that keeps overflowing at `min_scale` raises an error.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        min_scale: float = 1.0,
        max_scale: float = 2.0**126,
    ) -> None:
        _C.device(device)  # Refuses a scale in this place, where it would be lost.
        self._enabled = enabled
        self._scaler = _C.GradScaler(
            (
                init_scale,
                growth_factor,
                backoff_factor,
                growth_interval,
                enabled,
                min_scale,
                max_scale,
            )
        )
        _followers.enrol("scaler", self)

    def is_enabled(self) -> bool:
        return self._enabled

    def scale(self, outputs: Any) -> Any:
        """Multiplies a loss, or each of several, by the scale."""
        return map_tensors(self._scaler.scale, outputs)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale and checks them. Call it before clipping."""
        self._scaler.unscale_(steppable(optimizer))

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Steps, unless a gradient is not finite. Further arguments are the step's."""
        if self._enabled and "closure" in kwargs:
            raise RuntimeError("GradScaler: a closure would make gradients that are not unscaled")
        overflow = self._scaler.overflow_for(steppable(optimizer))
        return step_unless(optimizer, optimizer.step, overflow, *args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        self._scaler.update()
        if new_scale is not None and self._enabled:
            self._scaler.set_state(float(new_scale), *self._scaler.state()[1:])

    def get_scale(self) -> float:
        return self._scaler.state()[0] if self._enabled else 1.0

    def skipped_steps(self) -> int:
        """How many iterations have been skipped for overflow."""
        return self._scaler.state()[2]

    def state_dict(self) -> dict[str, Any]:
        return state_of(self._scaler)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        load_state(self._scaler, state_dict)
