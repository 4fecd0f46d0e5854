"""A run's folder and its checkpoint: starting, saving as the run goes, and resuming."""

import argparse
import itertools
import json
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mezzo
from mezzo.cli.train import job
from mezzo.cli.train.divergence import DivergenceError, check_state
from mezzo.cli.train.folders import locked, new_folder, set_aside
from mezzo.cli.train.run_log import LOSS_CURVE, METRICS, SUMMARY, FolderLog, RunLog, is_metrics

CHECKPOINT = "checkpoint.safetensors"
FORMAT_VERSION = 1
# Ranks must save at the same step, but agreeing on it makes each wait for its device.
STEPS_BETWEEN_VOTES = 10

# A resumed run may go on for longer, or on other hardware, or find its data in a new place.
_MAY_CHANGE = {"steps", "epochs", "device", "data", "checkpoint_every"}
_NOT_SAVED = {"run", "out", "resume"}
# What each command writes besides the files of every run.
_OUTPUTS: dict[str, Collection[str]] = {}


def read_checkpoint(path: Path, commands: Collection[str], maker: str) -> dict[str, Any]:
    checkpoint = mezzo.load(path, map_location="cpu")
    if not isinstance(checkpoint, dict) or str(checkpoint.get("command")) not in commands:
        raise ValueError(f"{path} is not a checkpoint of {maker}")
    if checkpoint["version"] > FORMAT_VERSION:
        raise ValueError(f"{path} is from a later version of Mezzo")
    return checkpoint


def _storable(option: Any) -> Any:
    return str(option.resolve()) if isinstance(option, Path) else option


def _command_of(checkpoint: Path) -> str | None:
    """None for a file that `mezzo train` did not save."""
    contents = mezzo.load(checkpoint, "cpu")
    is_run = isinstance(contents, dict) and {"command", "options", "state"} <= set(contents)
    return str(contents["command"]) if is_run else None


def _entry_of(output: str) -> str:
    return output.partition("/")[0]


