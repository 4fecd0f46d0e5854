"""A run's folder and its checkpoint: starting, saving as the run goes, and resuming."""

import argparse
import shutil
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mezzo
from mezzo.cli.train import job
from mezzo.cli.train.run_log import LOSS_CURVE, METRICS, SUMMARY, FolderLog, RunLog

CHECKPOINT = "checkpoint.safetensors"
FORMAT_VERSION = 1
# Ranks must save at the same step, but agreeing on it makes each wait for its device.
STEPS_BETWEEN_VOTES = 10

# A resumed run may go on for longer, or on other hardware, or find its data in a new place.
_MAY_CHANGE = {"steps", "epochs", "device", "data", "checkpoint_every"}
_NOT_SAVED = {"run", "out", "resume"}


def read_checkpoint(path: Path, commands: Collection[str], maker: str) -> dict[str, Any]:
    checkpoint = mezzo.load(path, map_location="cpu")
    if not isinstance(checkpoint, dict) or str(checkpoint.get("command")) not in commands:
        raise ValueError(f"{path} is not a checkpoint of {maker}")
    if checkpoint["version"] > FORMAT_VERSION:
        raise ValueError(f"{path} is from a later version of Mezzo")
    return checkpoint


def _storable(option: Any) -> Any:
    return str(option.resolve()) if isinstance(option, Path) else option


class RunFolder:
    """Reads any checkpoint, and completes `options` from it. Writes nothing until `open`.

    `outputs` names what the command itself writes there, so that a new run sets those aside too.
    """

    def __init__(
        self, options: argparse.Namespace, command: str, outputs: Collection[str] = ()
    ) -> None:
        self.options, self._command, self._outputs = options, command, outputs
        job.enter(options.device)
        self._source: Path | None = job.from_leader(self._find_checkpoint)
        stamp = time.strftime("%Y%m%d-%H%M%S")
        resumed = self._source and self._source.parent
        self.path: Path = options.out or resumed or Path("runs") / f"{command}-{stamp}"
        self.saved: dict[str, Any] | None = None
        self.steps_done = 0
        if self._source and job.from_leader(self._source.exists):
            self._load(self._source)
        elif self._source:
            print(f"{self._source.parent} has no checkpoint yet, so the run starts anew")

    def _find_checkpoint(self) -> Path | None:
        resume, out = self.options.resume, self.options.out
        if resume is None:
            return None
        if resume is True:
            if out is None:
                raise ValueError("--resume needs a folder, or --out")
            return Path(out) / CHECKPOINT
        if not resume.exists():
            raise ValueError(f"{resume} does not exist")
        return Path(resume) / CHECKPOINT if resume.is_dir() else Path(resume)

    def _load(self, path: Path) -> None:
        maker = f"`mezzo train {self._command}`"
        checkpoint = job.from_leader(lambda: read_checkpoint(path, [self._command], maker))
        limits_given = self.options.steps or self.options.epochs
        for name, given in self._stored_options().items():
            # An option that is newer than the checkpoint was not given to its run.
            saved = checkpoint["options"].get(name)
            if given is None and not (limits_given and name in ("steps", "epochs")):
                setattr(self.options, name, Path(saved) if saved and name == "data" else saved)
            elif given != saved and name not in _MAY_CHANGE:
                flag = "--" + name.replace("_", "-")
                raise ValueError(f"{flag} is {given}, but the run in {path.parent} had {saved}")
        self.saved, self.steps_done = checkpoint["state"], checkpoint["step"]

    def open(self, total_steps: int) -> RunLog:
        if not job.leads():
            return RunLog()
        self.path.mkdir(parents=True, exist_ok=True)
        origin = self._source.parent if self._source and self.saved else None
        if origin is None or not origin.samefile(self.path):
            self._set_aside_earlier_run()
            if origin and (origin / METRICS).exists():
                shutil.copyfile(origin / METRICS, self.path / METRICS)
        return FolderLog(self.path, self.steps_done, total_steps)

    def _set_aside_earlier_run(self) -> None:
        ours = (CHECKPOINT, METRICS, SUMMARY, LOSS_CURVE, *self._outputs)
        earlier = [name for name in ours if (self.path / name).exists()]
        number = 1
        while (target := self.path / f"earlier-{number}").exists():
            number += 1
        for name in earlier:
            target.mkdir(exist_ok=True)
            (self.path / name).rename(target / name)

    def _stored_options(self) -> dict[str, Any]:
        return {k: _storable(v) for k, v in vars(self.options).items() if k not in _NOT_SAVED}

    def _save(self, log: RunLog, state: dict[str, Any]) -> None:
        if not job.leads():
            return
        log.sync()
        options = self._stored_options()
        header = {"command": self._command, "version": FORMAT_VERSION, "step": self.steps_done}
        mezzo.save(header | {"options": options, "state": state}, self.path / CHECKPOINT)

    def steps(self, total: int, log: RunLog, state: Callable[[], dict[str, Any]]) -> Iterator[int]:
        """Yields the number of steps done. Saves between steps, at the end, and on Ctrl-C."""
        every, due = self.options.checkpoint_every, time.monotonic() + 2
        with _deferred_stop() as stop:
            while self.steps_done < total:
                yield self.steps_done
                self.steps_done += 1
                start = time.monotonic()
                votes = job.size() == 1 or self.steps_done % STEPS_BETWEEN_VOTES == 0
                wishes = stop.is_set(), start > due and job.leads()
                stopping, is_due = job.on_any_rank(*wishes) if votes else (False, False)
                on_time = self.steps_done % every == 0 if every else is_due
                if on_time or stopping or self.steps_done == total:
                    self._save(log, state())
                    due = start + max(2, 100 * (time.monotonic() - start))
                if stopping:
                    log.say(f"Saved step {self.steps_done}; carry on with --resume {self.path}")
                    raise KeyboardInterrupt


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a request, so that a step is never cut in half."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    handlers = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
