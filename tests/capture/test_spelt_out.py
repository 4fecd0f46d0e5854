"""Attention, norms and activations that are written out by hand run as the fused ones would."""

import math
import re

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from mezzo.utils.checkpoint import checkpoint
from tests.capture.steps import agree_in_norm, kinds_in, with_gradients, work_in

BATCH, HEADS, FEATURES = 2, 3, 16


def attention_step(
    weigh,
    device,
    length=16,
    features=FEATURES,
    batch=BATCH,
    hides_a_row=False,
    wrap=lambda f, x: f(x),
):
    """`weigh` turns the scores, a mask of the visible keys and a learned bias into weights."""

    width = HEADS * features

    def make_step():
        layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in "qkv").to(device)
        bias = mezzo.randn(HEADS, length, length, device=device).requires_grad_()
        x, slopes = (mezzo.randn(batch, length, width, device=device) for _ in "xs")
        visible = mezzo.rand(batch, 1, length, length, device=device) < 0.7
        visible[..., 0] = True
        visible[0, 0, 2] = not hides_a_row

        def attend(x):
            q, k, v = (f(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for f in layers)
            weights = weigh(q @ k.transpose(2, 3), visible, bias)
            return (weights @ v).transpose(1, 2).flatten(2)

        def step():
            with mezzo.autocast(device, mezzo.bfloat16):
                mixed = wrap(attend, x * 2)
            return [mixed, *with_gradients(layers, (mixed * slopes).sum())[1:]]

        return step

    return agree_in_norm(make_step, 3e-2)


def is_fused(step):
    kinds = kinds_in(step)
    return kinds.count("attention") == kinds.count("attention_backward") == 1


def filled(value):
    return lambda s, seen, bias: (s / math.sqrt(FEATURES)).masked_fill(~seen, value).softmax(-1)


def added(s, seen, bias):
    return (s * 0.25 + (1 - seen.float()) * -10000).softmax(-1)


def dropped(s, seen, bias):
    return F.dropout(added(s, seen, bias), 0.25)


def in_place(s, seen, bias):
    s *= 0.25
    s += bias.detach()
    return s.masked_fill_(~seen, -math.inf).softmax(-1, dtype=mezzo.float32).to(s.dtype)


FUSED = {
    "plain": lambda s, seen, bias: s.softmax(-1),
    "infinite fill": filled(-math.inf),
    "finite fill": filled(-1e9),
    "where": lambda s, seen, bias: mezzo.where(seen, s / 4, -1e4).softmax(3),
    "added": added,
    "dropout": dropped,
    "in place": in_place,
}


@pytest.mark.parametrize("name", FUSED)
def test_attention_is_fused_both_ways(name, device):
    assert is_fused(attention_step(FUSED[name], device))


def test_attention_whose_gemms_are_padded(device):
    assert is_fused(attention_step(added, device, length=197, features=128, batch=19))


@pytest.mark.parametrize("length", [16, 49])
@pytest.mark.parametrize(
    "weigh",
    [
        lambda s, seen, bias: (s + bias).softmax(-1),
        lambda s, seen, bias: ((s + bias) * 0.3).masked_fill(~seen, -1e4).softmax(-1),
        lambda s, seen, bias: ((s / 4).masked_fill(~seen, -1e4) + bias.tanh()).float().softmax(-1),
        lambda s, seen, bias: (s * 0.3 + bias + (1 - seen.float()) * -1e9).softmax(-1),
    ],
    ids=["plain", "scaled and filled", "after a fill", "swamped"],
)
def test_a_learned_bias_gets_its_gradient_from_fused_attention(weigh, length, device):
    def make_step():
        *inputs, slopes = mezzo.randn(4, 3, 2, length, 16, device=device).bfloat16()
        q, k, v = (x.clone().requires_grad_() for x in inputs)
        bias = mezzo.randn(2, length, length, device=device).requires_grad_()
        seen = mezzo.rand(3, 1, length, length, device=device) < 0.7
        seen[0, :, ::2] = False

        def step():
            mixed = weigh(q @ k.transpose(2, 3), seen, bias).bfloat16() @ v
            return [mixed, *mezzo.autograd.grad(mixed, (q, k, v, bias), slopes)]

        return step

    assert is_fused(agree_in_norm(make_step, 2e-2))


@pytest.mark.parametrize("weigh", [filled(-1e9), filled(-1e4), added], ids=["1e9", "1e4", "added"])
def test_a_fully_masked_row_keeps_its_weights(weigh, device):
    assert is_fused(attention_step(weigh, device, hides_a_row=True))


@pytest.mark.parametrize(
    ("length", "heads", "each_query"), [(24, 2, True), (192, 2, True), (136, 44, False)]
)
@pytest.mark.parametrize(
    "hide",
    [
        lambda s, seen: s + (1 - seen.float()) * -1e9,
        lambda s, seen: s + (~seen).to(s.dtype) * mezzo.finfo(s.dtype).min,
        lambda s, seen: s.masked_fill(~seen, -1e9),
        lambda s, seen: (s + (1 - seen.float()) * -1e9).masked_fill(~seen[1], -math.inf),
    ],
    ids=["added", "added in 16 bits", "filled", "both"],
)
def test_wholly_hidden_rows_give_the_eager_gradients(hide, length, heads, each_query, device):
    def make_step():
        *inputs, slopes = mezzo.randn(4, 2, heads, length, 16, device=device).bfloat16()
        q, k, v = (x.clone().requires_grad_() for x in inputs)
        seen = mezzo.rand(2, 1, length if each_query else 1, length, device=device) < 0.7
        seen[0, :, ::2] = False

        def step():
            mixed = hide(q @ k.transpose(2, 3) * 0.3, seen).softmax(3).bfloat16() @ v
            return [mixed, *mezzo.autograd.grad(mixed, (q, k, v), slopes)]

        return step

    assert is_fused(agree_in_norm(make_step, 2e-2))


def test_a_row_of_infinities_is_still_nan(device):
    q, k, v = mezzo.randn(3, 2, 2, 8, 16, device=device).bfloat16()
    hidden = mezzo.arange(8, device=device)[:, None] == 5

    def step():
        return [(q @ k.transpose(2, 3)).masked_fill(hidden, -math.inf).softmax(3) @ v]

    assert "attention" in kinds_in(agree_in_norm(lambda: step, 3e-2))


def with_a_hook(s, seen, bias):
    s.register_hook(lambda gradient: gradient * 2)
    return s.softmax(-1)


def read_twice(s, seen, bias):
    weights = s.softmax(-1)
    return weights * weights


NEAR_MISSES = {
    "another axis": lambda s, seen, bias: s.softmax(2),
    "a small fill": filled(-1.0),
    "capped": lambda s, seen, bias: (s.tanh() * 5).softmax(-1),
    "transposed": lambda s, seen, bias: s.softmax(-1).transpose(2, 3),
    "masked afterwards": lambda s, seen, bias: s.softmax(-1) * seen,
    "rescaled": lambda s, seen, bias: s.softmax(-1) * 2,
    "detached": lambda s, seen, bias: (s + s.detach()).softmax(-1),
    "a hook": with_a_hook,
    "read twice": read_twice,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_of_attention_stay_as_they_are(name, device):
    assert "attention" not in kinds_in(attention_step(NEAR_MISSES[name], device))


def test_checkpointed_attention_drops_the_same_weights_twice(device):
    # With these lengths, fused attention would number its noise in another way.
    step = attention_step(dropped, device, 130, wrap=checkpoint)
    assert "attention" not in kinds_in(step)


@pytest.mark.parametrize("length", [12, 192])
def test_grouped_keys_agree_with_repeated_ones(length, device):
    q = mezzo.randn(2, length, 6, 64, device=device).bfloat16().transpose(1, 2).requires_grad_()
    k, v = (
        x.transpose(1, 2).requires_grad_()
        for x in mezzo.randn(2, 2, length, 2, 64, device=device).bfloat16()
    )

    def results(k_used, v_used, **options):
        mixed = F.scaled_dot_product_attention(q, k_used, v_used, is_causal=True, **options)
        return mixed, *mezzo.autograd.grad(mixed, (q, k, v), q.detach().cos())

    expected = results(k.repeat_interleave(3, 1), v.repeat_interleave(3, 1))
    for found, wanted in zip(results(k, v, enable_gqa=True), expected, strict=True):
        assert (found.float() - wanted.float()).norm() <= 1e-2 * wanted.float().norm()


def layer_norm(x, gain, shift, dim=-1):
    centred = x - x.mean(dim, keepdim=True)
    return gain * centred / mezzo.sqrt(centred.pow(2).mean(dim, keepdim=True) + 1e-5) + shift


def rms_norm(x, gain, shift):
    return gain * (x * mezzo.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)) + shift


def by_moments(x, gain, shift):
    mean, square = x.mean(-1, keepdim=True), (x * x).mean(-1, keepdim=True)
    return (x - mean) * (square - mean * mean + 1e-5).rsqrt() * gain + shift


def norm_step(norm, device, dtype, shape=(3, 7, 96)):
    def make_step():
        model = nn.ModuleList(
            [nn.Linear(8, shape[-1]), nn.LayerNorm(shape[-1]), nn.Linear(shape[-1], 8)]
        )
        before, affine, after = model.to(device)
        x, skip = mezzo.randn(*shape[:-1], 8, device=device), mezzo.randn(*shape, device=device)

        def step():
            with mezzo.autocast(device, dtype):
                y = after(norm(F.dropout(before(x), 0.25) + skip, affine.weight, affine.bias))
            return [y, *with_gradients(model, (y * x).sum())[1:]]

        return step

    return agree_in_norm(make_step, 1e-5 if dtype == mezzo.float32 else 1e-2)


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16], ids=str)
@pytest.mark.parametrize("norm", [layer_norm, rms_norm, by_moments])
def test_a_spelt_out_norm_costs_what_the_fused_one_does(norm, dtype, device):
    fused = norm_step(lambda x, gain, shift: F.layer_norm(x, [96], gain, shift), device, dtype)
    kinds = kinds_in(norm_step(norm, device, dtype))
    assert kinds.count("row_passes") == 2
    assert len(kinds) <= len(kinds_in(fused))


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, gain, shift: layer_norm(x, gain, shift, 0),
        lambda x, gain, shift: (x - x.mean(-1)) * gain + shift,
        lambda x, gain, shift: (x - x.mean(-1, keepdim=True).flip(0)) * gain + shift,
        lambda x, gain, shift: layer_norm(x, gain, shift) / x.sum(0).square().add(1),
        lambda x, gain, shift: layer_norm(x, gain, shift).t() + x.amax(-1, keepdim=True),
    ],
    ids=["columns", "no keepdim", "another row's", "a column's", "transposed"],
)
def test_near_misses_of_a_norm_agree(norm, device):
    norm_step(norm, device, mezzo.float32, shape=(40, 40))


