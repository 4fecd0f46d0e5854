"""A narrow layer with a cross-entropy stores no logits, and trains as it does eagerly."""

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import kinds_in

ROWS, CLASSES = 1030, 8203


@pytest.fixture(autouse=True)
def _needs_the_kernels(device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the kernels are for Hopper")


class Tagger(nn.Module):
    def __init__(self, width=40, classes=CLASSES, bias=True):
        super().__init__()
        self.hidden, self.out = nn.Linear(6, width), nn.Linear(width, classes, bias)

    def forward(self, x):
        return self.out(4 * self.hidden(x).tanh())


def mean_loss(model, x, labels):
    return F.cross_entropy(model(x), labels)


def compare(model, loss_of, device, dtype=mezzo.bfloat16, clears=True):
    """Runs a step both ways, and returns the kinds of work that the captured one consists of."""
    model.to(device)
    x = mezzo.randn(ROWS, 6, device=device)
    labels = mezzo.randint(model.out.out_features, (ROWS,)).to(device)
    labels[::3] = -100

    def step():
        if clears:
            model.zero_grad()
        with mezzo.autocast(device, dtype):
            loss = loss_of(model, x, labels)
        (loss * 256).backward()
        return loss

    def outcome(step):
        model.zero_grad()
        losses = [step().detach() for _ in range(5)]
        return [losses[-1], *(p.grad.clone() for p in model.parameters() if p.requires_grad)]

    captured = mezzo.capture(step)
    expected, actual = outcome(step), outcome(captured)
    assert captured.stats.replayed > 0
    for wanted, found in zip(expected, actual, strict=True):
        assert (found.float() - wanted.float()).norm() <= 1e-2 * wanted.float().norm()
    return kinds_in(captured)


def is_fused(kinds):
    return "linear_loss" in kinds and not any(kind.startswith("cross_entropy") for kind in kinds)


@pytest.mark.parametrize(
    ("width", "classes", "bias", "dtype"),
    [
        (40, 8192, True, mezzo.float16),
        (33, CLASSES, True, mezzo.bfloat16),
        (7, CLASSES, False, mezzo.float16),
        (256, CLASSES, False, mezzo.bfloat16),
    ],
    ids=str,
)
def test_layers_of_any_size_up_to_the_limit(width, classes, bias, dtype, device):
    kinds = compare(Tagger(width, classes, bias), mean_loss, device, dtype)
    assert is_fused(kinds)
    assert "linear_loss_backward" in kinds


def weighted(model, x, labels):
    return (F.cross_entropy(model(x), labels, reduction="none") * x[:, 0].sigmoid()).mean()


def squared(model, x, labels):
    return mean_loss(model, x, labels).square() / 20


@pytest.mark.parametrize("loss_of", [weighted, squared])
def test_whatever_follows_the_losses(loss_of, device):
    assert is_fused(compare(Tagger(), loss_of, device))


def test_gradients_that_accumulate(device):
    assert is_fused(compare(Tagger(classes=8192), mean_loss, device, clears=False))


def test_parameters_in_16_bits(device):
    assert is_fused(compare(Tagger().to(mezzo.bfloat16), mean_loss, device))


@pytest.mark.parametrize("frozen", ["hidden", "out"])
def test_a_frozen_layer(frozen, device):
    model = Tagger()
    getattr(model, frozen).requires_grad_(False)
    kinds = compare(model, mean_loss, device)
    assert is_fused(kinds)
    assert ("linear_loss_backward" in kinds) == (frozen == "hidden")


def with_a_penalty(model, x, labels):
    logits = model(x)
    return F.cross_entropy(logits, labels) + logits.float().square().mean()


def with_a_hook(model, x, labels):
    logits = model(x)
    logits.register_hook(lambda gradient: gradient.clamp(min=-0.1))
    return F.cross_entropy(logits, labels)


def with_a_temperature(model, x, labels):
    return F.cross_entropy(model(x) / 2, labels)


@pytest.mark.parametrize("loss_of", [with_a_penalty, with_a_hook, with_a_temperature])
def test_logits_that_other_work_touches_are_stored(loss_of, device):
    assert "linear_loss" not in compare(Tagger(), loss_of, device)


def test_a_bad_target_is_named_in_a_replay(device):
    model, x = Tagger().to(device), mezzo.randn(ROWS, 6, device=device)

    @mezzo.capture
    def step(labels):
        model.zero_grad()
        with mezzo.autocast(device, mezzo.bfloat16):
            loss = mean_loss(model, x, labels)
        loss.backward()
        return loss

    labels = mezzo.zeros(ROWS, dtype=mezzo.int64, device=device)
    for _ in range(4):
        step(labels)
    assert is_fused(kinds_in(step))
    labels[5] = CLASSES
    with pytest.raises(IndexError, match=f"cross_entropy.*{CLASSES}"):
        step(labels).item()
