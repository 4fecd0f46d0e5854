import pytest
import torch

import mezzo
from mezzo import nn
from tests.support import assert_close, to_torch


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("constant_", {"val": 0.5}),
        ("zeros_", {}),
        ("ones_", {}),
        ("uniform_", {"a": -3, "b": 2}),
        ("normal_", {"std": 0.02}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "std": 2, "a": -0.5, "b": 6}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_quantiles_are_pytorchs(name, options, device):
    weight = nn.Parameter(mezzo.empty(40, 150, 9, device=device))
    assert getattr(nn.init, name)(weight, **options) is weight
    expected = getattr(torch.nn.init, name)(torch.empty(40, 150, 9), **options)
    levels = torch.tensor([0.02, 0.2, 0.5, 0.8, 0.98])
    error = to_torch(weight).quantile(levels) - expected.quantile(levels)
    assert error.abs().max() <= 0.06 * expected.std()


@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (6, 6)])
def test_orthogonal_and_identity_matrices(shape, device):
    x = nn.init.orthogonal_(mezzo.empty(shape, device=device), gain=2)
    assert_close(x @ x.t() if shape[0] < shape[1] else x.t() @ x, 4 * torch.eye(min(shape)))
    assert_close(nn.init.eye_(x.t()), torch.eye(*shape).t())


def test_gains_and_refusals():
    for name in ("linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"):
        assert nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))
    with pytest.raises(ValueError, match="'gelu' is not known"):
        nn.init.calculate_gain("gelu")
    with pytest.raises(ValueError, match=r"two dimensions, but got \[3\]"):
        nn.init.xavier_uniform_(mezzo.empty(3))
