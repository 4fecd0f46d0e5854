"""The HTML report: page/ with the profile inside it, as data."""

import json
from importlib.resources import files
from string import Template
from typing import Any

from mezzo.profiler._results import Advice, Averages, DeviceLimits, Event

# More would make the page slow to open. The trace for Perfetto has them all.
_MOST_SLICES = 60_000

_COLUMNS = (
    *("key", "module", "phase", "count", "busy_time", "self_cpu_time_total"),
    *("self_device_time_total", "flops", "bytes", "new_bytes", "arithmetic_floor", "memory_floor"),
    *("tensors", "kernels", "uses_tensor_cores"),
)
_SCRIPTS = ("common.js", "timeline.js", "roofline.js", "table.js")


def _timeline(events: list[Event]) -> dict[str, Any]:
    """Each slice is [start, duration, depth, kind, name, module], its texts given by number."""
    texts: dict[str, int] = {}
    tracks: dict[str, list[list[float]]] = {}
    depths: list[int] = []
    count = 0

    def add(track: str, start: float, duration: float, depth: int, *labels: str) -> None:
        numbers = [texts.setdefault(label, len(texts)) for label in labels]
        tracks.setdefault(track, []).append([round(start, 2), round(duration, 2), depth, *numbers])

    for event in events:
        if count >= _MOST_SLICES:
            break
        depths.append(0 if event.parent is None else depths[event.parent] + 1)
        kind = event.phase if event.activity in ("op", "primitive") else event.activity
        if event.activity != "primitive":
            span = (event.start, event.duration, depths[-1])
            add(f"Thread {event.thread}", *span, kind, event.name or "model", event.module)
        op = event.name if event.parent is None else events[event.parent].name
        for kernel in event.kernels:
            track = f"GPU {kernel.device}, stream {kernel.stream}"
            add(track, kernel.start, kernel.duration, 0, kind, f"{op}: {kernel.name}", event.module)
        count += 1 + len(event.kernels)
    return {"texts": list(texts), "tracks": tracks, "complete": len(depths) == len(events)}


def render_page(
    title: str,
    advice: list[Advice],
    events: list[Event],
    rows: Averages,
    limits: dict[str, DeviceLimits],
) -> str:
    # GPUs sort after the CPU, and the plot is of the device that does the work.
    device = limits[max(limits)]._asdict() if limits else None
    data = {
        "title": title,
        "advice": [vars(entry) for entry in advice],
        "timeline": _timeline(events),
        "rows": [{column: getattr(row, column) for column in _COLUMNS} for row in rows],
        "device": device,
    }
    folder = files(__package__) / "page"
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        script="".join((folder / name).read_text("utf-8") for name in _SCRIPTS),
        # Without "<", no name can end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
