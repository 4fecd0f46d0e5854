"""apex's `initialize`, `scale_loss` and decorators."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._structure import map_tensors, take_apart
from mezzo.amp.grad_scaler import load_state, state_of, steppable
from mezzo.nn._hooks import set_policy
from mezzo.nn.modules.batchnorm import _BatchNorm
from mezzo.nn.modules.module import Module
from mezzo.optim.optimizer import Optimizer, step_unless

__all__ = [
    "float_function",
    "half_function",
    "initialize",
    "load_state_dict",
    "master_params",
    "promote_function",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
    "scale_loss",
    "state_dict",
]

Function = Callable[..., Any]


@dataclass
class _Setup:
    mixed: _C.MixedPrecision
    num_losses: int
    level: str


# apex's `state_dict` takes no argument, and means the latest call of `initialize`.
_latest: _Setup | None = None


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _convert(dtype: _C.dtype, values: Any) -> Any:
    return map_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, values)


def _convert_inputs(dtype: _C.dtype, _: Module, args: Any, kwargs: Any) -> Any:
    return _convert(dtype, (args, kwargs))


def _convert_outputs(dtype: _C.dtype, _: Module, args: Any, outputs: Any) -> Any:
    return _convert(dtype, outputs)


def _convert_members(model: Module, dtype: _C.dtype, spare_norms: bool) -> None:
    norms = [x for x in model.modules() if spare_norms and isinstance(x, _BatchNorm)]
    spared = {tensor for norm in norms for tensor in (*norm.parameters(), *norm.buffers())}
    model._apply(lambda x: x if x in spared else _convert(dtype, x))


def _step(optimizer: Any, step: Any, *args: Any, **kwargs: Any) -> Any:
    overflow = optimizer._mixed_precision.overflow_for(steppable(optimizer))
    return step_unless(optimizer, step, overflow, *args, **kwargs)


def initialize(
    models: Module | list[Module],
    optimizers: Optimizer | list[Optimizer] | None = None,
    enabled: bool = True,
    opt_level: str = "O1",
    *,
    dtype: _C.dtype = _C.float16,
    keep_batchnorm_fp32: bool | str | None = None,
    master_weights: bool | None = None,
    loss_scale: float | str | None = None,
    cast_model_outputs: _C.dtype = _C.float32,
    num_losses: int = 1,
    verbosity: int = 0,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    """Prepares models and optimizers in place, and returns them.

    O0 is float32. O1 casts op by op. O2 keeps every activation in 16 bits, with float32 master
    weights. O3 makes the parameters themselves 16-bit. `loss_scale` is a number or "dynamic".

    Below O3, parameters are float32 whatever `keep_batchnorm_fp32` and `master_weights` say. At O3
    the first spares batch norms, and the second all parameters.
    """
    global _latest
    if keep_batchnorm_fp32 not in (None, True, False, "True", "False"):
        raise ValueError(f"keep_batchnorm_fp32 must be True or False, not {keep_batchnorm_fp32!r}")
    if any(hasattr(optimizer, "_mixed_precision") for optimizer in _listed(optimizers)):
        raise RuntimeError("initialize: this optimizer has been initialized already")
    dynamic = enabled and loss_scale == "dynamic"
    static = float(loss_scale) if enabled and loss_scale is not None and not dynamic else None
    level = opt_level if enabled else "O0"
    mixed = _C.MixedPrecision(
        level, dtype, static, dynamic, min_loss_scale or 1, max_loss_scale, num_losses
    )
    _latest = _Setup(mixed, num_losses, level)
    if verbosity:
        print(f"mezzo.amp: {level} in {mixed.policy().dtype}")

    for model in _listed(models) if level != "O0" else []:
        if (parameter_dtype := mixed.parameter_dtype()) and not master_weights:
            _convert_members(model, parameter_dtype, keep_batchnorm_fp32 in (True, "True"))
        if input_dtype := mixed.input_dtype():
            hook = functools.partial(_convert_inputs, input_dtype)
            model.register_forward_pre_hook(hook, with_kwargs=True)
        set_policy(model, mixed.policy())
        model.register_forward_hook(functools.partial(_convert_outputs, cast_model_outputs))
    for optimizer in _listed(optimizers):
        optimizer._mixed_precision = mixed
        optimizer.step = functools.partial(_step, optimizer, optimizer.step)
    return models if optimizers is None else (models, optimizers)


@contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Optimizer | list[Optimizer],
    loss_id: int = 0,
    delay_unscale: bool = False,
) -> Iterator[Tensor]:
    """Yields the scaled loss. After the block, gradients are true ones, ready to clip or add to.

    `delay_unscale` changes no result, so gradients are unscaled at once whatever it says.
    """
    listed = _listed(optimizers)
    if not listed or not all(hasattr(optimizer, "_mixed_precision") for optimizer in listed):
        raise RuntimeError("scale_loss: pass the optimizers through amp.initialize first")
    mixed, steppables = listed[0]._mixed_precision, [steppable(optimizer) for optimizer in listed]
    scaled, succeeded = mixed.begin_backward(loss, steppables, loss_id), False
    try:
        yield scaled
        succeeded = True
    finally:
        mixed.end_backward(steppables, loss_id, succeeded)


def _casting(function: Function, choose: Callable[[_C.dtype, list[Tensor]], _C.dtype]) -> Function:
    """Converts the floating-point arguments, under autocast or once `initialize` has chosen O1."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        tensors: list[Tensor] = []
        take_apart((args, kwargs), tensors)
        floats = [x for x in tensors if x.is_floating_point()]
        low = _C.get_autocast(floats[0].device) if floats else None
        if floats and low is None and _latest and _latest.level == "O1":
            low = _latest.mixed.policy().dtype
        if low is not None:
            args, kwargs = _convert(choose(low, floats), (args, kwargs))
        return function(*args, **kwargs)

    return wrapped