@pytest.mark.parametrize(
    ("gelu", "fused"),
    [
        (lambda h: h * 0.5 * (1 + mezzo.erf(h / math.sqrt(2))), 2),
        (lambda h: 0.5 * h * (1 + mezzo.tanh(0.79788 * (h + 0.044715 * h.pow(3)))), 1),
    ],
    ids=["erf", "tanh"],
)
def test_a_spelt_out_gelu_rides_on_its_gemms(gelu, fused, device):
    def make_step():
        model = nn.ModuleList([nn.Linear(16, 1024), nn.Linear(1024, 16)]).to(device)
        x = mezzo.randn(256, 16, device=device)

        def step():
            with mezzo.autocast(device, mezzo.bfloat16):
                y = model[1](gelu(model[0](x)))
            return [y, *with_gradients(model, (y * x).sum())[1:]]

        return step

    # Autocast widens `pow`, and with it the gradient, for which there is no fused GEMM.
    step = agree_in_norm(make_step, 1e-2)
    assert kinds_in(step).count("matmul_and_map") == fused
    assert (
        len(re.findall(r"^  map.*\[256, 1024\]", step._cache.explain(), re.MULTILINE)) == 2 - fused
    )


@pytest.mark.parametrize("has_bias", [True, False])
def test_layers_on_one_input_are_one_gemm_each_way(has_bias, device):
    def make_step():
        layers = nn.ModuleList(nn.Linear(32, n, has_bias) for n in (64, 32, 32)).to(device)
        x = mezzo.randn(4, 64, 32, device=device).requires_grad_()

        def step():
            x.grad = None
            with mezzo.autocast(device, mezzo.bfloat16):
                h = x.tanh()
                q, k, v = (f(h).unflatten(2, (-1, 32)).transpose(1, 2) for f in layers)
                first, second = q.chunk(2, -1)
                q = q * 0.5 + mezzo.cat((-second, first), -1) * 2
                mixed = F.scaled_dot_product_attention(q, k * 2, v * 2, enable_gqa=True)
            return [*with_gradients(layers, mixed.float().square().sum()), x.grad]

        return step

    # Forwards, backwards, and one for each weight's gradient.
    assert kinds_in(agree_in_norm(make_step, 2e-2)).count("matmul") == 5


