"""The examples run and learn, the C++ ones also from outside, against an installed Mezzo."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mezzo
from mezzo.utils import cpp_extension
from tests.support import (
    ROOT,
    assert_close,
    built_program,
    copy_weights,
    data_set,
    sdk_paths,
    to_mezzo,
)

EXAMPLES = ROOT / "examples"


def run(*command, stdin=None, **environment):
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def last_figure(output):
    return float(output.split()[-1])


def test_a_new_model_learns():
    assert last_figure(run(built_program("new_model"))) > 0.95


def test_a_custom_op_has_the_right_gradients():
    assert last_figure(run(built_program("custom_op"))) < 1e-10


def test_a_custom_kernel_is_replayed_and_has_the_right_gradient():
    output = run(built_program("custom_kernel")).split()
    assert int(output[output.index("replayed") + 1]) >= 7
    assert float(output[-1]) < (2e-3 if mezzo.cuda.is_available() else 1e-6)


def test_a_gpt_learns_resumes_and_is_served(tmp_path):
    text, whole, halves = tmp_path / "text", tmp_path / "whole", tmp_path / "halves"
    text.write_text("one two three\nfour five six\n" * 30)

    def train(checkpoint, steps):
        return last_figure(run(built_program("train_gpt"), text, checkpoint, steps, 8, 32, 1, 16))

    first, last = train(halves, 10), train(whole, 150)
    assert last < first / 10
    # A GPU adds some gradients up in no fixed order.
    assert train(halves, 150) == pytest.approx(last, rel=0.1 if mezzo.cuda.is_available() else 1e-4)
    served = run(built_program("serve_gpt"), whole, 3, stdin="one tw\nfour f\n\n" * 3)
    assert served == "one two three\nfour five six\n\n" * 3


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


def test_an_extension_is_built_on_the_fly(tmp_path):
    sdk_paths()
    source = tmp_path / "with space" / "highway.cpp"
    source.parent.mkdir()
    source.write_bytes((EXAMPLES / "extension" / "highway.cpp").read_bytes())

    def load():
        return cpp_extension.load("highway", source, ["-O0"], build_directory=tmp_path)

    module = load()
    try:
        runpy.run_path(ROOT / "tests" / "extension_checks.py")
        assert load() is module
        source.write_text('#error "changed"')
        with pytest.raises(RuntimeError, match="changed"):
            load()
    finally:
        del sys.modules["highway"]


LAUNCHED = """
__global__ void add_one(float* x, int count) {
  if (threadIdx.x < count) x[threadIdx.x] += 1;
}
void increment(const mezzo::Tensor& x) {
  const auto launch = [](cudaStream_t stream, float* data, int count) {
    add_one<<<1, 32, 0, stream>>>(data, count);
  };
  static const mezzo::Kernel kernel("add_one", {.cuda_launcher = launch});
  kernel({}, mezzo::written(x), x.numel());
}"""


def test_a_kernel_that_nvcc_compiled_is_replayed(gpu, tmp_path):
    sdk_paths()
    if shutil.which("nvcc") is None:
        pytest.skip("there is no nvcc")
    declared = "void increment(const mezzo::Tensor& x);"
    module = cpp_extension.load_inline(
        "launched", declared, LAUNCHED, "increment", ["-O0"], build_directory=tmp_path
    )

    @mezzo.capture
    def step(x):
        y = 2 * x
        module.increment(y)
        return y * y

    for i in range(6):
        assert step(mezzo.full((3,), float(i), device=gpu)).tolist() == [(2 * i + 1) ** 2] * 3
    assert step.stats.replayed >= 3


def test_an_unnamed_guard_draws_a_warning():
    code = """#include "mezzo/amp/autocast.h"
    void f() { mezzo::amp::Autocast(mezzo::kCPU, mezzo::kFloat16); }"""
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{sdk_paths()[0]}"]
    done = subprocess.run([*command, "-xc++", "-"], input=code, capture_output=True, text=True)
    assert done.returncode == 0 and "nodiscard" in done.stderr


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
