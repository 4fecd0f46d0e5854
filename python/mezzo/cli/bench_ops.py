"""`mezzo bench ops`: times random single ops beside PyTorch's."""

import argparse
import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import mezzo
from mezzo._optional import require
from mezzo.bench.ops import sweep
from mezzo.bench.ops.measure import Result, bytes_per_millisecond, measure
from mezzo.cli.train.options import positive

#: Each process takes some of the GPU's memory.
_MOST_JOBS = 16


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "bench ops",
        help="time random single ops beside PyTorch's",
        description="Draws ops with random sizes, axes, layouts and dtypes, times them forward and "
        "backward in Mezzo and in eager PyTorch, and compares the results. Exits with 1 if any "
        "differ.",
    )
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=f"default: {', '.join(sweep.FAMILIES)}")
    add("--seed", type=int, default=0, help="each gives other cases; default: %(default)s")
    add("--cases", type=positive(int), default=200, metavar="N", help="default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="write the results, a line for each")
    add("--small", action="store_true", help="small inputs, on the CPU")
    add(
        "--jobs",
        type=positive(int),
        default=min(mezzo.get_num_threads(), _MOST_JOBS),
        metavar="N",
        help="compile kernels in N processes first; default: %(default)s",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    for name in options.families:
        if name not in sweep.FAMILIES:
            raise ValueError(
                f"there is no family '{name}'; choose from {', '.join(sweep.FAMILIES)}"
            )
    device = "cpu" if options.small else "cuda"
    if device == "cuda" and not mezzo.cuda.is_available():
        raise RuntimeError("no GPU can be used (`mezzo doctor` says why); --small runs on the CPU")
    torch = require("torch", "bench ops")
    families = options.families or list(sweep.FAMILIES)
    keys = sweep.keys_of(options.seed, families, options.cases, options.small)

    results: list[Result] = []
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(options.json.open("w")) if options.json else None
        if device == "cuda" and options.jobs > 1:
            stack.enter_context(sweep.kernels_compiled(keys, options.jobs))
        bandwidth = bytes_per_millisecond(device)
        hardware = mezzo.cuda.get_device_name() if device == "cuda" else "CPU"
        print(f"{hardware}, {bandwidth / 1e6:.0f} GB/s; PyTorch {torch.__version__}")
        print(sweep.HEADING)
        mezzo.manual_seed(options.seed)
        for key in keys:
            results.append(measure(torch, key.family, key.case(), device, bandwidth))
            print(sweep.line_of(results[-1]), flush=True)
            if log:
                fields = dataclasses.asdict(results[-1])
                # JSON has no NaN, which is the time of a case that failed.
                print(json.dumps({k: v if v == v else None for k, v in fields.items()}), file=log)
    print("\n" + sweep.summary_of(results))
    if any(result.fault for result in results):
        raise SystemExit(1)
