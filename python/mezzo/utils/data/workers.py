"""Processes that make batches. Each answers its requests in order."""

import contextlib
import math
import os
import pickle
import random
import signal
import socket
import time
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from mezzo import _C
from mezzo.utils.data._channel import open_channel, receive, send
from mezzo.utils.data._fetch import Fetcher

# In seconds.
_LIFE_CHECK, _GRACE = 1.0, 0.5
_FETCH, _RESTART, _STOP = range(3)


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describes this worker of a DataLoader. None in the main process."""
    return _info


class _Failure:
    """An exception on its way to the main process."""

    def __init__(self, error: Exception) -> None:
        self.trace = "".join(traceback.format_exception(error))
        self.pickled = b""
        with contextlib.suppress(Exception):
            self.pickled = pickle.dumps(error)

    def revive(self, worker: int) -> Exception:
        report = f"In DataLoader worker {worker}:\n{self.trace}"
        try:
            error: Exception = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(report)
        if isinstance(error, StopIteration):  # It would end the epoch without a word.
            return RuntimeError(report)
        error.add_note(report)
        return error


def _prepare(info: WorkerInfo, init: Callable[[int], None] | None) -> _Failure | None:
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process decides what Ctrl-C ends.
    _C.functions.set_num_threads(1)
    if _C.is_queueing():  # It was spawned under `mezzo run`.
        _C.auto_capture(False)
    _C.default_generator("cpu").manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(divmod(info.seed, 2**32))
    try:
        if init is not None:
            init(info.id)
    except Exception as error:
        return _Failure(error)
    return None


def _serve(
    end: socket.socket, fetcher: Fetcher, info: WorkerInfo, init: Callable[[int], None] | None
) -> None:
    parent = os.getppid()
    failure = _prepare(info, init)
    with contextlib.suppress(ConnectionError):
        while os.getppid() == parent:
            if not wait([end], _LIFE_CHECK):
                continue
            command, key = receive(end)
            if command == _STOP:
                return
            if command == _RESTART:
                fetcher.restart()
                continue
            try:
                send(end, failure or fetcher.fetch(key))
            except Exception as error:
                send(end, _Failure(error))


def _stop(owner: int, ends: list[socket.socket], processes: list[BaseProcess]) -> None:
    if os.getpid() != owner:  # A forked worker has a copy of every other loader.
        return
    for end in ends:
        with end, contextlib.suppress(OSError):
            send(end, (_STOP, None))
    deadline = time.monotonic() + _GRACE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


class Workers:
    """They stop when `stop` is called or this object dies."""

    def __init__(
        self,
        context: Any,
        count: int,
        fetcher: Fetcher,
        seed: int,
        init: Callable[[int], None] | None,
    ) -> None:
        self._ends: list[socket.socket] = []
        self._processes: list[BaseProcess] = []
        self.stop = weakref.finalize(self, _stop, os.getpid(), self._ends, self._processes)
        for worker in range(count):
            near, far = open_channel()
            self._ends.append(near)
            info = WorkerInfo(worker, count, seed + worker, fetcher.dataset)
            with far:
                process = context.Process(
                    target=_serve, args=(far, fetcher, info, init), daemon=True
                )
                process.start()
            self._processes.append(process)

    def _send(self, worker: int, command: int, key: Any = None) -> None:
        # A death is reported when the answer is due.
        with contextlib.suppress(ConnectionError):
            send(self._ends[worker], (command, key))

    def request(self, worker: int, key: Any) -> None:
        self._send(worker, _FETCH, key)

    def restart(self) -> None:
        for worker in range(len(self._ends)):
            self._send(worker, _RESTART)

    def answer(self, worker: int, timeout: float, pin: bool) -> Any:
        """The batch for the worker's oldest request. Raises what the worker raised."""
        end, process = self._ends[worker], self._processes[worker]
        deadline = time.monotonic() + (timeout or math.inf)
        # A child of a dead worker may hold its end open, so the process itself is asked too.
        while not wait([end], min(deadline - time.monotonic(), _LIFE_CHECK)):
            if not process.is_alive():
                raise self._death(worker)
            if time.monotonic() >= deadline:
                self.stop()
                raise RuntimeError(
                    f"DataLoader timed out after {timeout} seconds in worker {worker}"
                )
        try:
            answer = receive(end, pin)
        except ConnectionError:
            raise self._death(worker) from None
        if isinstance(answer, _Failure):
            raise answer.revive(worker)
        return answer

    def _death(self, worker: int) -> RuntimeError:
        self.stop()
        process = self._processes[worker]
        code = process.exitcode or 0
        how = f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        hint = "; the machine may be out of memory" if code == -signal.SIGKILL else ""
        return RuntimeError(f"DataLoader worker {worker} (pid {process.pid}) died with {how}{hint}")
