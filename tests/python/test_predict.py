import os
import subprocess
import sys

import pytest

import mezzo
from mezzo._optional import require
from mezzo.cli.main import main


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """A language model that has learnt to count in a circle."""
    out = tmp_path_factory.mktemp("counter")
    (out / "text.txt").write_text(" ".join(f"w{i % 9}" for i in range(3000)))
    small = ["--hidden-size", "32", "--layers", "1", "--dropout", "0", "--batch-size", "2"]
    given = ["--data", str(out / "text.txt"), "--out", str(out), "--steps", "60"]
    assert main(["train", "lstm", *given, *small]) == 0
    return out


def test_a_language_model_continues_texts_and_files(counter, device, tmp_path, capsys):
    (tmp_path / "starts.txt").write_bytes(b"\xef\xbb\xbfw0 w1\r\n\r\nw6 w7\r\n")
    inputs = ["W2 w3 w4", "--words", "3", str(tmp_path / "starts.txt"), "--temperature", "0.1"]
    assert main(["predict", "--device", device, str(counter), *inputs]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["W2 w3 w4 w5 w6 w7", "w0 w1 w2 w3 w4", "w6 w7 w8 w0 w1"]


def test_standard_input_and_output_are_utf8_in_any_locale(counter):
    command = [sys.executable, "-m", "mezzo", "predict", counter, "-", "--words", "1"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    output = subprocess.check_output(command, input="é w1 w2 w3\n".encode(), env=ascii_only)
    assert output.decode() == "é w1 w2 w3 w4\n"


def test_what_is_missing_is_named(counter, tmp_path, capsys):
    (tmp_path / "blank.txt").write_text(" \n")
    mezzo.save({"weights": mezzo.ones(1)}, tmp_path / "weights.safetensors")
    for arguments, cause in [
        ([tmp_path / "nowhere", "a"], "nowhere does not exist"),
        ([tmp_path, "a"], "holds no model"),
        ([tmp_path / "weights.safetensors", "a"], "is not a checkpoint of `mezzo train`"),
        ([counter, "mistyped.txt"], "cannot read mistyped.txt"),
        ([counter, tmp_path / "blank.txt"], "blank.txt is empty"),
    ]:
        assert main(["predict", *map(str, arguments)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line


def test_a_missing_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    with pytest.raises(ModuleNotFoundError, match=r"BLEU needs sacrebleu: .*pip install sacrebleu"):
        require("sacrebleu", "BLEU")
