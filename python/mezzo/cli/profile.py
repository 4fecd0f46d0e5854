"""`mezzo profile`: runs a script under the profiler, and reports."""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from mezzo import profiler
from mezzo.cli.run import add_options, run_script
from mezzo.cli.train.options import positive
from mezzo.compat import stand_in

_WARM_UP_STEPS, _STEPS, _ROWS = 3, 10, 20


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "profile",
        help="say where a script's time goes, and why",
        description="Runs a script, prints its costliest ops and advice, and writes a report. A "
        "step ends with an optimizer's step, or with a call of a captured function; a script with "
        "too few is profiled whole. Options go before the script.",
    )
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="for the report; default: SCRIPT-profile")
    add("--skip", type=int, default=_WARM_UP_STEPS, metavar="N", help="default: %(default)s steps")
    add("--steps", type=positive(int), default=_STEPS, metavar="N", help="default: %(default)s")
    add("--rows", type=positive(int), default=_ROWS, metavar="N", help="default: %(default)s")
    add("--by-module", action="store_true", help="print a row for each module's share of an op")
    add_options(parser)
    add("script", type=Path)
    add("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    parser.set_defaults(run=run)


def _print_advice(advice: list[profiler.Advice]) -> None:
    if not advice:
        print("No advice: no known cause of slowness takes a twentieth of the time.")
    for rank, entry in enumerate(advice, 1):
        for line in f"{rank}. {entry}".splitlines():
            print(textwrap.fill(line, 100, subsequent_indent="    " if line[2] == "-" else "  "))


def run(options: argparse.Namespace) -> None:
    script: Path = options.script
    if not script.is_file():
        raise FileNotFoundError(f"there is no script {script}")
    # Before the script runs, which may take long, and may change the working directory.
    folder: Path = (options.out or Path(f"{script.stem}-profile")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if options.as_torch:
        stand_in(capture=not options.eager)
    with profiler.profile(
        record_shapes=True, profile_memory=True, skip_steps=options.skip, max_steps=options.steps
    ) as profile:
        status = run_script(str(script), options.arguments)

    rows = profile.key_averages(group_by_module=options.by_module)
    if rows:
        print("\n" + rows.table(row_limit=options.rows, max_name_column_width=44))
        _print_advice(profile.advice())
        profile.export_html(folder / "report.html", script.name)
        profile.export_chrome_trace(folder / "trace.json")
        print(f"\nReport: {folder / 'report.html'}\nFor ui.perfetto.dev: {folder / 'trace.json'}")
    elif not status:
        raise RuntimeError(f"{script} ran no Mezzo op; for a PyTorch script, give --as-torch")
    if status:
        raise SystemExit(status)
