import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo, to_torch

# Each makes a distribution of two positive [2, 3] tensors.
KINDS = {
    "Normal": lambda d, a, b: d.Normal(a, b),
    "Uniform": lambda d, a, b: d.Uniform(-a, b),
    "Bernoulli of probs": lambda d, a, b: d.Bernoulli(a / (a + b)),
    "Bernoulli of logits": lambda d, a, b: d.Bernoulli(logits=a - b),
    "Categorical of probs": lambda d, a, b: d.Categorical(a * b),
    "Categorical of logits": lambda d, a, b: d.Categorical(logits=a - b),
    "Gamma": lambda d, a, b: d.Gamma(a, b),
    "Beta": lambda d, a, b: d.Beta(a, b),
    "Dirichlet": lambda d, a, b: d.Dirichlet(a * b),
    "Independent": lambda d, a, b: d.Independent(d.Normal(a, b), 1),
}


def parameters():
    return [torch.rand(2, 3, dtype=torch.float64) * 3 + 0.2 for _ in range(2)]


@pytest.mark.parametrize("kind", KINDS)
def test_formulas_and_their_gradients_match_pytorch(kind, device):
    given = parameters()
    value = KINDS[kind](torch.distributions, *given).sample((4,))

    def measure(t, place):
        a, b = (place(x.clone()).requires_grad_() for x in given)
        p, q = (KINDS[kind](t.distributions, a + shift, b + shift) for shift in (0, 0.5))
        results = [p.log_prob(place(value)), p.entropy(), t.distributions.kl_divergence(p, q)]
        results.append(p.expand((5, *p.batch_shape)).entropy())
        results += [] if "Categorical" in kind else [p.mean, p.variance]
        assert p.sample((4,)).shape == value.shape
        return [*results, *t.autograd.grad(sum(x.sin().sum() for x in results), [a, b])]

    actual = measure(mezzo, lambda x: to_mezzo(x, device))
    for got, wanted in zip(actual, measure(torch, lambda x: x), strict=True):
        assert_close(got, wanted, 1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_draws_have_the_right_moments_and_gradients(kind, device):
    count, given = 10_000, parameters()
    leaves = [to_mezzo(x, device).expand(count, 2, 3).clone().requires_grad_() for x in given]
    ours = KINDS[kind](mezzo.distributions, *leaves)
    theirs = KINDS[kind](torch.distributions, *(x.requires_grad_() for x in given))
    assert ours.has_rsample == theirs.has_rsample

    def assert_mean(samples, expected):
        samples = to_torch(samples).double()
        assert ((samples.mean(0) - expected).abs() <= 5 * samples.std(0) / count**0.5 + 1e-9).all()

    draws = ours.rsample() if ours.has_rsample else ours.sample()
    if "Categorical" in kind:
        assert_mean(mezzo.nn.functional.one_hot(draws, 3), theirs.probs)
        return
    squares = theirs.variance + theirs.mean**2
    assert_mean(draws, theirs.mean)
    assert_mean(draws**2, squares)
    if ours.has_rsample:
        slopes = mezzo.autograd.grad(draws.square().sum(), leaves)
        for got, wanted in zip(slopes, torch.autograd.grad(squares.sum(), given), strict=True):
            assert_mean(got, wanted)


def test_tiny_concentrations_give_shares(device):
    shares = mezzo.distributions.Dirichlet(mezzo.full((3,), 1e-4, device=device)).sample((200,))
    assert_close(shares.sum(-1), mezzo.ones(200))
    assert shares.min().item() > 0


def test_bad_parameters_and_values_are_refused():
    d = mezzo.distributions
    with pytest.raises(ValueError, match="Normal: scale must be positive"):
        d.Normal(0, -1)
    with pytest.raises(ValueError, match="Categorical: a value is no class"):
        d.Categorical(mezzo.ones(3)).log_prob(mezzo.tensor(3))
    assert d.Normal(0, -1, validate_args=False).scale.item() == -1
