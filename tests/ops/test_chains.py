"""Random chains of views, indexing, in-place writes and reductions do what PyTorch's do."""

import random

import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo

# Each step takes a seeded Random and a tensor with elements. The two libraries see the same shapes,
# and so make the same choices.


def any_dim(rng, x):
    return rng.randrange(-x.ndim, x.ndim)


def basic_key(rng, x):
    def entry(size):
        start = rng.randrange(size)
        return rng.choice([start - size, slice(None), slice(start, None, rng.randint(1, 2))])

    return tuple(entry(size) for size in x.shape[: rng.randint(1, x.ndim)])


def advanced_key(rng, x):
    """Names no element twice, so that a write through it has one outcome."""
    key = [slice(None)] * x.ndim
    dims = rng.sample(range(x.ndim), rng.randint(1, min(x.ndim, 2)))
    count = rng.randint(1, min(x.shape[d] for d in dims))
    for d in dims:
        positions = rng.sample(range(x.shape[d]), count)
        if rng.random() < 0.3:
            key[d] = [i in positions for i in range(x.shape[d])]
        else:
            key[d] = [i - rng.choice([0, x.shape[d]]) for i in positions]
    return tuple(key)


def assign(key_for):
    def write(rng, x):
        key = key_for(rng, x)
        x[key] = rng.choice([0.5, x[key].clone().sin(), x.mean()])

    return write


def positions(rng, x, dim):
    return x.new_tensor(rng.choices(range(x.shape[dim]), k=3)).long()


def add_slices(rng, x):
    dim = any_dim(rng, x)
    x.index_add_(dim, positions(rng, x, dim), x.clone().index_select(dim, positions(rng, x, dim)))


VIEWS = [
    lambda rng, x: x[basic_key(rng, x)],
    lambda rng, x: x.transpose(any_dim(rng, x), any_dim(rng, x)),
    lambda rng, x: x.movedim(any_dim(rng, x), any_dim(rng, x)),
    lambda rng, x: x.unflatten(any_dim(rng, x), (1, -1)),
    lambda rng, x: x.unsqueeze(0).diagonal() if x.ndim < 2 else x.diagonal(0, 0, -1),
    lambda rng, x: x.unfold(-1, min(2, x.shape[-1]), 2),
]
COPIES = [
    lambda rng, x: x[advanced_key(rng, x)],
    lambda rng, x: x.flip(any_dim(rng, x)),
    lambda rng, x: x.roll(1, any_dim(rng, x)),
    lambda rng, x: x.clone().chunk(2, any_dim(rng, x))[-1].clone(),
    lambda rng, x: x.sum(any_dim(rng, x), keepdim=rng.random() < 0.5),
    lambda rng, x: x.cumsum(any_dim(rng, x)),
    lambda rng, x: x.clone().logsumexp(any_dim(rng, x)).clone(),
    lambda rng, x: x.clone().var(any_dim(rng, x), correction=0).clone(),
]
WRITES = [
    assign(basic_key),
    assign(advanced_key),
    add_slices,
    lambda rng, x: x.mul_(-0.5),
    lambda rng, x: x.add_(x.mean(any_dim(rng, x), keepdim=True)),
    lambda rng, x: x.__setitem__(x > 0.6180339, 0.25),
]


def run_chain(rng, live, views=VIEWS, copies=COPIES):
    """Every tensor along the way, as it is after all the writes."""
    for _ in range(12):
        x = rng.choice([x for x in live if 0 < x.ndim < 7])
        steps = rng.choice([views, views, copies, WRITES, WRITES])
        result = rng.choice(steps)(rng, x)
        if steps is not WRITES:
            live.append(result)
    return live


def differentiate(tensors):
    sum((i + 1) * x.sin().sum() for i, x in enumerate(tensors)).backward()


def assert_all_close(actual, expected, seed):
    for got, wanted in zip(actual, expected, strict=True):
        try:
            assert_close(got, wanted)
        except AssertionError as error:
            error.add_note(f"with seed {seed}")
            raise


