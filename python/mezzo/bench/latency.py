"""How long a small model's forward pass takes on one device, and under DataParallel."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mezzo.bench.portable import Workloads

_WARM_UP_CALLS = 8


@dataclass
class Latency:
    """Medians, in ms."""

    library: str
    mode: str
    one_device: float
    #: Under DataParallel. A captured call only queues its work, so it has no time inside.
    inside: float | None
    around: float


def replica_devices(torch: Any, device: str) -> list[Any]:
    """All GPUs, or two replicas where there is only one device."""
    count = torch.cuda.device_count() if device == "cuda" else 0
    return list(range(count)) if count > 1 else [0 if count else "cpu"] * 2


def _median_ms(seconds: list[float]) -> float:
    return 1e3 * statistics.median(seconds[len(seconds) // 2 :])


def _time_calls(forward: Callable[[], Any], calls: int) -> float:
    seconds = []
    for _ in range(2 * max(calls, _WARM_UP_CALLS)):
        start = time.perf_counter()
        forward()[0, 0, 0, 0].item()
        seconds.append(time.perf_counter() - start)
    return _median_ms(seconds)


def measure_latency(library: str, mode: str, device: str, small: bool) -> Latency:
    """`mode` is fp32 or fp16, with or without +capture. The first half of the calls warm up."""
    workloads = Workloads(library)
    torch, calls = workloads.torch, 1 if small else 100
    pictures = torch.rand(4 if small else 128, 1, 28, 28, device=device)
    model = workloads.reported.TimedVae().to(device)
    parallel = torch.nn.DataParallel(model, replica_devices(torch, device))

    def time_forward(module: Any, note: Callable[[float], None] | None = None) -> float:
        def forward() -> Any:
            with torch.autocast(device, torch.float16, enabled=mode.startswith("fp16")):
                return module(pictures, note)

        return _time_calls(torch.capture(forward) if "capture" in mode else forward, calls)

    inside: list[float] = []
    if "capture" not in mode:
        time_forward(parallel, inside.append)
    one_device, around = time_forward(model), time_forward(parallel)
    return Latency(library, mode, one_device, _median_ms(inside) if inside else None, around)
