"""What the parallel wrappers cost on one GPU, as JSON lines. Steps are captured, in bf16.

    python time_parallel.py cost bert vae
    mezzo launch --nproc 2 time_parallel.py overlap bert

`cost` times the plain step, DistributedDataParallel with one rank, and DataParallel with two
replicas on the one GPU. `overlap` profiles a step, captured and eager, and counts the kernels that
run beside a reduction. Only those of the backward pass can, as the rest need the result.
"""

import argparse
import functools
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mezzo
import mezzo.distributed as dist
import mezzo.nn.functional as F
from mezzo import Tensor, nn
from mezzo.bench.portable import Workloads
from mezzo.bench.timing import milliseconds

Step = Callable[[], Tensor]

WORKLOADS = Workloads("mezzo").builders
WRAPPERS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "plain": lambda model: model,
    "distributed": nn.parallel.DistributedDataParallel,
    "replicas": functools.partial(nn.DataParallel, device_ids=["cuda", "cuda"]),
}


def vae_loss(model: nn.Module, images: Tensor) -> Tensor:
    logits, divergence = model(images)
    error = F.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)
    return mezzo.add(error, divergence.mean())


def make_step(name: str, wrapper: str) -> tuple[Step, Any]:
    mezzo.manual_seed(0)
    if name == "vae":
        module, batch, clip = mezzo.models.Vae(), [mezzo.rand(128, 1, 28, 28)], None
        make_optimizer, loss_of = mezzo.optim.Adam, vae_loss
    else:
        work = WORKLOADS[name](False)
        module, batch, clip, make_optimizer = work.model, work.batch, work.clip, work.optimizer
        loss_of = lambda model, *batch: model(*batch).mean()  # noqa: E731
    model, batch = WRAPPERS[wrapper](module.to("cuda")), [x.to("cuda") for x in batch]
    optimizer = make_optimizer(model.parameters())

    def step() -> Tensor:
        optimizer.zero_grad()
        with mezzo.autocast("cuda", mezzo.bfloat16):
            loss = loss_of(model, *batch)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        return loss.detach()

    return mezzo.capture(step), model


def median_times(steps: dict[str, Step]) -> dict[str, float]:
    """The steps take turns, so that a drifting clock treats them alike."""
    count = max(1, min(200, int(40 / milliseconds(steps["plain"], 2))))
    runs = [{name: milliseconds(step, count) for name, step in steps.items()} for _ in range(5)]
    return {name: round(statistics.median(run[name] for run in runs), 4) for name in steps}


def cost(name: str) -> dict[str, Any]:
    made = {wrapper: make_step(name, wrapper) for wrapper in WRAPPERS}
    steps = {wrapper: step for wrapper, (step, _) in made.items()}
    for step in steps.values():
        milliseconds(step, 6)
    sizes = made["distributed"][1].bucket_sizes()
    return {"ms": median_times(steps), "bucket_mib": [round(size / 2**20, 1) for size in sizes]}


def overlap_in(profile: Any) -> dict[str, Any]:
    """NCCL launches from a thread of its own, so only the trace, and no event, has its kernels."""
    with tempfile.NamedTemporaryFile() as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    kernels = [e for e in events if e.get("cat") == "kernel" and not e["name"].startswith("Mem")]
    reductions = [(e["ts"], e["ts"] + e["dur"]) for e in kernels if "nccl" in e["name"]]
    others = [(e["ts"], e["ts"] + e["dur"]) for e in kernels if "nccl" not in e["name"]]
    beside = [a for a in others if any(a[0] < end and start < a[1] for start, end in reductions)]
    return {"reductions": len(reductions), "other_kernels": len(others), "beside_one": len(beside)}


def overlap(name: str) -> dict[str, Any]:
    captured: Any = make_step(name, "distributed")[0]
    milliseconds(captured, 4)
    row = {}
    for mode, step in {"captured": captured, "eager": captured.__wrapped__}.items():
        dist.barrier()
        with mezzo.profiler.profile() as profile:
            step().item()
        row[mode] = overlap_in(profile)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["cost", "overlap"])
    parser.add_argument("names", nargs="+", choices=[*WORKLOADS, "vae"])
    args = parser.parse_args()
    dist.init_process_group("nccl")
    for name in args.names:
        row = cost(name) if args.measure == "cost" else overlap(name)
        print(json.dumps({"workload": name, "rank": dist.get_rank()} | row), flush=True)


if __name__ == "__main__":
    main()
