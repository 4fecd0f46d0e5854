"""Convolutions, pools and interpolation of random geometry against PyTorch, and their errors."""

import math
import random

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close, to_mezzo

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def channels_last(x):
    order = [0, *range(2, x.ndim), 1]
    return x.permute(order).contiguous().permute([order.index(d) for d in range(x.ndim)])


def compare(name, values, options, device, rearrange=False, tolerance=None):
    """Returns whether PyTorch accepts the call. If it does not, Mezzo must not either."""
    theirs = [x.clone().requires_grad_() for x in values]
    ours = [to_mezzo(x, device) for x in values]
    if rearrange:
        ours[0] = channels_last(ours[0])
    ours = [x.detach().requires_grad_() for x in ours]
    try:
        expected = getattr(torch.nn.functional, name)(*theirs, **options)
    except RuntimeError:
        with pytest.raises(RuntimeError, match=name):
            getattr(F, name)(*ours, **options)
        return False
    try:
        actual = getattr(F, name)(*ours, **options)
        if options.get("return_indices"):
            assert_close(actual[1], expected[1])
            actual, expected = actual[0], expected[0]
        assert_close(actual, expected, tolerance)
        seed = torch.randn_like(expected)
        expected.backward(seed)
        actual.backward(to_mezzo(seed, device))
        for got, wanted in zip(ours, theirs, strict=True):
            assert_close(got.grad, wanted.grad, tolerance)
    except Exception as error:
        error.add_note(f"{name} of {[tuple(x.shape) for x in values]} with {options}")
        raise
    return True


class Draw(random.Random):
    def start(self):
        self.axes = self.randint(1, 3)

    def sizes(self, low, high):
        return tuple(self.randint(low, high) for _ in range(self.axes))

    def flag(self):
        return self.random() < 0.5

    def input(self, channels, least=1, batched=False):
        batch = (self.randint(1, 3),) if batched or self.random() < 0.8 else ()
        return torch.randn(*batch, channels, *self.sizes(least, 9), dtype=torch.float64)


def convolution(draw):
    groups, ins, outs = (draw.randint(1, 3) for _ in range(3))
    options = {"stride": draw.sizes(1, 3), "padding": draw.sizes(0, 3), "groups": groups}
    options["dilation"] = draw.sizes(1, 3) if draw.flag() else 1
    name, shape = "conv", (groups * outs, ins)
    if draw.flag():
        name, shape = "conv_transpose", (groups * ins, outs)
        options["output_padding"] = draw.sizes(0, 1) if draw.flag() else 0
    elif draw.random() < 0.3:
        options.update(stride=1, padding=draw.choice(["same", "valid"]))
    weight = torch.randn(*shape, *draw.sizes(1, 4), dtype=torch.float64)
    bias = [torch.randn(groups * outs, dtype=torch.float64)] if draw.flag() else []
    return f"{name}{draw.axes}d", [draw.input(groups * ins), weight, *bias], options


def depthwise_convolution(draw):
    channels = draw.choice([2, 3, 8])
    options = {"stride": draw.sizes(1, 3), "padding": draw.sizes(0, 2), "groups": channels}
    options["dilation"] = draw.sizes(1, 2)
    weight = torch.randn(channels, 1, *draw.sizes(1, 4), dtype=torch.float64)
    name = draw.choice(["conv", "conv_transpose"])
    return f"{name}{draw.axes}d", [draw.input(channels, least=4), weight], options


