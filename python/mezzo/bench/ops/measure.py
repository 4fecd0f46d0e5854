"""Running one case in both libraries, on the same numbers."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import mezzo
from mezzo.bench.ops.cases import Case, Input

_RUNS, _RUN_MS, _MOST_CALLS = 3, 3.0, 100
#: Of the norm of a result. cuDNN works float32 in TF32, which has float16's digits.
_TOLERANCES = {"float32": 4e-3, "float16": 8e-3, "bfloat16": 4e-2}
_NOISE_TOLERANCE = 0.15
_LEAST_FLOAT16 = 2.0**-24


@dataclass
class Result:
    family: str
    case: str
    mezzo_ms: float = math.nan
    pytorch_ms: float = math.nan
    #: The time to move each input and each result once.
    limit_ms: float | None = None
    fault: str = ""

    @property
    def ratio(self) -> float:
        return self.mezzo_ms / self.pytorch_ms


def _values_for(x: Input, device: str) -> mezzo.Tensor:
    if x.below:
        return mezzo.randint(x.below, x.shape, device=device)
    return mezzo.randn(x.shape, device=device).to(getattr(mezzo, x.dtype))


def _shared(t: Any, x: mezzo.Tensor) -> Any:
    return x.detach() if t is mezzo else t.from_dlpack(x.detach())


class Trial:
    """A case in one library. `like` gives it the numbers of Mezzo's, and `dtype` another dtype."""

    def __init__(
        self, t: Any, case: Case, device: str, like: "Trial | None" = None, dtype: str = ""
    ) -> None:
        self.t, self.case, self.device = t, case, device
        self.values: list[mezzo.Tensor] = (
            like.values if like else [_values_for(x, device) for x in case.inputs]
        )
        self.inputs = [
            self._laid_out(x, values, x.dtype if x.below else dtype or x.dtype)
            for x, values in zip(case.inputs, self.values, strict=True)
        ]
        self.leaves = [
            x.requires_grad_() for x in self.inputs if case.backward and x.is_floating_point()
        ]
        self.state = [case.setup(t, *self.inputs)] if case.setup else []
        if self.state and isinstance(module := self.state[0], t.nn.Module):
            module.to(device, getattr(t, dtype or case.dtype))
            if like:
                weights = like.state[0].state_dict()
                module.load_state_dict({key: _shared(t, x.clone()) for key, x in weights.items()})
            self.leaves += module.parameters()

        outputs = self._forward()
        taped = [y for y in outputs if y.requires_grad]
        self.seed_values: list[mezzo.Tensor] = (
            like.seed_values
            if like
            else [mezzo.randn(y.shape, device=device).to(y.dtype) for y in taped]
        )
        self.seeds = [
            t.empty_like(y).copy_(_shared(t, values))
            for y, values in zip(taped, self.seed_values, strict=True)
        ]
        #: Of the first call, since an optimizer's change with each.
        self.outputs = [y.detach().clone() for y in outputs]
        self.gradients = self._backward(outputs)

    def _laid_out(self, x: Input, values: mezzo.Tensor, dtype: str) -> Any:
        order = x.order or tuple(range(len(x.shape)))
        *outer, inner = (x.shape[d] for d in order)
        memory = self.t.empty(
            (*outer, inner + x.gap), dtype=getattr(self.t, dtype), device=self.device
        )
        view = memory[..., :inner].permute([order.index(d) for d in range(len(order))])
        return view.copy_(_shared(self.t, values)).detach()

    def _forward(self) -> list[Any]:
        outputs = self.case.run(self.t, *self.state, *self.inputs)
        return [outputs] if isinstance(outputs, self.t.Tensor) else list(outputs)

    def _backward(self, outputs: list[Any]) -> list[Any]:
        if not self.seeds:
            return []
        taped = [y for y in outputs if y.requires_grad]
        return list(self.t.autograd.grad(taped, self.leaves, self.seeds))

    def step(self) -> None:
        self._backward(self._forward())

    def bytes_moved(self) -> int:
        tensors = [*self.inputs, *self.outputs, *self.seeds, *self.gradients]
        return sum(x.numel() * x.element_size() for x in tensors)


def milliseconds(t: Any, device: str, work: Callable[[], Any]) -> float:
    """For one call, by the host's clock: the best of a few short runs."""
    wait = t.cuda.synchronize if device == "cuda" else lambda: None

    def mean_of(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            work()
        wait()
        return (time.perf_counter() - start) * 1e3 / count

    work()
    count = min(math.ceil(_RUN_MS / mean_of(1)), _MOST_CALLS) if device == "cuda" else 1
    return min(mean_of(count) for _ in range(_RUNS))


def bytes_per_millisecond(device: str) -> float:
    """Read and written by a copy that is too large for any cache."""
    source: mezzo.Tensor = mezzo.zeros(1 << (26 if device == "cuda" else 23), device=device)
    copy = partial(mezzo.empty_like(source).copy_, source)
    return 2 * source.numel() * source.element_size() / milliseconds(mezzo, device, copy)


def disagreement(ours: Trial, reference: Trial) -> str:
    """Empty if all results agree."""
    freedom = ours.case.freedom
    tolerance = _NOISE_TOLERANCE if freedom == "noise" else _TOLERANCES[ours.case.dtype]
    for kind, found, wanted in (
        ("output", ours.outputs, reference.outputs),
        ("gradient", ours.gradients, reference.gradients),
    ):
        by_norm = freedom == "noise" or (freedom == "ties" and kind == "gradient")
        for i, (own, expected) in enumerate(zip(found, wanted, strict=True)):
            actual = _shared(reference.t, own.contiguous().clone())
            if actual.shape != expected.shape:
                return f"{kind} {i} has shape {list(actual.shape)}, not {list(expected.shape)}"
            a, b = actual.double(), expected.double()
            error = float((a.norm() - b.norm()).abs() if by_norm else (a - b).norm())
            allowed = tolerance * float(b.norm()) if expected.is_floating_point() else 0
            if own.dtype == mezzo.float16:  # Smaller values than its least are lost, rightly.
                allowed += _LEAST_FLOAT16 * math.sqrt(own.numel())
            if not error <= allowed:
                return f"{kind} {i} is off by {error:.3g}, in a norm of {float(b.norm()):.3g}"
    return ""


def measure(torch: Any, family: str, case: Case, device: str, bandwidth: float) -> Result:
    """The reference is PyTorch in float32, since in 16 bits it rounds many sums as it goes."""
    result = Result(family, str(case))
    try:
        ours = Trial(mezzo, case, device)
        theirs = Trial(torch, case, device, ours)
        reference = (
            theirs if case.dtype == "float32" else Trial(torch, case, device, ours, "float32")
        )
        result.fault = disagreement(ours, reference)
        result.limit_ms = None if case.on_host else ours.bytes_moved() / bandwidth
        result.mezzo_ms = milliseconds(mezzo, device, ours.step)
        result.pytorch_ms = milliseconds(torch, device, theirs.step)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        result.fault = f"{type(error).__name__}: {error}"
    return result
