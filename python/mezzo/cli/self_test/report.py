"""Comparing, timing, and a line for each check."""

import math
import time
from collections.abc import Callable, Iterable

import mezzo
from mezzo import Tensor


def expect_near(actual: Iterable[Tensor], expected: Iterable[Tensor], tolerance: float) -> str:
    """Raises unless each error is within `tolerance` of its tensor's largest value."""
    worst = 0.0
    for own, wanted in zip(actual, expected, strict=True):
        own, wanted = (x.detach().cpu().double() for x in (own, wanted))
        error = float((own - wanted).abs().max()) / max(float(wanted.abs().max()), 1e-30)
        worst = max(worst, math.inf if math.isnan(error) else error)
    if worst > tolerance:
        raise RuntimeError(f"the error is {worst:.1e}, where {tolerance:.0e} is allowed")
    return f"error {worst:.0e}"


def milliseconds_of(work: Callable[[], object], devices: Iterable[str]) -> float:
    """The mean of a few calls, after enough of them for a step to have been captured."""
    gpus = [device for device in devices if device != "cpu"]
    calls = 5 if gpus else 1
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        for gpu in gpus:
            mezzo.cuda.synchronize(gpu)
    return (time.perf_counter() - start) * 1e3 / calls


def passes(name: str, check: Callable[[], str], quietly: bool = False) -> bool:
    """`check` returns what it has measured, or raises."""
    try:
        outcome, passed = f"ok      {check()}", True
    except RuntimeError as error:
        outcome, passed = f"FAILED  {error}", False
    if not (passed and quietly):
        print(f"  {name:<40} {outcome}", flush=True)
    return passed
