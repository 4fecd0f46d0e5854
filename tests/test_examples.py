"""The examples run and learn, the C++ ones also from outside, against an installed Mezzo."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mezzo
from tests.support import ROOT, assert_close, built_program, copy_weights, data_set, to_mezzo

EXAMPLES = ROOT / "examples"


def run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def last_figure(output):
    return float(output.split()[-1])


def test_a_new_model_learns():
    assert last_figure(run(built_program("new_model"))) > 0.95


def test_a_custom_op_has_the_right_gradients():
    assert last_figure(run(built_program("custom_op"))) < 1e-10


def test_a_ported_script_learns(capsys):
    runpy.run_path(EXAMPLES / "port_from_pytorch.py")
    assert last_figure(capsys.readouterr().out) > 0.95


def test_a_critic_with_a_gradient_penalty_learns(capsys, monkeypatch):
    sizes = ["--steps", "6", "--batch", "8", "--width", "4"]
    monkeypatch.setattr(sys, "argv", ["wgan_gp.py", "--data", str(data_set("mnist")), *sizes])
    runpy.run_path(EXAMPLES / "wgan_gp.py", run_name="__main__")
    first, *_, last = map(last_figure, capsys.readouterr().out.splitlines())
    assert last < first / 2


def test_the_penalty_has_pytorchs_gradients(device):
    source = (EXAMPLES / "wgan_gp.py").read_text()
    ours, theirs = {"__name__": "ours"}, {"__name__": "theirs"}
    exec(source, ours)
    exec(source.replace("mezzo as torch", "torch").replace("from mezzo ", "from torch "), theirs)
    critic, reference = ours["make_critic"](4).to(device), theirs["make_critic"](4)
    copy_weights(critic, reference)
    batch = [torch.rand(3, 1, 28, 28), torch.rand(3, 1, 28, 28), torch.rand(3, 1, 1, 1)]
    ours["critic_loss"](critic, *(to_mezzo(x, device) for x in batch)).backward()
    theirs["critic_loss"](reference, *batch).backward()
    for got, wanted in zip(critic.parameters(), reference.parameters(), strict=True):
        assert_close(got.grad, wanted.grad, 2e-4)


def test_a_project_builds_against_the_installed_sdk(tmp_path):
    build = built_program("new_model").parents[1]
    if not (build / "CMakeCache.txt").exists():
        pytest.skip(f"{build} is not a CMake build")
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    run("cmake", "--install", build, "--prefix", prefix)
    run("cmake", "-S", EXAMPLES, "-B", project, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project, "--target", "new_model")
    assert last_figure(run(project / "new_model")) > 0.95


def test_an_extension_builds_against_the_package(tmp_path):
    if not Path(mezzo.utils.cmake_prefix_path).exists():
        pytest.skip("the package runs from a build folder, and only an installed one has the SDK")
    source = EXAMPLES / "extension"
    run("cmake", "-S", source, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}")
    run("cmake", "--build", tmp_path, "--parallel", 2)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    output = run(sys.executable, source / "train.py", PYTHONPATH=path)
    assert "Highway(" in output
    assert last_figure(output) < 0.02
    run(sys.executable, ROOT / "tests" / "extension_checks.py", PYTHONPATH=path)
