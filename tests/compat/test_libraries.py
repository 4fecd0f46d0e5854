"""Each of `library_programs` gives under `mezzo run` what it gives on PyTorch."""

import re
import subprocess
import sys

import pytest
import torch

from tests.compat import library_programs
from tests.compat.library_programs import CASES, train
from tests.support import ROOT

# One pair of processes serves them all, as importing the libraries takes longer than using them.
pytestmark = pytest.mark.xdist_group("libraries")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name, runner in {"theirs": [], "ours": ["-m", "mezzo", "run"]}.items():
        program = ["-m", library_programs.__name__, folder, folder / name, "cpu"]
        subprocess.run([sys.executable, *runner, *program], check=True, cwd=ROOT)
    return torch.load(folder / "ours"), torch.load(folder / "theirs")


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert_same(sorted(ours.items()), sorted(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, str):
        assert ours == theirs
    else:
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_it_follows_pytorch(results, name):
    ours, theirs = (side[name] for side in results)
    if name.startswith("pretrained") and "error" in theirs:
        pytest.skip(f"the model could not be fetched: {theirs['error'].splitlines()[-1]}")
    if missing := re.search(r"No module named '(\w+)'", theirs.get("error", "")):
        pytest.skip(f"{missing[1]} is not installed")
    assert "error" not in theirs, theirs["error"]
    assert "error" not in ours, ours["error"]
    assert_same(ours["value"], theirs["value"])
    if getattr(CASES[name], "func", None) is train:
        assert ours["replays"] > 0
        assert theirs["value"][0] != pytest.approx(theirs["value"][-1], rel=2e-4, abs=2e-4)
