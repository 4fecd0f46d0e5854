import itertools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import mezzo
from benchmarks.finetune_transformers import FineTuning
from mezzo.cli.main import main
from mezzo.cli.train.bert.trainer import Recipe, class_scores
from mezzo.datasets.labelled_text import load_labelled_text
from tests.models.bert_support import tiny


def command(*arguments):
    return main([str(argument) for argument in arguments])


def reviews():
    for thing, degree, word in itertools.product(["film", "plot"], range(20), ["good", "bad"]):
        yield f"the {thing} , was {'very ' * (degree % 7)}{word}", word


@pytest.fixture
def train(tmp_path):
    tiny(tmp_path / "bert", initializer_range=0.05)
    rows = "".join(f'"{text}",{text.split()[1]},{word.title()}\n' for text, word in reviews())
    (tmp_path / "reviews.csv").write_text(f"Review,Topic,Mood\n{rows}")
    given = ["--model", tmp_path / "bert", "--data", tmp_path / "reviews.csv", "--label", "mood"]
    given += ["--text", "review", "--lr", 3e-3, "--batch-size", 8]
    return lambda out, *options: command("train", "bert", *given, "--out", out, *options)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_learns_a_users_table_and_labels_new_text(device, precision, train, tmp_path, capsys):
    run = tmp_path / "run"
    assert train(run, "--epochs", 8, "--precision", precision, "--device", device) == 0
    assert "validation accuracy 1.00, f1 1.00" in capsys.readouterr().out

    (tmp_path / "new.tsv").write_text("id\treview\n1\tthe plot was bad\n2\tthe film was good\n")
    texts = ["the plot was bad", "the film was good"]
    for folder, inputs in [(run, [tmp_path / "new.tsv"]), (run / "model", texts)]:
        assert command("predict", folder, *inputs, "--precision", "fp32") == 0
        rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
        assert [(row[0], row[2]) for row in rows] == list(zip(["Bad", "Good"], texts, strict=True))

    theirs = transformers.pipeline("text-classification", str(run / "model"), device="cpu")
    with torch.no_grad():
        expected = theirs(texts)
    assert [float(row[1]) for row in rows] == pytest.approx(
        [e["score"] for e in expected], abs=1e-3
    )


