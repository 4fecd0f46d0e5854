import copy

import pytest
import torch

import mezzo
from tests.support import assert_close, copy_weights, to_mezzo

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

SEQUENCE, IMAGE, VOLUME = (2, 4, 9), (2, 4, 6, 8), (2, 4, 5, 6, 4)
LAYERS = [
    ("Conv1d", SEQUENCE, (4, 6, 4), {"padding": "same", "dilation": 3}),
    ("Conv2d", IMAGE, (4, 6, (3, 2), 2, 1, 1, 2, False), {}),
    ("Conv3d", VOLUME, (4, 2, 3), {"padding": (1, 0, 1)}),
    ("Conv1d", SEQUENCE, (4, 2, 4), {"padding": "same", "padding_mode": "circular"}),
    ("Conv2d", IMAGE, (4, 2, 3), {"padding": (1, 2), "padding_mode": "reflect"}),
    ("Conv3d", VOLUME, (4, 2, 3, 2, 1), {"padding_mode": "replicate"}),
    ("ZeroPad2d", IMAGE, ((0, 1, 2, 3),), {}),
    ("ConstantPad1d", SEQUENCE, ((2, 0), 1.5), {}),
    ("ReflectionPad2d", IMAGE, (3,), {}),
    ("ReplicationPad3d", VOLUME, (1,), {}),
    ("ConvTranspose1d", SEQUENCE, (4, 6, 3, 2, 1, 1, 2, False, 2), {}),
    ("ConvTranspose2d", IMAGE, (4, 3), {"kernel_size": 2, "stride": 2}),
    ("ConvTranspose3d", VOLUME, (4, 2, 4, 2, 1), {}),
    ("MaxPool1d", SEQUENCE, (2,), {"ceil_mode": True}),
    ("MaxPool2d", IMAGE, ((3, 2),), {}),
    ("MaxPool3d", VOLUME, (3, 2, 1), {}),
    ("AvgPool2d", IMAGE, (3, 2, 1), {"count_include_pad": False}),
    ("AdaptiveMaxPool1d", SEQUENCE, (1,), {}),
    ("AdaptiveAvgPool2d", IMAGE, ((None, 3),), {}),
    ("AdaptiveAvgPool3d", VOLUME, ((1, 1, 1),), {}),
    ("Upsample", IMAGE, (), {"scale_factor": 2, "mode": "bilinear", "align_corners": True}),
    ("Upsample", VOLUME, ((3, 7, 8),), {}),
    ("UpsamplingNearest2d", IMAGE, (), {"scale_factor": (2, 3)}),
    ("UpsamplingBilinear2d", IMAGE, (11,), {}),
    ("PixelShuffle", IMAGE, (2,), {}),
    ("PixelUnshuffle", IMAGE, (), {"downscale_factor": 2}),
]
OPTIONS = ("kernel_size", "stride", "padding", "dilation", "groups", "output_size", "scale_factor")


@pytest.mark.parametrize(("name", "shape", "arguments", "options"), LAYERS)
def test_layers_match_pytorch(name, shape, arguments, options, device):
    theirs = getattr(torch.nn, name)(*arguments, **options)
    ours = getattr(mezzo.nn, name)(*arguments, **options).to(device)
    copy_weights(ours, theirs)
    for option in OPTIONS:
        assert getattr(ours, option, None) == getattr(theirs, option, None)
    x = torch.randn(shape)
    for layer in (ours, copy.deepcopy(ours)):
        assert_close(layer(to_mezzo(x, device)), theirs(x))


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
def test_initial_weights_fill_the_same_range(name):
    ours, theirs = (getattr(t.nn, name)(32, 64, 3, groups=2) for t in (mezzo, torch))
    assert ours.weight.abs().amax().item() == pytest.approx(theirs.weight.abs().amax().item(), 0.01)


def test_channels_last_weights_and_results_can_be_viewed_as_rows():
    ours, theirs = (t.nn.Conv2d(4, 3, 3) for t in (mezzo, torch))
    copy_weights(ours, theirs)
    x = torch.randn(IMAGE)
    for layer, given in ((ours, to_mezzo(x)), (theirs, x)):
        (layer(given).view(2, -1)[:, 5:40].sum() + layer.weight.view(3, -1)[:, 7].sum()).backward()
    assert_close(ours.weight.grad, theirs.weight.grad)


def test_output_size_chooses_the_output_padding():
    ours, theirs = (t.nn.ConvTranspose2d(4, 2, 3, 3, 1) for t in (mezzo, torch))
    copy_weights(ours, theirs)
    x = torch.randn(IMAGE)
    for size in [(18, 22), (2, 2, 16, 23)]:
        assert_close(ours(to_mezzo(x), output_size=size), theirs(x, output_size=size))
    with pytest.raises(ValueError, match="from 16 to 18"):
        ours(to_mezzo(x), output_size=(19, 22))


def test_max_pool_layers_return_indices():
    x = torch.randn(IMAGE)
    for name in ("MaxPool2d", "AdaptiveMaxPool2d"):
        ours, theirs = (getattr(t.nn, name)(2, return_indices=True) for t in (mezzo, torch))
        for actual, expected in zip(ours(to_mezzo(x)), theirs(x), strict=True):
            assert_close(actual, expected)


def test_volumes_stay_channels_last_between_layers(device):
    nn, x = mezzo.nn, mezzo.randn(IMAGE, device=device)
    layers = [nn.Conv2d(4, 8, 1), nn.MaxPool2d(2), nn.Upsample(8), nn.PixelShuffle(2)]
    for layer in [*layers, nn.AvgPool2d(2), nn.ConvTranspose2d(2, 3, 2)]:
        x = layer.to(device)(x)
        assert x.is_contiguous() and mezzo._C.stored_strides(x)[1] == 1


def test_a_captured_step_trains_as_an_eager_one(device):
    def losses(wrap):
        mezzo.manual_seed(0)
        nn = mezzo.nn
        model = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.MaxPool2d(2), nn.Conv2d(16, 2, 3))
        optimizer = mezzo.optim.SGD(model.to(device).parameters(), lr=0.01)

        def step(x):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.bfloat16):
                y = model(x).float()
            loss = (y * y).mean()
            loss.backward()
            optimizer.step()
            return loss

        run = wrap(step)
        return [run(mezzo.randn(4, 3, 64, 64, device=device)).item() for _ in range(6)]

    eager = losses(lambda step: step)
    assert eager[-1] < eager[0]
    assert losses(mezzo.capture) == pytest.approx(eager, rel=1e-3)