class RunFolder:
    """Reads any checkpoint, and completes `options` from it. Changes nothing until `open`.

    The folder stays locked until `locks` is closed.
    """

    def __init__(self, options: argparse.Namespace, command: str, locks: ExitStack) -> None:
        self.options, self._command, self._locks = options, command, locks
        job.enter(options.device)
        self._source: Path | None = job.from_leader(self._find_checkpoint)
        self._given = options.out or (self._source and self._source.parent)
        self.path: Path = (
            self._given or Path("runs") / f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"
        )
        # Before the checkpoint is read, so that no other run can take it further meanwhile.
        self._is_locked = bool(job.leads() and self._given and self.path.is_dir())
        if self._is_locked:
            locks.enter_context(locked(self.path))
        self.saved: dict[str, Any] | None = None
        self.steps_done = 0
        # The step of the checkpoint in `path`, once that is this run's.
        self.steps_saved: int | None = None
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
        if self.steps_done > total_steps:
            raise ValueError(
                f"{self._source} is at step {self.steps_done}, but the run would end at step "
                f"{total_steps}; ask for more --steps or --epochs"
            )
        self.steps_saved = job.from_leader(self._take_folder)
        return FolderLog(self.path, self.steps_done, total_steps) if job.leads() else RunLog()

    def _take_folder(self) -> int | None:
        """Makes room for this run, and gives the step of its checkpoint if that is already here."""
        if not self._given:
            others = (f"{self.path.name}-{n}" for n in itertools.count(2))
            self.path = new_folder(self.path.parent, itertools.chain([self.path.name], others))
        if not self._is_locked:
            self.path.mkdir(parents=True, exist_ok=True)
            self._locks.enter_context(locked(self.path))
        carries_on = self._carries_on()
        earlier = self._files_of(self._command if carries_on else self._earlier_command())
        for name in map(_entry_of, self._outputs_of(self._command)):
            if name not in earlier and os.path.lexists(self.path / name):
                raise FileExistsError(
                    f"the run would replace {self.path / name}, which no earlier run is known to "
                    "have written; move it, or choose another --out"
                )
        if carries_on:
            return self.steps_done
        origin = self._source.parent if self._source and self.saved else None
        if earlier:
            target = set_aside(self.path, earlier)
            print(f"Moved the earlier run's {', '.join(earlier)} to {target}")
            origin = target if origin and origin.samefile(self.path) else origin
        if origin and is_metrics(origin / METRICS):
            shutil.copyfile(origin / METRICS, self.path / METRICS)
        return None

    def _carries_on(self) -> bool:
        """Whether the run resumes from the furthest point that its folder has reached."""
        own, summary = self.path / CHECKPOINT, self.path / SUMMARY
        if not (self._source and self.saved and own.exists() and own.samefile(self._source)):
            return False
        try:
            return bool(json.loads(summary.read_bytes())["steps"] <= self.steps_done)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return True

    def _earlier_command(self) -> str | None:
        """That of the run in the folder, or None if its files may be the user's own."""
        try:
            return _command_of(self.path / CHECKPOINT)
        except (FileNotFoundError, RuntimeError):  # The checkpoint was removed, or is damaged.
            return self._command if is_metrics(self.path / METRICS) else None

    @staticmethod
    def _outputs_of(command: str) -> list[str]:
        """The checkpoint is last, so that a run that is half set aside is still recognised."""
        return [*_OUTPUTS.get(command, ()), SUMMARY, LOSS_CURVE, METRICS, CHECKPOINT]

    def _files_of(self, command: str | None) -> list[str]:
        outputs = self._outputs_of(command) if command else []
        return [_entry_of(output) for output in outputs if (self.path / output).exists()]

    def _stored_options(self) -> dict[str, Any]:
        return {k: _storable(v) for k, v in vars(self.options).items() if k not in _NOT_SAVED}

    def _save(self, log: RunLog, state: dict[str, Any]) -> None:
        if not job.leads():
            return
        log.sync()
        if log.losses.in_doubt:
            return
        check_state(state, self.steps_done)
        options = self._stored_options()
        header = {"command": self._command, "version": FORMAT_VERSION, "step": self.steps_done}
        mezzo.save(header | {"options": options, "state": state}, self.path / CHECKPOINT)
        self.steps_saved = self.steps_done

    def steps(self, total: int, log: RunLog, state: Callable[[], dict[str, Any]]) -> Iterator[int]:
        """Yields the number of steps done. Saves first and last, between steps, and on Ctrl-C."""
        with _deferred_stop() as stop:
            start = time.monotonic()
            if self.steps_saved is None:
                self._save(log, state())
            every, due = self.options.checkpoint_every, _next_save(start)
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
                    due = _next_save(start)
                if stopping:
                    log.say(f"Saved step {self.steps_saved}; carry on with --resume {self.path}")
                    raise KeyboardInterrupt
        log.losses.check(at_end=True)


def _next_save(start_of_last: float) -> float:
    """So that saving takes 1% of the time."""
    return start_of_last + max(2, 100 * (time.monotonic() - start_of_last))


def in_run_folder(
    command: str, outputs: Collection[str] = ()
) -> Callable[[Callable[[argparse.Namespace, RunFolder], None]], Callable[[Any], None]]:
    """Gives a training command its folder, which is locked for as long as the command runs.

    `outputs` are the files that the command itself writes there. One such as `model/marker` stands
    for its whole folder, and tells that from a folder of the user's.
    """
    _OUTPUTS[command] = outputs

    def decorate(train: Callable[[argparse.Namespace, RunFolder], None]) -> Callable[[Any], None]:
        def run(options: argparse.Namespace) -> None:
            with ExitStack() as locks:
                folder = RunFolder(options, command, locks)
                try:
                    train(options, folder)
                except DivergenceError as error:
                    kept = f"{folder.path / CHECKPOINT} keeps step {folder.steps_saved}. "
                    raise DivergenceError(
                        f"training diverged: {error}. {'' if folder.steps_saved is None else kept}"
                        "Start again with a lower --lr"
                        + (
                            ", or with --precision bf16"
                            if options.precision in ("fp16", "fp8")
                            else ""
                        )
                    ) from error

        return run

    return decorate


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turns SIGTERM and the first Ctrl-C into a request, so that a step is never cut in half.

    Slurm sends SIGTERM several times, so another one is no sign of impatience.
    """
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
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
