"""GPUs: their number, random state, memory, streams and events."""

from collections.abc import Iterator
from contextlib import contextmanager

from mezzo import _C
from mezzo._C import OutOfMemoryError as OutOfMemoryError
from mezzo._C import Tensor
from mezzo.cuda import amp as amp
from mezzo.cuda import nvtx as nvtx
from mezzo.cuda import profiler as profiler
from mezzo.cuda._tensor_types import *

Device = _C.device | str | int | None


def _backend(device: Device) -> _C.Backend:
    return _C.backend("cuda" if device is None else device)


def device_count() -> int:
    return _C.cuda_device_count()


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    """The index of the GPU that "cuda" stands for."""
    return _C.current_gpu()


def set_device(device: _C.device | str | int) -> None:
    """Makes "cuda" stand for this GPU, on this thread and on all that have chosen none."""
    _backend(device)  # Raises if there is no such GPU.
    _C.set_current_gpu(device)


@contextmanager
def device(device: Device) -> Iterator[None]:
    """Makes "cuda" stand for this GPU, on this thread alone. None and -1 change nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    _backend(device)
    outer = _C.choose_gpu_for_thread(device)
    try:
        yield
    finally:
        _C.choose_gpu_for_thread(outer)


def is_bf16_supported() -> bool:
    return is_available()


def manual_seed(seed: int) -> None:
    _C.default_generator("cuda").manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _C.default_generator(index).manual_seed(seed)


def get_rng_state(device: _C.device | str | int = "cuda") -> Tensor:
    return _C.default_generator(device).get_state()


def set_rng_state(new_state: Tensor, device: _C.device | str | int = "cuda") -> None:
    _C.default_generator(device).set_state(new_state)


def get_device_properties(device: Device = None) -> _C.GpuProperties:
    """Asking takes none of that GPU's memory."""
    return _C.gpu_properties("cuda" if device is None else device)


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def synchronize(device: Device = None) -> None:
    """Waits for all queued work, and raises any error that a kernel recorded."""
    _backend(device).synchronize()


def memory_allocated(device: Device = None) -> int:
    return _backend(device).memory_stats().allocated


def max_memory_allocated(device: Device = None) -> int:
    return _backend(device).memory_stats().peak


def memory_reserved(device: Device = None) -> int:
    return _backend(device).memory_stats().reserved


def max_memory_reserved(device: Device = None) -> int:
    return _backend(device).memory_stats().peak_reserved


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that no process holds, and all of the GPU's."""
    return _backend(device).free_memory(), get_device_properties(device).total_memory


def reset_peak_memory_stats(device: Device = None) -> None:
    _backend(device).reset_peak_memory()


def empty_cache() -> None:
    if is_available():
        _backend(None).empty_cache()


class Stream:
    """A queue of GPU work. Memory that crosses streams is tracked without `record_stream`."""

    def __init__(self, device: Device = None, *, _existing: _C.Stream | None = None) -> None:
        self._stream = _existing or _backend(device).new_stream()

    @property
    def device(self) -> _C.device:
        return self._stream.device()

    @property
    def cuda_stream(self) -> int:
        return self._stream.handle()

    def synchronize(self) -> None:
        self._stream.synchronize()

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        self._stream.wait(event._event)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.cuda_stream == other.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream


class Event:
    """A point in a stream. Every event can be timed, whatever `enable_timing` says."""

    def __init__(self, enable_timing: bool = False) -> None:
        self._event = _backend(None).new_event()

    def record(self, stream: Stream | None = None) -> None:
        self._event.record((stream or current_stream())._stream)

    def query(self) -> bool:
        return self._event.has_happened()

    def synchronize(self) -> None:
        self._event.synchronize()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        return self._event.milliseconds_until(end_event._event)


def default_stream(device: Device = None) -> Stream:
    return Stream(_existing=_backend(device).default_stream())


def current_stream(device: Device = None) -> Stream:
    return Stream(_existing=_backend(device).current_stream())


@contextmanager
def stream(stream: Stream) -> Iterator[None]:
    """Queues this thread's work on `stream`."""
    backend = _backend(stream.device)
    outer = backend.current_stream()
    backend.set_current_stream(stream._stream)
    try:
        yield
    finally:
        backend.set_current_stream(outer)
