"""`mezzo bench`: times the benchmark workloads."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from mezzo.bench import compare, report
from mezzo.bench.measure import empty_results, measure
from mezzo.bench.modes import (
    GROUPS,
    MEZZO_MODES,
    PYTORCH_MODES,
    REPORTED_FORMS,
    WORKLOADS,
    Mode,
    workloads_named,
)
from mezzo.bench.native import REFERENCE_MODELS
from mezzo.bench.plan import Case
from mezzo.bench.processes import Surrounding
from mezzo.bench.results import Results
from mezzo.cli.train.options import positive


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="time whole training steps of everyday models",
        description="Times training steps in fp32, fp16 and bf16, eager and captured, and checks "
        "that each mode trains as fp32 does. Exits with 1 if one does not, or on a regression.",
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"any of {', '.join(WORKLOADS)}; or of the groups {', '.join(GROUPS)}; default: all",
    )
    add("--vs", choices=["pytorch"], help="time the same model code in PyTorch too")
    add("--json", type=Path, metavar="FILE", help="write the results, as they come")
    add("--compare", type=Path, metavar="OLD.json", help="run those again, and name regressions")
    add("--load", type=Path, metavar="FILE", help="take the results from a file, and run nothing")
    add("--small", action="store_true", help="small inputs, on the CPU unless --device says")
    add("--device", choices=["cpu", "cuda"])
    add(
        "--modes",
        type=_words,
        metavar="A,B",
        help="fp32, fp16, bf16, fp8, half, or apex's o1, o2 or o3; with +capture, and +native for "
        f"the C++ reference model where there is one; default: {','.join(MEZZO_MODES)}",
    )
    add(
        "--pytorch-modes",
        type=_words,
        metavar="A,B",
        help="best, eager, or a precision with any of +last, +compile and +graph; default: "
        "best,eager on a GPU, and fp32 on the CPU",
    )
    add("--jobs", type=positive(int), default=1, metavar="N", help="warm up N processes at once")
    add("--cold", action="store_true", help="warm up with empty caches, and again with filled ones")
    add(
        "--tolerance",
        type=positive(float),
        default=5,
        metavar="PERCENT",
        help="how much slower is no regression; default: %(default)s",
    )
    parser.set_defaults(run=run)


def _cases(options: argparse.Namespace, device: str, old: Results | None) -> list[Case]:
    earlier = [row for row in old.rows if row.library == "mezzo"] if old else []
    theirs = options.pytorch_modes or (["best", "eager"] if device == "cuda" else ["fp32"])
    cases: list[Case] = []
    named = options.workloads or [row.workload for row in earlier]
    for name in workloads_named(named):
        texts = [row.mode for row in earlier if row.workload == name] if old else MEZZO_MODES
        for mode in (Mode.parse(text, "mezzo") for text in options.modes or texts):
            if "native" not in mode or name in REFERENCE_MODELS:
                cases.append((name, "mezzo", mode))
        for text in theirs if options.vs and (texts or options.modes) else []:
            mode = Mode.parse(
                PYTORCH_MODES[REPORTED_FORMS.get(name, name)].get(text, text), "pytorch"
            )
            if "graph" in mode and device == "cpu":
                raise ValueError(f"PyTorch's mode {mode} needs a GPU")
            cases.append((name, "pytorch", mode))
    if not cases:
        raise ValueError("these workloads have none of the modes that were asked for")
    return cases


def _measure(options: argparse.Namespace, old: Results | None, around_turn: Surrounding) -> Results:
    device = options.device or (old.device if old else None)
    results = empty_results(device, options.small or bool(old and old.small), bool(options.vs))
    results.jobs, results.cold = options.jobs, options.cold
    if old:
        compare.check_comparable(old, results)
    measure(results, _cases(options, results.device, old), options.json, around_turn)
    return results


def run(options: argparse.Namespace, around_turn: Surrounding = contextlib.nullcontext) -> None:
    if options.pytorch_modes:
        options.vs = "pytorch"
    old = Results.load(options.compare) if options.compare else None
    if options.load:
        given = ("workloads", "vs", "json", "small", "device", "modes", "cold")
        if any(getattr(options, name) for name in given) or options.jobs > 1:
            raise ValueError("--load runs nothing, so it goes only with --compare and --tolerance")
        results = Results.load(options.load)
        print(report.machine_of(results))
    else:
        results = _measure(options, old, around_turn)
    print("\n" + report.summary_of(results))

    regressions = compare.regressions(old, results, options.tolerance / 100) if old else []
    if old:
        verdict = regressions or [f"No regression from {options.compare}."]
        print("", *compare.changes_of_machine(old, results), *verdict, sep="\n")
    if regressions or any(row.fault for row in results.rows):
        raise SystemExit(1)
