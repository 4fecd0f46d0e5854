import json

import pytest
import tokenizers
import transformers

from mezzo.cli.main import main

TINY = ["--hidden-size", 32, "--layers", 1, "--context", 16, "--batch-size", 8, "--lr", 0.01]
LINE = "one two three four five six seven"


def mezzo(*arguments):
    return main(list(map(str, arguments)))


def predict(*arguments):
    return mezzo("predict", *arguments, "--device", "cpu")


def losses(folder):
    return [json.loads(x)["loss"] for x in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(f"{LINE}\n" * 100)
    return tmp_path / "text.txt"


@pytest.mark.parametrize(
    ("options", "count"),
    [(["--precision", "fp8"], 5), (["--architecture", "llama", "--tokens", "characters"], 26)],
)
def test_learns_a_text_and_continues_it(options, count, text, tmp_path, capsys):
    run, options = tmp_path / "run", [*TINY, *options, "--steps", 80, "--device", "cpu"]
    assert mezzo("train", "gpt", "--data", text, "--out", run, *options) == 0
    assert json.loads((run / "summary.json").read_text())["valid_perplexity"] < 1.3
    capsys.readouterr()
    assert predict(run, "one two", "--temperature", 0, "--tokens", count) == 0
    assert capsys.readouterr().out == f"{LINE}\n"


def test_an_fp8_run_resumes_exactly(text, tmp_path, monkeypatch):
    options = ["train", "gpt", "--data", text, *TINY, "--precision", "fp8", "--device", "cpu"]
    monkeypatch.setattr("mezzo.cli.train.gpt.trainer.warm_up_then_fall", lambda *_: 1.0)
    assert mezzo(*options, "--steps", 14, "--out", tmp_path / "whole") == 0
    assert mezzo(*options, "--steps", 6, "--out", tmp_path / "parts") == 0
    assert mezzo("train", "gpt", "--resume", tmp_path / "parts", "--steps", 14) == 0
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")


def test_a_model_of_transformers_predicts_and_is_fine_tuned(text, tmp_path, capsys):
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train([str(text)], special_tokens=["<|endoftext|>"], show_progress=False)
    pieces.save_model(str(tmp_path))
    config = transformers.GPT2Config(
        vocab_size=pieces.get_vocab_size(), n_positions=32, n_embd=32, n_layer=1, n_head=2,
        bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    assert predict(tmp_path, "one two", "--tokens", 3) == 0
    assert capsys.readouterr().out.startswith("one two")

    options = ["train", "gpt", "--model", tmp_path, "--data", text, "--out", tmp_path / "run"]
    options += ["--device", "cpu"]
    assert mezzo(*options, "--layers", 2) == 1
    assert "--layers cannot be chosen" in capsys.readouterr().err
    assert mezzo(*options, "--lr", 0.01, "--batch-size", 4, "--steps", 40) == 0
    assert mezzo("train", "gpt", "--resume", tmp_path / "run", "--steps", 80) == 0
    capsys.readouterr()
    assert predict(tmp_path / "run", "one two", "--temperature", 0, "--tokens", 5) == 0
    assert capsys.readouterr().out == f"{LINE}\n"
