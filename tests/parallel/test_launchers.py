import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import mezzo
from mezzo.cli.main import main
from mezzo.utils.data import DistributedSampler
from tests.parallel.jobs import DEADLINE, LAUNCH, free_port, need_backend, outcome, run, started
from tests.parallel.networks import assert_near
from tests.support import built_program

TRAINING = ["-m", "tests.parallel.scenarios", "cpu", "weights_are_those_of_one_process"]
SENTENCE = "the cat sat on a mat while one dog ran by and two birds sang"


@pytest.fixture(autouse=True)
def gloo():
    need_backend("cpu")


def assert_both_trained(*outcomes):
    statuses, outputs = zip(*outcomes, strict=True)
    assert not any(statuses) and "".join(outputs).count(" passed ") == 2, outputs


def test_torchrun():
    place = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, *place]
    assert_both_trained(run([*torchrun, *TRAINING]))


def test_mpirun():
    if not shutil.which("ompi_info"):
        pytest.skip("Open MPI is not installed")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    assert_both_trained(run([*mpirun, sys.executable, *TRAINING], MASTER_PORT=free_port()))


def test_the_variables_of_srun():
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 1, "MASTER_PORT": free_port()}
    tasks = [step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in (0, 1)]
    with started(([sys.executable, *TRAINING], task) for task in tasks) as ranks:
        assert_both_trained(*map(outcome, ranks))


@pytest.fixture
def two_machines():
    """Network namespaces at 192.0.2.1 and 192.0.2.2, linked to each other and nothing else."""

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True, capture_output=True, timeout=DEADLINE)

    names = [f"mezzo-test-{os.getpid()}-{number}" for number in (1, 2)]
    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
            for number, name in enumerate(names, 1):
                ip(f"-n {name} address add 192.0.2.{number}/24 dev wire")
                ip(f"-n {name} link set wire up")
                ip(f"-n {name} link set lo up")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        yield [["ip", "netns", "exec", name] for name in names]


def test_two_network_namespaces(two_machines):
    job = [*LAUNCH, "--nproc", 1, "--nnodes", 2, "--master-addr", "192.0.2.1", "--node-rank"]
    commands = [[*machine, *job, node, *TRAINING] for node, machine in enumerate(two_machines)]
    with started((command, {}) for command in commands) as launchers:
        assert_both_trained(*map(outcome, launchers))


def test_a_cpp_program(device):
    need_backend(device)
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    status, output = run([*LAUNCH, "--nproc", 2, built_program("train_ranks")], **hidden)
    lines = [line.split() for line in output.splitlines() if line.startswith("y = ")]
    assert status == 0 and len(lines) == 2 and lines[0] == lines[1], output
    assert_near([float(lines[0][2]), float(lines[0][5])], [3, 1], 1e-3)


def test_the_example_learns():
    command = [*LAUNCH, "--nproc", 2, "examples/distributed.py"]
    status, output = run(command, CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    first, _, last = (float(line.split()[-1]) for line in output.splitlines())
    assert last < first / 2


def test_the_launcher_stops_all_ranks_when_one_fails(monkeypatch, capsys):
    monkeypatch.setattr("mezzo.cli.launch.SECONDS_OF_GRACE", 0.2)
    start = time.monotonic()
    assert (
        main(["launch", "--nproc", "2", "sh", "-c", "[ $RANK = 1 ] && kill -9 $$; exec sleep 99"])
        == 1
    )
    assert "rank 1 was killed by signal 9" in capsys.readouterr().err
    assert time.monotonic() - start < 30
    assert main(["launch", "--nproc", "1", "--nnodes", "2", "true"]) == 1
    assert "--master-addr" in capsys.readouterr().err


def test_mezzo_train_gives_the_losses_of_one_process_and_resumes_at_another_size(tmp_path):
    (tmp_path / "text").write_text("\n".join(SENTENCE.split(" ", i % 7)[-1] for i in range(200)))
    train = ["train", "lstm", "--data", tmp_path / "text", "--device", "cpu", "--dropout", 0]
    train += ["--hidden-size", 16, "--layers", 1, "--batch-size", 5, "--lr", 0.1, "--out"]
    assert main(list(map(str, [*train, tmp_path / "alone", "--steps", 8]))) == 0
    for ranks, steps in ((2, 3), (3, 8)):
        job = [*LAUNCH, "--nproc", ranks, "-m", "mezzo", *train, tmp_path / "ranks"]
        status, output = run([*job, "--steps", steps, "--resume"])
        assert status == 0 and output.count("Results are in") == 1, output
    alone, together = (
        [
            json.loads(row)["loss"]
            for row in (tmp_path / name / "metrics.jsonl").read_text().splitlines()
        ]
        for name in ("alone", "ranks")
    )
    assert_near(together, alone)


def test_a_batch_that_does_not_go_round_and_a_commands_own_files(tmp_path):
    job = [*LAUNCH, "--nproc", 2, "-m", "mezzo", "train", "vae", "--device", "cpu"]
    status, output = run([*job, "--batch-size", 1, "--steps", 2, "--out", tmp_path])
    assert status == 0 and output.count("images.png") == 1, output


def test_ctrl_c_saves_the_step_that_all_ranks_have_reached(tmp_path):
    train = [
        "-m",
        "mezzo",
        "train",
        "lstm",
        "--device",
        "cpu",
        "--hidden-size",
        8,
        "--out",
        tmp_path,
    ]
    with started([([*LAUNCH, "--nproc", 2, *train, "--batch-size", 2], {})]) as (launcher,):
        metrics, deadline = tmp_path / "metrics.jsonl", time.monotonic() + DEADLINE
        while not (metrics.exists() and metrics.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.05)
        launcher.send_signal(signal.SIGINT)
        status, output = outcome(launcher)
    assert status == 130 and "carry on with --resume" in output, output
    assert mezzo.load(tmp_path / "checkpoint.safetensors")["step"] == len(
        metrics.read_text().splitlines()
    )


@pytest.mark.parametrize(("drop_last", "each"), [(False, 4), (True, 3)])
def test_samplers_divide_a_data_set(drop_last, each):
    samplers = [DistributedSampler(range(10), 3, rank, drop_last=drop_last) for rank in range(3)]
    shares = [list(sampler) for sampler in samplers]
    assert list(map(len, shares)) == list(map(len, samplers)) == [each] * 3
    assert len(set().union(*shares)) == min(10, 3 * each)
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != shares[0]
    assert list(DistributedSampler(range(5), 2, 1, shuffle=False)) == [1, 3, 0]
