"""Times the ways to capture a training loop, in bf16, and prints one JSON line for each.

    python benchmarks/time_loops.py bert gpt2 resnet50 unet3d

Each loop reads its loss on every tenth step, but `capture` on every twentieth, and `synchronous`,
which is captured too, on every one. `annealed` is a captured step with a loss weight that changes
on every call, and an update on every fourth. The workloads warm up together, and take turns to be
timed.
"""

import argparse
import contextlib
import gc
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import mezzo
from mezzo.bench.modes import Mode, workloads_named
from mezzo.bench.portable import Workloads
from mezzo.bench.steps import Training

WAYS = ("capture", "synchronous", "eager", "auto_capture", "compile", "annealed")
STEPS = 20


def annealed(training: Training, work: Any) -> Callable[[], Any]:
    batch, calls = [x.to(training.device) for x in work.batch], 0

    def step() -> Any:
        nonlocal calls
        calls += 1
        with mezzo.autocast(training.device, mezzo.bfloat16):
            loss = training.model(*batch) * (calls / (calls + 100))
        loss.backward()
        if calls % 4 == 0:
            if work.clip:
                mezzo.nn.utils.clip_grad_norm_(training.model.parameters(), work.clip)
            training.optimizer.step()
            training.optimizer.zero_grad()
        return loss

    return mezzo.capture(step)


@contextlib.contextmanager
def step_for(work: Any, way: str, device: str) -> Iterator[Callable[[], Any]]:
    options = ("capture",) if way in ("capture", "synchronous") else ()
    training = Training(mezzo, work, Mode("bf16", options), device)
    if way == "compile":
        training.model = mezzo.compile(training.model)
    with mezzo.auto_capture(way == "auto_capture"):
        yield annealed(training, work) if way == "annealed" else training.step


def milliseconds(step: Callable[[], Any], reads_every: int) -> float:
    start = time.perf_counter()
    for call in range(1, STEPS + 1):
        loss = step()
        if call % reads_every == 0:
            loss.item()
    return (time.perf_counter() - start) * 1e3 / STEPS


def time_workload(name: str, options: argparse.Namespace, together: Any, turn: Any) -> None:
    work = Workloads("mezzo").build(name, small=options.device == "cpu")
    try:
        for way in options.ways:
            reads_every = {"capture": STEPS, "synchronous": 1}.get(way, 10)
            with step_for(work, way, options.device) as step:
                milliseconds(step, reads_every)
                together.wait()
                with turn:
                    ms = statistics.median(milliseconds(step, reads_every) for _ in range(3))
                    print(
                        json.dumps({"workload": name, "way": way, "ms": round(ms, 3)}), flush=True
                    )
                together.wait()
            del step
            gc.collect()
    except BaseException:
        together.abort()  # Or the others would wait for ever.
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--device", default="cuda", help="the CPU gets the small workloads")
    options = parser.parse_args()
    context, names = multiprocessing.get_context("spawn"), workloads_named(options.workloads)
    shared = options, context.Barrier(len(names)), context.Lock()
    processes = [context.Process(target=time_workload, args=(name, *shared)) for name in names]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    raise SystemExit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
