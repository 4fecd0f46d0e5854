"""Timing a step that has been warmed up, and profiling it."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from mezzo import profiler
from mezzo.bench.steps import Training

_RUNS, _MOST_RUNS, _RUN_MS = 5, 10, 50
_STEADY_SPREAD = 1.05
_MOST_OPS = 60


def gpu_falls_idle(torch: Any, patience: float) -> bool:
    """A paused process may still have work queued. While it does, the smallest kernel is slow."""
    quick_seconds, enough = 5e-4, 100
    probe = torch.zeros(1, device="cuda")
    quick_in_a_row, deadline = 0, time.perf_counter() + patience
    while quick_in_a_row < enough and (start := time.perf_counter()) < deadline:
        probe.zero_()
        torch.cuda.synchronize()
        quick_in_a_row = quick_in_a_row + 1 if time.perf_counter() - start < quick_seconds else 0
    return quick_in_a_row == enough


def _check_finite(loss: Any) -> None:
    if not math.isfinite(value := loss.item()):
        raise RuntimeError(f"the loss has become {value}")


def milliseconds(step: Callable[[], Any], count: int) -> float:
    """For each of `count` calls. `step` returns its loss, and reading that waits for the device."""
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    _check_finite(loss)
    return (time.perf_counter() - start) * 1e3 / count


def _milliseconds_in_a_loop(training: Training, count: int) -> float:
    """A GPU's clock starts behind one more step, as in a loop the host is ahead of it by then."""
    if training.device == "cpu":
        return milliseconds(training.step, count)
    start, end = (training.torch.cuda.Event(enable_timing=True) for _ in range(2))
    training.step()
    start.record()
    for _ in range(count):
        loss = training.step()
    end.record()
    end.synchronize()
    _check_finite(loss)
    return float(start.elapsed_time(end)) / count


def time_step(training: Training) -> dict[str, Any]:
    """The median of five runs in a row. If they differ much, or one skips a step, more follow."""
    count = max(1, min(200, round(_RUN_MS / milliseconds(training.step, 1))))
    times: list[float] = []
    scales = [training.loss_scale()]
    while len(times) < _MOST_RUNS:
        times.append(_milliseconds_in_a_loop(training, count))
        scales.append(training.loss_scale())
        runs = times[-_RUNS:]
        skipped = max(0, round(math.log2(scales[-len(runs) - 1] / scales[-1])))
        if len(runs) == _RUNS and not skipped and max(runs) < _STEADY_SPREAD * min(runs):
            break
    return {
        "ms": statistics.median(runs),
        "spread": max(runs) / min(runs),
        "runs_ms": runs,
        "skipped": skipped,
    }


def costliest_ops(training: Training) -> list[dict[str, Any]]:
    """Of one of Mezzo's steps, so that a later run can say what has changed."""
    with profiler.profile(record_shapes=True) as profile:
        training.step()
    rows = profile.key_averages(group_by_input_shape=True)
    return [
        {
            "op": f"{row.key} {', '.join(map(str, row.input_shapes))}".strip(),
            "ms": row.busy_time / 1e3,
            "kernels": [name for name, _ in row.kernels],
        }
        for row in sorted(rows, key=lambda row: -row.busy_time)[:_MOST_OPS]
        if row.busy_time > 0
    ]
