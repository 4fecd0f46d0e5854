"""Times whole Mezzo training steps and prints one JSON line for each workload and mode.

    python time_mezzo.py lstm --modes fp32+capture fp16+capture bf16

The models are those of workloads.py with only the imports changed, and the step is that of
time_pytorch.py. A mode is a precision, and "capture" if the step is captured; fp32 allows TF32.
`loss_gap` is the largest distance from the eager fp32 losses over the first ten steps, as a share
of the first loss. `skipped` counts the timed steps that overflowed; a time counts only if it is 0.
"""

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from portable import load_with_mezzo

import mezzo
from mezzo import Tensor
from mezzo.cli.training import PRECISIONS

WORKLOADS = load_with_mezzo(Path(__file__).with_name("workloads.py")).WORKLOADS


def make_step(
    name: str, mode: str, device: str
) -> tuple[Callable[[], Tensor], mezzo.amp.GradScaler]:
    precision, *options = mode.split("+")
    mezzo.manual_seed(0)
    work = WORKLOADS[name](device == "cpu")
    model, batch = work.model.to(device), [t.to(device) for t in work.batch]
    optimizer = work.optimizer(model.parameters())
    scaler = mezzo.amp.GradScaler(device, enabled=precision == "fp16")

    def step() -> Tensor:
        optimizer.zero_grad()
        with mezzo.autocast(device, PRECISIONS[precision]):
            loss: Tensor = model(*batch)
        scaler.scale(loss).backward()
        if work.clip:
            scaler.unscale_(optimizer)
            mezzo.nn.utils.clip_grad_norm_(model.parameters(), work.clip)
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return mezzo.capture(step) if "capture" in options else step, scaler


def first_losses(step: Callable[[], Tensor]) -> list[float]:
    return [step().item() for _ in range(10)]


def milliseconds(step: Callable[[], Tensor], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    loss.item()
    return (time.perf_counter() - start) * 1e3 / count


def measure(name: str, mode: str, device: str, reference: list[float]) -> dict[str, object]:
    gc.collect()
    if device == "cuda":
        mezzo.cuda.empty_cache()
        mezzo.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    step, scaler = make_step(name, mode, device)
    losses = first_losses(step)
    row: dict[str, object] = {"warmup_s": round(time.perf_counter() - start, 1)}
    count = max(1, min(200, int(200 / milliseconds(step, 2))))
    skipped_before = scaler.skipped_steps()
    runs = [milliseconds(step, count) for _ in range(5)]
    row |= {"ms": round(statistics.median(runs), 3), "spread": round(max(runs) / min(runs), 2)}
    gap = max(abs(a - b) for a, b in zip(losses, reference, strict=True)) / reference[0]
    row["loss_gap"] = float(f"{gap:.2g}")
    row["skipped"] = scaler.skipped_steps() - skipped_before
    if device == "cuda":
        row["peak_mib"] = mezzo.cuda.max_memory_allocated() >> 20
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    parser.add_argument("--modes", nargs="+", default=["fp32", "fp16", "bf16"])
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    mezzo.set_float32_matmul_precision("high")
    for name in args.names:
        reference = first_losses(make_step(name, "fp32", args.device)[0])
        for mode in args.modes:
            row = measure(name, mode, args.device, reference)
            print(json.dumps({"workload": name, "mode": mode} | row), flush=True)


if __name__ == "__main__":
    main()
