"""A benchmark's figures, and their file."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mezzo.bench.modes import Mode

FORMAT = 1


@dataclass
class Row:
    workload: str
    library: str
    mode: str
    #: The median of `runs_ms`, and their slowest over their fastest.
    ms: float | None = None
    spread: float | None = None
    runs_ms: list[float] = field(default_factory=list)
    skipped: int = 0
    peak_mib: int | None = None
    #: From a model on the CPU to the steady state, and the same in a later process.
    warm_up_s: float | None = None
    cached_warm_up_s: float | None = None
    #: From eager fp32; see check.py. PyTorch's times are taken on trust.
    loss_gap: float | None = None
    gradient_gap: float | None = None
    change_gap: float | None = None
    #: Why the time does not count.
    fault: str | None = None
    #: The costliest, each with its "op", "ms" and "kernels".
    ops: list[dict[str, Any]] = field(default_factory=list)

    @property
    def counts(self) -> bool:
        is_checked = self.library != "mezzo" or self.loss_gap is not None
        return self.ms is not None and self.fault is None and is_checked


@dataclass
class Results:
    command: str
    #: "cpu" or "cuda", and the hardware's name.
    device: str
    hardware: str
    versions: dict[str, str]
    small: bool
    #: How many processes warmed up at once, and whether their caches began empty.
    jobs: int = 1
    cold: bool = False
    rows: list[Row] = field(default_factory=list)

    def find(self, workload: str, library: str, mode: str) -> Row | None:
        wanted = (workload, library, mode)
        return next((r for r in self.rows if (r.workload, r.library, r.mode) == wanted), None)

    def put(self, row: Row) -> None:
        old = self.find(row.workload, row.library, row.mode)
        self.rows = [other for other in self.rows if other is not old] + [row]

    def fastest(self, workload: str, library: str, in_fp8: bool = False) -> Row | None:
        """FP8 and 16-bit weights train less exactly, so they never stand in for the rest."""
        rows = [r for r in self.rows if (r.workload, r.library) == (workload, library) and r.counts]
        rows = [row for row in rows if row.mode.startswith("fp8") == in_fp8]
        rows = [row for row in rows if Mode(row.mode.partition("+")[0]).has_master_weights]
        return min(rows, key=lambda row: row.ms or math.inf, default=None)

    def save(self, path: Path) -> None:
        """Whole or not at all, since a run may be cut off at any moment."""
        draft = path.with_name(path.name + ".draft")
        draft.write_text(json.dumps({"format": FORMAT} | dataclasses.asdict(self)) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            fields = json.loads(path.read_bytes(), parse_constant=str)  # NaN is no time.
            version = fields.pop("format")
            if version == FORMAT:
                results = cls(**fields | {"rows": [Row(**row) for row in fields["rows"]]})
                results._check_types()
                return results
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a file of `mezzo bench --json`: {cause}") from None
        raise ValueError(f"{path} has format {version!r}, but this Mezzo reads format {FORMAT}")

    def _check_types(self) -> None:
        def check(value: object, kind: Any, name: str) -> None:
            if not isinstance(value, kind):
                raise TypeError(f"{name} cannot be {value!r}")

        check(self.versions, dict, "versions")
        for row in self.rows:
            for name in ("workload", "library", "mode"):
                check(getattr(row, name), str, name)
            gaps = ("loss_gap", "gradient_gap", "change_gap")
            for name in ("ms", "spread", "peak_mib", "warm_up_s", *gaps):
                check(getattr(row, name), int | float | None, name)
            for time in [*row.runs_ms, *(op["ms"] for op in row.ops)]:
                check(time, int | float, "a time")
            for name in [text for op in row.ops for text in (op["op"], *op["kernels"])]:
                check(name, str, "the name of an op or kernel")
