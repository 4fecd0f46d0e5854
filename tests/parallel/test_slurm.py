"""Jobs on a real Slurm, whose two nodes are namespaces. `make cluster-tools` installs it."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mezzo
from mezzo.cli.main import main
from tests.parallel.jobs import DEADLINE, need_backend, run
from tests.parallel.networks import assert_near
from tests.support import ROOT

NAMESPACES = ["--pid", "--mount", "--net", "--uts"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
TRAINING = ["-m", "tests.parallel.scenarios", "cpu", "weights_are_those_of_one_process"]
SENTENCE = "the cat sat on a mat while one dog ran by and two birds sang"


def wait_until(condition, explain):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


def skip_unless_possible():
    need_backend("cpu")
    for tool in ("slurmctld", "slurmd", "srun", "munged", "ip", "unshare", "nsenter"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed; see `make cluster-tools`")
    status, output = run(
        [*UNSHARE, "sh", "-c", "mount -t tmpfs tmpfs /run && ip link add type veth"]
    )
    if status != 0:
        pytest.skip(f"namespaces are not allowed here: {output.strip()}")


@pytest.fixture(scope="module")
def on_node1(tmp_path_factory):
    """Runs a command on the cluster's first node, and returns what it printed."""
    skip_unless_possible()
    folder = tmp_path_factory.mktemp("slurm")
    log, script = folder / "daemons.log", ROOT / "tests/parallel/two_nodes.sh"
    with log.open("w") as output:
        cluster = subprocess.Popen([*UNSHARE, "sh", script, folder], stdout=output, stderr=output)
    variables = {
        "SLURM_CONF": folder / "slurm.conf",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MEZZO_NUM_THREADS": 1,
    }
    # The process that made the namespaces is itself outside the one of process numbers.
    own = f"/proc/{cluster.pid}/ns"
    enter = ["nsenter", "--target", cluster.pid, *NAMESPACES[1:], f"--pid={own}/pid_for_children"]

    def attempt(*command):
        assert cluster.poll() is None, log.read_text()
        return run([*enter, f"--wd={ROOT}", *command], **variables)

    def succeed(*command):
        status, printed = attempt(*command)
        assert status == 0, printed + log.read_text()[-2000:]
        return printed

    try:
        wait_until(lambda: (folder / "state/clustername").exists() or cluster.poll(), log.read_text)
        nodes = ["sinfo", "--noheader", "--partition=usual", "--format=%t %D"]
        wait_until(lambda: attempt(*nodes) == (0, "idle 2\n"), log.read_text)
        yield succeed
    finally:
        cluster.kill()
        cluster.wait()


def test_srun_torchrun_and_mpirun_train_across_the_nodes(on_node1):
    python = " ".join([sys.executable, *TRAINING])
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes 2 --master-addr node1"
    torchrun += " --node-rank $node " + " ".join(TRAINING)
    scripts = {
        f"srun --ntasks-per-node 2 {python}": 4,
        # A step for each node, which knows nothing of the other.
        f"for node in 0 1; do srun -N1 -n1 -r $node {torchrun} & done; wait": 2,
    }
    for script, ranks in scripts.items():
        output = on_node1("salloc", "--nodes=2", "--exclusive", "sh", "-c", script)
        assert output.count(" passed ") == ranks, output
    if not shutil.which("ompi_info"):
        pytest.skip("Open MPI is not installed")
    mpirun = ["mpirun", "--allow-run-as-root", "--map-by", "node", "--bind-to", "none", "-n", 2]
    output = on_node1("salloc", "--nodes=2", "--exclusive", *mpirun, sys.executable, *TRAINING)
    assert output.count(" passed ") == 2, output


def losses_in(folder):
    metrics = folder / "metrics.jsonl"
    rows = metrics.read_text().splitlines(keepends=True) if metrics.exists() else []
    return [json.loads(row)["loss"] for row in rows if row.endswith("\n")]


def test_a_preempted_job_saves_and_resumes_at_another_size(on_node1, tmp_path):
    (tmp_path / "text").write_text("\n".join(SENTENCE.split(" ", i % 7)[-1] for i in range(4000)))
    train = ["lstm", "--data", tmp_path / "text", "--device", "cpu", "--dropout", 0, "--lr", 0.01]
    train += ["--hidden-size", 8, "--layers", 1, "--batch-size", 4, "--checkpoint-every", 10**6]
    out, log = tmp_path / "run", tmp_path / "job.log"

    def submit(*options, steps):
        sbatch = ["sbatch", "--gpus-per-node=0", "--cpus-per-task=1", f"--output={log}", *options]
        on_node1(*sbatch, "examples/train.sbatch", *train, "--out", out, "--steps", steps)

    submit("--nodes=2", "--ntasks-per-node=1", "--exclusive", steps=10**6)
    wait_until(lambda: losses_in(out), log.read_text)
    on_node1("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    saved = mezzo.load(out / "checkpoint.safetensors")["step"]
    assert "PREEMPTION" in log.read_text() and saved == len(losses_in(out)) > 0, log.read_text()

    submit("--nodes=2", "--ntasks-per-node=2", "--ntasks=3", steps=saved + 3)
    wait_until(lambda: not on_node1("squeue", "--noheader"), log.read_text)
    alone = ["train", *train, "--out", tmp_path / "alone", "--steps", saved + 3]
    assert main(list(map(str, alone))) == 0
    assert_near(losses_in(out), losses_in(tmp_path / "alone"), 1e-4, log.read_text())
