"""Small models, and ways to compare two. Ranks start faster without PyTorch."""

import numpy as np

import mezzo
from mezzo import nn


class Branching(nn.Module):
    """`side` runs only on request, and `pooler` never."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 16), nn.LayerNorm(16))
        self.side, self.pooler, self.head = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 3)

    def forward(self, x, branch=True):
        x = self.body(x)
        return self.head(x + self.side(x) if branch else x)


class Masked(nn.Module):
    """Its backward pass needs a buffer, and its forward pass writes others."""

    def __init__(self, norm=nn.BatchNorm1d):
        super().__init__()
        self.linear, self.norm = nn.Linear(6, 4, bias=False), norm(4)
        self.register_buffer("mask", mezzo.tensor([1.0, 0.5, 1.0, 2.0]))

    def forward(self, x):
        return self.norm(self.linear(x)) * self.mask


class Coded(nn.Module):
    """Two codes, at -1 and 1."""

    def __init__(self):
        super().__init__()
        self.gain, self.quantizer = nn.Parameter(mezzo.ones(1)), nn.VectorQuantizer(2, 1, 0.5)
        self.quantizer.codebook.copy_(mezzo.tensor([[-1.0], [1.0]]))

    def forward(self, x):
        return self.quantizer(x * self.gain)[0]


def made(kind, device, *arguments, seed=0):
    mezzo.manual_seed(seed)
    return kind(*arguments).to(device)


def batch(step, device, *shape):
    values = np.random.default_rng(step).standard_normal(shape or (8, 6))
    return mezzo.tensor(values, dtype=mezzo.float32, device=device)


def loss_of(output):
    return (output.float() - 0.5).square().mean()


def assert_near(actual, expected, tolerance=2e-5, name=""):
    actual, expected = (
        mezzo.as_tensor(x).detach().cpu().double().numpy() for x in (actual, expected)
    )
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance, equal_nan=False, err_msg=name
    )


def assert_same_state(model, reference, tolerance=2e-5):
    state, expected = model.state_dict(), reference.state_dict()
    assert list(state) == list(expected)
    for name in state:
        assert_near(state[name], expected[name], tolerance, name)


def assert_same_gradients(model, reference, tolerance=2e-5):
    for (name, own), other in zip(model.named_parameters(), reference.parameters(), strict=True):
        assert (own.grad is None) == (other.grad is None), name
        if own.grad is not None:
            assert_near(own.grad, other.grad, tolerance, name)


def trainer(model, optimizer, loss=lambda model, x: loss_of(model(x))):
    def step(*arguments):
        optimizer.zero_grad()
        loss(model, *arguments).backward()
        optimizer.step()

    return step


def momentum(model):
    return mezzo.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.1)
