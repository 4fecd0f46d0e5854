"""Where a head reads one token of each sequence, the work before it is done for those alone."""

import re

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from mezzo.bench.portable import Workloads
from tests.capture.steps import agree_in_norm, captured_like_eager, passes_in, with_gradients

BATCH, LENGTH, WIDTH, HIDDEN = 32, 33, 32, 48


def spelt_out(x, norm):
    centred = x - x.mean(-1, keepdim=True)
    return norm.weight * centred * (centred.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()


def has_wide_layer(head, device, dtype=mezzo.float32, normalize=lambda x, norm: norm(x)):
    """Whether the last block's hidden layer, or its gradient, is still made for every token."""

    def make_step():
        layers = [nn.Linear(8, WIDTH), nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)]
        first, up, down, norm = model = nn.ModuleList([*layers, nn.LayerNorm(WIDTH)]).to(device)
        inputs = mezzo.randn(BATCH, LENGTH, 8, device=device)
        slopes = mezzo.randn(WIDTH, device=device)

        def step():
            # With the same inputs, what the last call left in memory would pass for right.
            inputs.copy_(inputs.roll(1, 0))
            with mezzo.autocast(device, dtype):
                x = first(inputs).cumsum(1)
                x = normalize(x + F.dropout(down(F.gelu(up(x))), 0.25), norm)
            loss = (head(x).float().tanh() * slopes).sum()
            return [y for y in with_gradients(model, loss) if y is not None]

        return step

    step = agree_in_norm(make_step, 1e-4 if dtype == mezzo.float32 else 2e-2)
    wide = rf"\[({BATCH * LENGTH}|{BATCH}, {LENGTH}), {HIDDEN}\]"
    return re.search(wide, step._cache.explain().split("launches for")[-1]) is not None


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16], ids=str)
@pytest.mark.parametrize(
    "head",
    [lambda x: x[:, 0], lambda x: x[:, -1], lambda x: x[:, 3:4]],
    ids=["first", "last", "slice"],
)
def test_only_the_token_that_is_read_is_worked_out(head, dtype, device):
    assert not has_wide_layer(head, device, dtype)


def test_through_a_norm_that_is_spelt_out(device):
    assert not has_wide_layer(lambda x: x[:, 0], device, normalize=spelt_out)


NEAR_MISSES = {
    "two tokens": lambda x: x[:, 0] * x[:, 1],
    "a run of tokens": lambda x: x[:, :2],
    "all are read too": lambda x: x[:, 0] + x.mean(1),
    "a mean over the tokens": lambda x: (x - x.mean(1, keepdim=True))[:, 0],
    "a softmax over the tokens": lambda x: x.softmax(1)[:, 0],
    "one sequence": lambda x: x[0],
    "one feature": lambda x: x[..., :1],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_keep_their_rows(name, device):
    assert has_wide_layer(NEAR_MISSES[name], device)


@pytest.mark.parametrize("disabled", [[], ["fuse_rows"]], ids=["fused", "apart"])
def test_a_vision_transformer_has_the_eager_gradients(disabled, device):
    everyday = Workloads("mezzo").modules[1]

    def make_step():
        model = everyday.Vit(64, 64, 2).to(device)
        pictures, labels = (x.to(device) for x in everyday.pictures(64, 64))

        def step():
            pictures.copy_(pictures.roll(1, 0))
            return with_gradients(model, model(pictures, labels))

        return step

    step = captured_like_eager(make_step, 1e-4, disable=disabled)
    assert "narrow_to_used_rows" in passes_in(step)
