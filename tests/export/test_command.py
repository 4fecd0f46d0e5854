"""`mezzo export` on a short run of each reference model."""

import json
import shutil

import nibabel
import numpy as np
import pytest

import mezzo
from mezzo import models
from mezzo.cli.main import main
from mezzo.cli.train.resnet3d.trainer import make_model
from mezzo.datasets import drawn
from tests.export.runtime import assert_same_outputs, session_for
from tests.export.test_models import sentences, shaken
from tests.models.bert_support import tiny
from tests.python.test_train_volumes import run, train_briefly_on_videos
from tests.python.test_volume_data import write_idx
from tests.support import ROOT


def train(model, out, *options):
    run("train", model, "--out", out, "--steps", 1, "--device", "cpu", *options)


def exported(folder):
    """The session, the file's metadata, and the run's options and state."""
    run("export", folder)
    session = session_for(folder / "model.onnx")
    metadata = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    saved = mezzo.load(folder / "checkpoint.safetensors", "cpu")
    return session, metadata, saved["options"], saved["state"]


def restored(model, state):
    model.load_state_dict(state["model"])
    return model.eval()


def test_a_language_model_of_the_first_release(tmp_path, capsys):
    shutil.copytree(ROOT / "tests/python/version_1_run", folder := tmp_path / "run")
    session, metadata, options, state = exported(folder)
    assert "Output logits: [steps, batch, " in capsys.readouterr().out
    width, layers = options["hidden_size"], options["layers"]
    model = restored(models.LstmLm(len(metadata["vocabulary"]), width, layers), state)
    for batch in (1, 3):
        start = tuple(mezzo.randn(2, layers, batch, width))
        assert_same_outputs(session, model, mezzo.randint(3, (5, batch)), start)

    run("export", folder / "checkpoint.safetensors", "--opset", 13)
    assert (folder / "model.onnx.~1~").exists()
    assert main(["export", str(folder), "-o", str(folder / "checkpoint.safetensors")]) == 1
    assert "must name a .onnx file" in capsys.readouterr().err


def test_resnet3d_takes_raw_volumes(tmp_path):
    train_briefly_on_videos(tmp_path, "cpu", "fp32")
    session, metadata, options, state = exported(tmp_path / "run")
    data = state["data"]
    model = restored(make_model(options["network"], data, "cpu"), state)
    assert metadata == {"classes": ["blue", "red"]}
    for batch in (1, 2):
        volumes = mezzo.rand(batch, *data["shape"]) * 255
        assert_same_outputs(
            session, lambda x: model((x - data["mean"]) / data["deviation"]), volumes
        )


def test_vqvae_takes_volumes_of_any_size(tmp_path):
    nibabel.save(nibabel.Nifti1Image(drawn.phantoms(1, 16)[0], np.eye(4)), tmp_path / "a.nii")
    train("vqvae", folder := tmp_path / "run", "--data", tmp_path / "a.nii", "--batch-size", 1)
    saved = mezzo.load(folder / "checkpoint.safetensors")
    model = shaken(models.VqVae3d(), 0.02)
    saved["state"]["model"] = model.state_dict()
    mezzo.save(saved, folder / "checkpoint.safetensors")
    session = exported(folder)[0]
    for shape in [(1, 1, 20, 30, 9), (2, 1, 8, 8, 64)]:
        assert_same_outputs(session, lambda x: model(x)[0], mezzo.rand(shape), tolerance=1e-3)


def test_gpt(tmp_path):
    (data := tmp_path / "text.txt").write_text("a b c d\n" * 500)
    sizes = "--hidden-size", 8, "--layers", 1, "--heads", 2, "--batch-size", 2
    train("gpt", tmp_path / "run", "--data", data, *sizes)
    session, metadata, _, state = exported(tmp_path / "run")
    assert metadata and all(state["data"][key] == x for key, x in metadata.items())
    model = restored(models.Gpt(**state["data"]["model"]), state)
    assert_same_outputs(session, model, mezzo.randint(3, (3, 5)))


def test_vae(tmp_path):
    write_idx(data := tmp_path / "images-idx3-ubyte.gz", drawn.digits(30, 14)["train"])
    train("vae", tmp_path / "run", "--data", data)
    session, _, options, state = exported(tmp_path / "run")
    model = restored(models.Vae(1, 14, 14, options["latent_size"]), state)
    assert_same_outputs(session, model, mezzo.rand(3, 1, 14, 14))


def test_seq2seq(tmp_path):
    (data := tmp_path / "pairs.tsv").write_text(
        "".join(f"a{i % 5} b\tc d{i % 5}\n" for i in range(40))
    )
    train("seq2seq", tmp_path / "run", "--data", data, "--hidden-size", 8, "--embedding-size", 6)
    session, metadata, options, state = exported(tmp_path / "run")
    counts = [len(metadata["vocabularies"][side]) for side in ("source", "target")]
    model = restored(models.Seq2Seq(*counts, 6, 8, options["layers"], options["cell"]), state)
    assert_same_outputs(session, model, mezzo.randint(1, 5, (4, 3)), mezzo.randint(1, 5, (7, 3)))


@pytest.mark.parametrize("part", [".", "model"])
def test_bert(tmp_path, part):
    tiny(tmp_path / "bert", initializer_range=0.3)
    (data := tmp_path / "a.csv").write_text("text,label\n" + "good film,up\nbad plot,down\n" * 10)
    train("bert", folder := tmp_path / "run", "--model", tmp_path / "bert", "--data", data)
    run("export", folder / part, "--out", tmp_path / "bert.onnx")
    session = session_for(tmp_path / "bert.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["down", "up"]
    model = models.BertForSequenceClassification.from_pretrained(folder / "model").eval()
    for size in [(1, 4), (3, 9)]:
        ids, mask = sentences(*size)
        assert_same_outputs(session, model, ids % 10, mask, ids % 2)
