"""A run that is stopped in any way carries on to the losses of an unbroken one."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mezzo
from mezzo.cli.main import main
from mezzo.cli.train.run_folder import CHECKPOINT

STEPS = 250


def options(data, out, *more, steps=STEPS, device="cpu"):
    small = ["--hidden-size", 16, "--dropout", 0.3, "--batch-size", 4, "--precision", "fp16"]
    listed = ["train", "lstm", "--data", data, "--out", out, "--steps", steps, "--device", device]
    return [str(option) for option in (*listed, *small, *more)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "text.txt"
    words = random.Random(0).choices([f"w{i}" for i in range(40)] + ["\n"], k=4000)
    path.write_text(" ".join(words))
    return path


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert main(options(data, out)) == 0
    return out


def metrics(out):
    return (out / "metrics.jsonl").read_text()


def losses(out):
    return [float(line.split()[-1].rstrip("}")) for line in metrics(out).splitlines()]


def assert_same_run(out, unbroken):
    assert metrics(out) == metrics(unbroken)
    ours, theirs = (mezzo.load(f / CHECKPOINT)["state"] for f in (out, unbroken))
    assert ours["scaler"] == theirs["scaler"]
    assert all(mezzo.equal(x, theirs["model"][name]) for name, x in ours["model"].items())


def start_and_wait_for_a_save(arguments, out):
    def stamp():
        return (out / CHECKPOINT).exists() and (out / CHECKPOINT).stat().st_mtime_ns

    before, command = stamp(), [sys.executable, "-m", "mezzo", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while stamp() == before and process.poll() is None:
        time.sleep(0.002)
    return process


def test_killed_at_random_moments(data, unbroken, tmp_path):
    # With a save after every step, much of the time is spent inside one.
    arguments = options(data, tmp_path, "--checkpoint-every", 1, "--resume")
    moments, kills = random.Random(1), 0
    for _ in range(6):
        process = start_and_wait_for_a_save(arguments, tmp_path)
        time.sleep(moments.uniform(0, 0.05))
        process.kill()
        kills += process.wait() == -signal.SIGKILL
    assert kills >= 2
    assert main(options(data, tmp_path, "--resume")) == 0
    assert_same_run(tmp_path, unbroken)


def test_ctrl_c_saves_the_step_in_hand(data, unbroken, tmp_path):
    process = start_and_wait_for_a_save(options(data, tmp_path, "--checkpoint-every", 7), tmp_path)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert mezzo.load(tmp_path / CHECKPOINT)["step"] == len(metrics(tmp_path).splitlines()) < STEPS
    assert main(["train", "lstm", "--resume", str(tmp_path)]) == 0
    assert_same_run(tmp_path, unbroken)


def test_a_finished_run_can_go_further_in_another_folder(data, device, tmp_path):
    whole, first, second = (tmp_path / name for name in ("whole", "first", "second"))
    assert main(options(data, whole, steps=40, device=device)) == 0
    assert main(options(data, first, steps=17, device=device)) == 0
    assert main(options(data, second, "--resume", first, steps=40, device=device)) == 0

    # A GPU adds the gradients of repeated words in any order.
    assert losses(second) == pytest.approx(losses(whole), rel=0 if device == "cpu" else 1e-3, abs=0)


def test_shuffled_batches_carry_on_where_they_were(data, tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    assert main(options(data, whole, "--buckets", "30,60", steps=50)) == 0
    assert main(options(data, halves, "--buckets", "30,60", steps=31)) == 0
    assert main(options(data, halves, "--resume", steps=50)) == 0
    assert_same_run(halves, whole)


def test_a_version_1_run_carries_on(tmp_path):
    old = Path(__file__).parent / "version_1_run"
    given = ["--resume", old, "--data", old / "text.txt", "--out", tmp_path, "--steps", 9]
    assert main(["train", "lstm", *map(str, given), "--device", "cpu"]) == 0
    # The losses with which the version that saved it carried on.
    expected = [2.42483, 2.43048, 2.43890, 2.36661, 2.28555, 2.44124]
    assert losses(tmp_path)[3:] == pytest.approx(expected, abs=2e-3)


def test_what_cannot_be_resumed_is_named(unbroken, tmp_path, capsys):
    other = tmp_path / "other.txt"
    other.write_text("some other text " * 50)
    mezzo.save({"weights": mezzo.ones(1)}, tmp_path / "weights.safetensors")
    for arguments, cause in [
        ([unbroken, "--hidden-size", 32], "--hidden-size is 32, but the run"),
        ([unbroken, "--data", other], "not the one that the checkpoint was trained on"),
        ([tmp_path / "weights.safetensors"], "is not a checkpoint of `mezzo train lstm`"),
        ([tmp_path / "nowhere"], "does not exist"),
        ([], "--resume needs a folder"),
    ]:
        assert main(["train", "lstm", "--resume", *map(str, arguments)]) == 1
        assert cause in capsys.readouterr().err
