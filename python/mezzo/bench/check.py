"""Whether a mode trains as eager fp32 does. Only then does its time count.

Losses alone would miss a wrong gradient in one layer of many, and even an optimizer that does
nothing, so each parameter's gradient and change are compared too. A mode may stray a few times as
far from fp32 as PyTorch's own 16-bit training does on that workload.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mezzo.bench.fingerprint import STEPS, Fingerprint, Samples, size_of
from mezzo.bench.modes import REPORTED_FORMS, Mode

#: Written by benchmarks/pytorch_errors.py.
PYTORCH_ERRORS = Path(__file__).with_name("pytorch_errors.json")
# Rounding errors differ from one draw of weights to the next, and Mezzo keeps more in 16 bits.
MARGIN = 4
# One rounding is added to each error, since any smaller one was luck.
_ROUNDING = {"fp16": 2**-11, "bf16": 2**-8, "fp8": 2**-4}
# Of a halved gradient or rate, and of a skipped update. In bf16, PyTorch itself strays that far on
# a few workloads, but the limits stay below.
_GAPS_OF_FAULTS = {"gradient_size": 0.5, "change": 0.5, "typical_change": 1 / STEPS}
# A few numbers cannot average rounding out, so smaller parameters are judged together.
_LEAST_ELEMENTS = 16


class Gap(NamedTuple):
    """A distance from fp32, as a share of fp32's value."""

    share: float
    #: What is that far away.
    subject: str


def limits_for(workload: str, small: bool, precision: str) -> dict[str, float]:
    """TF32 has the digits of fp16, so fp32 gets the same limits."""
    of_size = json.loads(PYTORCH_ERRORS.read_text())["small" if small else "whole"]
    errors = of_size[REPORTED_FORMS.get(workload, workload)]
    kind = "bf16" if precision in ("bf16", "fp8") else "fp16"
    limits = {name: MARGIN * (share + _ROUNDING[kind]) for name, share in errors[kind].items()}
    if precision == "fp8":  # A loss averages its roundings out, but a gradient keeps them.
        limits |= {n: x + MARGIN * _ROUNDING["fp8"] for n, x in limits.items() if n != "loss"}
    limits |= {name: min(limits[name], 0.8 * gap) for name, gap in _GAPS_OF_FAULTS.items()}
    if precision not in ("bf16", "fp8", "fp32"):
        limits["gradient_floor"] = float(np.finfo(np.float16).smallest_subnormal)
    if Mode(precision).has_master_weights:
        return limits
    # 16-bit weights round small updates away, in any library, so only gradients can be judged.
    return {name: limit for name, limit in limits.items() if name.startswith("gradient")}


def _judged(reference: Fingerprint) -> list[str]:
    gradients = reference.gradients
    return [name for name in gradients if name not in reference.inert and gradients[name].any()]


def _pooled(samples: Samples) -> Samples:
    pooled = {name: values for name, values in samples.items() if values.size >= _LEAST_ELEMENTS}
    rest = [values for name, values in samples.items() if name not in pooled]
    if sum(values.size for values in rest) > 1:
        pooled["the smallest parameters"] = np.concatenate(rest)
    return pooled


def _distances(found: Samples, expected: Samples) -> tuple[dict[str, float], dict[str, float]]:
    """In all, and along the expected values.

    Rounding flips some ReLUs, which moves a gradient far, but sideways. Along itself it moves
    hardly at all, except by a fault.
    """
    whole, along, found = {}, {}, _pooled(found)
    for name, values in _pooled(expected).items():
        if size := size_of(values):
            error = found[name] - values
            whole[name] = size_of(error) / size
            along[name] = abs(float(np.mean(error * values))) / size**2
    return whole, along


def _worst(shares: dict[str, float], subject: str) -> Gap:
    name = max(shares, key=shares.__getitem__)
    return Gap(shares[name], subject.format(name))


def gaps_between(found: Fingerprint, reference: Fingerprint) -> dict[str, Gap]:
    expected = {name: reference.gradients[name] for name in _judged(reference)}
    # Gradients may still hold the loss's scale.
    scale = np.median([size_of(found.gradients[name]) / size_of(x) for name, x in expected.items()])
    whole, along = _distances({name: found.gradients[name] / scale for name in expected}, expected)

    def changes_of(fingerprint: Fingerprint) -> Samples:
        # Adam takes whole steps even where the gradient is only rounding, so those count little.
        return {name: fingerprint.changes[name] * np.abs(x) for name, x in expected.items()}

    _, changes = _distances(changes_of(found), changes_of(reference))
    losses = np.abs(np.subtract(found.losses, reference.losses)).max() / max(reference.losses)
    return {
        "gradient": _worst(whole, "the gradient of {}"),
        "gradient_size": _worst(along, "the size of the gradient of {}"),
        "typical_change": Gap(float(np.median(list(changes.values()))), "the weights' change"),
        "change": _worst(changes, "the change of {}"),
        "loss": Gap(float(losses), "the loss"),
    }


def _outright_fault(found: Fingerprint, reference: Fingerprint) -> str | None:
    for owner, run in (("its", found), ("fp32's", reference)):
        values = np.hstack([run.losses, *run.gradients.values(), *run.changes.values()])
        if not np.isfinite(values).all():
            return f"{owner} losses, gradients or weights are not finite"
        if not any(change.any() for change in run.changes.values()):
            return f"{owner} weights do not change"
    for name in _judged(reference):
        if name not in found.gradients or not found.gradients[name].any():
            return f"the gradient of {name} is missing"
    return None


def _underflows(found: Fingerprint, reference: Fingerprint, floor: float) -> set[str]:
    """Gradients so far below the largest that float16 loses them, in any library."""
    sizes = {name: size_of(values) for name, values in reference.gradients.items()}
    lost = (name for name, values in found.gradients.items() if not values.any())
    return {name for name in lost if sizes.get(name, 0) < floor * max(sizes.values())}


def judge(found: Fingerprint, reference: Fingerprint, limits: dict[str, float]) -> dict[str, Any]:
    """The gaps that a row shows, and under "fault" what is wrong, if anything."""
    lost = _underflows(found, reference, limits.get("gradient_floor", 0))
    reference = dataclasses.replace(reference, inert=reference.inert | lost)
    if fault := _outright_fault(found, reference):
        return {"fault": fault}
    gaps = gaps_between(found, reference)
    verdict: dict[str, Any] = {f"{n}_gap": gaps[n].share for n in ("loss", "gradient", "change")}
    for name, (share, subject) in gaps.items():
        if name in limits and share > limits[name]:
            fault = f"{subject} is {share:.2%} away from fp32's, and {limits[name]:.2%} is allowed"
            return verdict | {"fault": fault}
    return verdict
