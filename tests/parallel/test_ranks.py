import sys

import pytest

import mezzo
from tests.parallel import scenarios, sharded
from tests.parallel.jobs import LAUNCH, LONG_DEADLINE, by_hand, need_backend, outcome, run, started
from tests.support import DEVICES

JOBS = [job for job in [("cpu", 2), ("cpu", 4), ("cuda", 2)] if job[0] in DEVICES]

ACCIDENTS = {
    "never_starts": "rank 1 of 2 did not start within",
    "has_another_model": "rank 1 has weight as float32 [5, 6], where rank 0 has weight as float32",
    "is_killed": "rank 1 died, or lost its connection, in step 6",
    "is_frozen": "rank 1 stopped answering",
    "is_stuck": "rank 1 got stuck for",
    "raises": "rank 1 raised KeyError: 'no such example'",
    "runs_out": "rank 1 ended early: rank 0 waits in step 6 at all_reduce",
    "sends_another_shape": "rank 1 is at all_reduce of float32 [3]",
    "sends_a_longer_message": "rank 1 is at a message of float32 [3] from rank 1 to rank 0",
}


@pytest.mark.parametrize("module", [scenarios, sharded], ids=["whole", "sharded"])
@pytest.mark.parametrize(("device", "size"), JOBS)
def test_a_healthy_job(device, size, module):
    need_backend(device)
    status, output = run([*LAUNCH, "--nproc", size, "-m", module.__name__, device], LONG_DEADLINE)
    assert status == 0, output
    assert output.count(" passed ") == size * len(module.SCENARIOS)


def accident(device, name, culprit, checkpoint):
    return [sys.executable, "-m", "tests.parallel.accidents", device, name, culprit, checkpoint]


@pytest.mark.parametrize(("name", "message"), ACCIDENTS.items(), ids=list(ACCIDENTS))
def test_an_accident_ends_the_job_and_names_the_rank(device, tmp_path, name, message):
    need_backend(device)
    checkpoint = tmp_path / "checkpoint"
    with started(by_hand(accident(device, name, 1, checkpoint), 2)) as (survivor, culprit):
        status, output = outcome(survivor)
        assert status == 1 and message in output, output
        if name != "is_frozen":
            assert outcome(culprit)[0] != 0
    if name not in ("never_starts", "has_another_model"):
        assert mezzo.load(checkpoint)["step"] == 5


def test_all_survivors_name_a_killed_rank_0(tmp_path):
    need_backend("cpu")
    with started(by_hand(accident("cpu", "is_killed", 0, tmp_path / "checkpoint"), 3)) as ranks:
        for status, output in map(outcome, ranks[1:]):
            assert status == 1 and "rank 0 died" in output, output
