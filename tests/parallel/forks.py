"""A program that forks while Mezzo has threads: `python -m tests.parallel.forks CASE`."""

import contextlib
import gc
import os
import signal
import sys

import pytest

import mezzo
import mezzo.distributed as dist
from mezzo import nn


@contextlib.contextmanager
def forked():
    """Yields whether this is the child, which must end well with the block."""
    child = os.fork()
    if child == 0:
        signal.alarm(20)
        yield True
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    yield False


def replicas():
    model, x = nn.DataParallel(nn.Linear(3, 2), ["cpu", "cpu"]), mezzo.randn(4, 3)
    with mezzo.no_grad():
        expected = model(x)
    with forked() as is_child:
        if is_child:
            with pytest.raises(RuntimeError, match="forked"):
                model(x)
            assert mezzo.allclose(model.module(x), expected)
    with forked() as is_child:
        if is_child:
            model = None
            gc.collect()
    assert mezzo.equal(model(x), expected)


def ranks():
    dist.init_process_group("gloo")
    pair, x = dist.new_group([0, 1]), mezzo.ones(1)
    with forked() as is_child:
        if is_child:
            dist.destroy_process_group(pair)
            dist.destroy_process_group()
            pair = None
            gc.collect()
    with forked() as is_child:
        if is_child:
            assert dist.get_world_size() == 2
            with pytest.raises(RuntimeError, match="forked"):
                dist.all_reduce(x)
    dist.all_reduce(x)
    dist.all_reduce(x, group=pair)
    assert x.item() == 4


globals()[sys.argv[1]]()
