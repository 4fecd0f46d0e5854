"""Workers that warm up side by side, and are timed one at a time."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from mezzo.bench.plan import Task

# Seconds in which the others can finish a launch that they were paused in.
_BETWEEN_TURNS = 0.005

Surrounding = Callable[[], AbstractContextManager[object]]


class Process:
    def __init__(self, task: Task, environment: dict[str, str]) -> None:
        self.task = task
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        with theirs:
            # A group of its own, so that pausing it pauses its compilers too.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mezzo.bench.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
                process_group=0,
            )
        self.connection.send(task)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def receive(self) -> tuple[str, Any]:
        """Its next message. The last is ("ended", why it failed or None)."""
        try:
            message: tuple[str, Any] = self.connection.recv()
        except (EOFError, ConnectionResetError):
            return "ended", self.close()
        return message

    def close(self) -> str | None:
        status = self._process.wait()
        with self.connection, self._log:
            if status <= 0:
                return f"ended by {signal.Signals(-status).name}" if status else None
            self._log.seek(0)
            # The exception is the first line after the last traceback that is not indented.
            lines = self._log.read().rpartition("Traceback (most")[2].splitlines()[1:]
            return next((line for line in lines if line[:1].strip()), f"ended with {status}")[:300]


class Pool:
    """`around_turn` is entered for each timing, to quieten whatever else uses the machine."""

    def __init__(self, around_turn: Surrounding = contextlib.nullcontext) -> None:
        self.running: list[Process] = []
        self._around_turn = around_turn
        self._turns: list[tuple[float, float]] = []

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *error: object) -> None:
        for process in self.running:
            process.signal(signal.SIGKILL)
            process.close()

    def seconds_awake(self, start: float, end: float) -> float:
        """Of a span of `time.monotonic`, less the turns of others, for which it was paused."""
        return end - start - sum(max(0, min(end, b) - max(start, a)) for a, b in self._turns)

    def next_message(self) -> tuple[Task, str, Any]:
        """Grants any turns that are asked for meanwhile."""
        while True:
            ready = wait([process.connection for process in self.running])[0]
            process = next(other for other in self.running if other.connection is ready)
            kind, value = process.receive()
            while kind == "turn":
                with self._all_paused_but(process), self._around_turn():
                    process.connection.send(None)
                    kind, value = process.receive()
                time.sleep(_BETWEEN_TURNS)
            if kind == "ended":
                self.running.remove(process)
            if kind != "done":
                return process.task, kind, value

    @contextlib.contextmanager
    def _all_paused_but(self, chosen: Process) -> Iterator[None]:
        others = [process for process in self.running if process is not chosen]
        start = time.monotonic()
        try:
            for process in others:
                process.signal(signal.SIGSTOP)
            yield
        finally:
            for process in others:
                process.signal(signal.SIGCONT)
            self._turns.append((start, time.monotonic()))
