import pytest
import torch

import mezzo
from mezzo import nn
from mezzo.nn.utils import rnn
from tests.support import TOLERANCES, assert_close, copy_weights, to_mezzo

KINDS = [("LSTM", {}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]


def flattened(value):
    return [x for part in value for x in flattened(part)] if isinstance(value, tuple) else [value]


def compare(kind, options, call, shapes, device, dtype="float32", width=20):
    """`call(t, layer, x, state)` must give PyTorch's values and gradients."""
    layer, reference = (getattr(t.nn, kind)(10, width, **options) for t in (mezzo, torch))
    assert list(layer.state_dict()) == list(reference.state_dict())
    copy_weights(layer, reference)
    layer.to(device, getattr(mezzo, dtype))
    values = [torch.randn(shape) for shape in shapes]
    found = []
    for t, module in ((mezzo, layer), (torch, reference)):
        own = [to_mezzo(x, device).to(getattr(t, dtype)) if t is mezzo else x for x in values]
        x, *states = leaves = [x.requires_grad_() for x in own]
        state = (
            (states[0], states[0] * 0.5) if states and "LSTM" in kind else next(iter(states), None)
        )
        outputs = flattened(call(t, module, x, state))
        sum((y.float() + 1).square().sum() for y in outputs).backward()
        found.append([*outputs, *(x.grad for x in (*leaves, *module.parameters()))])
    for got, wanted in zip(*found, strict=True):
        # Each of five steps in two layers rounds, and a gradient is a sum of large terms.
        assert_close(got, wanted, 2 * TOLERANCES[dtype] * max(1, wanted.abs().max().item()))


def plain(t, layer, x, state):
    return layer(x, state)


def packed(t, layer, x, state):
    tools = t.nn.utils.rnn
    output, final = layer(tools.pack_padded_sequence(x, [2, 5, 1], enforce_sorted=False), state)
    return tools.pad_packed_sequence(output)[0], final


def with_lengths(t, layer, x, state):
    if t is torch:
        return packed(t, layer, x, state)
    return layer(x, state, lengths=mezzo.tensor([2, 5, 1], device=x.device))


@pytest.mark.parametrize(("kind", "options"), KINDS)
@pytest.mark.parametrize("directions", [1, 2])
def test_layers_match_pytorch(kind, options, directions, device):
    options = {**options, "num_layers": 2, "bidirectional": directions == 2}
    state = (2 * directions, 3, 20)
    compare(kind, options, packed, [(6, 3, 10), state], device)
    compare(kind, options, with_lengths, [(5, 3, 10), state], device)
    compare(kind, {**options, "bias": False}, packed, [(5, 3, 10)], device)
    compare(kind, {**options, "batch_first": True}, plain, [(3, 5, 10), state], device)
    compare(kind, {**options, "dropout": 1.0}, plain, [(5, 10), state[::2]], device)


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_cells_match_pytorch(kind, options, device):
    compare(kind + "Cell", options, plain, [(3, 10), (3, 20)], device)
    compare(kind + "Cell", {**options, "bias": False}, plain, [(10,)], device)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("width", [20, 131])
def test_16_bit_types_stay_close_to_float32(kind, dtype, width, device):
    options = {"num_layers": 2, "bidirectional": True}
    compare(kind, options, with_lengths, [(5, 3, 10), (4, 3, width)], device, dtype, width)
    options = {"num_layers": 3}
    compare(kind, options, with_lengths, [(5, 3, 10), (3, 3, width)], device, dtype, width)
    compare(kind, {"num_layers": 3, "bias": False}, plain, [(5, 3, 10)], device, dtype, width)
    compare(kind + "Cell", {}, plain, [(3, 10), (3, width)], device, dtype, width)


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16])
def test_a_captured_call_follows_its_lengths(dtype, device):
    layer = nn.LSTM(4, 6, 2, bidirectional=True).to(device, dtype)
    x = mezzo.randn(5, 3, 4, device=device).to(dtype)

    @mezzo.no_grad()
    def run(lengths):
        return flattened(layer(x, lengths=lengths))

    captured = mezzo.capture(run)
    for values in ([5, 5, 5], [1, 2, 3], [4, 1, 5], [2, 5, 2], [3, 3, 1]):
        lengths = mezzo.tensor(values, device=device)
        for got, wanted in zip(captured(lengths), run(lengths), strict=True):
            assert_close(got, wanted)


