import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo, to_torch

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {"weight_decay": 0.1}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.7), "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "eps": 1e-3}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1}),
    ("Adamax", {"weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.5}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("Adafactor", {"eps": (1e-7, 1e-3)}),
    (
        "Adafactor",
        {"beta2_decay": -0.5, "eps": (0.3, 2.0), "d": 1.1, "weight_decay": 0.1, "maximize": True},
    ),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_follows_pytorch(name, options, dtype, device):
    # PyTorch's Adafactor divides by a parameter's size, and its NAdam keeps a float32 product.
    last = (2, 3, 4) if name == "Adafactor" else (0,)
    tolerance = 2e-5 if name == "NAdam" else None
    starts = [torch.randn(shape, dtype=dtype) for shape in ((7, 5), (), (1030,), last)]
    gradients = [[torch.randn_like(x) for x in starts] for _ in range(8)]

    def train(t, place):
        params = [t.nn.Parameter(place(x)) for x in starts]
        groups = [{"params": params[:2], "lr": 0.05}, {"params": params[2:]}]
        optimizer = getattr(t.optim, name)(groups, lr=0.1, **options)
        for step, of_step in enumerate(gradients):
            for parameter, gradient in zip(params, of_step, strict=True):
                parameter.grad = place(gradient)
            if step == 2:
                params[0].grad = None
            optimizer.step()
            optimizer.param_groups[1]["lr"] *= 0.7
        return params, optimizer.state

    actual, state = train(mezzo, lambda x: to_mezzo(x, device))
    expected, expected_state = train(torch, torch.clone)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, tolerance)
        for key, value in expected_state[wanted].items():
            assert_close(state[got][key], value, tolerance)


@pytest.mark.parametrize(
    "options", [{}, {"nesterov": False, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}], ids=str
)
def test_muon_follows_pytorch(options, device, monkeypatch):
    shapes = (24, 8), (8, 24)
    gradients = [[torch.randn(shape) for shape in shapes] for _ in range(3)]

    def train(t, place):
        params = [t.nn.Parameter(place(torch.ones(shape))) for shape in shapes]
        optimizer = t.optim.Muon(params, lr=0.5, momentum=0.6, **options)
        for of_step in gradients:
            for parameter, gradient in zip(params, of_step, strict=True):
                parameter.grad = place(gradient)
            optimizer.step()
        return params, [optimizer.state[x]["momentum_buffer"] for x in params]

    actual, buffers = train(mezzo, lambda x: to_mezzo(x, device))
    rounded, expected_buffers = train(torch, torch.clone)
    # Both iterate in bfloat16 but round at other places, so each is measured against float32.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    for got, theirs, exact in zip(actual, rounded, train(torch, torch.clone)[0], strict=True):
        assert (to_torch(got) - exact).norm() < 2 * (theirs - exact).norm() < 0.15 * exact.norm()
    for got, wanted in zip(buffers, expected_buffers, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("name", ["NAdam", "Adafactor", "Muon"])
def test_a_captured_step_skips_an_overflow_and_follows_options(name, device):
    def train(wrap, factors):
        mezzo.manual_seed(0)
        weight, scaler = (
            mezzo.nn.Parameter(mezzo.randn(3, 4, device=device)),
            mezzo.amp.GradScaler(),
        )
        optimizer = getattr(mezzo.optim, name)([weight], lr=0.1)

        @wrap
        def step(factor):
            optimizer.zero_grad()
            scaler.scale(weight.sin().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()

        for factor in factors:
            if factor == 2:
                optimizer.param_groups[0].update(ns_steps=1, d=1.5, beta2_decay=-0.1, lr=0.05)
            step(mezzo.tensor(factor, device=device))
        return weight, *optimizer.state[weight].values()

    captured = train(mezzo.capture, [1.0] * 5 + [torch.inf, 1.0, 2.0])
    for got, wanted in zip(captured, train(lambda step: step, [1.0] * 6 + [2.0]), strict=True):
        assert_close(got, wanted)


def test_apex_s_adam(device):
    def moved(**options):
        weight = mezzo.nn.Parameter(mezzo.ones((), device=device))
        weight.grad = mezzo.full_like(weight, 2)
        mezzo.optim.FusedAdam([weight], 0.1, betas=(0.5, 0.96), weight_decay=1, **options).step()
        return weight.item()

    assert moved() == pytest.approx(0.8)
    assert moved(adam_w_mode=False) == pytest.approx(0.9)
    assert moved(bias_correction=False) == pytest.approx(0.9 - 0.1 * 0.5 / 0.2)


@pytest.mark.parametrize("limit", [0.5, 1000])
def test_clipping_follows_pytorch(limit, device):
    expected = [torch.nn.Parameter(torch.zeros(shape)) for shape in ((40, 130), (3,))]
    actual = [mezzo.nn.Parameter(to_mezzo(x, device)) for x in expected]
    for got, wanted in zip(actual, expected, strict=True):
        wanted.grad = torch.randn_like(wanted)
        got.grad = to_mezzo(wanted.grad, device)
    assert_close(
        mezzo.nn.utils.clip_grad_norm_(actual, limit),
        torch.nn.utils.clip_grad_norm_(expected, limit),
    )
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got.grad, wanted.grad)


def test_bad_options_are_refused():
    params = [mezzo.nn.Parameter(mezzo.ones(1))]
    with pytest.raises(ValueError, match="lr must not be negative, but is -1"):
        mezzo.optim.SGD(params, lr=-1)
    with pytest.raises(ValueError, match="betas must be at least 0 and below 1"):
        mezzo.optim.AdamW(params, betas=(0.9, 1))
    with pytest.raises(ValueError, match="more than one group"):
        mezzo.optim.SGD([{"params": params}, {"params": params}])
    with pytest.raises(ValueError, match="no parameters"):
        mezzo.optim.SGD([])
