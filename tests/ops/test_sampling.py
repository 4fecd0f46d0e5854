"""Samplers follow their distributions, to within five standard errors."""

import pytest

import mezzo

DRAWS = 20_000
WEIGHTS = [1.0, 0.0, 3.0, 6.0]


def assert_shares(samples, expected):
    shares = samples.flatten().bincount(minlength=len(expected)) / samples.numel()
    for share, wanted in zip(shares.tolist(), expected, strict=True):
        assert share == pytest.approx(wanted, abs=5 * (wanted * (1 - wanted) / DRAWS) ** 0.5)


def test_multinomial(device):
    weights = mezzo.tensor(WEIGHTS, device=device)
    rows = weights.expand(DRAWS, -1)
    assert_shares(weights.multinomial(DRAWS, replacement=True), [0.1, 0, 0.3, 0.6])
    assert_shares(rows.multinomial(1), [0.1, 0, 0.3, 0.6])
    drawn = rows.multinomial(3)
    assert_shares(drawn[:, 0], [0.1, 0, 0.3, 0.6])
    assert drawn.sort().values.eq(drawn.new_tensor([0, 2, 3])).all()


def test_randperm(device):
    order = mezzo.randperm(DRAWS, device=device)
    assert order.sort().values.equal(mezzo.arange(DRAWS, device=device))
    assert_shares((order[1:] > order[:-1]).long(), [0.5, 0.5])


def test_a_dtype_can_be_filled_to_its_limits(device):
    order = mezzo.randperm(256, dtype=mezzo.uint8, device=device)
    drawn = mezzo.randint(256, (DRAWS,), dtype=mezzo.uint8, device=device)
    assert sorted(order.tolist()) == drawn.unique().tolist() == list(range(256))
    assert mezzo.randint(-(2**31), 2**31, (99,), dtype=mezzo.int32, device=device).min() < -(2**30)


def test_bernoulli_and_integers(device):
    x = mezzo.full((DRAWS,), 0.2, device=device)
    assert_shares(mezzo.bernoulli(x).long(), [0.8, 0.2])
    assert_shares(mezzo.randint_like(x, 1, 3).long(), [0, 0.5, 0.5])
    assert_shares(x.long().random_(2), [0.5, 0.5])
    assert_shares(x.bool().bernoulli_(0.9).long(), [0.1, 0.9])


def test_moments(device):
    x = mezzo.full((DRAWS,), 3.0, device=device)
    for samples, mean, std in [
        (mezzo.normal(x, 2), 3, 2),
        (mezzo.normal(1, 0.5, (DRAWS,), device=device), 1, 0.5),
        (x.clone().exponential_(4), 0.25, 0.25),
    ]:
        assert samples.mean().item() == pytest.approx(mean, abs=5 * std / DRAWS**0.5)
        assert samples.std().item() == pytest.approx(std, rel=0.05)


def test_a_restored_state_repeats_its_draws():
    mezzo.manual_seed(-1)
    mezzo.rand(2)
    state, expected = mezzo.get_rng_state(), mezzo.randn(5)
    assert mezzo.randn(5, generator=mezzo.Generator().set_state(state)).equal(expected)
    mezzo.set_rng_state(state)
    assert mezzo.randn(5).equal(expected)
    assert mezzo.initial_seed() == 2**64 - 1
