"""What every `mezzo train` command shares: its options, device and precision."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mezzo

PRECISIONS = {"fp32": mezzo.float32, "fp16": mezzo.float16, "bf16": mezzo.bfloat16}


def positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be positive, but is {text}")
        return value

    return number


def add_common_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", type=positive(int), metavar="N", help="stop after N steps")
    add("--epochs", type=positive(int), metavar="N", help="stop after N passes over the data")
    add("--precision", choices=PRECISIONS, help="default: fp16 on a GPU, fp32 on the CPU")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    add("--out", type=Path, metavar="DIR", help="for the results; default: a new folder in runs/")
    add("--seed", type=int, metavar="N", help="default: 0")
    add(
        "--resume",
        type=Path,
        nargs="?",
        const=True,
        metavar="DIR",
        help="carry on from the checkpoint in DIR, or in --out, with that run's options",
    )
    add(
        "--checkpoint-every",
        type=positive(int),
        metavar="N",
        help="in steps; default: as often as costs 1%% of the time",
    )


@dataclass
class Hardware:
    device: str
    precision: str

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> "Hardware":
        device = options.device or ("cuda" if mezzo.cuda.is_available() else "cpu")
        mezzo.empty(0, device=device)  # Raises, with the reason, if the device cannot be used.
        return cls(device, options.precision or ("fp16" if device == "cuda" else "fp32"))

    def autocast(self) -> mezzo.autocast:
        return mezzo.autocast(self.device, PRECISIONS[self.precision])

    def scaler(self) -> mezzo.amp.GradScaler:
        return mezzo.amp.GradScaler(self.device, enabled=self.precision == "fp16")
