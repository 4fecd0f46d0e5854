"""The check that lets a time count: it passes 16-bit rounding, and fails a broken step."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest

import mezzo
from mezzo.bench.check import judge, limits_for
from mezzo.bench.fingerprint import (
    STEPS,
    Fingerprint,
    make_comparable,
    take_fingerprint,
    without_dropout,
)
from mezzo.bench.modes import FAMILIES, WORKLOADS, Mode
from mezzo.bench.portable import Workloads
from mezzo.bench.steps import WARM_UP_STEPS, Training

# A workload of each family, and one of its parameters whose gradient is far below the median.
VICTIMS = {
    "bert-classic": "layers.1.key.weight",
    "attention-rnn": "query.weight",
    "resnet50": "layers.4.b.0.weight",
    "unet3d": "down.1.3.weight",
    "graph": "layers.2.1.bias",
}
each_family = pytest.mark.parametrize("name", VICTIMS)


def fingerprint(name, mode, device="cpu", sabotage=lambda training: None):
    work = without_dropout("mezzo").build(name, small=True)
    make_comparable(work.model)
    training = Training(mezzo, work, Mode.parse(mode, "mezzo"), device)
    sabotage(training)
    return take_fingerprint(training)


@functools.cache
def reference(name):
    return fingerprint(name, "fp32")


def fault_of(name, sabotage, mode="bf16"):
    found = fingerprint(name, mode, sabotage=sabotage)
    return judge(found, reference(name), limits_for(name, True, "bf16"))["fault"]


def test_each_family_has_a_victim():
    assert all(set(members) & set(VICTIMS) for members in FAMILIES.values())
    assert sorted(name for members in FAMILIES.values() for name in members) == sorted(WORKLOADS)


@each_family
@pytest.mark.parametrize("mode", ["bf16", "fp16+capture"])
def test_16_bit_modes_pass(name, mode, device):
    verdict = judge(
        fingerprint(name, mode, device), reference(name), limits_for(name, True, mode[:4])
    )
    assert "fault" not in verdict and verdict["gradient_gap"] > 0 and verdict["change_gap"] > 0


@pytest.mark.parametrize("mode", ["o1+capture", "o2", "o3+capture", "half"])
def test_apex_levels_and_half_pass(mode, device):
    name = "resnet50"
    limits = limits_for(name, True, mode.partition("+")[0])
    assert "fault" not in judge(fingerprint(name, mode, device), reference(name), limits)


@pytest.mark.parametrize("mode", ["half", "o3+capture"])
def test_16_bit_weights_pass_where_unscaled_gradients_would_underflow(mode, device):
    name, positions = "resnet50", 2**12

    def as_in_a_large_batch(training):
        """Each position gets a smaller share of the gradient, and the parameters get the sum."""
        training.model.register_forward_hook(lambda model, batch, loss: loss / positions)
        for parameter in training.model.parameters():
            parameter.register_hook(lambda g: g * positions)

    found = fingerprint(name, mode, device, as_in_a_large_batch)
    assert "fault" not in judge(found, reference(name), limits_for(name, True, "half"))


def test_16_bit_weights_still_need_the_right_gradients():
    name = "resnet50"

    def sabotage(training):
        training.model.get_parameter(VICTIMS[name]).register_hook(lambda g: g / 2)

    found = fingerprint(name, "half", sabotage=sabotage)
    assert VICTIMS[name] in judge(found, reference(name), limits_for(name, True, "half"))["fault"]


@each_family
def test_one_skipped_update_fails(name):
    def sabotage(training):
        step, calls = training.scaler.step, itertools.count()
        training.scaler.step = lambda x: None if next(calls) == WARM_UP_STEPS + 1 else step(x)

    assert "the weights' change is" in fault_of(name, sabotage)


@each_family
def test_a_halved_rate_fails(name):
    def sabotage(training):
        training.optimizer.param_groups[0]["lr"] /= 2

    assert "the weights' change is" in fault_of(name, sabotage, "bf16+capture")


@each_family
def test_one_missing_gradient_fails(name):
    def sabotage(training):
        training.model.get_parameter(VICTIMS[name]).register_hook(lambda g: g * 0)

    assert fault_of(name, sabotage, "bf16+capture") == f"the gradient of {VICTIMS[name]} is missing"


@pytest.mark.parametrize(
    "wrong",
    [lambda g: g / 2, lambda g: -g, lambda g: g.flip(-1)],
    ids=["halved", "reversed", "mirrored"],
)
@pytest.mark.parametrize("name", ["bert-classic", "resnet50"])
def test_one_wrong_gradient_fails(name, wrong):
    def sabotage(training):
        training.model.get_parameter(VICTIMS[name]).register_hook(wrong)

    assert f"the gradient of {VICTIMS[name]} is" in fault_of(name, sabotage)


def test_an_optimizer_that_is_off_in_both_runs_fails():
    def sabotage(training):
        training.scaler.step = lambda optimizer: None

    idle = fingerprint("graph", "fp32", sabotage=sabotage)
    assert "weights do not change" in judge(idle, idle, limits_for("graph", True, "fp32"))["fault"]


def test_nan_fails():
    right = reference("graph")
    found = dataclasses.replace(right, losses=[*right.losses[1:], math.nan])
    assert "not finite" in judge(found, right, limits_for("graph", True, "fp32"))["fault"]


@pytest.mark.parametrize(
    ("size", "precision", "is_missed"),
    [(1e-9, "fp16", False), (1e-6, "fp16", True), (1e-9, "bf16", True), (1e-9, "fp32", True)],
)
def test_only_float16_may_lose_a_gradient_that_it_cannot_hold(size, precision, is_missed):
    def with_tiny_gradient(value):
        gradients = {"large": np.ones(16), "tiny": np.full(16, value)}
        return Fingerprint([1.0], gradients, dict.fromkeys(gradients, np.ones(16)))

    limits = limits_for("graph", True, precision)
    assert (
        "fault" in judge(with_tiny_gradient(0.0), with_tiny_gradient(size), limits)
    ) == is_missed


def test_only_gradients_that_cancel_are_left_out():
    inert = {"layers.0.key.bias", "layers.1.key.bias", "layers.1.norm2.bias", "span.bias"}
    assert reference("bert-classic").inert == inert


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("small", [True, False])
def test_no_limit_lets_a_skipped_update_pass(small, precision):
    for name in WORKLOADS:
        assert limits_for(name, small, precision)["typical_change"] < 1 / STEPS, name


@pytest.mark.parametrize("name", ["bert", "translator", "diffusion"])
def test_dropout_is_removed_from_that_copy_alone(name):
    plain, checked = (
        Workloads("mezzo").build(name, True),
        without_dropout("mezzo").build(name, True),
    )
    make_comparable(checked.model)
    for work, repeats in ((plain, False), (checked, True)):
        assert mezzo.equal(work.model(*work.batch), work.model(*work.batch)) == repeats
