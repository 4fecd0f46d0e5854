"""Which processes a benchmark needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from mezzo.bench.modes import Mode

#: A workload, a library and a mode: one row of the results.
Case = tuple[str, str, Mode]


@dataclass(frozen=True)
class Task:
    """What one process does. Each has its own budget for tuning, and its own peak of memory."""

    workload: str
    library: str
    modes: tuple[Mode, ...]
    device: str
    small: bool
    #: "check" only takes fingerprints, and "warm-up" only warms up again, from filled caches.
    purpose: Literal["time", "check", "warm-up"] = "time"


def plan(cases: Iterable[Case], device: str, small: bool) -> list[Task]:
    """Slow starters lead. A mode and its captured form share a process, as they share kernels.

    The eager one goes first there, because launches stay a little slower after a profile.
    """
    groups: dict[tuple[str, str, str], list[Mode]] = {}
    references: dict[tuple[str, Mode], None] = {}
    wanted = list(dict.fromkeys(cases))
    for workload, library, mode in wanted:
        group = str(mode).removesuffix("+capture")
        groups.setdefault((workload, library, group), []).append(mode)
        if library == "mezzo" and (workload, library, mode.reference) not in wanted:
            references[workload, mode.reference] = None
    tasks = [
        Task(workload, library, tuple(sorted(modes, key=str)), device, small)
        for (workload, library, _), modes in groups.items()
    ]
    tasks += [Task(name, "mezzo", (mode,), device, small, "check") for name, mode in references]
    return sorted(tasks, key=lambda task: "compile" not in task.modes[0])
