"""Wide and depthwise convolutions take the sums of the norms beside them, in both directions."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close

WIDTH = 32
NORMS = {
    "batch": (lambda: nn.BatchNorm2d(WIDTH), nn.ReLU),
    "instance": (lambda: nn.InstanceNorm2d(WIDTH, affine=True), nn.LeakyReLU),
    "group": (lambda: nn.GroupNorm(4, WIDTH), nn.SiLU),
}


def replayed(step, **options):
    mezzo.manual_seed(1)
    captured = mezzo.capture(step, **options)
    return captured, [captured() for _ in range(4)][-1]


def kinds_in(captured):
    return [line.split(":")[0].strip() for line in captured._cache.explain().splitlines()]


def pictures(device):
    """On a GPU, enough to be worth timing."""
    shape = (3, WIDTH, 5, 4) if device == "cpu" else (6, WIDTH, 120, 100)
    return mezzo.randn(shape, device=device).to(memory_format=mezzo.channels_last)


def relative_gap(a, b):
    return ((a.double() - b.double()).norm() / b.double().norm()).item()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", [mezzo.bfloat16, mezzo.float16])
@pytest.mark.parametrize("groups", [1, WIDTH])
def test_norms_ride_on_convolutions_in_both_directions(device, norm, dtype, groups):
    make_norm, activation = NORMS[norm]
    first = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=groups)
    second = nn.Conv2d(WIDTH, WIDTH, 3, 2, groups=groups, bias=False)
    model = nn.Sequential(first, make_norm(), activation(), second).to(device)
    weights = [first.weight, *model[1].parameters(), second.weight]
    x = pictures(device)

    def step():
        with mezzo.autocast(device, dtype):
            y = model(x)
        return y, *mezzo.autograd.grad(y.float().square().sum() / 64, weights)

    fused, results = replayed(step)
    for result, expected in zip(results, replayed(step, disable=["form_regions"])[1], strict=True):
        # Statistics that are summed in another order may tip a rounding here and there.
        assert relative_gap(result, expected) < mezzo.finfo(dtype).eps / 4
    if device == "cpu":  # A GPU takes a region only where it times faster.
        assert {"convolution_and_map", "convolution_input_gradient_and_map"} <= set(kinds_in(fused))


@pytest.mark.parametrize("norm", NORMS)
def test_pointwise_convolutions_apply_the_maps_before_them(device, norm):
    make_norm, activation = NORMS[norm]
    blocks = nn.ModuleList(
        nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1, bias=False), make_norm()) for _ in range(3)
    ).to(device)
    x = pictures(device).repeat(1 if device == "cpu" else 4, 1, 1, 1)
    x = x.to(mezzo.bfloat16, memory_format=mezzo.channels_last)

    def step():
        y = x
        with mezzo.autocast(device, mezzo.bfloat16):
            for block in blocks:
                y = activation()(block(y) + y)
        return y, *mezzo.autograd.grad(y.float().square().sum() / 64, list(blocks.parameters()))

    fused, results = replayed(step)
    for result, expected in zip(results, replayed(step, disable=["form_regions"])[1], strict=True):
        assert relative_gap(result, expected) < mezzo.finfo(mezzo.bfloat16).eps / 4
    if device == "cpu":
        assert kinds_in(fused).count("convolution_between_maps") == 2
        assert kinds_in(fused).count("convolution_input_gradient_between_maps") == 2


def test_an_epilogue_reads_nothing_that_its_prologue_makes():
    x, weight = pictures("cpu").bfloat16(), mezzo.randn(WIDTH, WIDTH, 1, 1).bfloat16()

    def step():
        y = x.tanh()
        return F.conv2d(y, weight) + y

    fused, result = replayed(step)
    assert_close(result, step(), 0)
    assert "convolution_and_map" in kinds_in(fused)


@pytest.mark.parametrize(("dtype", "mean"), [(mezzo.bfloat16, 100), (mezzo.float16, 500)])
@pytest.mark.parametrize("groups", [1, WIDTH])
def test_variances_stay_right_under_a_large_mean(device, dtype, mean, groups):
    x = pictures(device).to(dtype)
    weight = mezzo.randn(WIDTH, WIDTH // groups, 3, 3, device=device) * groups**0.5 / 16
    weight, bias = weight.to(dtype), mezzo.full((WIDTH,), mean, dtype=dtype, device=device)
    means, variances = (mezzo.zeros(WIDTH, device=device) for _ in range(2))

    def step():
        y = F.conv2d(x, weight, bias, padding=1, groups=groups)
        return F.batch_norm(y, means, variances, training=True, momentum=1.0)

    fused, _ = replayed(step)
    assert device != "cpu" or "convolution_and_map" in kinds_in(fused)
    y = F.conv2d(x, weight, bias, padding=1, groups=groups).double()
    assert_close(means, y.mean((0, 2, 3)).float(), 1e-6)
    assert relative_gap(variances, y.var((0, 2, 3))) < 2e-3


def test_a_norm_in_evaluation_is_its_convolutions_epilogue():
    layers = nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU()
    model, x = nn.Sequential(*layers).eval(), pictures("cpu").bfloat16()
    nn.init.normal_(model[1].running_mean)

    @mezzo.no_grad()
    def step():
        with mezzo.autocast("cpu", mezzo.bfloat16):
            return model(x) + x

    fused, result = replayed(step)
    assert_close(result, step(), 0)
    assert "convolution_and_map" in kinds_in(fused)
    assert not any("map:" in line and "bfloat16[3" in line and "convolution" not in line
                   for line in fused._cache.explain().splitlines())  # fmt: skip


def test_a_dropout_across_memory_draws_its_mask_once(device):
    x = mezzo.randn(2, 16, 64, 64, device=device).to(memory_format=mezzo.channels_last)
    gain = mezzo.randn(16, 1, 1, device=device, requires_grad=True)

    def step():
        y = F.dropout(x * gain, 0.3)
        return y, *mezzo.autograd.grad(y, gain, F.max_pool2d(y.detach(), 1))

    stored, (y, gradient) = replayed(step)
    drawn, (expected, wanted) = replayed(step, disable=["store_masks"])
    assert [each._cache.explain().count("less_equal") for each in (stored, drawn)] == [1, 2]
    assert_close(y, expected, 0)
    assert_close(gradient, wanted)
