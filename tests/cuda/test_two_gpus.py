"""The host's logic for several GPUs, against a stand-in for the runtime that notes every call."""

import sys

import pytest

import mezzo.distributed as dist
from tests.parallel.jobs import by_hand, outcome, run, started
from tests.support import built_program

PROGRAM = [sys.executable, "-m", "tests.cuda.stand_in.programs"]
needs_nccl = pytest.mark.skipif(not dist.is_nccl_available(), reason="this build has no NCCL")


@pytest.fixture
def stand_in():
    switches = dict.fromkeys(("MEZZO_TEST_ARCHITECTURE", "MEZZO_TEST_DEVICES"), "")
    return switches | {"LD_PRELOAD": built_program("../lib/libmezzo_stand_in.so")}


def calls_in(status, output, since=None):
    assert status == 0 and "Traceback" not in output, output[-3000:]
    if since:
        output = output.partition(f"mark {since}\n")[2].partition("mark end\n")[0]
    return [line for line in output.splitlines() if line.startswith("gpu")]


@needs_nccl
def test_a_rank_uses_only_its_own_gpu_and_launches_sums_outside_graphs(stand_in):
    ranks = [(command, job | stand_in) for command, job in by_hand([*PROGRAM, "a_rank"], 2)]
    with started(ranks) as processes:
        outcomes = list(map(outcome, processes))
    for rank, ended in enumerate(outcomes):
        gpu, calls = f"gpu{rank}", calls_in(*ended)
        assert {call.split()[0] for call in calls} == {gpu}
        assert f"{gpu} kernel captured" in calls
        assert {call for call in calls if "sum" in call or "reduction" in call} == {f"{gpu} sum"}
        replay = [call.split()[1] for call in calls_in(*ended, since="replay")]
        assert replay.count("sum") == 2 and "graph" in replay and "host_wait" not in replay


def test_copies_between_gpus_are_direct_and_the_host_does_not_wait(stand_in):
    calls = calls_in(*run([*PROGRAM, "copies"], **stand_in), since="copies")
    kinds = ("enable_peer", "wait_for_peer", "copy", "host_wait")
    each = ["gpu1 wait_for_peer", "gpu1 copy", "gpu0 wait_for_peer"]
    assert [call for call in calls if call.endswith(kinds)] == ["gpu1 enable_peer", *each, *each]


@needs_nccl
def test_data_parallel_lets_its_last_sum_finish_before_it_is_dropped(stand_in):
    ended = run([*PROGRAM, "data_parallel"], **stand_in)
    dropping = calls_in(*ended, since="drop")
    first_abort = min(dropping.index(f"gpu{i} abort") for i in (0, 1))
    for gpu in ("gpu0", "gpu1"):
        assert f"{gpu} sum" in calls_in(*ended) and f"{gpu} host_wait" in dropping[:first_abort]


def test_each_gpu_is_asked_for_its_own_memory(stand_in):
    calls = calls_in(*run([*PROGRAM, "memory_and_streams"], **stand_in), since="asking")
    assert "gpu1 memory_info" in calls


def test_the_switches_change_what_mezzo_believes(stand_in):
    switches = {"MEZZO_TEST_ARCHITECTURE": 86, "MEZZO_TEST_DEVICES": 3}
    calls = calls_in(*run([*PROGRAM, "switches"], **stand_in | switches))
    assert {call.split()[0] for call in calls} == {"gpu0"}
