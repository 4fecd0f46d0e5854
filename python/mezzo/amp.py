"""Mixed precision: `autocast` and the loss scaler."""

import functools
from collections.abc import Callable
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo.optim.optimizer import FusedOptimizer

__all__ = ["GradScaler", "autocast", "is_autocast_enabled"]


class autocast:
    """Runs products and recurrences in 16 bits, and sums and losses in float32.

    The dtype defaults to float16 on a GPU and bfloat16 on the CPU. Regions nest, and belong to
    their thread. `cache_enabled` changes nothing: 16-bit weights are always kept, and never stale.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device = _C.device(device_type)
        self._dtype = dtype if enabled else _C.float32
        self._outer: list[_C.dtype] = []

    def __enter__(self) -> "autocast":
        outer = _C.get_autocast(self._device)
        default = _C.float16 if self._device.type == "cuda" else _C.bfloat16
        _C.set_autocast(self._device, self._dtype or outer or default)
        self._outer.append(outer or _C.float32)
        return self

    def __exit__(self, *error: object) -> None:
        _C.set_autocast(self._device, self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            with autocast(self._device.type, self._dtype):
                return function(*args, **kwargs)

        return wrapped


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _C.get_autocast(device_type) is not None


class GradScaler:
    """Dynamic loss scaling for float16, on the device: only the getters wait for it.

    The scale follows the first loss to its device. It never falls below `min_scale`, and a run that
    keeps overflowing there raises an error.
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
    ) -> None:
        self._enabled = enabled
        self._scaler = _C.GradScaler(
            init_scale, growth_factor, backoff_factor, growth_interval, min_scale
        )

    def is_enabled(self) -> bool:
        return self._enabled

    def scale(self, outputs: Tensor) -> Tensor:
        return self._scaler.scale(outputs) if self._enabled else outputs

    def unscale_(self, optimizer: FusedOptimizer) -> None:
        """Divides the gradients by the scale and checks them. Call it before clipping."""
        if self._enabled:
            self._scaler.unscale_(optimizer.kernel)

    def step(self, optimizer: FusedOptimizer) -> None:
        """Steps, unless a gradient is not finite."""
        if self._enabled:
            self._scaler.step(optimizer.kernel)
        else:
            optimizer.step()

    def update(self) -> None:
        if self._enabled:
            self._scaler.update()

    def get_scale(self) -> float:
        return self._scaler.get_scale() if self._enabled else 1.0

    def skipped_steps(self) -> int:
        """How many iterations have been skipped for overflow."""
        return self._scaler.skipped_steps()