def half_function(function: Function) -> Function:
    """Has a function get its tensors in 16 bits under mixed precision."""
    return _casting(function, lambda low, tensors: low)


def float_function(function: Function) -> Function:
    """Has a function get its tensors in float32 under mixed precision."""
    return _casting(function, lambda low, tensors: _C.float32)


def promote_function(function: Function) -> Function:
    """Has a function get all its tensors in the widest of their dtypes under mixed precision."""
    return _casting(function, lambda low, tensors: max(tensors, key=Tensor.element_size).dtype)


def register_half_function(module: Any, name: str) -> None:
    """Replaces an attribute by its `half_function`."""
    setattr(module, name, half_function(getattr(module, name)))


def register_float_function(module: Any, name: str) -> None:
    """Replaces an attribute by its `float_function`."""
    setattr(module, name, float_function(getattr(module, name)))


def register_promote_function(module: Any, name: str) -> None:
    """Replaces an attribute by its `promote_function`."""
    setattr(module, name, promote_function(getattr(module, name)))


def master_params(optimizer: Optimizer) -> Iterator[Tensor]:
    """The tensors that the optimizer updates, which in Mezzo are the model's own parameters."""
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _scalers() -> dict[str, _C.GradScaler]:
    if _latest is None:
        raise RuntimeError("call amp.initialize first")
    return {f"loss_scaler{i}": _latest.mixed.scaler(i) for i in range(_latest.num_losses)}


def state_dict() -> dict[str, Any]:
    return {name: state_of(scaler) for name, scaler in _scalers().items()}


def load_state_dict(state_dict: dict[str, Any]) -> None:
    scalers = _scalers()
    if scalers.keys() != state_dict.keys():
        raise RuntimeError(f"amp.load_state_dict: expected {list(scalers)}, not {list(state_dict)}")
    for name, scaler in scalers.items():
        load_state(scaler, state_dict[name])
