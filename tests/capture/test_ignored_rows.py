"""The rows that a loss ignores are left out of the layer before it, and nothing else changes."""

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import kinds_in

# Large enough for the pass to pay.
ROWS, CLASSES = 1540, 9001


@pytest.fixture(autouse=True)
def _needs_the_kernels(device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the kernels are for Hopper")


def labels_with(count, device):
    labels = mezzo.randint(CLASSES, (ROWS,))
    labels[mezzo.randperm(ROWS)[count:]] = -100
    return labels.to(device)


def compare(loss_of, counts, device, bias=True):
    """Compiles a step on the first count of labels, and checks it on all of them."""
    width = 40 if device == "cpu" else 264
    layer = nn.Linear(width, CLASSES, bias).to(device)
    x = mezzo.randn(ROWS, width, device=device).requires_grad_()

    def step(labels):
        with mezzo.autocast(device, mezzo.bfloat16):
            loss = loss_of(layer(x * 4), labels)
        return [loss.detach(), *mezzo.autograd.grad(loss.sum() * 64, [x, *layer.parameters()])]

    captured = mezzo.capture(step, disable=["fuse_linear_losses"])
    first = labels_with(counts[0], device)
    while captured.stats.replayed == 0:
        captured(first)
    for count in counts:
        labels = labels_with(count, device)
        for found, wanted in zip(captured(labels), step(labels), strict=True):
            assert (found - wanted).norm() <= 1e-2 * wanted.norm()
    return kinds_in(captured).count("first_rows")


def summed(logits, labels):
    return F.cross_entropy(logits, labels, reduction="sum")


def test_any_number_of_rows_may_count_later(device):
    # The layer, the loss, and the gradients of the input, the weight and the bias.
    assert compare(summed, [100, 0, 129, ROWS], device) == 5


def test_weights_smoothing_and_a_loss_for_each_row(device):
    weights = mezzo.rand(CLASSES, device=device)

    def loss_of(logits, labels):
        shifted = F.pad(labels, (0, 1), value=-100)[1:]
        return F.cross_entropy(logits, shifted, weights, reduction="none", label_smoothing=0.1)

    assert compare(loss_of, [90], device, bias=False) == 4


@pytest.mark.parametrize(
    ("loss_of", "count"),
    [(summed, ROWS - 50), (lambda logits, labels: summed(logits, labels) + logits[:, 0].sum(), 90)],
    ids=["few are ignored", "the logits are read again"],
)
def test_near_misses_stay_whole(loss_of, count, device):
    assert compare(loss_of, [count], device) == 0