def test_bad_lengths_are_refused(device):
    layer, x = nn.GRU(4, 4, device=device), mezzo.ones(3, 2, 4, device=device)
    for values, message in [([1, 4], "from 1"), ([0, 3], "from 1"), ([1], "each of 2")]:
        with pytest.raises(RuntimeError, match=message):
            layer(x, lengths=mezzo.tensor(values, device=device))[0].cpu()
    with pytest.raises(RuntimeError, match="an integer length"):
        layer(x, lengths=mezzo.ones(2))
    with pytest.raises(ValueError, match="has its own lengths"):
        layer(rnn.pack_sequence([x[0]]), lengths=mezzo.tensor([2]))


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_packed_sequences_under_autocast(kind, options, device):
    layer = getattr(nn, kind)(10, 20, 2, bidirectional=True, device=device, **options)
    x = mezzo.randn(5, 3, 10, device=device)
    with mezzo.autocast(device, mezzo.float16):
        outputs = flattened(packed(mezzo, layer, x, None))
    for got, wanted in zip(outputs, flattened(packed(mezzo, layer, x, None)), strict=True):
        assert got.dtype == mezzo.float16
        assert_close(got, wanted)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("sizes", [(24, 24, 3), (8, 19, 1)], ids=str)
@pytest.mark.parametrize("steps", [1, 7])
def test_a_float32_input_is_rounded_as_a_cast_would(kind, sizes, steps, device):
    layer = getattr(nn, kind)(*sizes, device=device)
    x = mezzo.randn(steps, 11, sizes[0], device=device, requires_grad=True)
    found = []
    for given in (x, x.half()):
        with mezzo.autocast(device, mezzo.float16):
            y = layer(given)[0]
        found.append([y, *mezzo.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])])
    for got, wanted in zip(*found, strict=True):
        assert_close(got, wanted, TOLERANCES["float16"])


def test_packing_has_pytorchs_fields(device):
    sequences = [torch.randn(length, 2) for length in (2, 4, 1)]
    actual = rnn.pack_sequence([to_mezzo(x, device) for x in sequences], enforce_sorted=False)
    expected = torch.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
    for got, wanted in zip(
        (*actual, *rnn.unpack_sequence(actual.cpu())), (*expected, *sequences), strict=True
    ):
        assert_close(got, wanted, 0)


def test_refusals():
    x = mezzo.ones(3, 2, 4)
    for lengths, message in [([1, 2], "decreasing"), ([4, 1], "from 1 to 3"), ([1], "1 lengths")]:
        with pytest.raises(RuntimeError, match=message):
            rnn.pack_padded_sequence(x, lengths)
    with pytest.raises(RuntimeError, match="add up to the rows"):
        nn.GRU(4, 4)(rnn.PackedSequence(x[0], mezzo.tensor([2, 1])))
    with pytest.raises(RuntimeError, match="each of the 2 sequences once"):
        nn.GRU(4, 4)(rnn.PackedSequence(x[0], mezzo.tensor([2]), mezzo.tensor([0, 7])))
    with pytest.raises(RuntimeError, match=r"state of shape \[2, 2, 5\], but got \[1, 2, 5\]"):
        nn.GRU(4, 5, bidirectional=True)(x, mezzo.ones(1, 2, 5))
    with pytest.raises(ValueError, match="proj_size must be from 0 to below"):
        nn.LSTM(4, 4, proj_size=4)
    with pytest.raises(ValueError, match="'tanh' or 'relu'"):
        nn.RNN(4, 4, nonlinearity="gelu")


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_any_nan_passes_through_a_wide_layer(kind, device):
    """Blocks wait for each other's values by one pattern of NaN, which no value may imitate."""
    layer = getattr(nn, kind)(8, 160).to(device, mezzo.float16)
    nan = to_mezzo(torch.full((1, 2, 160), -1, dtype=torch.int16).view(torch.float16), device)
    x = mezzo.ones(3, 2, 8, device=device, dtype=mezzo.float16, requires_grad=True)
    y = layer(x, (nan, nan) if kind == "LSTM" else nan)[0]
    y.backward(nan.expand(3, 2, 160))
    assert y.isnan().all()
    assert x.grad.isnan().all()
