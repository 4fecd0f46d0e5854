"""Convolution and upsampling at sizes where 32-bit offsets overflow."""

import pytest

import mezzo
import mezzo.nn.functional as F

pytestmark = pytest.mark.xdist_group("large")


@pytest.fixture(autouse=True)
def free_memory(gpu):
    yield
    mezzo.cuda.empty_cache()


def small_integers(*shape):
    """-1, 0 and 1 in float16, whose sums are exact in any order. Channels-last."""
    batch, channels, *sizes = shape
    x = mezzo.empty(batch, *sizes, channels, dtype=mezzo.float16, device="cuda")
    return x.uniform_(-1, 1).round().permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def same(a, b):
    return a.shape == b.shape and (a == b).all().item()


def test_conv3d_whose_unfolded_input_passes_2_to_the_32():
    x, weight = small_integers(1, 512, 6, 242, 418), small_integers(64, 512, 3, 3, 3)
    y = F.conv3d(x, weight)
    assert y[0, 0].numel() * weight[0].numel() > 2**32
    for frame in range(4):
        assert same(y[:, :, frame : frame + 1], F.conv3d(x[:, :, frame : frame + 3], weight))


def test_convolution_past_2_to_the_32():
    x = small_integers(1, 32, 16400, 8192).requires_grad_()
    assert x.numel() > 2**32
    weight = small_integers(32, 32, 3, 3).float().requires_grad_()
    with mezzo.autocast("cuda", mezzo.float16):
        y = F.conv2d(x, weight, padding=1)
    # Rows at the start, around 2^31 and 2^32 elements, and at the end; and where pieces meet.
    bands = [slice(0, 4), slice(4098, 4102), slice(8190, 8202), slice(16382, 16400)]
    seed = mezzo.zeros_like(y)
    for band in bands:
        seed[:, :, band, -8:].fill_(1)
    y.backward(seed)

    small_weight = weight.detach().cpu().requires_grad_()
    for band in bands:
        around = slice(max(band.start - 1, 0), band.stop + 1)
        inner = slice(band.start - around.start, band.stop - around.start)
        patch = x.detach()[:, :, around, -16:].float().cpu().requires_grad_()
        expected = F.conv2d(patch, small_weight, padding=1)[:, :, inner, -8:]
        expected.sum().backward()
        assert same(y.detach()[:, :, band, -8:].float().cpu(), expected.detach())
        assert same(x.grad[:, :, around, -16:].float().cpu(), patch.grad)
    assert same(weight.grad.cpu(), small_weight.grad)


def test_nearest_upsampling_and_pooling_past_2_to_the_32():
    x = small_integers(1025, 1024, 1, 1024)
    y = F.interpolate(x, (2, 2048))
    assert y.numel() > 2**32
    for row in range(2):
        for column in range(2):
            assert same(y[:, :, row : row + 1, column::2], x)
    assert same(F.max_pool2d(y, 2), x)
    assert same(F.avg_pool2d(y, 2), x)
