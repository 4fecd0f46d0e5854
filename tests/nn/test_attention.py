import math
import pickle

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.nn.twins import compare_step, make, twins
from tests.support import assert_close, to_mezzo, to_torch


def padding(batch, keys):
    return torch.arange(keys) >= torch.randint(2, keys + 1, (batch, 1))


def future(size):
    return torch.ones(size, size, dtype=torch.bool).triu(1)


@pytest.mark.parametrize("hidden", [False, -math.inf])
def test_a_query_that_sees_no_key_gives_zeros(hidden, device):
    q, k, v = (
        mezzo.randn(2, 3, 8, dtype=mezzo.float16, device=device).requires_grad_() for _ in "qkv"
    )
    mask = mezzo.tensor([[type(hidden)(1)], [hidden], [type(hidden)(1)]], device=device)
    y = F.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.1)
    y.sum().backward()
    assert not to_torch(y)[:, 1].any()
    assert not to_torch(q.grad)[:, 1].any()
    assert all(to_torch(x.grad).isfinite().all() for x in (q, k, v))


def test_scores_and_masks_beyond_the_range_of_float16(device):
    q, k, v = (torch.randn(4, 16).half() * scale for scale in (300, 300, 1))
    mask = torch.zeros(4, 4).masked_fill(future(4), -1e9)
    with mezzo.autocast(device, mezzo.float16):
        y = F.scaled_dot_product_attention(*(to_mezzo(x, device) for x in (q, k, v, mask)))
    assert y.dtype == mezzo.float16
    exact = (x.double() for x in (q, k, v, mask))
    assert_close(y, torch.nn.functional.scaled_dot_product_attention(*exact))


def test_dropout_acts_on_the_weights_and_their_gradient(device):
    q, k = (torch.randn(40, 8, requires_grad=True) for _ in "qk")
    mine = [to_mezzo(x, device).requires_grad_() for x in (q, k)]
    # With these values, the output is the weights themselves.
    weights = F.scaled_dot_product_attention(*mine, to_mezzo(torch.eye(40), device), None, 0.25)
    kept = to_torch(weights) > 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.05)
    expected = (q @ k.t() / math.sqrt(8)).softmax(1) * kept / 0.75
    for y in (weights, expected):
        y.square().sum().backward()
    assert_close(weights, expected)
    assert_close(mine[0].grad, q.grad)
    assert_close(mine[1].grad, k.grad)


@pytest.mark.parametrize("batch_first", [False, True])
def test_self_attention(batch_first, device):
    pair = twins(make("MultiheadAttention", 8, 2, batch_first=batch_first), device)
    x = torch.randn((3, 5, 8) if batch_first else (5, 3, 8))
    compare_step(*pair, device, x, x, x)
    compare_step(*pair, device, x, x, x, key_padding_mask=padding(3, 5), attn_mask=future(5))
    compare_step(*pair, device, x, x, x, attn_mask=torch.randn(6, 5, 5), average_attn_weights=False)
    compare_step(*pair, device, x, x, x, attn_mask=future(5), is_causal=True, need_weights=False)


@pytest.mark.parametrize("options", [{}, {"kdim": 4, "vdim": 6, "bias": False}])
def test_cross_attention(options, device):
    pair = twins(make("MultiheadAttention", 8, 4, **options), device)
    sizes = [(5, 8), (7, options.get("kdim", 8)), (7, options.get("vdim", 8))]
    compare_step(*pair, device, *(torch.randn(length, 2, width) for length, width in sizes))
    inputs = (torch.randn(size) for size in sizes)
    compare_step(*pair, device, *inputs, key_padding_mask=padding(1, 7)[0])


def test_initial_projections():
    mine, theirs = (make("MultiheadAttention", 128, 4)(t).state_dict() for t in (mezzo, torch))
    for name, expected in theirs.items():
        assert to_torch(mine[name]).std().item() == pytest.approx(expected.std().item(), rel=0.03)


@pytest.mark.parametrize("norm_first", [False, True])
def test_encoder_layer(norm_first, device):
    def build(t):
        activation = t.nn.functional.silu if norm_first else "gelu"
        return t.nn.TransformerEncoderLayer(8, 2, 16, 0.0, activation, 1e-4, True, norm_first)

    masks = {"src_mask": future(5), "src_key_padding_mask": padding(3, 5)}
    compare_step(*twins(build, device), device, torch.randn(3, 5, 8), **masks)


def test_decoder_layer(device):
    pair = twins(make("TransformerDecoderLayer", 8, 2, 16, 0.0, bias=False), device)
    masks = {"tgt_mask": future(5), "memory_key_padding_mask": padding(3, 7)}
    compare_step(*pair, device, torch.randn(5, 3, 8), torch.randn(7, 3, 8), **masks)


def test_whole_transformer(device):
    module, reference = twins(make("Transformer", 8, 2, 2, 2, 16, 0.0, batch_first=True), device)
    mask = reference.generate_square_subsequent_mask(5)
    assert_close(module.generate_square_subsequent_mask(5, device), mask)
    masks = {"tgt_mask": mask, "src_key_padding_mask": padding(3, 7)}
    compare_step(module, reference, device, torch.randn(3, 7, 8), torch.randn(3, 5, 8), **masks)


@pytest.mark.parametrize(
    "activation", ["gelu", F.gelu, nn.GELU()], ids=["name", "function", "layer"]
)
def test_a_pickled_layer_keeps_its_activation(activation):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, activation=activation).eval(), mezzo.randn(5, 8)
    assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x), 0)


def test_mistakes_are_explained():
    x, layer = mezzo.zeros(5, 3, 8), nn.MultiheadAttention(8, 2)
    with pytest.raises(ValueError, match="does not divide into 3 heads"):
        nn.MultiheadAttention(8, 3)
    with pytest.raises(ValueError, match="add_bias_kv=True is not supported"):
        nn.MultiheadAttention(8, 2, add_bias_kv=True)
    with pytest.raises(RuntimeError, match=r"key_padding_mask is \[5, 3\], but must be \[3, 5\]"):
        layer(x, x, x, key_padding_mask=mezzo.zeros(5, 3))
    with pytest.raises(RuntimeError, match="does not broadcast to the scores"):
        F.scaled_dot_product_attention(x, x, x, mezzo.zeros(4, 4))
    with pytest.raises(RuntimeError, match="bool or floating-point"):
        F.scaled_dot_product_attention(x, x, x, mezzo.zeros(3, 3).long())
