"""A whole benchmark, from its cases to its results, for the commands that run one."""

import contextlib
import platform
import shlex
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import mezzo
from mezzo._libraries import loaded_versions
from mezzo._optional import require
from mezzo.bench import report
from mezzo.bench.plan import Case, plan
from mezzo.bench.processes import Surrounding
from mezzo.bench.results import Results
from mezzo.bench.runner import Runner


def empty_results(device: str | None, small: bool, with_pytorch: bool) -> Results:
    """Without a device, small inputs run on the CPU and others on a GPU."""
    device = device or ("cpu" if small else "cuda")
    if device == "cuda" and not mezzo.cuda.is_available():
        raise RuntimeError("no GPU can be used (`mezzo doctor` says why); --small runs on the CPU")
    versions = {"Mezzo": mezzo.__version__}
    if with_pytorch:
        if find_spec("torch") is None:
            require("torch", "--vs pytorch")
        versions["PyTorch"] = metadata.version("torch")
    hardware = f"{platform.machine()} CPU, {mezzo.get_num_threads()} threads"
    if device == "cuda":
        hardware, versions = mezzo.cuda.get_device_name(), versions | loaded_versions()
    return Results(shlex.join(["mezzo", *sys.argv[1:]]), device, hardware, versions, small)


def check_folder_of(path: Path | None, option: str) -> None:
    """Before the run, so that its results are not lost after it."""
    if path and not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} for {option}")


def measure(
    results: Results,
    cases: list[Case],
    file: Path | None,
    around_turn: Surrounding = contextlib.nullcontext,
) -> None:
    """Prints each row, and saves it to `file`, as it comes."""
    check_folder_of(file, "--json")
    print(report.machine_of(results), flush=True)
    for row in Runner(results, plan(cases, results.device, results.small)).run(around_turn):
        if file:
            results.save(file)
        if row is not None:
            outcome = f"FAILED: {row.fault}" if row.fault else f"{report.figure(row.ms)} ms"
            print(f"{row.workload}, {row.library} {row.mode}: {outcome}", flush=True)
