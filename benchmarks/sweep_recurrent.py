"""Sweeps LSTM and GRU layers over widths, batches and depths, and prints a JSON line for each case.

    python sweep_recurrent.py time --shard 0/4
    python sweep_recurrent.py check
    MEZZO_NO_CACHING=1 compute-sanitizer python sweep_recurrent.py run

`time` compares a captured forward and backward pass with PyTorch's as a CUDA graph, both under
autocast. `check` compares the outputs and all gradients with the CPU backend's in float32; `error`
is the largest difference, as a share of its tensor's largest value. `run` only runs. The exit
status is 1 if a case is over its limit.

racecheck is very slow over cuBLAS's kernels and reports hazards in them, and CUDA 13.0's crashes
if it is told to leave any kernel out. So it has a form of this sweep with Mezzo's kernels alone:

    compute-sanitizer --tool racecheck build/bin/mezzo_tests \\
        --gtest_also_run_disabled_tests --gtest_filter='CellLoopSweep.*'
"""

import argparse
import importlib
import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import mezzo

WIDTHS = (32, 47, 64, 96, 128, 200, 255, 384, 512, 650, 1001, 1024, 1536, 2048)
BATCHES = (1, 7, 32, 128, 512)
TIMED_STEPS, CHECKED_STEPS = 32, 4
MOST_RATIO = 1.1
MOST_ERROR = {"float16": 5e-3, "bfloat16": 4e-2}


class Case(NamedTuple):
    kind: str
    width: int
    batch: int
    layers: int


def all_cases() -> list[Case]:
    """Every width with every batch. The kinds and the depths from 1 to 4 take turns."""
    turns = itertools.cycle(itertools.product((1, 2, 3, 4), ("LSTM", "GRU")))
    sizes = itertools.product(WIDTHS, BATCHES)
    return [Case(kind, *size, layers) for size, (layers, kind) in zip(sizes, turns, strict=False)]


def make_pass(
    library: Any, case: Case, steps: int, device: str, dtype: str
) -> Callable[[], list[Any]]:
    library.manual_seed(0)
    layer = getattr(library.nn, case.kind)(case.width, case.width, case.layers).to(device)
    x = library.randn(steps, case.batch, case.width).to(device).requires_grad_()
    precision = getattr(library, dtype)
    seed = library.randn(steps, case.batch, case.width).to(device, precision)

    def run() -> list[Any]:
        leaves = [x, *layer.parameters()]
        for leaf in leaves:
            leaf.grad = None
        with library.autocast(device, precision):
            y = layer(x)[0]
        y.backward(seed.to(y.dtype))
        return [y.detach(), *(leaf.grad for leaf in leaves)]

    return run


def graphed_by_mezzo(case: Case, dtype: str) -> Callable[[], object]:
    run = make_pass(mezzo, case, TIMED_STEPS, "cuda", dtype)

    @mezzo.capture
    def step() -> None:
        run()

    for _ in range(4):
        step()
    return step


def graphed_by_pytorch(case: Case) -> Callable[[], object]:
    torch = importlib.import_module("torch")  # Only timing needs it.

    # Its autocast runs recurrent layers in float16, whichever type is asked for.
    run = make_pass(torch, case, TIMED_STEPS, "cuda", "float16")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    graph.replay()
    # The graph holds only the addresses of the tensors that `run` keeps alive.
    return lambda: (graph.replay(), run)


def milliseconds(step: Callable[[], object]) -> float:
    """The least of three runs, of about 2 ms or one step each."""

    def each(count: int) -> float:
        mezzo.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        mezzo.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / count

    count = max(1, int(2 / each(1)))
    return min(each(count) for _ in range(3))


def time_case(case: Case, dtype: str) -> dict[str, Any]:
    ours = milliseconds(graphed_by_mezzo(case, dtype))
    theirs = milliseconds(graphed_by_pytorch(case))
    return {"ms": round(ours, 3), "pytorch_ms": round(theirs, 3), "ok": ours <= MOST_RATIO * theirs}


def check_case(case: Case, dtype: str) -> dict[str, Any]:
    found = make_pass(mezzo, case, CHECKED_STEPS, "cuda", dtype)()
    wanted = make_pass(mezzo, case, CHECKED_STEPS, "cpu", "float32")()
    errors = [(a.cpu() - b).abs().max() / b.abs().max() for a, b in zip(found, wanted, strict=True)]
    error = mezzo.stack(errors).max().item()
    return {"error": float(f"{error:.2g}"), "ok": error <= MOST_ERROR[dtype]}


def run_case(case: Case, dtype: str) -> dict[str, Any]:
    output = make_pass(mezzo, case, CHECKED_STEPS, "cuda", dtype)()[0]
    return {"ok": bool(output.isfinite().all())}


TASKS = {"time": time_case, "check": check_case, "run": run_case}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--dtype", choices=MOST_ERROR, default="bfloat16")
    parser.add_argument("--shard", default="0/1", help="I/N runs every Nth case, from case I on")
    args = parser.parse_args()
    first, stride = map(int, args.shard.split("/"))
    passed = True
    for case in all_cases()[first::stride]:
        row = TASKS[args.task](case, args.dtype)
        print(json.dumps(case._asdict() | row), flush=True)
        passed &= row["ok"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
