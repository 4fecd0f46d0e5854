"""The record of a training run."""

import itertools
import json
import math
import os
import re
import time
from pathlib import Path

from tqdm import tqdm

import mezzo
from mezzo import Tensor
from mezzo.cli.train.divergence import LossWatch
from mezzo.cli.train.loss_curve import draw_loss_curve

METRICS, SUMMARY, LOSS_CURVE = "metrics.jsonl", "summary.json", "loss.png"
_ROW = re.compile(rb'\{"step": (\d+), "loss": [-+.\w]+\}\r?\n')


def _as_json(number: float) -> float | None:
    return number if math.isfinite(number) else None


def is_metrics(path: Path) -> bool:
    """Whether a file starts as a run's metrics do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(100)
    return not first or bool(_ROW.fullmatch(first))


def _keep_steps(path: Path, last: int) -> None:
    def is_kept(line: bytes) -> bool:
        return (row := _ROW.fullmatch(line)) is not None and int(row[1]) <= last

    with path.open("ab+") as file:
        file.seek(0)
        file.truncate(sum(map(len, itertools.takewhile(is_kept, file))))


class RunLog:
    """Keeps nothing, as befits any rank but the first."""

    def __init__(self) -> None:
        self.losses = LossWatch()

    def __enter__(self) -> "RunLog":
        return self

    def __exit__(self, *error: object) -> None: ...
    def add(self, loss: Tensor) -> None: ...
    def sync(self) -> None: ...
    def say(self, line: str) -> None: ...
    def summarise(self, results: dict[str, float]) -> None: ...


class FolderLog(RunLog):
    """A progress bar, metrics.jsonl with each step's loss, its picture, and summary.json.

    Losses are read a few times a second, in one copy, so that steps do not wait for the device.
    """

    SECONDS_BETWEEN_READS = 0.25

    def __init__(self, folder: Path, steps_done: int, total_steps: int) -> None:
        super().__init__()
        self._folder = folder
        # The steps after a checkpoint are about to be run again.
        _keep_steps(folder / METRICS, steps_done)
        self._metrics = (folder / METRICS).open("a")
        self._bar = tqdm(initial=steps_done, total=total_steps, unit="step", dynamic_ncols=True)
        self._unread: list[Tensor] = []
        self._last_read = time.monotonic()
        self._steps_written = steps_done

    def __exit__(self, *error: object) -> None:
        try:
            self._write()
        finally:
            self._bar.close()
            self._metrics.close()

    def add(self, loss: Tensor) -> None:
        self._unread.append(loss)
        if time.monotonic() - self._last_read > self.SECONDS_BETWEEN_READS:
            self._write()
        self.losses.check()

    def _write(self) -> None:
        unread, self._unread = self._unread, []
        if not unread:
            return
        losses = mezzo.stack(unread).tolist()
        for loss in losses:
            self._steps_written += 1
            row = {"step": self._steps_written, "loss": _as_json(loss)}
            self.losses.add(self._steps_written, loss)
            print(json.dumps(row), file=self._metrics)
        self._metrics.flush()
        self._bar.set_postfix(loss=f"{sum(losses) / len(losses):.3f}", refresh=False)
        self._bar.update(len(losses))
        self._last_read = time.monotonic()

    def sync(self) -> None:
        """Puts every step so far on the disk, as a checkpoint needs."""
        self._write()
        os.fsync(self._metrics.fileno())

    def say(self, line: str) -> None:
        self._write()
        self._bar.write(line)

    def summarise(self, results: dict[str, float]) -> None:
        summary = {name: _as_json(value) for name, value in results.items()}
        (self._folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
        self._write()
        try:
            draw_loss_curve(self._folder / METRICS, self._folder / LOSS_CURVE)
        except ModuleNotFoundError as error:
            self.say(f"note: {error}")