@pytest.mark.parametrize(
    ("activation", "is_gelu"),
    [
        (lambda h: 0.5 * (h + h * mezzo.erf(h * 0.7071067811865476)), True),
        (lambda h: h * 0.5 * (1 + mezzo.erf(h / 1.41421)), True),
        (lambda h: h * 0.5 * (1 + mezzo.erf(h / 1.4)), False),
        (lambda h: h * 0.5 * (1 + mezzo.erf(h.clamp(max=100) / math.sqrt(2))), False),
        (lambda h: h * 0.5 * (1 + mezzo.erf(h.flip(0) / math.sqrt(2))), False),
    ],
)
def test_only_a_gelu_gets_its_formula(activation, is_gelu, device):
    def make_step():
        x, slopes = mezzo.randn(2, 500, device=device).bfloat16()
        x.requires_grad_()
        return lambda: [y := activation(x), mezzo.autograd.grad(y, x, slopes)[0].float()]

    work = " ".join(work_in(agree_in_norm(make_step, 1e-2)))
    assert ("normal_cdf" in work) == is_gelu
    assert ("erf" in work) != is_gelu


def test_both_gradients_of_a_gated_activation_ride_on_one_gemm(device):
    def make_step():
        layers = [nn.Linear(*sizes, bias=False) for sizes in [(16, 1024), (16, 1024), (1024, 16)]]
        gate, up, down = model = nn.ModuleList(layers).to(device)
        x = mezzo.randn(256, 16, device=device).requires_grad_()

        def step():
            x.grad = None
            with mezzo.autocast(device, mezzo.bfloat16):
                h = x.tanh()
                y = down(F.silu(gate(h)) * up(h))
            return [*with_gradients(model, (y * y).sum()), x.grad]

        return step

    step = agree_in_norm(make_step, 2e-2)
    assert kinds_in(step).count("matmul_and_map") == 1
    # The one that is left is the activation itself.
    assert len(re.findall(r"^  map.*\[256, 1024\]", step._cache.explain(), re.MULTILINE)) == 1


@pytest.mark.parametrize(
    ("activation", "draws"),
    [
        (lambda h: F.dropout(F.relu(h), 0.3), 1),
        (lambda h: F.dropout(F.leaky_relu(h), 0.3), 2),
        (lambda h: F.dropout(F.relu(h).flip(1), 0.3), 2),
        (lambda h: F.dropout(F.relu(h) - 0.5, 0.3), 2),
    ],
    ids=["relu", "leaky", "flipped", "shifted"],
)
def test_the_gradient_of_a_dropped_relu_draws_no_noise(activation, draws, device):
    def make_step():
        x, slopes = mezzo.randn(2, 20, 24, device=device)
        x.requires_grad_()

        def step():
            y = activation(x) @ slopes.t()
            return [y, *mezzo.autograd.grad(y.square().sum(), x)]

        return step

    work = work_in(agree_in_norm(make_step, 1e-6))
    assert sum("less_equal where mul" in line for line in work) == draws
