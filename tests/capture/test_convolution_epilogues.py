"""Bias, activation and accumulation are folded into convolutions, and no value changes."""

import pytest

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close

# Each takes a convolution's result, a tensor like it, and one with a value for each channel.
FOLDED = {
    "activation": lambda y, like, each: F.leaky_relu(y),
    "in place": lambda y, like, each: y.add_(like).relu_(),
    "by channel": lambda y, like, each: y * each[:, None, None] + each[0],
    "read twice": lambda y, like, each: y * y.sigmoid(),
}
KEPT_APART = {
    "another layout": lambda y, like, each: y + like.transpose(2, 3),
    "along a line": lambda y, like, each: y + each,
    "transposed": lambda y, like, each: y + y.transpose(2, 3),
    "one channel": lambda y, like, each: y - y[:, :1],
    "noise": lambda y, like, each: F.dropout(y),
    "wider": lambda y, like, each: y.double().relu(),
}


def count_maps(step):
    kinds = [line.split(":")[0].strip() for line in step._cache.explain().splitlines()]
    return kinds.count("map") + kinds.count("map_reduce")


def replayed(step, **options):
    mezzo.manual_seed(1)
    captured = mezzo.capture(step, **options)
    return captured, [captured() for _ in range(4)][-1]


@pytest.mark.parametrize("name", FOLDED | KEPT_APART)
@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_what_folds_and_what_does_not(name, convolve):
    x, weight, each = mezzo.randn(2, 6, 6, 6), mezzo.randn(6, 6, 3, 3), mezzo.randn(6)
    x, weight = (t.to(memory_format=mezzo.channels_last) for t in (x, weight))

    def step():
        y = (FOLDED | KEPT_APART)[name](convolve(x, weight, each, padding=1), x, each)
        return F.avg_pool2d(y, 2)

    captured, result = replayed(step)
    assert_close(result, replayed(step, disable=mezzo._C.capture_passes())[1], 0)
    assert (count_maps(captured) == 0) == (name in FOLDED)


def test_a_residual_network_keeps_its_gradients_and_loses_its_maps(device):
    layers = [mezzo.nn.Conv3d(8, 8, 3, padding=1).to(device) for _ in range(3)]
    parameters = [p for layer in layers for p in layer.parameters()]
    side = 8 if device == "cpu" else 48
    volume = mezzo.randn(1, 8, side, side, side, device=device)
    volume = volume.to(mezzo.bfloat16, memory_format=mezzo.channels_last_3d)

    def step():
        x = volume
        with mezzo.autocast(device, mezzo.bfloat16):
            for layer in layers:
                x = (layer(x) + x).relu()
        return mezzo.autograd.grad(x.float().square().mean(), parameters)

    fused, gradients = replayed(step)
    plain, expected = replayed(step, disable=["form_regions"])
    assert count_maps(fused) <= count_maps(plain) - 4
    for gradient, wanted in zip(gradients, expected, strict=True):
        # A bias's gradient is a sum, which a joined map and reduction takes in another order.
        assert_close(gradient, wanted, 0 if gradient.ndim > 1 else None)
