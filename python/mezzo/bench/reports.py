"""The public reports of slow training that Mezzo set out to answer, and how it does on each."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from mezzo._optional import require
from mezzo.bench.latency import Latency
from mezzo.bench.modes import Mode
from mezzo.bench.plan import Case
from mezzo.bench.report import figure
from mezzo.bench.results import Results


@dataclass(frozen=True)
class Report:
    text: str
    workloads: tuple[str, ...] = ()
    #: The precision that O1 was compared with, and O1's time over that one's.
    against: str = "fp32"
    slowdown: float | None = None
    #: What was counted, and how many of those a whole step takes.
    rate: tuple[str, int] | None = None
    #: Whether the slowdown came with cuDNN's autotuning left off.
    untuned: bool = False

    @property
    def precisions(self) -> list[str]:
        return list(dict.fromkeys(["fp32", "o1", self.against]))

    def modes(self, with_pytorch: bool) -> dict[str, tuple[str, dict[str, Mode]]]:
        """For each line of its table, the library, and the mode that stands for each precision."""
        options = ("untuned",) if self.untuned else ()
        lines = {"eager": ("mezzo", options), "captured": ("mezzo", (*options, "capture"))}
        if with_pytorch:
            lines["PyTorch"] = ("pytorch", options)
        if with_pytorch and self.untuned:
            lines["PyTorch, autotuned"] = ("pytorch", ())

        def mode(library: str, precision: str, options: tuple[str, ...]) -> Mode:
            # PyTorch's autocast is what became of apex's O1.
            return Mode("fp16" if (library, precision) == ("pytorch", "o1") else precision, options)

        return {
            line: (library, {name: mode(library, name, options) for name in self.precisions})
            for line, (library, options) in lines.items()
        }

    def cases(self, with_pytorch: bool) -> list[Case]:
        return [
            (workload, library, mode)
            for workload in self.workloads
            for library, modes in self.modes(with_pytorch).values()
            for mode in modes.values()
        ]


REPORTS = {
    "bert": Report(
        "Fine-tuning the spelt-out BERT took 1.3 times as long with O1 as in fp32, on a V100. The "
        "masked-word head's 30,522 words are no multiple of 8.",
        ("bert-classic", "bert-mlm"),
        slowdown=1.3,
    ),
    "resnext3d": Report(
        "ResNeXt-101 on 8 x 3x35x224x224 did about 3 samples a second with O1, and 5.7 with "
        ".half().",
        ("resnext3d",),
        against="half",
        slowdown=5.7 / 3,
        rate=("samples", 8),
    ),
    "seq2seq": Report(
        "A seq2seq with attention took 26.0 s of GPU time in fp32 and 88.8 s with O1, on a K80, "
        "with thin bmm at the top of its profile.",
        ("seq2seq-reported",),
        slowdown=88.8 / 26.0,
    ),
    "lstm": Report(
        "A 2 x 650 LSTM on Penn Treebank, in buckets of 10 to 60 words and batches of 32, did 917 "
        "sentences a second on a V100, and 787 after a CUDA upgrade.",
        ("lstm-buckets",),
        rate=("sentences", 6 * 32),
    ),
    "thin-conv3d": Report(
        "3D convolutions of few channels were much slower unless cuDNN's autotuning was turned on.",
        ("thin-conv3d",),
        untuned=True,
    ),
    "vqvae": Report(
        "A 3D VQ-VAE, which replaces its codebook parameters at every step, was ten times slower "
        "than in TensorFlow.",
        ("vqvae-reported",),
        untuned=True,
    ),
    "data-parallel": Report(
        "A VAE's forward pass took 11 ms on one GPU. On two it took 13 to 15 ms inside the model, "
        "and 17 to 18 around it.",
        slowdown=17.5 / 11,
    ),
}


@dataclass
class Finding:
    """One line of a report's table."""

    subject: str
    line: str
    cells: dict[str, str]
    #: The measured counterpart of the report's `slowdown`.
    slowdown: float | None


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def findings_of(report: Report, results: Results, with_pytorch: bool) -> list[Finding]:
    """A time that does not count is left blank."""
    findings = []
    for workload in report.workloads:
        for line, (library, modes) in report.modes(with_pytorch).items():
            rows = {name: results.find(workload, library, str(x)) for name, x in modes.items()}
            ms = {name: row.ms if row and row.counts else None for name, row in rows.items()}
            cells = {f"{name} ms": figure(time) for name, time in ms.items()}
            for other in report.precisions:
                if other != "o1":
                    cells[f"o1 / {other}"] = figure(_ratio(ms["o1"], ms[other]))
            if report.rate and not results.small:
                counted, count = report.rate
                cells[f"o1 {counted}/s"] = figure(_ratio(1e3 * count, ms["o1"]))
            findings.append(Finding(workload, line, cells, _ratio(ms["o1"], ms[report.against])))
    return findings


def finding_of(latency: Latency) -> Finding:
    precision, _, option = latency.mode.partition("+")
    line = "PyTorch" if latency.library == "pytorch" else "captured" if option else "eager"
    slowdown = latency.around / latency.one_device
    cells = {
        "one device ms": latency.one_device,
        "inside ms": latency.inside,
        "around ms": latency.around,
        "around / one": slowdown,
    }
    return Finding(f"vae, {precision}", line, {k: figure(x) for k, x in cells.items()}, slowdown)


def text_of(name: str, findings: list[Finding]) -> str:
    report = REPORTS[name]
    table = [["", "", *findings[0].cells]]
    table += [[x.subject, x.line, *(cell or "-" for cell in x.cells.values())] for x in findings]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = textwrap.wrap(f"{name}, as reported: {report.text}", 100)
    for cells in table:
        names = map(str.ljust, cells[:2], widths)
        lines.append("  ".join(["", *names, *map(str.rjust, cells[2:], widths[2:])]))
    return "\n".join(lines)


def draw(findings: dict[str, list[Finding]], hardware: str, path: Path) -> None:
    """Each subject gets a group of bars, which begins with the reported ratio if there is one."""
    groups: dict[str, dict[str, float | None]] = {}
    for name, found in findings.items():
        report = REPORTS[name]
        ratio = f"O1 / {report.against}" if report.workloads else "DataParallel / one device"
        for finding in found:
            group = groups.setdefault(f"{finding.subject}\n{ratio}", {"reported": report.slowdown})
            group[finding.line] = finding.slowdown
    series = list(dict.fromkeys(line for group in groups.values() for line in group))
    size, height = (8, 1.4 + 0.2 * len(groups) * (len(series) + 1)), 1 / (len(series) + 1)
    picture = require("matplotlib.figure", "the picture").Figure(size, layout="constrained")
    axes = picture.subplots()
    for i, line in enumerate(series):
        offset = (i - (len(series) - 1) / 2) * height
        known = {y + offset: x for y, group in enumerate(groups.values()) if (x := group.get(line))}
        bars = axes.barh(list(known), list(known.values()), height, label=line, color=f"C{i}")
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Ratio of times; over 1 is a slowdown ({hardware})")
    picture.legend(loc="outside upper center", ncols=len(series), frameon=False)
    picture.savefig(path)