def pool(draw):
    kernel = draw.sizes(1, 4)
    options = {"kernel_size": kernel, "ceil_mode": draw.flag()}
    options["padding"] = tuple(draw.randint(0, size // 2) for size in kernel)
    if draw.flag():
        options["stride"] = draw.sizes(1, 3)
    # Few distinct values, so that maxima tie.
    x = draw.input(draw.choice([1, 3, 4]), least=4).round()
    if draw.flag():
        options.update(dilation=draw.sizes(1, 2), return_indices=draw.flag())
        return f"max_pool{draw.axes}d", [x], options
    options["count_include_pad"] = draw.flag()
    if draw.axes > 1 and draw.random() < 0.2:
        options["divisor_override"] = 3
    return f"avg_pool{draw.axes}d", [x], options


def adaptive_pool(draw):
    options = {"output_size": draw.sizes(1, 7)}
    if draw.axes > 1 and draw.flag():
        options["output_size"] = (None, *options["output_size"][1:])
    if draw.flag():
        return f"adaptive_avg_pool{draw.axes}d", [draw.input(2)], options
    return f"adaptive_max_pool{draw.axes}d", [draw.input(2)], {**options, "return_indices": True}


def interpolation(draw):
    blending = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][draw.axes - 1]
    options = {"mode": draw.choice(["nearest", "nearest-exact", "area", *blending, *blending])}
    if options["mode"] in blending:
        options["align_corners"] = draw.flag()
    if draw.flag():
        options["size"] = draw.sizes(1, 14)
    else:
        options["scale_factor"] = tuple(
            draw.choice([0.5, 0.75, 1.7, 2, 3]) for _ in range(draw.axes)
        )
        options["recompute_scale_factor"] = draw.flag()
    return "interpolate", [draw.input(draw.choice([1, 4]), least=2, batched=True)], options


@pytest.mark.parametrize(
    "case", [convolution, depthwise_convolution, pool, adaptive_pool, interpolation]
)
@pytest.mark.parametrize("seed", range(4))
def test_random_geometry(case, seed, device):
    draw, accepted = Draw(seed), 0
    # On a GPU each new window is a new kernel to compile.
    count = 50 if device == "cpu" else 12
    for _ in range(count):
        draw.start()
        name, values, options = case(draw)
        rearrange = values[0].ndim == draw.axes + 2 and draw.flag()
        accepted += compare(name, values, options, device, rearrange)
    assert accepted >= count // 3


LARGE_ENOUGH_TO_TUNE = {
    "thin": ("conv3d", (2, 4, 16, 16, 32), (4, 4, 3, 3, 3), {"padding": 1}),
    "stem": ("conv2d", (2, 3, 48, 48), (32, 3, 7, 7), {"stride": 2, "padding": 3}),
    "odd": ("conv_transpose3d", (1, 18, 8, 8, 8), (18, 8, 4, 4, 4), {"stride": 2, "padding": 1}),
    "grouped": ("conv3d", (2, 64, 4, 10, 10), (64, 4, 3, 3, 3), {"padding": 1, "groups": 16}),
    "depthwise": ("conv2d", (4, 96, 36, 36), (96, 1, 3, 3), {"padding": 1, "groups": 96}),
    "pointwise": ("conv2d", (4, 64, 16, 16), (72, 64, 1, 1), {}),
}


@pytest.mark.parametrize("case", LARGE_ENOUGH_TO_TUNE)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tiled_and_tuned_convolutions_are_exact_on_small_integers(case, dtype, device):
    name, x_shape, weight_shape, options = LARGE_ENOUGH_TO_TUNE[case]

    def sparse(shape):
        # Every sum stays below 256, which bfloat16 holds exactly.
        return (torch.randint(-1, 2, shape) * (torch.rand(shape) < 0.3)).float()

    theirs = [sparse(shape).requires_grad_() for shape in (x_shape, weight_shape)]
    ours = [to_mezzo(x, device).requires_grad_() for x in theirs]
    expected = getattr(torch.nn.functional, name)(*theirs, **options)
    with mezzo.autocast(device, mezzo.bfloat16, enabled=dtype == "bfloat16"):
        actual = getattr(F, name)(*ours, **options)
    assert actual.dtype == getattr(mezzo, dtype)
    assert mezzo._C.stored_strides(actual)[1] == 1
    assert_close(actual, expected, 0)
    seed = sparse(expected.shape)
    expected.backward(seed)
    actual.backward(to_mezzo(seed, device).to(actual.dtype))
    for got, wanted in zip(ours, theirs, strict=True):
        assert got.grad.dtype == mezzo.float32
        assert_close(got.grad, wanted.grad, 0)


def test_max_pool_keeps_nan_and_minus_infinity(device):
    x = torch.tensor([[[1, math.nan, 2, 3, -math.inf, -math.inf, math.nan, math.nan]]])
    assert compare("max_pool1d", [x], {"kernel_size": 2, "return_indices": True}, device)


def test_a_second_backward_raises_unless_the_graph_is_kept(device):
    x = mezzo.randn(5, 3, 8, 8, device=device, requires_grad=True)
    conv = mezzo.nn.Conv2d(3, 10, 4, stride=2, device=device)
    loss = conv(x).sum()
    loss.backward(retain_graph=True)
    once = [leaf.grad.clone() for leaf in (x, conv.weight, conv.bias)]
    loss.backward()
    for leaf, gradient in zip((x, conv.weight, conv.bias), once, strict=True):
        assert_close(leaf.grad, 2 * gradient)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


ERRORS = [
    ("has 4 channels, but weight .* expects 3", lambda x: F.conv2d(x, mezzo.ones(2, 3, 1, 1))),
    ("cannot be split into 0", lambda x: F.conv2d(x, mezzo.ones(2, 4, 1, 1), groups=0)),
    ("stride must be from 1", lambda x: F.conv2d(x, mezzo.ones(2, 4, 1, 1), stride=0)),
    ("bias", lambda x: F.conv2d(x, mezzo.ones(2, 4, 1, 1), mezzo.ones(3))),
    ("needs a stride of 1", lambda x: F.conv2d(x, mezzo.ones(2, 4, 1, 1), None, 2, "same")),
    ("'valid' or 'same'", lambda x: F.conv2d(x, mezzo.ones(2, 4, 1, 1), padding="full")),
    ("expected an input of 2", lambda x: F.conv1d(x, mezzo.ones(2, 4, 1))),
    ("empty spatial axis", lambda x: F.max_pool2d(x[:, :, :0], 1)),
    ("one for each of 2 axes", lambda x: F.max_pool2d(x, (1, 2, 3))),
    ("at most half", lambda x: F.avg_pool2d(x, 2, padding=2)),
    ("must not be 0", lambda x: F.avg_pool2d(x, 2, divisor_override=0)),
    ("output of size -1", lambda x: F.adaptive_avg_pool2d(x, -1)),
    ("either size or scale_factor", lambda x: F.interpolate(x)),
    ("must be positive", lambda x: F.interpolate(x, scale_factor=math.nan)),
    ("needs an input of 5", lambda x: F.interpolate(x, 3, mode="trilinear")),
    ("align_corners", lambda x: F.interpolate(x, 3, align_corners=True)),
    ("antialias", lambda x: F.interpolate(x, 3, antialias=True)),
    ("divisible by 3 squared", lambda x: F.pixel_shuffle(x, 3)),
]


@pytest.mark.parametrize(("message", "call"), ERRORS, ids=[message for message, _ in ERRORS])
def test_errors_say_what_is_wrong(message, call):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call(mezzo.ones(1, 4, 5, 5))
