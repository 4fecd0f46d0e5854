"""Whether a mode trains as eager fp32 does. Only then does its time count.

Losses alone would miss a wrong gradient in one layer of many, so each parameter's gradient is
compared too. Both are taken from replays, if the mode is captured.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mezzo.bench.steps import WARM_UP_STEPS, Training

STEPS = 10
# As a share of the largest loss. A small update takes some steps to show in a bf16 weight, so a
# BERT's losses lag by up to 3%.
_MOST_LOSS_GAP = 0.05
# As shares of a parameter's gradient. Rounding flips some ReLUs, which in bf16 moves a ResNet's
# gradients by up to a half, but sideways. Along itself, a gradient moves only by a fault.
_MOST_GRADIENT_GAP, _MOST_SCALE_GAP = 0.75, 0.3

_SAMPLES, _LEAST_ELEMENTS, _LEAST_SIZE = 2048, 16, 0.25
_RESIDUAL_GAIN, _EPSILON = 0.1, 0.1


Samples = dict[str, NDArray[np.float64]]


@dataclass
class Fingerprint:
    losses: list[float]
    #: For each parameter, the same random elements in every mode.
    gradients: Samples


class _WithoutDropout:
    """Stands in for `nn.functional`."""

    def __init__(self, functional: ModuleType) -> None:
        self._functional = functional

    def __getattr__(self, name: str) -> Any:
        return getattr(self._functional, name)

    def dropout(self, x: Any, p: float) -> Any:
        return x

    def scaled_dot_product_attention(self, *inputs: Any, dropout_p: float) -> Any:
        return self._functional.scaled_dot_product_attention(*inputs)


def remove_dropout(workloads: ModuleType) -> None:
    vars(workloads)["F"] = _WithoutDropout(workloads.F)


def calm_batch_norms(model: Any) -> None:
    """Gives the last norm of each residual branch a small gain, and every norm a large epsilon.

    As it starts, a deep batch-normed network is chaotic: rounding alone changes its gradients
    altogether, in any library, and no tolerance could tell that from a fault. Calmed, it runs the
    same kernels on values that are just as varied.
    """
    for name, module in model.named_modules():
        if type(module).__name__.startswith("BatchNorm"):
            module.eps = _EPSILON
            if name.endswith((".body.4.1", ".bn3")):
                module.weight.data.fill_(_RESIDUAL_GAIN)


def _sample(torch: Any, gradient: Any) -> NDArray[np.float64]:
    count = gradient.numel()
    positions = np.random.default_rng(0).choice(count, min(count, _SAMPLES), replace=False)
    chosen = gradient.flatten()[torch.tensor(positions, device=gradient.device)]
    return np.asarray(chosen.cpu().numpy(), np.float64)


def take_fingerprint(training: Training) -> Fingerprint:
    """The gradients at the first weights, and the losses of ten steps from there."""
    (group,) = training.optimizer.param_groups
    rate, group["lr"] = group["lr"], 0.0
    training.applied_losses(WARM_UP_STEPS)
    gradients = {
        name: _sample(training.torch, parameter.grad)
        for name, parameter in training.model.named_parameters()
        if parameter.grad is not None
    }
    group["lr"] = rate
    return Fingerprint(training.applied_losses(STEPS), gradients)


def _size(values: NDArray[np.float64]) -> float:
    return math.sqrt(np.mean(np.square(values)))


def _gradient_gaps(found: Fingerprint, reference: Fingerprint) -> dict[str, tuple[float, float]]:
    """How far each is off: in all, and along itself. The loss's scale is divided out."""
    sizes = {name: _size(values) for name, values in reference.gradients.items()}
    live = [name for name, size in sizes.items() if size > 0]
    gradients = {name: found.gradients.get(name, np.zeros(1)) for name in sizes}
    scale = np.median([_size(gradients[name]) / sizes[name] for name in live]) or 1
    # Some gradients cancel to nearly nothing, and what is left of them is rounding.
    floor = _LEAST_SIZE * float(np.median([sizes[name] for name in live]))
    gaps, of_smallest = {}, []
    for name, expected in reference.gradients.items():
        error, size = gradients[name] / scale - expected, max(sizes[name], floor)
        if expected.size >= _LEAST_ELEMENTS:
            gaps[name] = (_size(error) / size, abs(float(np.mean(error * expected))) / size**2)
        else:
            of_smallest.append(_size(error) / size)
    # A few numbers cannot average rounding out, so these parameters are judged together.
    if of_smallest:
        typical = float(np.median(of_smallest))
        gaps["most small parameters"] = (typical, typical)
    return gaps


def judge(found: Fingerprint, reference: Fingerprint) -> dict[str, Any]:
    """The two gaps, and under "fault" what is wrong, if anything."""
    for owner, fingerprint in (("its", found), ("fp32's", reference)):
        if not np.isfinite(np.hstack([fingerprint.losses, *fingerprint.gradients.values()])).all():
            return {"fault": f"{owner} losses or gradients are not finite"}
    gaps = _gradient_gaps(found, reference)
    loss_gap = np.abs(np.subtract(found.losses, reference.losses)).max() / max(reference.losses)
    verdict: dict[str, Any] = {"loss_gap": float(loss_gap), "gradient_gap": max(gaps.values())[0]}
    if loss_gap > _MOST_LOSS_GAP:
        verdict["fault"] = f"the losses stray {loss_gap:.1%} from fp32's"
    for name, (gap, scale_gap) in gaps.items():
        if gap > _MOST_GRADIENT_GAP or scale_gap > _MOST_SCALE_GAP:
            verdict["fault"] = f"the gradient of {name} is {gap:.0%} away from fp32's"
    return verdict
