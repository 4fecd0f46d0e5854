"""Runs replace nothing of each other's or of the user's, and fail when training does."""

import math
import shutil
import time

import pytest

import mezzo
from mezzo.cli.main import main
from mezzo.cli.train.divergence import DivergenceError, LossWatch, check_state
from mezzo.cli.train.folders import locked
from mezzo.cli.train.lstm.trainer import StreamTrainer
from mezzo.cli.train.run_folder import CHECKPOINT


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mezzo.cli.train.run_log.draw_loss_curve", lambda *_: None)  # It is slow.
    (tmp_path / "text").write_text(" ".join(f"w{i * i % 7}" for i in range(400)))
    small = ["--data", "text", "--hidden-size", 4, "--layers", 1, "--batch-size", 2]
    return lambda *more: main(["train", "lstm", *map(str, (*small, *more))])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def steps_in(folder):
    rows = (folder / "metrics.jsonl").read_text().splitlines()
    return mezzo.load(folder / CHECKPOINT)["step"], len(rows)


def test_runs_that_start_in_one_second_get_a_folder_each(train, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    assert [train("--steps", steps) for steps in (1, 2, 3)] == [0, 0, 0]
    folders = sorted((tmp_path / "runs").iterdir())
    assert [steps_in(folder) for folder in folders] == [(1, 1), (2, 2), (3, 3)]


def test_a_folder_is_locked_for_the_whole_run(train, tmp_path, monkeypatch, capsys):
    assert train("--out", "run", "--steps", 2) == 0
    before = contents(tmp_path / "run")
    with locked(tmp_path / "run"):
        assert train("--out", "run") == train("--resume", "run") == 1
    assert capsys.readouterr().err.count("run is in use by another run") == 2
    assert contents(tmp_path / "run") == before

    def intrude(*_):
        statuses.append(train("--out", "new"))
        return []

    statuses = []
    monkeypatch.setattr("mezzo.cli.train.lstm.command.continuation", intrude)
    assert (train("--out", "new", "--steps", 1), statuses) == (0, [1])


def test_a_new_run_sets_the_earlier_one_aside_and_says_so(train, tmp_path, capsys):
    assert train("--out", "run", "--steps", 3) == train("--out", "run", "--steps", 5) == 0
    assert (steps_in(tmp_path / "run/earlier-1"), steps_in(tmp_path / "run")) == ((3, 3), (5, 5))
    assert "to run/earlier-1" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["step2.safetensors", CHECKPOINT])
def test_going_back_keeps_the_later_files(name, train, tmp_path):
    run = tmp_path / "run"
    assert train("--out", run, "--steps", 2) == 0
    shutil.copy(run / CHECKPOINT, tmp_path / "early")
    assert train("--resume", run, "--steps", 9) == 0
    later = contents(run)
    assert (train("--resume", run, "--steps", 4), contents(run)) == (1, later)
    shutil.copy(tmp_path / "early", run / name)
    later = {key: value for key, value in contents(run).items() if key in later}
    assert train("--resume", run / name, "--steps", 4) == 0
    assert (contents(run / "earlier-1"), steps_in(run)) == (later, (4, 4))


@pytest.mark.parametrize("name", [CHECKPOINT, "metrics.jsonl", "summary.json", "loss.png"])
def test_a_users_file_is_left_alone(name, train, tmp_path, capsys):
    (out := tmp_path / "mine").mkdir()
    mezzo.save({"weight": mezzo.ones(1)}, out / name)
    before = contents(out)
    assert (train("--out", out, "--steps", 1), contents(out)) == (1, before)
    assert f"would replace {out / name}" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_not_resumed(train, tmp_path, capsys):
    assert train("--out", "run", "--steps", 1, "--hidden-size", 32) == 0
    data = (path := tmp_path / "run" / CHECKPOINT).read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert main(["train", "lstm", "--resume", "run", "--steps", "2"]) == 1
    assert "checksum" in capsys.readouterr().err


@pytest.mark.parametrize(("every", "kept"), [(1, 2), (100, 0)])
def test_the_last_finite_checkpoint_is_kept_and_resumes(every, kept, train, tmp_path, capsys):
    def weights(name):
        return [x.tolist() for x in mezzo.load(f"{name}/{CHECKPOINT}")["state"]["model"].values()]

    def follow_schedule(self, progress):
        next(self.model.parameters()).detach().mul_(math.nan if progress.step == 2 else 1)

    given = ["--steps", 3, "--device", "cpu", "--checkpoint-every", every]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StreamTrainer, "follow_schedule", follow_schedule)
        assert train("--out", "run", *given) == 1
    assert f"keeps step {kept}" in capsys.readouterr().err
    assert train("--resume", "run") == train("--out", "whole", *given) == 0
    assert weights("run") == weights("whole")


def test_a_ruined_model_fails_although_its_weights_are_finite(train, capsys):
    assert train("--steps", 4, "--lr", 1e5, "--precision", "fp32") == 1
    assert "training diverged" in capsys.readouterr().err


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e12])
def test_only_bad_losses_that_last_are_divergence(bad):
    watch = LossWatch()
    for step, loss in enumerate([2, bad, bad, 500, bad], 1):
        watch.add(step, loss)
    watch.check(at_end=True)
    watch.add(6, bad)
    watch.check()
    with pytest.raises(DivergenceError, match="at step 5, and did not recover"):
        watch.check(at_end=True)


def test_state_that_is_not_finite_is_named(device):
    moments = [{"exp_avg": mezzo.tensor([1, math.inf], device=device)}]
    with pytest.raises(DivergenceError, match=r"state\.0\.exp_avg is not finite after step 7"):
        check_state({"steps": mezzo.tensor(7), "state": moments}, 7)
