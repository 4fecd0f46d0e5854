"""Measures how far PyTorch's 16-bit training strays from its fp32 training, on each workload.

    python benchmarks/pytorch_errors.py [WORKLOAD...]

The whole workloads need a GPU. It rewrites those workloads' entries in the file from which
`mezzo bench` takes the limits of its check.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import torch

from mezzo.bench.check import PYTORCH_ERRORS, gaps_between
from mezzo.bench.fingerprint import (
    Fingerprint,
    make_comparable,
    take_fingerprint,
    without_dropout,
)
from mezzo.bench.modes import Mode, workloads_named
from mezzo.bench.steps import Training

# A small workload has few values to average its rounding over, so its error varies more.
SEEDS = {"small": 8, "whole": 2}


def fingerprint(name: str, size: str, seed: int, precision: str, device: str) -> Fingerprint:
    work = without_dropout("pytorch").build(name, size == "small", seed)
    make_comparable(work.model)
    return take_fingerprint(Training(torch, work, Mode(precision), device))


def errors_of(name: str, size: str, device: str) -> dict[str, dict[str, float]]:
    """For each precision, the largest of each gap over a few draws of weights and data."""
    torch.set_float32_matmul_precision("high")
    errors: dict[str, dict[str, float]] = {"fp16": {}, "bf16": {}}
    for seed in range(SEEDS[size]):
        reference = fingerprint(name, size, seed, "fp32", device)
        for precision, largest in errors.items():
            found = fingerprint(name, size, seed, precision, device)
            for gap, (share, _) in gaps_between(found, reference).items():
                largest[gap] = max(largest.get(gap, 0), float(f"{share:.2g}"))
    torch.cuda.empty_cache()
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--sizes", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=PYTORCH_ERRORS)
    options = parser.parse_args()
    table = json.loads(PYTORCH_ERRORS.read_text())
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        running = {
            pool.submit(errors_of, name, size, options.device): (size, name)
            for size in options.sizes
            for name in workloads_named(options.workloads)
        }
        for errors in as_completed(running):
            size, name = running[errors]
            table[size][name] = errors.result()
            # One line for each workload.
            options.out.write_text(json.dumps(table).replace("}}, ", "}},\n ") + "\n")


if __name__ == "__main__":
    main()
