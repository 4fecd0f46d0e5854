"""What has become slower between two benchmarks, down to the op and the kernel."""

from typing import Any

from mezzo.bench.report import figure
from mezzo.bench.results import Results, Row

_MOST_OPS, _MOST_KERNEL_NAME = 3, 120
# An op is named if it explains this share of the time that was lost.
_LEAST_BLAME = 0.1
_MOST_MEMORY_GROWTH = 0.1


def check_comparable(old: Results, new: Results) -> None:
    def kind(results: Results) -> str:
        return f"the {'small' if results.small else 'whole'} workloads on {results.device}"

    if kind(old) != kind(new):
        raise ValueError(f"cannot compare {kind(old)} with {kind(new)}")


def changes_of_machine(old: Results, new: Results) -> list[str]:
    before, after = ({"The hardware": r.hardware} | r.versions for r in (old, new))
    return [
        f"{name} was {before[name]}, and is now {after[name]}."
        for name in before
        if after.get(name, before[name]) != before[name]
    ]


def _kernels(op: dict[str, Any], other: dict[str, Any]) -> str:
    """Those of `op` that `other` lacks."""
    names = [name[:_MOST_KERNEL_NAME] for name in op["kernels"] if name not in other["kernels"]]
    return "; ".join(names[:2]) or "no other"


def _blame(old: Row, new: Row, lost_ms: float) -> list[str]:
    before = {op["op"]: op for op in old.ops}
    pairs = [(before.get(op["op"], {"ms": 0, "kernels": []}), op) for op in new.ops]
    pairs.sort(key=lambda pair: pair[0]["ms"] - pair[1]["ms"])
    lines = []
    for was, now in pairs[:_MOST_OPS]:
        if now["ms"] - was["ms"] < _LEAST_BLAME * lost_ms:
            break
        history = f"{figure(was['ms'])} -> " if was["ms"] else "new, "
        lines.append(f"  {now['op']}: {history}{figure(now['ms'])} ms")
        if set(now["kernels"]) != set(was["kernels"]):
            lines += [f"    kernel was: {_kernels(was, now)}", f"    now: {_kernels(now, was)}"]
        elif now["kernels"]:
            lines.append(f"    the same kernel: {now['kernels'][0][:_MOST_KERNEL_NAME]}")
    return lines or ["  No one op is to blame: all are a little slower, or the host is."]


def _regression(old: Row, new: Row, tolerance: float) -> list[str]:
    name = f"{new.workload} {new.mode}"
    if not new.counts or not new.ms or not old.ms:
        return [f"{name} no longer counts: {new.fault or 'it was not checked'}"]
    lines = []
    # Noise only adds time, so the fastest runs must differ as well.
    is_clear = min(new.runs_ms, default=new.ms) > min(old.runs_ms, default=old.ms) * (1 + tolerance)
    if new.ms > old.ms * (1 + tolerance) and is_clear:
        change = f"{figure(old.ms)} -> {figure(new.ms)} ms"
        lines.append(f"{name} is {new.ms / old.ms - 1:.0%} slower: {change}")
        lines += _blame(old, new, new.ms - old.ms)
    if (
        old.peak_mib
        and new.peak_mib
        and new.peak_mib > old.peak_mib * (1 + _MOST_MEMORY_GROWTH) + 1
    ):
        lines.append(f"{name} needs more memory: {old.peak_mib} -> {new.peak_mib} MiB")
    return lines


def regressions(old: Results, new: Results, tolerance: float) -> list[str]:
    """Of the rows of Mezzo that both have. Empty if there is none."""
    check_comparable(old, new)
    pairs = [
        (before, row)
        for row in new.rows
        if row.library == "mezzo" and (before := old.find(row.workload, "mezzo", row.mode))
        if before.counts
    ]
    if not pairs:
        raise ValueError("the two runs have no workload and mode in common")
    return [line for before, row in pairs for line in _regression(before, row, tolerance)]
