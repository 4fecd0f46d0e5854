import math
import types

import pytest

import mezzo
from mezzo import amp, nn
from tests.support import assert_close


class Probe(nn.Module):
    """Notes the dtypes that it meets."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)

    def forward(self, x):
        hidden = self.norm(self.layer(x))
        self.seen = [x.dtype, hidden.dtype, hidden.exp().dtype]
        return {"out": hidden.tanh()}


def prepared(device, **options):
    mezzo.manual_seed(1)
    model = Probe().to(device)
    return amp.initialize(model, mezzo.optim.SGD(model.parameters(), lr=0.5), **options)


def backward(model, optimizer, x, factor=1.0, **options):
    loss = (model(x)["out"] - 0.5).square().mean()
    with amp.scale_loss(loss * factor, optimizer, **options) as scaled:
        scaled.backward()
    return loss


@pytest.fixture
def x(device):
    return mezzo.randn(16, 8, device=device)


@pytest.mark.parametrize("low", [mezzo.float16, mezzo.bfloat16], ids=repr)
@pytest.mark.parametrize("level", ["O0", "O1", "O2", "O3"])
def test_each_level_casts_as_apex_does_and_follows_float32(level, low, x, device):
    wide = mezzo.float32
    weights, seen = {
        "O0": (wide, [wide, wide, wide]),
        "O1": (wide, [wide, low, wide]),
        "O2": (wide, [low, low, low]),
        "O3": (low, [low, low, low]),
    }[level]

    def train(**options):
        model, optimizer = prepared(device, **options)

        @mezzo.capture
        def step(x):
            optimizer.zero_grad()
            loss = backward(model, optimizer, x)
            nn.utils.clip_grad_norm_(amp.master_params(optimizer), 1)
            optimizer.step()
            return loss

        losses = mezzo.stack([step(x) for _ in range(8)])
        assert step.stats.replayed >= 4
        return model, losses

    expected = train(opt_level="O0")[1]
    model, losses = train(opt_level=level, dtype=low, max_loss_scale=1024)
    assert (model.layer.weight.dtype, model.seen, losses.dtype) == (weights, seen, wide)
    assert losses[-1] < 0.8 * losses[0]
    assert_close(losses, expected, 2e-3 if low is mezzo.float16 else 1.6e-2)


def test_gradients_add_up_across_losses_and_scales(x, device):
    plain = prepared(device, opt_level="O0")
    for _ in range(3):
        backward(*plain, x)
    scaled = prepared(device, opt_level="O0", loss_scale="dynamic", num_losses=2)
    amp.load_state_dict(
        {
            name: state | {"scale": 4.0**i}
            for i, (name, state) in enumerate(amp.state_dict().items())
        }
    )
    for loss_id in (0, 1, 0):
        backward(*scaled, x, loss_id=loss_id)
    assert_close(scaled[0].layer.weight.grad, plain[0].layer.weight.grad)


def test_an_overflow_skips_one_step_and_lowers_its_own_scale(x, device):
    model, optimizer = prepared(device, num_losses=2, max_loss_scale=256)
    start = model.layer.weight.detach().clone()
    backward(model, optimizer, x, math.inf, loss_id=1)
    backward(model, optimizer, x)
    optimizer.step()
    assert mezzo.equal(model.layer.weight, start)
    assert [state["scale"] for state in amp.state_dict().values()] == [256, 128]
    optimizer.zero_grad()
    backward(model, optimizer, x)
    optimizer.step()
    assert not mezzo.equal(model.layer.weight, start)


def test_a_failed_backward_pass_keeps_earlier_gradients(x, device):
    model, optimizer = prepared(device, loss_scale=8)
    loss = backward(model, optimizer, x)
    before = model.layer.weight.grad.clone()
    with (
        pytest.raises(RuntimeError, match="retain_graph"),
        amp.scale_loss(loss, optimizer) as scaled,
    ):
        scaled.backward()
    assert mezzo.equal(model.layer.weight.grad, before)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="with the letter O, but is '01'"):
        prepared("cpu", opt_level="01")
    with pytest.raises(RuntimeError, match="initialized already"):
        amp.initialize(*prepared("cpu"))
    model = Probe()
    with pytest.raises(RuntimeError, match=r"amp\.initialize first"):
        backward(model, mezzo.optim.SGD(model.parameters()), mezzo.ones(2, 8))


@pytest.mark.parametrize(
    ("options", "dtypes"),
    [
        ({"keep_batchnorm_fp32": "True"}, [mezzo.float16, mezzo.float32]),
        ({"keep_batchnorm_fp32": False}, [mezzo.float16, mezzo.float16]),
        ({"master_weights": True}, [mezzo.float32, mezzo.float32]),
    ],
)
def test_o3_can_spare_parameters(options, dtypes, x, device):
    model = mezzo.nn.Sequential(mezzo.nn.Linear(8, 2), mezzo.nn.BatchNorm1d(2)).to(device)
    expected = model(x)
    amp.initialize(model, opt_level="O3", **options)
    assert [layer.weight.dtype for layer in model] == dtypes
    assert_close(model(x), expected, 1.6e-2)


def test_registered_functions_cast_their_arguments(device):
    names = "half", "float", "promote"
    functions = types.SimpleNamespace(**dict.fromkeys(names, lambda a, b: (a.dtype, b.dtype)))
    for name in names:
        getattr(amp, f"register_{name}_function")(functions, name)
    low, wide = mezzo.bfloat16, mezzo.float32
    a, b = (mezzo.ones(1, dtype=dtype, device=device) for dtype in (low, wide))
    amp.initialize([], opt_level="O1", dtype=low)
    assert [getattr(functions, name)(a, b=b) for name in names] == [(low, low), *[(wide, wide)] * 2]
    amp.initialize([], opt_level="O0")
    assert functions.half(a, b) == (low, wide)