def test_without_dropout_it_ends_with_the_weights_of_transformers(train, tmp_path):
    source, run = tmp_path / "bert", tmp_path / "run"
    tiny(source, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    assert train(run, "--seed", 3, "--precision", "fp32", "--device", "cpu") == 0
    task = load_labelled_text(tmp_path / "reviews.csv", ["review"], "mood")
    theirs = FineTuning(source, task, Recipe(8, 3e-3), 3, "cpu", torch.float32)
    start = {name: x.clone() for name, x in theirs.model.state_dict().items()}
    theirs.train()
    ours = type(theirs.model).from_pretrained(run / "model").state_dict()
    for name, expected in theirs.model.state_dict().items():
        # The gradient of a key's bias is only noise, which Adam follows.
        if not name.endswith("key.bias"):
            assert (ours[name] - expected).norm() < 1e-3 * (expected - start[name]).norm(), name


def test_pairs_and_resuming(train, tmp_path, capsys):
    def losses(run):
        return [json.loads(row)["loss"] for row in (run / "metrics.jsonl").read_text().splitlines()]

    run = tmp_path / "run"
    assert train(run, "--text", "topic", "--steps", 3) == 0
    before = losses(run)
    assert command("train", "bert", "--resume", run, "--steps", 5) == 0
    assert (losses(run)[:3], len(losses(run))) == (before, 5)
    capsys.readouterr()
    assert command("predict", run, "good film", "plot") == 0
    assert capsys.readouterr().out.endswith("\tgood film\tplot\n")
    assert command("predict", run / "model", "good film") == 1
    assert "labels pairs" in capsys.readouterr().err


def test_fractions_are_learnt_as_scores(train, tmp_path):
    rows = "".join(f"{text}\t{0.9 if word == 'good' else -0.8}\n" for text, word in reviews())
    (tmp_path / "scores.tsv").write_text(f"review\tmood\n{rows}")
    assert train(tmp_path / "run", "--data", tmp_path / "scores.tsv", "--epochs", 8) == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["valid_correlation"] > 0.9


def test_mistakes_get_one_line(train, tmp_path, capsys):
    def error(status):
        assert status == 1
        return capsys.readouterr().err.splitlines()[-1]

    assert "from 5 to the model's 48" in error(train(tmp_path / "run", "--max-length", 64))
    assert "no trained classifier" in error(command("predict", tmp_path / "bert", "good"))
    (tmp_path / "bert/tokenizer_config.json").write_text("{,}")
    assert "tokenizer_config.json as a tokenizer's" in error(train(tmp_path / "run"))
    assert "--data is needed" in error(command("train", "bert"))
    (tmp_path / "bert/vocab.txt").unlink()
    assert "has no tokenizer" in error(train(tmp_path / "run"))
    with (tmp_path / "reviews.csv").open("a") as file:
        file.write("good, very,film,Good\n")
    assert "reviews.csv, line 82: it has 4 cells" in error(train(tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_f1_is_of_the_second_class_or_the_mean():
    predicted, targets = np.array([1, 1, 1, 0, 0]), np.array([1, 1, 0, 1, 0])
    assert class_scores(predicted, targets, 2) == pytest.approx({"accuracy": 0.6, "f1": 2 / 3})
    assert class_scores(predicted, targets, 3)["f1"] == pytest.approx((2 / 3 + 1 / 2) / 2)


def head_of(folder):
    model = transformers.BertForSequenceClassification.from_pretrained(folder)
    return dict(zip(model.config.id2label.values(), model.classifier.weight.detach(), strict=True))


@pytest.mark.parametrize(
    ("pretrained", "kind", "expected"),
    [
        (["GOOD", "BAD"], "Sequence", {"GOOD": "GOOD", "BAD": "BAD"}),
        (["good", "fair", "bad"], "Sequence", {"Bad": "bad", "Good": "good"}),
        (["good", "spam"], "Sequence", {"Bad": None, "Good": "good"}),
        (["ham", "spam"], "Sequence", {"Bad": None, "Good": None}),
        (["good", "bad"], "Token", {"Bad": None, "Good": None}),
    ],
)
def test_a_trained_head_keeps_its_labels_meanings(pretrained, kind, expected, train, tmp_path):
    source, run = tmp_path / "bert", tmp_path / "run"
    tiny(source, f"BertFor{kind}Classification", id2label=dict(enumerate(pretrained)))
    assert train(run, "--lr", 1e-9, "--steps", 1) == 0
    assert command("train", "bert", "--resume", run, "--steps", 2) == 0
    before = head_of(source)
    origins = [
        (label, next((old for old in before if torch.allclose(row, before[old], atol=1e-5)), None))
        for label, row in head_of(run / "model").items()
    ]
    assert origins == list(expected.items())


def test_a_run_that_diverges_fails_and_keeps_a_finite_checkpoint(device, train, tmp_path, capsys):
    for number, precision in enumerate(("fp32", "fp16")):
        run, every = tmp_path / precision, ["--checkpoint-every", 1][: 2 * number]
        assert train(run, "--lr", 2e5, "--precision", precision, "--device", device, *every) == 1
        assert "training diverged" in capsys.readouterr().err
        weights = mezzo.load(run / "checkpoint.safetensors")["state"]["model"]
        assert all(x.isfinite().all() for x in weights.values())
        assert not (run / "model").exists() and not (run / "summary.json").exists()


def test_only_a_runs_own_model_folder_is_set_aside(train, tmp_path, capsys):
    run = tmp_path / "run"
    assert train(run, "--steps", 1) == train(run, "--steps", 1) == 0
    assert (run / "earlier-1/model/config.json").exists()
    shutil.rmtree(run / "model")
    (run / "model").mkdir()
    (run / "model/config.json").write_text("mine")
    for more in ([], ["--resume"]):
        assert train(run, "--steps", 2, *more) == 1
        assert f"would replace {run / 'model'}" in capsys.readouterr().err
    assert (run / "model/config.json").read_text() == "mine"
