"""However a classification loss is written, its logits are made once, where the loss wants them."""

import re

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import agree_in_norm, kinds_in, with_gradients

BATCH, STEPS, WIDTH = 6, 5, 8


def by_steps(out, x):
    return [out(x[:, step].tanh()) for step in range(STEPS)]


def rows(logits):
    return logits.reshape(-1, logits.shape[-1])


def weights_for(out):
    return mezzo.arange(out.out_features, device=out.weight.device) % 3 + 0.5


def shifted(out, x, y):
    return F.cross_entropy(rows(out(x).float()[:, :-1]), y[:, 1:].flatten())


def softmax_at_each_step(out, x, y):
    logs = [logits.log_softmax(1) for logits in by_steps(out, x)]
    return F.nll_loss(rows(mezzo.stack(logs, 1)), y.flatten())


def gathered(out, x, y):
    return -out(x).log_softmax(2).gather(2, y.clamp(min=0)[..., None]).mean()


# From a linear layer, its input [batch, steps, width] and the labels [batch, steps].
SPELLINGS = {
    "nll": lambda out, x, y: F.nll_loss(rows(out(x).log_softmax(2)), y.flatten()),
    "nll, weights": lambda out, x, y: F.nll_loss(
        rows(out(x)).log_softmax(1), y.flatten(), weights_for(out), reduction="sum"
    ),
    "middle axis": lambda out, x, y: F.cross_entropy(out(x).transpose(1, 2), y),
    "weights": lambda out, x, y: F.cross_entropy(rows(out(x)), y.flatten(), weights_for(out)),
    "smoothing": lambda out, x, y: F.cross_entropy(
        out(x).transpose(1, 2), y, weights_for(out), label_smoothing=0.2
    ),
    "shifted": shifted,
    "stacked first": lambda out, x, y: F.cross_entropy(
        rows(mezzo.stack(by_steps(out, x))), y.t().flatten()
    ),
    "stacked second": lambda out, x, y: F.cross_entropy(
        rows(mezzo.stack(by_steps(out, x), 1)), y.flatten()
    ),
    "stacked last": lambda out, x, y: F.cross_entropy(mezzo.stack(by_steps(out, x), 2), y),
    "stacked last, nll": lambda out, x, y: F.nll_loss(
        mezzo.stack(by_steps(out, x), 2).log_softmax(1), y
    ),
    "softmax at each step": softmax_at_each_step,
    "gathered": gathered,
}


def captured(loss_of, classes, device, dtype, batch=BATCH, width=WIDTH):
    def make_step():
        model = nn.Sequential(nn.Linear(4, width), nn.Linear(width, classes)).to(device)
        x = mezzo.randn(batch, STEPS, 4, device=device)
        labels = mezzo.randint(classes, (batch, STEPS), device=device)
        labels[::2, 1] = -100

        def step():
            with mezzo.autocast(device, dtype):
                loss = loss_of(model[1], model[0](x), labels)
            return with_gradients(model, loss)

        return step

    return agree_in_norm(make_step, 1e-5 if dtype == mezzo.float32 else 2e-2)


def wide_results(step, classes):
    """The work that writes a tensor as large as the logits."""
    found = re.findall(r"^  (\w+):.* -> (.*)", step._cache.explain(), re.MULTILINE)
    return [
        kind
        for kind, results in found
        if re.search(rf"\[(\d+, )+{classes}(, \d+)*\]", results.replace(f"[1, {classes}]", ""))
    ]


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16], ids=str)
@pytest.mark.parametrize("name", SPELLINGS)
def test_the_logits_and_their_gradient_are_each_written_once(name, dtype, device):
    step = captured(SPELLINGS[name], 104, device, dtype)
    assert kinds_in(step).count("cross_entropy_and_map") == 1
    assert wide_results(step, 104) == ["matmul"]
    assert "row_passes" not in kinds_in(step)


@pytest.mark.parametrize("name", ["shifted", "stacked last, nll"])
def test_padded_logits_of_a_narrow_layer_are_never_stored(name, device):
    kinds = kinds_in(captured(SPELLINGS[name], 8203, device, mezzo.bfloat16, 1030 // 4, 128))
    assert kinds.count("linear_loss") == kinds.count("linear_loss_backward") == 1


def with_entropy(out, x, y):
    logs = rows(out(x)).log_softmax(1)
    return F.nll_loss(logs, y.flatten()) + (logs * logs.exp()).mean()


def with_a_hook(out, x, y):
    logs = rows(out(x)).log_softmax(1)
    logs.register_hook(lambda gradient: gradient * 2 + 0.01)
    return F.nll_loss(logs, y.flatten())


def with_two_labels(out, x, y):
    logs = rows(out(x)).log_softmax(1)
    return F.nll_loss(logs, y.flatten()) + F.nll_loss(logs, y.flip(0).flatten())


def along_another_axis(out, x, y):
    return F.nll_loss(rows(out(x)).log_softmax(0), y.flatten())


def of_some_classes(out, x, y):
    return F.nll_loss(rows(out(x)).log_softmax(1)[:, :20], y.flatten().clamp(max=19))


@pytest.mark.parametrize(
    "loss_of", [with_entropy, with_a_hook, with_two_labels, along_another_axis, of_some_classes]
)
def test_near_misses_stay_as_they_are(loss_of, device):
    # As many classes as rows, so that no shape gives the axis away.
    kinds = kinds_in(captured(loss_of, BATCH * STEPS, device, mezzo.float32))
    assert not [kind for kind in kinds if kind.startswith("cross_entropy")]


def test_log_probabilities_that_are_returned_stay_right(device):
    def make_step():
        layer, x = nn.Linear(4, 9).to(device), mezzo.randn(5, 4, device=device)

        def step():
            logs = layer(x).log_softmax(1)
            return [logs, *with_gradients(layer, F.nll_loss(logs, mezzo.arange(5, device=device)))]

        return step

    assert "cross_entropy_and_map" in kinds_in(agree_in_norm(make_step, 1e-5))
