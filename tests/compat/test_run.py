import json
import subprocess
import sys

import pytest
import torch
from torch import nn

from mezzo.compat import stand_in
from tests.compat import surface_checks

pytestmark = pytest.mark.xdist_group("run")

REPORT = """
import sys, torch, mezzo
print(__name__, sys.argv[1:], torch.Tensor is mezzo.Tensor, mezzo._C.is_queueing())
"""


def mezzo_command(*arguments, cwd=None):
    command = [sys.executable, "-m", "mezzo", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checks")
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.GELU(), nn.MaxPool2d(1))
    model.extend([nn.Flatten(), nn.Dropout(), nn.LayerNorm(12), nn.Linear(12, 2)]).eval()
    whole = model, (x := torch.randn(2, 2, 3, 3)), model(x).detach()
    torch.save(whole, folder / "zip.pt")
    torch.save(whole, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model.state_dict(), folder / "legacy_state.pt", _use_new_zipfile_serialization=False)
    done = mezzo_command("run", surface_checks.__file__, folder)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return folder


@pytest.mark.parametrize("name", surface_checks.CHECKS)
def test_the_surface(folder, name):
    if name.startswith("tensorboard"):
        pytest.importorskip("tensorboard")
    fault = json.loads((folder / "faults.json").read_text())[name]
    assert fault is None, fault


def test_pytorch_reads_saved_weights_safely(folder):
    state = torch.load(folder / "state.pt", weights_only=True, mmap=True)["model"]
    assert state["body.0.weight"].is_contiguous() and state._metadata["body.1"] == {"version": 2}
    assert all(x.data_ptr() % 64 == 0 for x in state.values())
    assert state["body.1.tied"].data_ptr() == state["head.weight"].data_ptr()


def test_pytorch_reads_saved_objects(folder):
    state = torch.load(folder / "objects.pt", weights_only=False)
    assert state["kinds"] == [torch.Size([6]), torch.bfloat16, torch.device("cpu")]
    assert (state["args"].lr, state["array"].tolist(), state["count"]["a"]) == (0.5, [0, 1, 2], 2)
    state["views"][1].zero_()
    assert state["views"][0].tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("command", "captures"),
    [
        ("run report.py", True),
        ("run --eager -m report", False),
        ("launch --nproc 1 --as-torch report.py", True),
        ("profile --as-torch --eager report.py", False),
    ],
)
def test_commands_stand_in(tmp_path, command, captures):
    (tmp_path / "report.py").write_text(REPORT + "torch.ones(2).sum().item()")
    done = mezzo_command(*command.split(), "--eager", "-m", "x", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"__main__ ['--eager', '-m', 'x'] True {captures}\n")


def test_an_error_ends_the_script_as_python_would(tmp_path):
    (tmp_path / "bad.py").write_text("raise ValueError('its own')")
    done = mezzo_command("run", "bad.py", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith("ValueError: its own\n")
    assert done.stderr.count("File ") == 1


def test_it_refuses_to_mix_with_pytorch():
    with pytest.raises(RuntimeError, match="torch has been imported already"):
        stand_in()


def test_a_package_that_is_compiled_against_pytorch_seems_absent(tmp_path):
    (tmp_path / "torchaudio.py").write_text("import torch; torch.ops.load_library('audio.so')")
    script = "import importlib.util; print(importlib.util.find_spec('torchaudio'))"
    (tmp_path / "script.py").write_text(script)
    assert mezzo_command("run", tmp_path / "script.py").stdout.split() == ["None"]
