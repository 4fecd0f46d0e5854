"""Runs a benchmark's processes, and gathers their rows."""

import contextlib
import dataclasses
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mezzo.bench.check import judge, limits_for
from mezzo.bench.fingerprint import Fingerprint
from mezzo.bench.modes import Mode
from mezzo.bench.plan import Task
from mezzo.bench.processes import Pool, Process, Surrounding
from mezzo.bench.results import Results, Row

# NVRTC keeps what it compiles in the driver's cache too.
_CACHE_VARIABLES = (
    "MEZZO_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class Runner:
    """Fills `results`, whose `jobs` and `cold` say how."""

    def __init__(self, results: Results, tasks: list[Task]) -> None:
        self._results, self._waiting = results, deque(tasks)
        # Those that failed beside others, and get the machine to themselves at the end.
        self._crowded_out: list[Task] = []
        self._jobs = results.jobs
        self._fingerprints: dict[tuple[str, Mode], Fingerprint] = {}

    def run(self, around_turn: Surrounding = contextlib.nullcontext) -> Iterator[Row | None]:
        """Yields whenever the results have changed: a row that has just been timed, or None."""
        with tempfile.TemporaryDirectory() as caches, Pool(around_turn) as pool:
            while self._waiting or self._crowded_out or pool.running:
                if not self._waiting and not pool.running:
                    self._waiting, self._crowded_out, self._jobs = deque(self._crowded_out), [], 1
                while self._waiting and len(pool.running) < self._jobs:
                    task = self._waiting.popleft()
                    pool.running.append(Process(task, self._environment(task, Path(caches))))
                task, kind, value = pool.next_message()
                if kind == "row":
                    yield self._add_row(task, value, pool.seconds_awake(*value.pop("warm_up")))
                elif kind == "fingerprint":
                    self._add_fingerprint(task, *value)
                    yield None
                else:
                    yield self._finish(task, value)

    def _environment(self, task: Task, caches: Path) -> dict[str, str]:
        environment = {"CUDA_VISIBLE_DEVICES": ""} if task.device == "cpu" else {}
        if self._results.cold:
            folder = caches / f"{task.workload}-{task.library}-{task.modes[0]}"
            environment |= {name: str(folder / name) for name in _CACHE_VARIABLES}
        return environment

    def _row(self, task: Task, mode: Mode | str) -> Row | None:
        return self._results.find(task.workload, task.library, str(mode))

    def _add_row(self, task: Task, values: dict[str, Any], seconds: float) -> Row | None:
        if task.purpose == "warm-up":
            if row := self._row(task, values["mode"]):
                row.cached_warm_up_s = seconds
            return None
        row = Row(task.workload, task.library, **values, warm_up_s=seconds)
        if row.skipped:
            row.fault = f"{row.skipped} timed steps were skipped for overflow"
        self._results.put(row)
        return row

    def _add_fingerprint(self, task: Task, new_mode: Mode, new: Fingerprint) -> None:
        self._fingerprints[task.workload, new_mode] = new
        for (workload, mode), found in self._fingerprints.items():
            reference = self._fingerprints.get((workload, mode.reference))
            row = self._row(task, mode) if workload == task.workload else None
            if row is not None and reference is not None:
                limits = limits_for(workload, task.small, mode.precision)
                vars(row).update(judge(found, reference, limits))

    def _is_finished(self, task: Task, mode: Mode) -> bool:
        if task.library == "mezzo":
            return (task.workload, mode) in self._fingerprints
        return self._row(task, mode) is not None

    def _finish(self, task: Task, error: str | None) -> Row | None:
        if task.purpose == "warm-up":
            if error is not None and self._jobs > 1:
                self._crowded_out.append(task)
            return None
        left = tuple(mode for mode in task.modes if not self._is_finished(task, mode))
        done = tuple(mode for mode in task.modes if mode not in left)
        if done and self._results.cold and task.library == "mezzo" and task.purpose == "time":
            self._waiting.append(dataclasses.replace(task, modes=done, purpose="warm-up"))
        if error is None or not left:
            return None
        # Libraries report a full GPU in many ways, some of them only as an internal error.
        if self._jobs > 1:
            self._crowded_out.append(dataclasses.replace(task, modes=left))
            return None
        if left[1:]:
            self._waiting.append(dataclasses.replace(task, modes=left[1:]))
        row = self._row(task, left[0]) or Row(task.workload, task.library, str(left[0]))
        row.fault = error
        self._results.put(row)
        return row
