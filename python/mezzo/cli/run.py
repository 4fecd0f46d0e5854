"""`mezzo run`: runs a PyTorch program, unchanged, on Mezzo."""

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

from mezzo import _C
from mezzo.compat import stand_in


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a PyTorch script, unchanged",
        description="Runs a script in which `torch` and `apex` are Mezzo, and captures its steps. "
        "PyTorch is never loaded, and need not be installed. Options go before the script.",
    )
    add = parser.add_argument
    add("--eager", action="store_true", help="do not capture automatically")
    add("-m", "--module", action="store_true", help="SCRIPT is the name of a module")
    # One argument, since argparse would take a "--" out from between two.
    add("command", nargs=argparse.REMAINDER, metavar="SCRIPT ...", help="with its arguments")
    parser.set_defaults(run=run)


def add_options(parser: argparse.ArgumentParser) -> None:
    """For the other commands that run a script."""
    add = parser.add_argument
    add("--as-torch", action="store_true", help="stand in for PyTorch, as `mezzo run` does")
    add("--eager", action="store_true", help="with --as-torch: do not capture automatically")


def run_script(script: str, arguments: list[str], is_module: bool = False) -> int | str | None:
    """Returns what `python` would exit with."""
    outer = sys.argv, sys.path
    folder = Path.cwd() if is_module else Path(script).resolve().parent
    sys.argv, sys.path = [script, *arguments], [str(folder), *sys.path]
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
        _C.run_queued_work()  # It may hold an error.
    except SystemExit as ending:
        return ending.code
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    finally:
        sys.argv, sys.path = outer
    return None


def run(options: argparse.Namespace) -> None:
    if not options.command:
        raise ValueError("name the script to run")
    script, *arguments = options.command
    if not options.module and not Path(script).exists():
        raise FileNotFoundError(f"there is no script {script}")
    stand_in(capture=not options.eager)
    if status := run_script(script, arguments, options.module):
        raise SystemExit(status)
