"""One process of a benchmark: a workload in one library, in a few modes.

It takes a Task over the connection that its argument names, and sends back pairs of a kind and a
value: ("row", fields), ("fingerprint", (mode, Fingerprint)), and ("turn", None) to ask for the
machine. That is its own from the answer until it sends ("done", None), or asks again.
"""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from mezzo.bench import timing
from mezzo.bench.fingerprint import (
    calm_batch_norms,
    make_comparable,
    take_fingerprint,
    without_dropout,
)
from mezzo.bench.modes import Mode
from mezzo.bench.native import with_reference_model
from mezzo.bench.plan import Task
from mezzo.bench.portable import Workloads
from mezzo.bench.steps import Training

_SECONDS_OF_PATIENCE = (0.3, 0.3, 0.3, 1, 1, 1, 3, 3, 5)


class Worker:
    def __init__(self, task: Task, connection: "Connection[Any, Any]") -> None:
        self._task, self._connection = task, connection
        self._torch = Workloads(task.library).torch
        self._torch.set_float32_matmul_precision("high")

    def run(self) -> None:
        task = self._task
        for mode in task.modes:
            if task.purpose != "check":
                row = self._measure(mode)
                self._connection.send(("row", {"mode": str(mode)} | row))
            if task.library == "mezzo" and task.purpose != "warm-up":
                training = Training(self._torch, self._workload(mode, True), mode, task.device)
                self._connection.send(("fingerprint", (mode, take_fingerprint(training))))
                del training

    def _workload(self, mode: Mode, for_check: bool) -> Any:
        gc.collect()
        self._torch.cuda.empty_cache()
        self._torch.backends.cudnn.benchmark = "untuned" not in mode
        workloads = (without_dropout if for_check else Workloads)(self._task.library)
        work = workloads.build(self._task.workload, self._task.small)
        if "native" in mode:
            work = with_reference_model(self._task.workload, work, dropout=not for_check)
        if for_check:
            make_comparable(work.model)
        elif not mode.has_master_weights:  # Nothing would skip a step that overflows.
            calm_batch_norms(work.model)
        return work

    def _measure(self, mode: Mode) -> dict[str, Any]:
        task, work = self._task, self._workload(mode, False)
        start = time.monotonic()
        training = Training(self._torch, work, mode, task.device)
        training.warm_up()
        row: dict[str, Any] = {"warm_up": (start, time.monotonic())}
        if task.purpose == "warm-up":
            return row
        with self._turn():
            row |= timing.time_step(training)
        if task.device == "cuda":
            row["peak_mib"] = self._torch.cuda.max_memory_allocated() >> 20
        if task.library == "mezzo":
            timing.costliest_ops(training)  # The first profile is slow to start.
            with self._turn():
                row["ops"] = timing.costliest_ops(training)
        return row

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # A paused process keeps the GPU busy until its queue is empty, which may take long; or, if
        # it was in the middle of a launch, until it may go on. So wait ever longer, and ask again.
        for patience in _SECONDS_OF_PATIENCE:
            self._connection.send(("turn", None))
            self._connection.recv()
            if self._task.device == "cpu" or timing.gpu_falls_idle(self._torch, patience):
                break
        else:
            raise RuntimeError("another program keeps the GPU busy, so no time would be true")
        yield
        self._connection.send(("done", None))


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as parent:
        Worker(parent.recv(), parent).run()
