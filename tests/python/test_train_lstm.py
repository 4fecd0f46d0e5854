import json
import math
import subprocess
import sys

import pytest

import mezzo
from mezzo.cli.main import main


def train(out, *options):
    return main(["train", "lstm", "--out", str(out), *map(str, options)])


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def counting(tmp_path):
    """Lines that count upwards from anywhere, so that only their first word is unpredictable."""
    folder = tmp_path / "data"
    folder.mkdir()
    for split, lines in {"train": 400, "valid": 40, "test": 40}.items():
        starts = (i * i * 7 % 31 for i in range(lines))
        text = "\n".join(" ".join(f"w{(start + k) % 31}" for k in range(12)) for start in starts)
        (folder / f"{split}.txt").write_text(text)
    return folder


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_learns_a_users_text(precision, device, counting, tmp_path):
    options = [
        "--data",
        counting,
        "--hidden-size",
        48,
        "--layers",
        1,
        "--batch-size",
        4,
        "--dropout",
        0,
    ]
    assert (
        train(tmp_path, *options, "--epochs", 4, "--precision", precision, "--device", device) == 0
    )
    rows = metrics(tmp_path)
    assert [row["step"] for row in rows] == list(range(1, 4 * 38 + 1))
    assert rows[0]["loss"] == pytest.approx(math.log(33), abs=0.05)
    assert json.loads((tmp_path / "summary.json").read_text())["test_perplexity"] < 3
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_buckets_train_on_whole_sentences(device, tmp_path, capsys):
    lines = (" ".join(f"w{k}" for k in range(3 + i % 4 * 5)) for i in range(600))
    (tmp_path / "text.txt").write_text("\n".join(lines))
    small = ["--hidden-size", 32, "--layers", 1, "--dropout", 0, "--batch-size", 8, "--epochs", 6]
    given = ["--data", tmp_path / "text.txt", "--buckets", "9,4", "--device", device]
    assert train(tmp_path, *given, *small) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    # Only the length is unpredictable. The longest sentences get buckets of their own.
    assert 1.1 < summary["valid_perplexity"] < 1.4
    assert summary["sentences_a_second"] > 0
    assert "sentences a second" in capsys.readouterr().out


def test_the_default_run_prints_a_sample(tmp_path):
    command = [sys.executable, "-m", "mezzo", "train", "lstm", "--steps", "20", "--out", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(output.stdout.partition("Sample:")[2].split()) > 30
    assert "20/20" in output.stderr
    rows = metrics(tmp_path)
    assert len(rows) == 20 and rows[-1]["loss"] < rows[0]["loss"] - 1


def test_a_tiny_text_trains_for_as_many_steps_as_asked(tmp_path):
    (tmp_path / "tiny.txt").write_text("one two three")
    assert train(tmp_path, "--data", tmp_path / "tiny.txt", "--steps", 50, "--hidden-size", 8) == 0
    assert len(metrics(tmp_path)) == 50


def assert_refused(capsys, out, options, cause):
    assert train(out, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not out.exists()


def test_bad_input_is_one_line(tmp_path, capsys):
    out = tmp_path / "out"
    assert_refused(capsys, out, ["--data", tmp_path / "nowhere"], "nowhere does not exist")
    assert_refused(capsys, out, ["--data", tmp_path], "has no training text")
    assert_refused(capsys, out, ["--dropout", 2], "probability must be from 0 to 1")
    assert_refused(capsys, out, ["--hidden-size", 10**11], "out of memory")
    if not mezzo.cuda.is_available():
        assert_refused(capsys, out, ["--device", "cuda"], "CUDA is not available")
