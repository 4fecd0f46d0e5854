"""Writes the tables and the plot of docs/benchmarks.md from files of `mezzo bench --json`.

python benchmarks/page.py results.json [more.json ...]
"""

import argparse
import re
import statistics
from pathlib import Path

from mezzo._optional import require
from mezzo.bench.compare import changes_of_machine
from mezzo.bench.modes import FAMILIES
from mezzo.bench.report import figure, machine_of
from mezzo.bench.results import Results, Row

DOCS = Path(__file__).parents[1] / "docs"
BEGIN, END = "<!-- Written by benchmarks/page.py. -->", "<!-- The end of what it writes. -->"
_TICKS = [1, 2, 5, 10, 20, 50]

#: Each workload's shapes, and the gain that Mezzo is held to on it.
WORKLOADS = {
    "bert": ("12 x 768; 32 x 128 tokens", 1.45),
    "bert-mlm": ("The same, scoring 30,522 words", 1.55),
    "bert-classic": ("12 x 768, spelt out; 12 x 384", 1.55),
    "gpt2": ("12 x 768; 8 x 1,024", 1.25),
    "llama": ("6 x 2,048; 4 x 2,048", 1.1),
    "vit": ("12 x 768; 64 x 224²", 1.33),
    "translator": ("6 + 6 x 512; 96 x 50", 1.7),
    "lstm": ("2 x 650; 32 x 35", 2.45),
    "seq2seq": ("GRUs of 4 x 64; 400 x 100, by steps", 18),
    "seq2seq-batched": ("The same, in one call", 5.2),
    "seq2seq-reported": ("The same, stacking its logits", 15),
    "attention-rnn": ("512 wide; 64 x 40", 4.2),
    "resnet50": ("128 x 224²", 1.55),
    "convnext": ("Tiny; 64 x 224²", 1.8),
    "diffusion": ("U-Net of 128 to 256; 128 x 32²", 2),
    "resnet3d": ("50 layers; 32 x 16 x 112²", 2.45),
    "resnext3d": ("101 layers; 8 x 35 x 224²", 3.9),
    "unet3d": ("32 to 320 wide; 2 x 128³", 2.2),
    "vqvae": ("3 x 192 x 256 x 192", 11),
    "thin-conv3d": ("4 x 8 channels; 64³", 6.3),
    "graph": ("256 wide; 10⁵ nodes, 10⁶ edges", 1.1),
}
FP8_TARGETS = {"bert": 1.55, "gpt2": 1.45, "llama": 1.35, "vit": 1.55}


def ratio(theirs: Row | None, ours: Row | None) -> float | None:
    return theirs.ms / ours.ms if theirs and ours and theirs.ms and ours.ms else None


class Figures:
    """The rows of one workload whose times count."""

    def __init__(self, results: Results, workload: str) -> None:
        self.name = workload
        self.rows = [row for row in results.rows if row.workload == workload and row.counts]
        self.eager = self.fastest("mezzo", "fp16", "bf16")
        self.captured = self.fastest("mezzo", "fp16+capture", "bf16+capture")
        self.fp8 = self.fastest("mezzo", "fp8+capture")
        self.their_eager = self.fastest("pytorch", "fp16", "bf16")
        self.their_best = results.fastest(workload, "pytorch")
        self.gain = ratio(self.their_best, self.captured)
        self.eager_gain = ratio(self.their_eager, self.eager)

    def fastest(self, library: str, *modes: str) -> Row | None:
        rows = [row for row in self.rows if row.library == library and row.mode in modes]
        return min(rows, key=lambda row: row.ms or 0, default=None)


def figures_of(results: Results) -> list[Figures]:
    names = [name for family in FAMILIES.values() for name in family]
    return [figures for name in names if (figures := Figures(results, name)).rows]


def ms(row: Row | None) -> str:
    return figure(row.ms) if row else "-"


