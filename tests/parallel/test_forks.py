import sys

from tests.parallel.jobs import LAUNCH, need_backend, run


def test_a_forked_child_drops_replicas_and_cannot_run_them():
    status, output = run([sys.executable, "-m", "tests.parallel.forks", "replicas"])
    assert status == 0, output


def test_a_forked_child_leaves_its_parents_job_alone():
    need_backend("cpu")
    status, output = run([*LAUNCH, "--nproc", 2, "-m", "tests.parallel.forks", "ranks"])
    assert status == 0, output
