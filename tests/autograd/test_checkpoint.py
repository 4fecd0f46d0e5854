import pytest

import mezzo
from mezzo import nn
from mezzo.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support import assert_close


def direct(function, *args, **kwargs):
    return function(*args, **kwargs)


def train(device, call, wrap=lambda step: step):
    mezzo.manual_seed(1)
    layers = nn.ModuleList(nn.Linear(8, 8, device=device) for _ in range(3))
    drop, optimizer = nn.Dropout(0.3), mezzo.optim.SGD(layers.parameters(), lr=0.1)
    hooked = []
    layers[1].weight.register_hook(hooked.append)

    @wrap
    def step(x):
        memory = layers[0](x).tanh()

        def block(y, *, scale):
            inner = call(lambda z: drop(layers[1](z)).sin(), drop(layers[1](y)))
            return {"out": drop(layers[2](inner)) * memory * scale, "same": y, "none": None}

        optimizer.zero_grad()
        with mezzo.autocast(device, mezzo.bfloat16):
            first = call(block, x, scale=2)
            second = call(block, first["out"], scale=1)
        loss = (drop(second["out"]) + second["same"] + memory).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(mezzo.randn(4, 8, device=device)) for _ in range(5)]
    return [*losses, *layers.parameters()], step, len(hooked)


def test_training_is_unchanged(device):
    (actual, _, hook_calls), (expected, _, _) = train(device, checkpoint), train(device, direct)
    assert hook_calls == 5
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def test_a_captured_step_draws_the_same_masks(device):
    actual, step, _ = train(device, checkpoint, mezzo.capture)
    assert step.stats.replayed > 0
    for got, wanted in zip(actual, train(device, direct)[0], strict=True):
        assert_close(got, wanted)


def test_segments_run_again_and_grad_reaches_parameters():
    model, calls = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5))), []
    for number, layer in enumerate(model):
        layer.register_forward_hook(lambda *_, number=number: calls.append(number))
    x = mezzo.randn(2, 4)
    actual = mezzo.autograd.grad(checkpoint_sequential(model, 3, x).sum(), model.parameters())
    assert calls == [0, 1, 2, 3, 4, 1, 0]
    expected = mezzo.autograd.grad(model(x).sum(), model.parameters())
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def test_changes_before_the_second_run_are_caught():
    layers, x = [nn.Linear(2, 2)], mezzo.ones(2)
    changes = [
        (lambda: x.add_(1), "modified by an in-place"),
        (lambda: layers[-1].weight.detach().add_(1), "modified by an in-place"),
        (lambda: layers.append(nn.Linear(2, 2)), "used other parameters"),
        (lambda: layers.append(nn.Linear(2, 3)), "returned something else"),
    ]
    for change, message in changes:
        loss = checkpoint(lambda y: layers[-1](y), x).sum()
        change()
        with pytest.raises(RuntimeError, match=f"checkpoint: .*{message}"):
            loss.backward()
