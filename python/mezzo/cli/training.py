"""What every `mezzo train` command shares: options, precision, and the record of a run."""

import argparse
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

import mezzo
from mezzo import Tensor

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
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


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


def _as_json(number: float) -> float | None:
    return number if math.isfinite(number) else None


class RunLog:
    """A progress bar, metrics.jsonl with each step's loss, and summary.json.

    Losses are read a few times a second, in one copy, so that steps do not wait for the device.
    """

    SECONDS_BETWEEN_READS = 0.25

    def __init__(self, folder: Path | None, name: str, total_steps: int) -> None:
        self.folder = folder or Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._metrics = (self.folder / "metrics.jsonl").open("w")
        self._bar = tqdm(total=total_steps, unit="step", dynamic_ncols=True)
        self._unread: list[Tensor] = []
        self._last_read = time.monotonic()
        self._steps_written = 0

    def __enter__(self) -> "RunLog":
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.flush()
        finally:
            self._bar.close()
            self._metrics.close()

    def add(self, loss: Tensor) -> None:
        self._unread.append(loss)
        if time.monotonic() - self._last_read > self.SECONDS_BETWEEN_READS:
            self.flush()

    def flush(self) -> None:
        if not self._unread:
            return
        losses = mezzo.stack(self._unread).tolist()
        self._unread = []
        for loss in losses:
            self._steps_written += 1
            print(
                json.dumps({"step": self._steps_written, "loss": _as_json(loss)}),
                file=self._metrics,
            )
        self._metrics.flush()
        self._bar.set_postfix(loss=f"{sum(losses) / len(losses):.3f}", refresh=False)
        self._bar.update(len(losses))
        self._last_read = time.monotonic()

    def say(self, line: str) -> None:
        self.flush()
        self._bar.write(line)

    def summarise(self, results: dict[str, float]) -> None:
        summary = {name: _as_json(value) for name, value in results.items()}
        (self.folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
