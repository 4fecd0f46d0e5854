"""`mezzo launch`: starts the ranks of a job on this machine, and ends them together."""

import argparse
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from mezzo.cli.run import add_options
from mezzo.cli.train.options import positive

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 29500
# After one rank has failed: for the others to say why they stop, and then to obey SIGTERM.
SECONDS_OF_GRACE = 3
_PR_SET_PDEATHSIG = 1

Ranks = dict[int, "subprocess.Popen[bytes]"]


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "launch",
        help="run a script or a program as several ranks",
        description="Starts this machine's ranks of a job, with torchrun's environment variables. "
        "If one fails, all are stopped. Example: mezzo launch --nproc 2 -m mezzo train lstm",
    )
    add = parser.add_argument
    add(
        "--nproc",
        "--nproc-per-node",
        "--nproc_per_node",
        type=positive(int),
        required=True,
        metavar="N",
        help="ranks on each machine",
    )
    add("--nnodes", type=positive(int), default=1, metavar="N", help="machines; default: 1")
    add("--node-rank", "--node_rank", type=int, metavar="N", help="this machine's number, from 0")
    add("--master-addr", "--master_addr", metavar="HOST", help="machine 0, as the others reach it")
    add(
        "--master-port",
        "--master_port",
        type=positive(int),
        metavar="PORT",
        help=f"default: any free one on one machine, {DEFAULT_PORT} on several",
    )
    add_options(parser)
    add("-m", "--module", action="store_true", help="PROGRAM is a Python module")
    add("program", metavar="PROGRAM", help="a Python script, or an executable")
    add("arguments", nargs=argparse.REMAINDER, metavar="...", help="passed on to it")
    parser.set_defaults(run=run)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _job_variables(options: argparse.Namespace) -> dict[str, Any]:
    alone = options.nnodes == 1
    if not alone and (options.master_addr is None or options.node_rank is None):
        raise ValueError("a job on several machines needs --master-addr and --node-rank")
    if not 0 <= (options.node_rank or 0) < options.nnodes:
        raise ValueError(f"--node-rank must be from 0 to {options.nnodes - 1}")
    return {
        "WORLD_SIZE": options.nproc * options.nnodes,
        "LOCAL_WORLD_SIZE": options.nproc,
        "GROUP_RANK": options.node_rank or 0,
        "MASTER_ADDR": LOOPBACK if alone else options.master_addr,
        "MASTER_PORT": options.master_port or (_free_port() if alone else DEFAULT_PORT),
    }


def _command_of(options: argparse.Namespace) -> list[str]:
    program = options.program
    python = [sys.executable, "-u"]
    if options.as_torch:
        python += ["-m", "mezzo", "run", *["--eager"] * options.eager]
    if options.module:
        return [*python, "-m", program, *options.arguments]
    if not program.endswith(".py") and not options.as_torch:
        return [program, *options.arguments]
    if not Path(program).is_file():
        raise ValueError(f"{program} does not exist")
    return [*python, program, *options.arguments]


def _start(command: list[str], variables: dict[str, Any]) -> "subprocess.Popen[bytes]":
    threads = max(1, len(os.sched_getaffinity(0)) // variables["LOCAL_WORLD_SIZE"])
    given = {name: str(value) for name, value in variables.items()}
    prctl = ctypes.CDLL(None).prctl
    # In a session of its own, a rank hears each Ctrl-C once: from here. It must not outlive this.
    return subprocess.Popen(
        command,
        env={"MEZZO_NUM_THREADS": str(threads), **os.environ, **given},
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _signal_all(ranks: Ranks, number: int) -> None:
    for process in ranks.values():
        process.send_signal(number)


def _wait(ranks: Ranks, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in ranks.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))


def _failures_of(ranks: Ranks) -> list[str]:
    """Deaths first: the other ranks' errors follow from those."""
    codes = sorted((code, rank) for rank, process in ranks.items() if (code := process.poll()))
    return [
        f"rank {rank} was killed by signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"rank {rank} exited with status {code}"
        for code, rank in codes
    ]


def run(options: argparse.Namespace) -> None:
    command, job = _command_of(options), _job_variables(options)
    ranks: Ranks = {}
    interruptions: list[int] = []

    def pass_on(number: int, _: object) -> None:
        # Slurm sends SIGTERM several times, while the ranks may still be saving.
        if interruptions and number == signal.SIGINT:
            raise KeyboardInterrupt
        interruptions.append(number)
        _signal_all(ranks, number)

    handlers = {n: signal.signal(n, pass_on) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        for local in range(options.nproc):
            rank = job["GROUP_RANK"] * options.nproc + local
            ranks[rank] = _start(command, job | {"RANK": rank, "LOCAL_RANK": local})
        while not _failures_of(ranks) and any(x.returncode is None for x in ranks.values()):
            time.sleep(0.05)
        _wait(ranks, SECONDS_OF_GRACE)
        failures = _failures_of(ranks)
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            _signal_all(ranks, number)
            _wait(ranks, SECONDS_OF_GRACE)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if failures:
        raise KeyboardInterrupt if interruptions else RuntimeError("; ".join(failures))