def plain_chain(seed, leaf):
    live = run_chain(random.Random(seed), [leaf.clone()])
    differentiate(live)
    return [*live, leaf.grad]


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_chains_match_pytorch(first_seed, device):
    for seed in range(first_seed, first_seed + 50):
        start = torch.randn(3, 4, 5, dtype=torch.float64)
        actual = plain_chain(seed, to_mezzo(start, device).requires_grad_())
        assert_all_close(actual, plain_chain(seed, start.requires_grad_()), seed)


def merged(rng, x):
    first = rng.randrange(x.ndim)
    return x.flatten(first, rng.randrange(first, x.ndim))


# Whether each of these is a view or a copy depends on the strides.
RESHAPES = [
    merged,
    lambda rng, x: x.reshape(x.shape[0], -1),
    lambda rng, x: x.view(-1) if x.is_contiguous() else x.ravel(),
    lambda rng, x: x.contiguous(),
    lambda rng, x: x.movedim(min(1, x.ndim - 1), -1).contiguous(),
    lambda rng, x: x.movedim(min(1, x.ndim - 1), -1).flatten(0, max(x.ndim - 2, 0)),
]
ORDERED_COPIES = [
    lambda rng, x: x.clone(),
    lambda rng, x: x * 2,
    lambda rng, x: x.flip(any_dim(rng, x)),
    lambda rng, x: x.clone().softmax(any_dim(rng, x)).clone(),
    lambda rng, x: x.masked_fill(x > 0.6180339, 1),
]
# Each takes a library's functions and a convolution's result, and saves nothing that is written.
AFTER_CONVOLUTION = [
    lambda f, y: y,
    lambda f, y: y.relu() + 1,
    lambda f, y: f.batch_norm(y, None, None, training=True),
    lambda f, y: f.group_norm(y, 2),
    lambda f, y: f.instance_norm(y),
    lambda f, y: getattr(f, f"max_pool{y.ndim - 2}d")(y, 2, 1),
    lambda f, y: getattr(f, f"avg_pool{y.ndim - 2}d")(y, 2, 1),
    lambda f, y: f.interpolate(y, scale_factor=2),
    lambda f, y: f.pad(y, (1, 1)),
]


def convolution_chain(seed, t, place):
    """Chains from a result, from a norm or a pool of it, and then from the weight and gradients."""
    rng, source = random.Random(seed), torch.Generator().manual_seed(seed)
    axes = rng.randint(1, 3)
    kind = getattr(t.nn, rng.choice(["Conv", "ConvTranspose"]) + f"{axes}d")
    x = place(torch.randn(2, 3, *[4] * axes, dtype=torch.float64, generator=source))
    layer = kind(3, 4, 2, bias=False).to(x.device, t.float64)
    layer.weight.data.copy_(place(torch.randn(tuple(layer.weight.shape), generator=source)))

    y = rng.choice(AFTER_CONVOLUTION)(t.nn.functional, layer(x.requires_grad_()))
    views = VIEWS + RESHAPES * 2
    live = run_chain(rng, [y], views, ORDERED_COPIES)
    differentiate(live)
    (returned,) = t.autograd.grad(layer(x).sin().sum(), layer.weight)
    owners = [layer.weight, layer.weight.grad, x.grad, returned]
    for owner in owners:
        live += run_chain(rng, [owner.data], views, ORDERED_COPIES)
    contiguity = t.tensor([x.is_contiguous() for x in live + owners])
    return [*live, *owners, layer(x), contiguity]


@pytest.mark.parametrize("first_seed", range(0, 120, 40))
def test_chains_from_convolutions_match_pytorch(first_seed, device):
    for seed in range(first_seed, first_seed + 40):
        actual = convolution_chain(seed, mezzo, lambda x: to_mezzo(x, device))
        assert_all_close(actual, convolution_chain(seed, torch, lambda x: x), seed)


def test_a_number_goes_through_a_mask_without_a_wait(device):
    @mezzo.capture
    def clear(x):
        y = x.clone()
        y[y < 0] = 0
        return y[mezzo.arange(2, device=device), y.argmax(1)].cumsum(0)

    # Warnings from capture are errors here, so a step that read the mask on the host would fail.
    for _ in range(4):
        x = mezzo.randn(2, 9, device=device)
        assert_close(clear(x), x.relu().amax(1).cumsum(0))
