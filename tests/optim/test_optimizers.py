import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo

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
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_follows_pytorch(name, options, dtype, device):
    starts = [torch.randn(shape, dtype=dtype) for shape in ((7, 5), (), (1030,), (0,))]
    gradients = [[torch.randn_like(x) for x in starts] for _ in range(6)]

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
        assert_close(got, wanted)
        for key, value in expected_state[wanted].items():
            assert_close(state[got][key], value)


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
