"""Channel norms and pools take in their neighbours, and give what they gave apart."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import captured_like_eager, kinds_in, work_in


def volume(device, *shape):
    return mezzo.randn(shape, device=device).movedim(-1, 1).requires_grad_()


def passes_over(step, x):
    """The kernels that write a tensor of the size of `x`."""
    return [
        line
        for line in step._cache.explain().splitlines()
        if str(list(x.shape)) in line.partition("->")[2]
    ]


@pytest.mark.parametrize("kind", [nn.BatchNorm3d, nn.InstanceNorm3d])
@pytest.mark.parametrize("adds", [False, True])
def test_a_norm_with_its_sum_and_relu_takes_two_kernels_each_way(kind, adds, device):
    def make_step():
        norm, x = kind(16, affine=True, device=device), volume(device, 3, 5, 6, 7, 16)
        skip, weights = x.detach().cos(), x.detach().sin()

        def step():
            y = F.max_pool3d((norm(x) + skip if adds else norm(x)).relu_(), 1)
            return [*mezzo.autograd.grad(y, [x, norm.weight, norm.bias], weights), *norm.buffers()]

        return step

    step = captured_like_eager(make_step, 1e-4)
    # An instance norm also adds up its instances' shares of the parameters' gradients.
    assert kinds_in(step).count("map_reduce") <= (2 if kind is nn.BatchNorm3d else 3)
    # The output and the input's gradient. Only with a sum is the masked gradient stored as well.
    whole = passes_over(step, mezzo.empty(3, 16, 5, 6, 7))
    assert sum(line.strip().startswith("map:") for line in whole) == 2


def test_a_bias_gradient_is_summed_as_its_activations_gradient_is_stored(device):
    def make_step():
        layer, x = nn.Conv2d(3, 8, 3, device=device), volume(device, 2, 9, 9, 3)
        weights = volume(device, 2, 7, 7, 8).detach()
        return lambda: mezzo.autograd.grad(
            F.max_pool2d(layer(x).relu(), 1), [*layer.parameters()], weights
        )

    assert "reduce" not in kinds_in(captured_like_eager(make_step, 1e-3))


@pytest.mark.parametrize(
    ("shape", "margins", "value", "options", "folds"),
    [
        ((2, 5, 6, 8, 4), (1, 0, 1, 0, 1, 0), 0, {"stride": 1}, True),
        ((2, 5, 6, 8, 1), (0, 2, 3, 1, 0, 0), 0, {"stride": 1, "padding": 1}, True),
        ((2, 7, 9, 3), (2, 1, 0, 3), 0, {"stride": 2}, True),
        ((2, 7, 9, 3), (1, 1, 1, 1), 0.5, {}, False),
        ((2, 7, 9, 3), (1, 1, 1, 1, 1, 0), 0, {}, False),
        ((2, 7, 9, 3), (1, 1, 1, 1), 0, {"padding": 1, "count_include_pad": False}, False),
    ],
)
def test_an_average_pool_reads_zeros_in_place_of_a_padded_copy(
    shape, margins, value, options, folds, device
):
    pool = F.avg_pool3d if len(shape) == 5 else F.avg_pool2d

    def make_step():
        x = volume(device, *shape)

        def step():
            y = pool(F.pad(x.sin(), margins, value=value), 2, **options)
            return [y, *mezzo.autograd.grad(y, x, y.detach())]

        return step

    step = captured_like_eager(make_step, 1e-5)
    assert any(line.startswith("map_each") for line in work_in(step)) != folds


def test_many_alike_pools_all_lose_their_padded_copies(device):
    def make_step():
        volumes = [volume(device, 2, 5, 6, 8, 4) for _ in range(12)]

        def step():
            return [F.avg_pool3d(F.pad(x, (1, 0) * 3), 2, 1) for x in volumes]

        return step

    assert kinds_in(captured_like_eager(make_step, 1e-5)).count("map_each") == 0


@pytest.mark.parametrize("dtype", [mezzo.bfloat16, mezzo.float32, mezzo.float64], ids=str)
@pytest.mark.parametrize(("channels", "width"), [(4, 8), (3, 8), (3, 7), (16, 5)])
def test_a_small_average_takes_in_the_map_that_reads_it(channels, width, dtype, device):
    x, like = (volume(device, 2, 5, 6, width, channels).detach().to(dtype) for _ in "xl")
    each = mezzo.randn(channels, 1, 1, 1, device=device).to(dtype)

    def step():
        return [(F.avg_pool3d(x, 3, 1, 1) * each + like).relu()]

    assert kinds_in(captured_like_eager(lambda: step, 0)) == ["resample_and_map"]
