"""`mezzo reproduce`: runs the reported slowdowns, and shows how Mezzo does on each."""

import argparse
from pathlib import Path
from typing import Any

from mezzo._optional import require
from mezzo.bench import reports
from mezzo.bench.latency import measure_latency
from mezzo.bench.measure import check_folder_of, empty_results, measure
from mezzo.bench.reports import REPORTS, Finding
from mezzo.bench.results import Results
from mezzo.cli.train.options import positive


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "reproduce",
        help="run the classic reports of slow mixed precision",
        description="Runs each case in the form and precisions in which it was reported, eagerly "
        "and captured. Exits with 1 if a mode does not train as fp32 does.",
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(REPORTS)}; default: all")
    add("--vs", choices=["pytorch"], help="time the same model code in eager PyTorch too")
    add("--small", action="store_true", help="small inputs, on the CPU unless --device says")
    add("--device", choices=["cpu", "cuda"])
    add("--jobs", type=positive(int), default=1, metavar="N", help="warm up N processes at once")
    add("--json", type=Path, metavar="FILE", help="write the steps' times, as `mezzo bench` does")
    add(
        "--picture",
        type=Path,
        metavar="FILE",
        help="a .png, .svg or .pdf; default: reproduce.png, or the next free name",
    )
    parser.set_defaults(run=run)


def _picture_path(chosen: Path | None) -> Path:
    if chosen is not None:
        check_folder_of(chosen, "--picture")
        if chosen.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--picture must be a .png, .svg or .pdf file, not {chosen}")
        return chosen
    path, number = Path("reproduce.png"), 1
    while path.exists():
        number += 1
        path = Path(f"reproduce-{number}.png")
    return path


def _latencies(results: Results, with_pytorch: bool) -> list[Finding]:
    ways = [("mezzo", ""), ("mezzo", "+capture")]
    # PyTorch's DataParallel has no replicas on a CPU.
    ways += [("pytorch", "")] if with_pytorch and results.device == "cuda" else []
    return [
        reports.finding_of(measure_latency(library, precision + way, results.device, results.small))
        for precision in ("fp32", "fp16")
        for library, way in ways
    ]


def run(options: argparse.Namespace) -> None:
    names, with_pytorch = list(dict.fromkeys(options.cases or REPORTS)), options.vs is not None
    for name in names:
        if name not in REPORTS:
            raise ValueError(f"there is no case '{name}'; choose from {', '.join(REPORTS)}")
    picture = _picture_path(options.picture)
    require("matplotlib", "the picture")
    results = empty_results(options.device, options.small, with_pytorch)
    results.jobs = options.jobs
    cases = [case for name in names for case in REPORTS[name].cases(with_pytorch)]
    measure(results, cases, options.json)

    findings = {
        name: reports.findings_of(REPORTS[name], results, with_pytorch)
        if REPORTS[name].workloads
        else _latencies(results, with_pytorch)
        for name in names
    }
    for name, found in findings.items():
        print("\n" + reports.text_of(name, found))
    reports.draw(findings, results.hardware, picture)
    print(f"\nThe reports come from other GPUs, so compare ratios, not times. Picture: {picture}")
    faults = [row for row in results.rows if row.fault]
    for row in faults:
        print(f"{row.workload}, {row.library} {row.mode} FAILED: {row.fault}")
    if any(row.library == "mezzo" for row in faults):
        raise SystemExit(1)
