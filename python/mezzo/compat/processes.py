"""`torch.multiprocessing`: Python's own, `spawn`, and tensors in shared memory."""

import ctypes
import multiprocessing
import multiprocessing.connection
import multiprocessing.reduction
import multiprocessing.sharedctypes
import signal
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor, nn
from mezzo._support import method_of
from mezzo.compat import storage
from mezzo.compat.surface import answer, member_of, provide, provide_from

_MODULE = "torch.multiprocessing"
_PR_SET_PDEATHSIG = 1
_SECONDS_OF_GRACE = 3

provide_from(_MODULE, multiprocessing, " ".join(multiprocessing.__all__))
# Batches travel in files without a name, which need neither /dev/shm nor many descriptors.
provide(_MODULE, set_sharing_strategy=answer(None), get_sharing_strategy=answer("file_descriptor"))


@member_of(_MODULE)
class ProcessException(Exception):
    pass


@member_of(_MODULE)
class ProcessRaisedException(ProcessException):
    pass


@member_of(_MODULE)
class ProcessExitedException(ProcessException):
    pass


def _run(function: Callable[..., Any], index: int, args: Any, errors: Any) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGINT)
    try:
        function(index, *args)
        _C.run_queued_work()
    except KeyboardInterrupt:
        pass
    except Exception:
        errors.send(traceback.format_exc()[-16_000:])  # A longer one might fill the pipe.
        sys.exit(1)


@member_of(_MODULE)
class ProcessContext:
    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Waits for one process, and says whether all have ended. A failure ends the others."""
        running = {x.sentinel: x for x in self.processes if x.exitcode is None}
        if running and not any(x.exitcode for x in self.processes):
            for sentinel in multiprocessing.connection.wait(running, timeout):
                running[sentinel].join()
        for index, process in enumerate(self.processes):
            if status := process.exitcode:
                self._stop()
                if self._errors[index][0].poll():
                    trace = self._errors[index][0].recv()
                    raise ProcessRaisedException(f"process {index} raised an error:\n{trace}")
                raise ProcessExitedException(f"process {index} exited with status {status}")
        return all(process.exitcode == 0 for process in self.processes)

    def _stop(self) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.join(_SECONDS_OF_GRACE)
            process.kill()
            process.join()


@member_of(_MODULE)
def start_processes(
    fn: Callable[..., Any],
    args: Any = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in each of `nprocs` processes."""
    context: Any = multiprocessing.get_context(start_method)
    errors = [context.Pipe(duplex=False) for _ in range(nprocs)]
    processes = [
        context.Process(target=_run, args=(fn, index, args, errors[index][1]), daemon=daemon)
        for index in range(nprocs)
    ]
    for process in processes:
        process.start()
    started = ProcessContext(processes, errors)
    while join and not started.join():
        pass
    return None if join else started


provide(_MODULE, spawn=start_processes)

# By address. Each lives as long as a tensor uses it.
_blocks: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def _block_of(x: Tensor) -> Any:
    return _blocks.get(storage.untyped_storage(x).data_ptr()) if _blocks and x.is_cpu else None


def _over(block: Any, dtype: _C.dtype) -> Tensor:
    _blocks[ctypes.addressof(block)] = block
    return mezzo.from_numpy(np.frombuffer(block, np.uint8)).view(dtype)


@method_of(Tensor)
def is_shared(self: Tensor) -> bool:
    return _block_of(self) is not None


@method_of(Tensor)
def share_memory_(self: Tensor) -> Tensor:
    """Processes that are started afterwards, and given this tensor, see each other's writes."""
    if self.is_cuda:
        raise NotImplementedError("share_memory_: Mezzo cannot share a GPU's memory")
    if self.numel() and not is_shared(self):
        block = multiprocessing.sharedctypes.RawArray("B", self.nbytes)
        self.data = _over(block, self.dtype).view(self.shape).copy_(self.detach())
    return self


@method_of(nn.Module)
def share_memory(self: nn.Module) -> nn.Module:
    for x in (*self.parameters(), *self.buffers()):
        share_memory_(x)
    return self


def _attach(block: Any, dtype: _C.dtype, layout: Any, kind: type, requires_grad: bool) -> Tensor:
    x = _over(block, dtype).as_strided(*layout).detach()
    return (
        nn.Parameter(x, requires_grad) if kind is nn.Parameter else x.requires_grad_(requires_grad)
    )


def _reduce(x: Tensor) -> Any:
    if (block := _block_of(x)) is None:
        return x.__reduce__()
    layout = tuple(x.shape), x.stride(), x.storage_offset()
    return _attach, (block, x.dtype, layout, type(x), x.requires_grad)


for _kind in (Tensor, nn.Parameter):
    multiprocessing.reduction.ForkingPickler.register(_kind, _reduce)
