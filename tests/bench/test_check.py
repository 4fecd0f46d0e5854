"""The check that lets a time count: it passes 16-bit rounding, and fails a wrong gradient."""

import math

import pytest

import mezzo
from mezzo.bench import check
from mezzo.bench.modes import Mode
from mezzo.bench.portable import load_workloads
from mezzo.bench.steps import Training

VICTIM = "body.4.body.2.0.weight"


def fingerprint(mode, device="cpu", sabotage=lambda training: None):
    """Of a shallow ResNet, built like the workloads'."""
    mezzo.manual_seed(0)
    workloads = load_workloads("mezzo")
    model = workloads.ResNet3d((3,), 16, 1, 10)
    batch = (mezzo.randn(4, 3, 2, 8, 8), mezzo.arange(4))
    check.calm_batch_norms(model)
    work = workloads.Workload(model, batch, workloads.SGD)
    training = Training(mezzo, work, Mode.parse(mode, "mezzo"), device)
    sabotage(training)
    return check.take_fingerprint(training)


@pytest.fixture(scope="module")
def reference():
    return fingerprint("fp32")


@pytest.mark.parametrize("mode", ["bf16", "fp16+capture"])
def test_16_bit_modes_pass(mode, device, reference):
    verdict = check.judge(fingerprint(mode, device), reference)
    assert "fault" not in verdict and 0 < verdict["gradient_gap"] < 0.4


@pytest.mark.parametrize(
    "wrong",
    [lambda g: g * 0, lambda g: g / 2, lambda g: -g, lambda g: g.flip(-1)],
    ids=["missing", "halved", "reversed", "mirrored"],
)
def test_one_wrong_gradient_fails(wrong, reference):
    def sabotage(training):
        training.model.get_parameter(VICTIM).register_hook(wrong)

    verdict = check.judge(fingerprint("bf16+capture", sabotage=sabotage), reference)
    assert f"the gradient of {VICTIM} is" in verdict["fault"]


def test_a_wrong_update_fails(reference):
    def sabotage(training):
        training.optimizer.param_groups[0]["lr"] /= 2

    assert "losses stray" in check.judge(fingerprint("bf16", sabotage=sabotage), reference)["fault"]


def test_nan_fails(reference):
    found = check.Fingerprint([*reference.losses[1:], math.nan], reference.gradients)
    assert "not finite" in check.judge(found, reference)["fault"]


def test_dropout_is_removed_from_that_copy_alone():
    plain, checked = load_workloads("mezzo"), load_workloads("mezzo")
    check.remove_dropout(checked)
    x, keep = mezzo.randn(1, 4, 24), mezzo.ones(4, dtype=mezzo.bool)
    for workloads, repeats in ((plain, False), (checked, True)):
        layer = workloads.BertLayer(24, 2)
        assert mezzo.equal(layer(x, keep), layer(x, keep)) == repeats