def verdict(gain: float | None, target: float) -> list[str]:
    if gain is None:
        return ["-", f"{target:g}, missed"]
    shortfall = f", missed by {1 - gain / target:.1%}" if gain < target else ""
    return [figure(gain), f"{target:g}{shortfall}"]


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def captured_table(figures: list[Figures]) -> str:
    def cells(f: Figures, ours: Row | None, target: float) -> list[str]:
        return [ms(f.their_best), ms(ours), *verdict(ratio(f.their_best, ours), target)]

    rows = [
        [f.name, WORKLOADS[f.name][0], *cells(f, f.captured, WORKLOADS[f.name][1])] for f in figures
    ]
    rows += [
        [f"{f.name}, FP8", "Against PyTorch's 16 bits", *cells(f, f.fp8, FP8_TARGETS[f.name])]
        for f in figures
        if f.name in FP8_TARGETS
    ]
    return table(["Workload", "Layers x width; batch", "PyTorch", "Mezzo", "Gain", "Target"], rows)


def eager_table(figures: list[Figures]) -> str:
    def peak(row: Row | None) -> str:
        return str(row.peak_mib) if row and row.peak_mib else "-"

    rows = [
        [f.name, ms(f.their_eager), ms(f.eager), figure(f.eager_gain) or "-"]
        + [peak(row) for row in (f.their_eager, f.eager, f.captured)]
        for f in figures
    ]
    memory = ["Peak MiB: PyTorch", "Mezzo", "Captured"]
    return table(["Workload", "PyTorch, eager", "Mezzo, eager", "Gain", *memory], rows)


def remarks(results: Results) -> list[str]:
    figures = figures_of(results)
    means = [
        figure(statistics.geometric_mean(gain for gain in gains if gain))
        for gains in zip(*((f.gain, f.eager_gain) for f in figures), strict=True)
    ]
    widest = max((row for row in results.rows if row.counts), key=lambda row: row.spread or 0)
    lines = [
        f"The geometric mean of the 16-bit gains is {means[0]} captured, and {means[1]} eager.",
        f"The runs of a row spread by at most {(widest.spread or 1) - 1:.0%} "
        f"({widest.workload}, {widest.library} {widest.mode}).",
    ]
    return lines + [
        f"Left out: {row.workload}, {row.library} {row.mode}"
        + (f", at {ms(row)} ms" if row.ms else "")
        + f": {row.fault or 'it was not checked'}."
        for row in results.rows
        if not row.counts
    ]


def section(results: Results) -> str:
    figures = figures_of(results)
    return "\n\n".join(
        [
            BEGIN,
            "\n".join(f"    {line}" for line in results.command.splitlines()),
            f"{machine_of(results)}.",
            "![How many times as fast Mezzo is as PyTorch, on each workload](benchmarks.svg)",
            captured_table(figures),
            eager_table(figures),
            "\n".join(f"- {line}" for line in remarks(results)),
            END,
        ]
    )


def plot(results: Results, path: Path) -> None:
    figures = figures_of(results)
    series = {
        "captured, against PyTorch's best mode": [f.gain for f in figures],
        "eager, against eager PyTorch": [f.eager_gain for f in figures],
    }
    matplotlib = require("matplotlib", "the plot")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mezzo"})
    size = (8, 1.4 + 0.36 * len(figures))
    picture = require("matplotlib.figure", "the plot").Figure(size, layout="constrained")
    axes = picture.subplots()
    for offset, (label, gains) in zip((-0.2, 0.2), series.items(), strict=True):
        known = {place + offset: value for place, value in enumerate(gains) if value}
        bars = axes.barh(list(known), list(known.values()), 0.38, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(figures)), [f.name for f in figures])
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [str(tick) for tick in _TICKS])
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"PyTorch's time over Mezzo's, in 16 bits ({results.hardware})")
    picture.legend(loc="outside upper center", ncols=2, frameon=False)
    picture.savefig(path, metadata={"Date": None})


def merged(paths: list[Path]) -> Results:
    """A later file's row replaces an earlier one's."""
    results, *others = map(Results.load, paths)
    for other in others:
        if changes := changes_of_machine(results, other):
            raise SystemExit(f"these files are from different machines: {changes[0]}")
        results.command += "\n" + other.command
        for row in other.rows:
            results.put(row)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    results = merged(parser.parse_args().results)
    plot(results, DOCS / "benchmarks.svg")
    page = DOCS / "benchmarks.md"
    written = f"{re.escape(BEGIN)}.*{re.escape(END)}"
    page.write_text(re.sub(written, lambda _: section(results), page.read_text(), flags=re.DOTALL))
    for row in results.rows:
        row.ops = row.ops[:5]  # Enough to name the likely cause of a regression.
    results.save(DOCS / "benchmarks.json")


if __name__ == "__main__":
    main()
