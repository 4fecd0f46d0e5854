"""Writes through `.data` between a forward pass and its backward pass."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.autograd.scenarios import leaf, like_pytorch
from tests.capture.steps import captured_like_eager, with_gradients
from tests.support import assert_close


@like_pytorch
def test_the_backward_pass_reads_what_was_written_to_a_parameter(t, device):
    writes = [
        lambda data: data.clamp_(-1, 1),
        lambda data: data.copy_(data.flip(0)),
        lambda data: data[1:].view(2, 1).t().mul_(3),
        lambda data: data.__setitem__(data > 0, 4.0),
    ]
    for write in writes:
        x, weight = leaf(t, device), t.nn.Parameter(leaf(t, device).data)
        loss = (x * weight).sum()
        write(weight.data)
        yield from t.autograd.grad(loss, [x, weight])


@like_pytorch
def test_a_custom_function_fills_a_buffer_whose_other_rows_are_saved(t, device):
    class Assign(t.autograd.Function):
        @staticmethod
        def forward(ctx, rows, value, index):
            ctx.index, rows.data[index] = index, value
            return rows

        @staticmethod
        def backward(ctx, grad):
            return grad, grad[ctx.index], None

    x = leaf(t, device)
    rows = Assign.apply(t.zeros(3, 3, device=device), x, 0)
    for index in (1, 2):
        rows = Assign.apply(rows, (rows[:index] * x).sum(0), index)
    return t.autograd.grad(rows[2].sum(), x)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_layer_that_masks_its_weight_at_each_call_may_be_called_twice(is_mixed, device):
    def make_step(masks_again=True):
        layers = nn.ModuleList([nn.Conv1d(8, 8, 1), nn.Linear(8, 8)]).to(device)
        x = mezzo.randn(2, 8, 8, device=device)

        def step():
            y = x
            with mezzo.autocast(device, mezzo.bfloat16, enabled=is_mixed):
                for call, layer in enumerate([*layers, *layers]):
                    if masks_again or call < len(layers):
                        layer.weight.data.mul_(layer.weight.data > 0)
                    y = layer(y)
            return with_gradients(layers, y.float().square().mean())

        return step

    captured_like_eager(make_step, None, calls=8)
    outcomes = []
    for masks_again in (True, False):
        mezzo.manual_seed(0)
        outcomes.append(make_step(masks_again)())
    for found, wanted in zip(*outcomes, strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_other_writes_to_a_weight_still_raise(is_mixed):
    layer, x = nn.Linear(8, 8), mezzo.randn(8, 8, requires_grad=True)
    layer.weight = nn.Parameter(layer.weight.data)
    with mezzo.autocast("cpu", mezzo.bfloat16, enabled=is_mixed):
        loss = layer(x).sum()
        layer.weight.data.mul_(2)
        layer.weight.detach().mul_(2)
        layer(x)
    with pytest.raises(RuntimeError, match="modified by an in-place"):
        loss.backward()


def test_a_write_to_a_saved_activation_or_to_saved_data_raises():
    weight = mezzo.randn(2, 3, requires_grad=True)
    logits, data = weight * 2, nn.Parameter(mezzo.ones(3)).data
    losses = F.cross_entropy(logits, mezzo.tensor([0, 1])), (weight * data).sum()
    logits.data.sigmoid_()
    data.add_(1)
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an in-place"):
            loss.backward()
