"""Starting ranks, always with a deadline."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest

import mezzo.distributed as dist
from tests.support import ROOT

DEADLINE = 120
# For a job that compiles many kernels, perhaps on a GPU that other tests are using.
LONG_DEADLINE = 600
LAUNCH = [sys.executable, "-m", "mezzo", "launch"]


def need_backend(device):
    if not (dist.is_gloo_available() if device == "cpu" else dist.is_nccl_available()):
        pytest.skip(f"this build has no library for collectives on the {device}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(commands_and_variables):
    """Processes whose output is text, and which are killed if they outlive the block."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command, variables in commands_and_variables:
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | {name: str(value) for name, value in variables.items()},
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def outcome(process, deadline=DEADLINE):
    output, _ = process.communicate(timeout=deadline)
    return process.returncode, output


def run(command, deadline=DEADLINE, **variables):
    with started([(command, variables)]) as (process,):
        return outcome(process, deadline)


def by_hand(command, size):
    """What `started` needs for ranks that have no launcher to end them."""
    job = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [(command, job | {"RANK": rank, "MEZZO_NUM_THREADS": 1}) for rank in range(size)]
