"""What a few training steps do to a workload: its losses, gradients and changes of weights."""

import math
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mezzo.bench.portable import Workloads
from mezzo.bench.steps import WARM_UP_STEPS, Training

# Few, so that one skipped update is a large share of the weights' change.
STEPS = 4

_SAMPLES = 2048
_RESIDUAL_GAIN, _EPSILON = 0.1, 0.1
_STATIC_LOSS_SCALE = 2**10
# Far too small to change a real gradient, but enough to change every rounding.
_NUDGE = 1 + 2**-14
_FEW_ROUNDINGS = 64 * float(np.finfo(np.float32).eps)

#: For each parameter, the same random elements in every mode.
Samples = dict[str, NDArray[np.float64]]


@dataclass
class Fingerprint:
    losses: list[float]
    gradients: Samples
    changes: Samples
    #: Parameters whose gradient is zero but for rounding, such as a bias that a norm subtracts
    #: again. Only eager fp32 finds them.
    inert: set[str] = field(default_factory=set)


def size_of(values: NDArray[np.float64]) -> float:
    return math.sqrt(np.mean(np.square(values)))


class _WithoutDropout:
    """Stands in for `nn.functional`."""

    def __init__(self, functional: ModuleType) -> None:
        self._functional = functional

    def __getattr__(self, name: str) -> Any:
        return getattr(self._functional, name)

    def dropout(self, x: Any, p: float) -> Any:
        return x

    def scaled_dot_product_attention(self, *inputs: Any, dropout_p: float = 0, **rest: Any) -> Any:
        return self._functional.scaled_dot_product_attention(*inputs, **rest)


def without_dropout(library: str) -> Workloads:
    """Their models' dropout layers are left to `make_comparable`."""
    workloads = Workloads(library)
    for module in workloads.modules:
        vars(module)["F"] = _WithoutDropout(module.F)
    return workloads


def calm_batch_norms(model: Any) -> None:
    """As it starts, a deep batch-normed network is chaotic, in any library.

    Rounding alone changes its gradients altogether, so no tolerance could tell that from a fault,
    and they overflow float16. With a large epsilon, and a small gain in the last norm of each
    residual branch, it runs the same kernels on values that are just as varied.
    """
    for name, module in model.named_modules():
        if type(module).__name__.startswith("BatchNorm"):
            module.eps = _EPSILON
            if name.endswith((".body.4.1", ".bn3")):
                module.weight.data.fill_(_RESIDUAL_GAIN)


def make_comparable(model: Any) -> None:
    """Turns dropout layers off, and calms batch norms."""
    calm_batch_norms(model)
    for module in model.modules():
        if (kind := type(module).__name__) == "Dropout":
            module.p = 0.0
        elif kind == "MultiheadAttention":
            module.dropout = 0.0


def _sample(training: Training, gradients: bool = False) -> Samples:
    torch, samples = training.torch, {}
    for name, parameter in training.model.named_parameters():
        if (x := parameter.grad if gradients else parameter.detach()) is not None:
            count = x.numel()
            positions = np.random.default_rng(0).choice(count, min(count, _SAMPLES), replace=False)
            samples[name] = x.flatten(), positions
    # One copy each way, as each waits for the device.
    sizes = [len(positions) for _, positions in samples.values()]
    indices = torch.tensor(np.concatenate([p for _, p in samples.values()]), device=training.device)
    chosen = [x[i] for (x, _), i in zip(samples.values(), indices.split(sizes), strict=True)]
    values = np.asarray(torch.cat(chosen).cpu().numpy(), np.float64)
    return dict(zip(samples, np.split(values, np.cumsum(sizes)[:-1]), strict=True))


def _gradients_after(training: Training, steps: int) -> Samples:
    """The steps leave the weights as they are."""
    (group,) = training.optimizer.param_groups
    rate, group["lr"] = group["lr"], 0.0
    training.applied_losses(steps)
    group["lr"] = rate
    return _sample(training, gradients=True)


def _inert_parameters(training: Training) -> set[str]:
    before = _gradients_after(training, 1)
    for parameter in training.model.parameters():
        parameter.data.mul_(_NUDGE)
    after = _gradients_after(training, 1)
    # The rounding of a few numbers may survive the nudge, but is then tiny beside the largest.
    least = _FEW_ROUNDINGS * max(map(size_of, before.values()))
    return {
        name
        for name, old in before.items()
        if size_of(old) <= max(2 * size_of(after[name] - old), least)
    }


def _scale_backward_pass(model: Any) -> None:
    """With no loss scale, a large batch's activations lose their gradients, in any library."""

    def scale(model: Any, batch: Any, loss: Any) -> None:
        loss.register_hook(lambda gradient: gradient * _STATIC_LOSS_SCALE)

    model.register_forward_hook(scale)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_hook(lambda gradient: gradient / _STATIC_LOSS_SCALE)


def take_fingerprint(training: Training) -> Fingerprint:
    """If the mode is captured, all of it comes from replays."""
    if not training.mode.has_master_weights:
        _scale_backward_pass(training.model)
    start = _sample(training)
    gradients = _gradients_after(training, WARM_UP_STEPS)
    losses = training.applied_losses(STEPS)
    changes = {name: values - start[name] for name, values in _sample(training).items()}
    inert = _inert_parameters(training) if training.mode == training.mode.reference else set()
    return Fingerprint(losses, gradients, changes, inert)
