"""Convolutions are stored channels-last, and no program can tell."""

import copy
import pickle

import pytest
import torch

import mezzo
from tests.support import assert_close, copy_weights, to_mezzo


def both(program, device):
    """Runs `program(library, layer, input)` in each library, and compares what it returns."""
    reference, layer = torch.nn.Conv2d(4, 6, 3), mezzo.nn.Conv2d(4, 6, 3)
    copy_weights(layer, reference)
    x = torch.randn(2, 4, 6, 6)
    actual = program(mezzo, layer.to(device), to_mezzo(x, device).requires_grad_())
    for got, wanted in zip(actual, program(torch, reference, x.requires_grad_()), strict=True):
        if isinstance(wanted, torch.Tensor):
            assert_close(got, wanted, 1e-4)
        else:
            assert got == wanted


def prunes(t, layer, x):
    state = layer.state_dict()
    layer.weight.data.flatten()[:50] = 0
    state["weight"][-1] = 1
    layer(x).sum().backward()
    layer.weight.grad.reshape(2, -1)[1].zero_()
    t.optim.SGD(layer.parameters(), 0.1).step()
    return layer.weight, layer.weight.grad, state["weight"], layer(x)


def writes_through_a_view(t, layer, x):
    y = layer(x)
    channel, v = y[:, 1], y.view(2, -1)
    v.relu_().sum().backward()
    with t.no_grad():
        y[0] += 1
    return y, v, channel, layer.weight.grad, v.data_ptr() == y.data_ptr()


def writes_to_a_copy(t, layer, x):
    y = layer(x)
    y.permute(0, 2, 3, 1).reshape(-1, 6).zero_()
    y.permute(0, 2, 3, 1).contiguous().zero_()
    y.contiguous(memory_format=t.channels_last).zero_()
    return y, y.contiguous() is y


def writes_to_gradients_in_flight(t, layer, x):
    class Clear(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            grad.view(2, -1)[:, :9] = 0
            return grad

    def hook(grad):
        grad = grad * 2
        grad.flatten()[::2] = 0
        return grad

    hooked = x * 1
    hooked.register_hook(hook)
    hooked.retain_grad()
    (layer(hooked).sin().sum() + layer(Clear.apply(x)).sum()).backward()
    return x.grad, hooked.grad, hooked.grad.stride()


def shares_with_numpy(t, layer, x):
    y = layer.cpu()(x.cpu()).detach()
    for tensor in (y, layer.weight.detach()):
        tensor.numpy().reshape(-1)[:7] = 3
    return y, layer.weight


def reads_strides(t, layer, x):
    y = layer(x)
    y.sum().backward()
    optimizer = t.optim.Adam(layer.parameters())
    optimizer.step()
    functional, weight = t.nn.functional, layer.weight
    tensors = [
        *(weight, weight.grad, optimizer.state[weight]["exp_avg"], t.nn.Parameter(weight * 2)),
        *(copy.deepcopy(layer).weight, pickle.loads(pickle.dumps(layer)).weight),
        *(
            y,
            y.cpu(),
            y.half(),
            t.zeros_like(y),
            y[1:, ::2],
            y.transpose(1, 2).exp(),
            *y.chunk(2, 1),
        ),
        *(t.cat([y, y], 1), y.roll(1, 2), y[:, [0, 2]], functional.pad(y, (1,) * 4, "reflect")),
        *(functional.layer_norm(y.movedim(1, -1), [6]), functional.pixel_unshuffle(y, 2)),
        *functional.max_pool2d(y, 2, return_indices=True),
        *(t.where(y > 0, y.mT, y), y.mT.index_add(0, t.tensor([1]).to(y.device), y[:1])),
        *(y.mT.softmax(1), y.mT.masked_fill(y > 0, 1), t.addmm(y[0, 0].t(), y[0, 1], y[0, 2])),
        *(t.nn.Conv2d(4, 6, 1).weight, t.nn.Conv2d(1, 6, 3).weight),
    ]
    return [(x.stride(), x.storage_offset(), x.is_contiguous()) for x in tensors]


def asks_for_channels_last(t, layer, x):
    y = layer(x.contiguous(memory_format=t.channels_last))
    z = t.nn.functional.max_pool2d(t.nn.functional.batch_norm(y, None, None, training=True), 2)
    y.permute(0, 2, 3, 1).view(-1, 6)[::2] = 0
    return y, y.stride(), z.stride()


def slides_windows(t, layer, x):
    y = layer(x)
    windows = y.unfold(3, 3, 1)
    y[:, :2] *= 2
    windows.sin().sum().backward()
    return windows, windows.stride(), x.grad


PROGRAMS = [
    prunes,
    writes_through_a_view,
    writes_to_a_copy,
    writes_to_gradients_in_flight,
    shares_with_numpy,
    reads_strides,
    asks_for_channels_last,
    slides_windows,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_sees_pytorchs_layout(program, device):
    both(program, device)


@pytest.mark.parametrize("touched", ["weight", "gradient"])
@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16])
def test_a_captured_step_follows_a_tensor_that_moves(touched, dtype, device):
    def train(wrap):
        mezzo.manual_seed(0)
        layer = mezzo.nn.Conv2d(4, 6, 3).to(device)
        optimizer = mezzo.optim.SGD(layer.parameters(), 0.01, momentum=0.9)

        @wrap
        def step(x):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.bfloat16, enabled=dtype is mezzo.bfloat16):
                layer(x).view(2, -1).unfold(1, 4, 2).float().sin().sum().backward()
            optimizer.step()

        seen = []
        for i in range(14):
            step(mezzo.randn(2, 4, 6, 6, device=device))
            if i >= 5:
                flat = (layer.weight.data if touched == "weight" else layer.weight.grad).view(-1)
                seen.append(flat.clone())
                flat[:50] = 0
        return mezzo.stack(seen), step

    actual, step = train(mezzo.capture)
    assert_close(actual, train(lambda step: step)[0], 1e-4 if dtype is mezzo.float32 else 5e-2)
    assert step.stats.replayed >= 6


def test_results_of_a_captured_step_have_pytorchs_strides(device):
    layer = mezzo.nn.Conv2d(4, 6, 3).to(device)

    @mezzo.capture
    def step(x):
        layer.zero_grad()
        (y := layer(x)).sum().backward()
        return y.detach()

    for _ in range(8):
        y = step(mezzo.randn(2, 4, 6, 6, device=device))
        assert y.is_contiguous() and layer.weight.grad.is_contiguous()
        y.flatten()[:] = 1
        assert y.min().item() == 1


def test_a_view_that_had_to_copy_is_never_stale(device):
    x = mezzo.ones(2, 3, device=device)
    flat = x.t().view(-1)
    assert flat.sum().item() == 6
    x.zero_()
    for read in (flat.sum, flat.tolist):
        with pytest.raises(RuntimeError, match="out of date"):
            read()
