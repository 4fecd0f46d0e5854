"""What a profile holds. Times are in microseconds, from its start."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mezzo._C import profiler


class Kernel(NamedTuple):
    """A launch on a GPU: a kernel, a copy or a fill."""

    name: str
    device: int
    stream: int
    start: float
    duration: float
    uses_tensor_cores: bool


class Event(NamedTuple):
    """A span of one thread's time. Only a primitive has tensors, FLOPs and bytes."""

    name: str
    #: "range", "module", "op", "primitive", "loading", "waiting", "preparing", "captured",
    #: "recording" or "replaying".
    activity: str
    module: str
    #: "forward", "backward" or "update".
    phase: str
    thread: int
    #: The position of the event that this is part of.
    parent: int | None
    start: float
    duration: float
    #: The duration, less what the profiler itself took.
    cpu_time_total: float
    device_time_total: float
    input_shapes: list[list[int]]
    tensors: str
    flops: int
    bytes: int
    kernels: list[Kernel]


class DeviceLimits(NamedTuple):
    """The most bytes, and floating-point operations of each kind, in a second."""

    name: str
    bytes: float
    float32: float
    float64: float
    tf32: float
    half: float


@dataclass(frozen=True)
class Advice:
    """One cause of slowness; docs/profiling.md lists them. Print it for the whole message."""

    cause: str
    saving: float
    share: float
    finding: str
    remedy: str
    places: list[str]
    text: str

    def __str__(self) -> str:
        return self.text


class Averages(list[profiler.Average]):
    def __init__(self, rows: Iterable[profiler.Average], shows_memory: bool = False) -> None:
        super().__init__(rows)
        self._shows_memory = shows_memory

    def table(
        self, sort_by: str | None = None, row_limit: int = 100, max_name_column_width: int = 55
    ) -> str:
        """The costliest first, unless `sort_by` names another of a row's numbers."""
        order = sort_by or "busy_time"
        return profiler.table(self, order, row_limit, max_name_column_width, self._shows_memory)

    def __str__(self) -> str:
        return self.table()
