"""Reads the command line, and turns errors into one line."""

import argparse
import io
import sys
from collections.abc import Sequence

import mezzo
from mezzo.cli import bench, bench_ops, doctor, export, launch, predict, profile, reproduce, run
from mezzo.cli.train.commands import model_commands
from mezzo.distributed._group import abort_for


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mezzo", description=mezzo.__doc__)
    parser.add_argument("--version", action="version", version=f"mezzo {mezzo.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    train = commands.add_parser("train", help="train a reference model")
    models = train.add_subparsers(metavar="MODEL", required=True)
    for model in model_commands().values():
        model.add_command(models)
    for command in (predict, export, run, launch, profile, bench, bench_ops, reproduce, doctor):
        command.add_command(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:2] == ["bench", "ops"]:  # To `bench` itself, "ops" would be a workload.
        words[:2] = ["bench ops"]
    options = make_parser().parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Text goes out as it comes in, in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        options.run(options)
    except KeyboardInterrupt:
        print("mezzo: interrupted", file=sys.stderr)
        return 130
    except (OSError, ValueError, IndexError, RuntimeError, ImportError) as error:
        abort_for(error)
        print(f"mezzo: error: {error}", file=sys.stderr)
        return 1
    return 0
