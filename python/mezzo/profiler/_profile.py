"""Starting and stopping a profile. What it sees is gathered in C++."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import Enum
from pathlib import Path
from typing import Self

from mezzo import cuda
from mezzo._C import profiler
from mezzo.nn._hooks import naming_all_calls
from mezzo.profiler._page import render_page
from mezzo.profiler._ranges import record_function
from mezzo.profiler._results import Advice, Averages, DeviceLimits, Event, Kernel
from mezzo.profiler._schedule import ProfilerAction, Schedule

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


class ProfilerActivity(Enum):
    CPU = 0
    CUDA = 2


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity) if cuda.is_available() else {ProfilerActivity.CPU}


class profile:
    """Notes what Mezzo does, on all threads, inside a `with` block.

    The host is always watched, and GPUs are if `activities` allows. Modules and FLOPs are always
    known, so `with_modules` and `with_flops` ask for nothing more. `profile_memory` adds a column.

    `schedule` counts calls of `step`. For a loop that makes none, `skip_steps` and `max_steps`
    count an optimizer's steps and calls of a captured function.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Schedule | None = None,
        on_trace_ready: Callable[["profile"], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        skip_steps: int = 0,
        max_steps: int = 0,
    ) -> None:
        if with_stack:
            raise NotImplementedError(
                "profile: with_stack is not supported; use key_averages(group_by_module=True)"
            )
        chosen = set(ProfilerActivity if activities is None else activities)
        if not chosen or not chosen <= set(ProfilerActivity):
            raise ValueError(f"profile: activities must be ProfilerActivity values, not {chosen}")
        self._options = (ProfilerActivity.CUDA in chosen, record_shapes, skip_steps, max_steps)
        self._schedule, self._on_trace_ready = schedule, on_trace_ready
        self.record_shapes, self.profile_memory = record_shapes, profile_memory
        self.step_num = 0
        self._profile: profiler.Profile | None = None
        self._running: ExitStack | None = None
        self._step_range = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._action() not in _RECORDING:
            return
        if self._running is None:
            self._profile = profiler.Profile(*self._options)
            self._running = ExitStack()
            self._running.callback(self._profile.stop)
            self._running.enter_context(naming_all_calls())
        if self._schedule is not None:
            self._step_range.enter_context(record_function("ProfilerStep"))

    def stop(self) -> None:
        self._step_range.close()
        running, self._running = self._running, None
        if running is not None:
            running.close()
            if self._on_trace_ready is not None:
                self._on_trace_ready(self)

    def step(self) -> None:
        """Tells the schedule that the next step begins."""
        self._step_range.close()
        saves = self._action() is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if saves or self._action() not in _RECORDING:
            self.stop()
        if self._schedule is not None:
            self.start()

    def key_averages(
        self, group_by_input_shape: bool = False, *, group_by_module: bool = False
    ) -> Averages:
        """A row for each op and range. Grouping by shape needs `record_shapes`."""
        rows = self._finished().averages(group_by_input_shape, group_by_module)
        return Averages(rows, self.profile_memory)

    def events(self) -> list[Event]:
        return [
            Event._make((*fields, [Kernel(*kernel) for kernel in kernels]))
            for *fields, kernels in self._finished().events()
        ]

    def advice(self) -> list[Advice]:
        """Why the steps are slow, ranked by the time that a remedy would save."""
        return [Advice(*fields) for fields in self._finished().advice()]

    def device_limits(self) -> dict[str, DeviceLimits]:
        return {device: DeviceLimits(*rest) for device, *rest in self._finished().limits()}

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev."""
        self._finished().export_chrome_trace(os.fspath(path))

    def export_html(self, path: str | os.PathLike[str], title: str = "Profile") -> None:
        """One page that needs no other file: advice, timeline, roofline plot and table."""
        rows = self.key_averages(group_by_input_shape=True, group_by_module=True)
        page = render_page(title, self.advice(), self.events(), rows, self.device_limits())
        Path(path).write_text(page, encoding="utf-8")

    def _action(self) -> ProfilerAction:
        return ProfilerAction.RECORD if self._schedule is None else self._schedule(self.step_num)

    def _finished(self) -> profiler.Profile:
        if self._profile is None or self._running is not None:
            raise RuntimeError("profile: there are results only after the `with` block has ended")
        return self._profile


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[profile], None]:
    """For `on_trace_ready`: writes each trace to a new file in `dir_name`."""

    def write(finished: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json"
        finished.export_chrome_trace(Path(dir_name) / name)

    return write
