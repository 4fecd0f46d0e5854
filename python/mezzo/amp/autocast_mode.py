"""Regions in which ops cast by their rules."""

import functools
from collections.abc import Callable
from typing import Any

from mezzo import _C
from mezzo._C import Policy, Rule, Tensor
from mezzo._structure import map_tensors

__all__ = ["autocast", "custom_bwd", "custom_fwd", "get_autocast_dtype", "is_autocast_enabled"]

Function = Callable[..., Any]


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _C.get_autocast(device_type) is not None


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The open region's 16-bit type, or else the default: float16 on a GPU, bfloat16 on the CPU."""
    default = _C.float16 if _C.device(device_type).type == "cuda" else _C.bfloat16
    return _C.get_autocast(device_type) or default


class autocast:
    """Runs GEMMs and recurrences in 16 bits, and sums and losses in float32.

    With `mezzo.float8`, large linear layers multiply in 8 bits, and all else is as in bfloat16.
    `dtype` may be a `Policy`, which also changes the rules of single ops. Regions nest, and belong
    to their thread. `cache_enabled` changes nothing: 16-bit weights are always kept up to date.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _C.dtype | Policy | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device_type = device_type
        chosen = dtype if enabled else _C.float32
        self._policy = Policy(chosen) if isinstance(chosen, _C.dtype) else chosen
        self._outer: list[_C.AutocastState] = []

    def __enter__(self) -> "autocast":
        outer = _C.AutocastState()
        device = self._device_type
        policy = self._policy or Policy(_C.get_policy_dtype(device) or get_autocast_dtype(device))
        _C.set_autocast(device, policy)
        self._outer.append(outer)
        return self

    def __exit__(self, *error: object) -> None:
        self._outer.pop().restore()

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            with autocast(self._device_type, self._policy):
                return function(*args, **kwargs)

        return wrapped


def custom_fwd(
    fwd: Function | None = None,
    *,
    device_type: str = "cuda",
    cast_inputs: _C.dtype | Rule | None = None,
) -> Any:
    """Declares the rule of a custom Function, on its `forward`.

    Under autocast, floating-point inputs are converted to `cast_inputs`, a dtype or a `Rule`, and
    the function then runs with autocast off. Without it, the function runs inside the region.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def convert(x: Tensor) -> Tensor:
        if not x.is_floating_point() or x.dtype is _C.float64 or x.device.type != device_type:
            return x
        if isinstance(cast_inputs, Rule):
            return x.to(_C.apply_rule(cast_inputs, x.dtype, x.device))
        return x.to(dtype=cast_inputs)

    @functools.wraps(fwd)
    def wrapped(ctx: Any, *args: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        inputs = map_tensors(convert, args) if casts else args
        with autocast(device_type, enabled=is_autocast_enabled(device_type) and not casts):
            ctx._autocast_state = _C.AutocastState()
            return fwd(ctx, *inputs)

    return wrapped


def custom_bwd(bwd: Function | None = None, *, device_type: str = "cuda") -> Any:
    """Runs a custom Function's `backward` as `custom_fwd` ran its `forward`, on any device."""
    if bwd is None:
        return custom_bwd

    @functools.wraps(bwd)
    def wrapped(ctx: Any, *grads: Any) -> Any:
        outer = _C.AutocastState()
        ctx._autocast_state.restore()
        try:
            return bwd(ctx, *grads)
        finally:
            outer.restore()

    return wrapped
