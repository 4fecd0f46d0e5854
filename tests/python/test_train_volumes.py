import json

import nibabel
import numpy as np
import pytest

from mezzo.cli.main import main
from mezzo.cli.train.resnet3d.trainer import area_under_curve
from mezzo.datasets import drawn
from tests.python.test_volume_data import write_idx, write_video


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def losses(folder):
    return [
        json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]


def test_the_auc_counts_ties_as_half():
    scores, is_member = np.array([0.1, 0.4, 0.4, 0.8]), np.array([False, True, False, True])
    assert area_under_curve(scores, is_member) == 3.5 / 4


def train_briefly_on_videos(folder, device, precision):
    random = np.random.default_rng(0)
    for name, colour in {"blue": [0, 0, 1], "red": [1, 0, 0]}.items():
        for i in range(2):
            frames = random.integers(100, 256, (3, 16, 16, 1)) * colour
            write_video(folder / "data" / name / f"{i}.avi", frames.astype(np.uint8))
    sizes = ("--frames", 2, "--size", 4, "--steps", 3)
    hardware = ("--device", device, "--precision", precision)
    run("train", "resnet3d", "--data", folder / "data", "--out", folder / "run", *sizes, *hardware)


def test_a_run_that_ends_before_its_loss_scale_settles_says_so(tmp_path, capsys):
    train_briefly_on_videos(tmp_path, "cpu", "fp16")
    assert "3 of 3 steps overflowed in fp16" in capsys.readouterr().out


def test_resnet3d_learns_videos_and_names_their_class(device, tmp_path, capsys):
    train_briefly_on_videos(tmp_path, device, "fp32")
    assert losses(tmp_path / "run")[-1] < 0.5 * losses(tmp_path / "run")[0]
    capsys.readouterr()
    run("predict", tmp_path / "run", tmp_path / "data" / "red", "--device", device)
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [line[0][-9:] for line in lines] == ["red/0.avi", "red/1.avi"]
    assert all(line[1] in ("blue", "red") and 0.5 <= float(line[2]) <= 1 for line in lines)


def test_vqvae_trains_on_scans_of_any_size_and_redraws_one(device, tmp_path):
    for name, volume in zip("ab", drawn.phantoms(2, 70), strict=True):
        part = volume[:, 20:50] if name == "a" else volume[9:40, :60, 5:]
        nibabel.save(nibabel.Nifti1Image(part, np.eye(4)), tmp_path / f"{name}.nii.gz")
    out = tmp_path / "run"
    run("train", "vqvae", "--data", tmp_path, "--steps", 2, "--device", device, "--out", out)
    assert json.loads((out / "summary.json").read_text())["valid_psnr"] > 0
    run("predict", out, tmp_path / "a.nii.gz", "--out", out, "--device", device)
    assert nibabel.load(out / "a-reconstructed.nii.gz").shape == (70, 30, 70)
    assert (out / "reconstructions.png").exists()
    assert (out / "a-reconstructed.png").exists()


def test_vae_learns_and_draws(device, tmp_path):
    data, out = tmp_path / "images-idx3-ubyte.gz", tmp_path / "run"
    write_idx(data, drawn.digits(110, 14)["train"])
    run("train", "vae", "--data", data, "--epochs", 15, "--device", device, "--out", out)
    assert losses(out)[-1] < 0.7 * losses(out)[0]
    run("predict", out, out / "images.png", 3, "--out", tmp_path / "new.png", "--device", device)
    first = (tmp_path / "new.png").read_bytes()
    run("predict", out, 1, "--out", tmp_path / "new.png", "--device", device)
    assert (tmp_path / "new.png.~1~").read_bytes() == first != (tmp_path / "new.png").read_bytes()


@pytest.mark.parametrize("model", ["resnet3d", "vqvae", "vae"])
def test_a_folder_without_data_is_named(model, tmp_path, capsys):
    assert main(["train", model, "--data", str(tmp_path), "--out", str(tmp_path / "run")]) == 1
    assert str(tmp_path) in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
