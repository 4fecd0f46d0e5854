"""Writes the table and the plot of docs/benchmarks.md from a file of `mezzo bench --json`.

python benchmarks/page.py results.json
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from mezzo._optional import require
from mezzo.bench.modes import WORKLOADS
from mezzo.bench.report import figure, machine_of
from mezzo.bench.results import Results, Row

DOCS = Path(__file__).parents[1] / "docs"
BEGIN, END = "<!-- Written by benchmarks/page.py. -->", "<!-- The end of what it writes. -->"


class Figures:
    """The rows of one workload whose times count."""

    def __init__(self, results: Results, workload: str) -> None:
        self.name = workload
        self.rows = [row for row in results.rows if row.workload == workload and row.counts]
        self.eager = self.fastest("mezzo", "fp16", "bf16")
        self.captured = self.fastest("mezzo", "fp16+capture", "bf16+capture")
        self.native = self.fastest("mezzo", "fp16+native+capture", "bf16+native+capture")
        self.their_eager = self.fastest("pytorch", "fp16", "bf16")
        self.their_best = results.fastest(workload, "pytorch")

    def fastest(self, library: str, *modes: str) -> Row | None:
        rows = [row for row in self.rows if row.library == library and row.mode in modes]
        return min(rows, key=lambda row: row.ms or 0, default=None)

    def times(self, option: str) -> str:
        modes = (precision + option for precision in ("fp32", "fp16", "bf16"))
        return " / ".join(ms(self.fastest("mezzo", mode)) for mode in modes)

    def warm_up(self) -> str:
        """A captured mode warms up in the process of its eager one, and after it."""
        if self.captured is None:
            return "-"
        precision = self.captured.mode.removesuffix("+capture")
        rows = [self.fastest("mezzo", precision), self.captured]
        cold = sum(row.warm_up_s or 0 for row in rows if row)
        cached = sum(row.cached_warm_up_s or 0 for row in rows if row)
        theirs = self.their_best.warm_up_s if self.their_best else None
        return " / ".join(f"{time:.1f}" if time else "-" for time in (cold, cached, theirs))


def ms(row: Row | None) -> str:
    return figure(row.ms) if row else "-"


def ratio(theirs: Row | None, ours: Row | None) -> float | None:
    return theirs.ms / ours.ms if theirs and ours and theirs.ms and ours.ms else None


def gain(theirs: Row | None, ours: Row | None) -> str:
    if (value := ratio(theirs, ours)) is None:
        return "-"
    return f"{value:.2f}" + (" (slower)" if value < 1 else "")


def peaks(*rows: Row | None) -> str:
    return " / ".join(str(row.peak_mib) if row and row.peak_mib else "-" for row in rows)


COLUMNS: dict[str, Callable[[Figures], str]] = {
    "Workload": lambda f: f.name,
    "Captured fp32 / fp16 / bf16": lambda f: f.times("+capture"),
    "C++ model, captured": lambda f: ms(f.native),
    "PyTorch's best": lambda f: f"{ms(f.their_best)} {f.their_best.mode if f.their_best else ''}",
    "Gain": lambda f: gain(f.their_best, f.captured),
    "Eager fp32 / fp16 / bf16": lambda f: f.times(""),
    "PyTorch, eager 16-bit": lambda f: ms(f.their_eager),
    "Eager gain": lambda f: gain(f.their_eager, f.eager),
    "Peak MiB: captured / eager / PyTorch eager": lambda f: peaks(
        f.captured, f.eager, f.their_eager
    ),
    "Warm-up s: first / cached / PyTorch's best": Figures.warm_up,
}


def figures_of(results: Results) -> list[Figures]:
    return [figures for name in WORKLOADS if (figures := Figures(results, name)).rows]


def remarks(results: Results) -> list[str]:
    ours = [row for row in results.rows if row.library == "mezzo" and row.counts]
    widest = max((row for row in results.rows if row.counts), key=lambda row: row.spread or 0)
    lines = [
        f"The runs of a row spread by at most {(widest.spread or 1) - 1:.0%} "
        f"({widest.workload}, {widest.library} {widest.mode}).",
        f"Losses stayed within {max(row.loss_gap or 0 for row in ours):.2%} of fp32's.",
        f"Processes warmed up {results.jobs} at a time, "
        f"first with {'empty caches' if results.cold else 'the caches as they were'}.",
    ]
    return lines + [
        f"Left out: {row.workload}, {row.library} {row.mode}: {row.fault or 'it was not checked'}."
        for row in results.rows
        if not row.counts
    ]


def section(results: Results) -> str:
    table = [list(COLUMNS), ["---"] * len(COLUMNS)]
    table += [[cell(f).strip() for cell in COLUMNS.values()] for f in figures_of(results)]
    return "\n\n".join(
        [
            BEGIN,
            f"    {results.command}",
            f"{machine_of(results)}.",
            "![How many times as fast Mezzo is as PyTorch, on each workload](benchmarks.svg)",
            "\n".join(f"| {' | '.join(cells)} |" for cells in table),
            "\n".join(f"- {line}" for line in remarks(results)),
            END,
        ]
    )


def plot(results: Results, path: Path) -> None:
    figures = figures_of(results)
    series = {
        "captured, against PyTorch's best mode": [ratio(f.their_best, f.captured) for f in figures],
        "eager, against eager PyTorch": [ratio(f.their_eager, f.eager) for f in figures],
    }
    matplotlib = require("matplotlib", "the plot")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mezzo"})
    size = (8, 1.4 + 0.5 * len(figures))
    picture = require("matplotlib.figure", "the plot").Figure(size, layout="constrained")
    axes = picture.subplots()
    for offset, (label, gains) in zip((-0.2, 0.2), series.items(), strict=True):
        known = {place + offset: value for place, value in enumerate(gains) if value}
        bars = axes.barh(list(known), list(known.values()), 0.38, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(figures)), [f.name for f in figures])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"PyTorch's time over Mezzo's, in 16 bits ({results.hardware})")
    picture.legend(loc="outside upper center", ncols=2, frameon=False)
    picture.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    results = Results.load(parser.parse_args().results)
    plot(results, DOCS / "benchmarks.svg")
    page = DOCS / "benchmarks.md"
    written = f"{re.escape(BEGIN)}.*{re.escape(END)}"
    page.write_text(re.sub(written, lambda _: section(results), page.read_text(), flags=re.DOTALL))
    for row in results.rows:
        row.ops = row.ops[:5]  # Enough to name the likely cause of a regression.
    results.save(DOCS / "benchmarks.json")


if __name__ == "__main__":
    main()
