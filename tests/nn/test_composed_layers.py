"""Layers and losses that are composed of ops, against PyTorch's from the same state."""

import pytest
import torch

import mezzo
from mezzo import nn
from tests.nn.twins import compare_step, make, twins
from tests.support import assert_close, to_mezzo, to_torch

randn, rand = torch.randn, torch.rand


def signs(*shape):
    return torch.randint(2, shape) * 2 - 1


def triplets():
    return [randn(6, 3) for _ in range(3)]


def weighted(name, *arguments, **options):
    return lambda t: getattr(t.nn, name)(*arguments, weight=t.tensor([0.5, 1.0, 2.0]), **options)


def by_cosine(t):
    return t.nn.TripletMarginWithDistanceLoss(distance_function=t.nn.CosineSimilarity(), swap=True)


LISTS = torch.tensor([[2, 0, -1, 1], [-1, 3, 3, 3], [1, 1, 3, 0]])
CASES = {
    **{
        name: (make(name, *arguments), lambda: [randn(2, 4, 3, 3)])
        for name, arguments in {
            "Softmin": [1],
            "Softmax2d": [],
            "Tanhshrink": [],
            "Hardshrink": [0.3],
            "Softshrink": [0.3],
            "Threshold": [0.1, 2.0],
            "ChannelShuffle": [2],
            "Unfold": [2, 1, 1, 2],
        }.items()
    },
    "Fold": (make("Fold", (3, 4), 2), lambda: [randn(2, 8, 6)]),
    "EmbeddingBag": (
        make("EmbeddingBag", 4, 3, padding_idx=1),
        lambda: [torch.tensor([0, 1, 3, 3, 2]), torch.tensor([0, 3])],
    ),
    "Bilinear": (make("Bilinear", 3, 4, 2), lambda: [randn(2, 5, 3), randn(2, 5, 4)]),
    "Bilinear of vectors": (make("Bilinear", 3, 4, 2, False), lambda: [randn(3), randn(4)]),
    "LocalResponseNorm": (make("LocalResponseNorm", 2, 0.5), lambda: [randn(2, 5, 3, 2)]),
    "LocalResponseNorm 1d": (make("LocalResponseNorm", 3, 1.0, 0.5, 2), lambda: [randn(2, 5, 3)]),
    "CircularPad2d": (make("CircularPad2d", (1, 2, 0, 1)), lambda: [randn(2, 3, 3)]),
    "PairwiseDistance": (make("PairwiseDistance", 1.0, 0.1, True), lambda: triplets()[:2]),
    "MarginRanking": (make("MarginRankingLoss", 0.3), lambda: [randn(9), randn(9), signs(9)]),
    "HingeEmbedding": (make("HingeEmbeddingLoss", 0.5), lambda: [randn(9), signs(9)]),
    "CosineEmbedding": (
        make("CosineEmbeddingLoss", 0.1, reduction="none"),
        lambda: [*triplets()[:2], signs(6)],
    ),
    "Triplet": (make("TripletMarginLoss", 0.7, 3, swap=True, reduction="sum"), triplets),
    "Triplet by cosine": (by_cosine, triplets),
    "SoftMargin": (make("SoftMarginLoss"), lambda: [randn(9), signs(9)]),
    "MultiMargin": (
        weighted("MultiMarginLoss", 2, 0.8, reduction="none"),
        lambda: [randn(5, 3), torch.randint(3, (5,))],
    ),
    "MultiMargin of one": (make("MultiMarginLoss"), lambda: [randn(4), torch.tensor(1)]),
    "MultiLabelMargin": (make("MultiLabelMarginLoss"), lambda: [randn(3, 4), LISTS]),
    "MultiLabelSoftMargin": (
        weighted("MultiLabelSoftMarginLoss"),
        lambda: [randn(4, 3), rand(4, 3)],
    ),
    "GaussianNLL": (
        make("GaussianNLLLoss", full=True, eps=0.3),
        lambda: [randn(6, 3), randn(6, 3), rand(6)],
    ),
    "PoissonNLL": (make("PoissonNLLLoss"), lambda: [randn(9), 4 * rand(9)]),
    "PoissonNLL of rates": (make("PoissonNLLLoss", False, True), lambda: [rand(9), 4 * rand(9)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, device):
    build, inputs = CASES[name]
    compare_step(*twins(build, device), device, *inputs())


@pytest.mark.parametrize("shape", [(2, 7), (2, 2, 5, 4), (1, 2, 4, 5, 4)], ids=str)
def test_unpooling(shape, device):
    axes, x = max(len(shape) - 2, 1), randn(shape)
    pair = twins(make(f"MaxUnpool{axes}d", 2), device)
    maxima = getattr(torch.nn, f"MaxPool{axes}d")(2, return_indices=True)(x)
    compare_step(*pair, device, *maxima, output_size=shape[-axes:])
    with pytest.raises(ValueError, match="output_size must be within 1"):
        pair[0](*(to_mezzo(y, device) for y in maxima), output_size=[9] * axes)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("lengths", [None, [2, 4, 1]], ids=str)
def test_an_lstm_with_projections(lengths, bias, device):
    def build(t):
        class Network(t.nn.LSTM):
            def forward(self, x, hidden, cell):
                tools = t.nn.utils.rnn
                given = tools.pack_padded_sequence(x, lengths, True, False) if lengths else x
                y, state = super().forward(given, (hidden, cell))
                return tools.pad_packed_sequence(y)[0] if lengths else y, *state

        return Network(2, 5, 2, bias, True, bidirectional=True, proj_size=3)

    compare_step(*twins(build, device), device, randn(3, 4, 2), randn(4, 3, 3), randn(4, 3, 5))


def test_a_ctc_layer(device):
    scores, targets = randn(5, 2, 3).log_softmax(2), torch.tensor([[0, 2], [2, 2]])
    losses = [t.nn.CTCLoss(1, "sum") for t in (mezzo, torch)]
    actual = losses[0](to_mezzo(scores, device), to_mezzo(targets, device), (5, 4), (2, 1))
    assert_close(actual, losses[1](scores, targets, (5, 4), (2, 1)))


@pytest.mark.parametrize("name", ["AlphaDropout", "FeatureAlphaDropout"])
def test_alpha_dropout_keeps_the_moments_and_follows_the_mode(name, device):
    layer, x = getattr(nn, name)(0.3), mezzo.randn(200, 100, 2, device=device)
    y = layer(x)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert not mezzo.equal(x, y) and mezzo.equal(layer.eval()(x), x)


def test_losses_widen_under_autocast(device):
    x = mezzo.full((2,), 12.0, dtype=mezzo.float16, device=device)
    with mezzo.autocast(device, mezzo.float16):
        assert nn.PoissonNLLLoss()(x, x * 0).item() == pytest.approx(162754.79)


def test_the_rarer_and_older_initialisers():
    for shape, groups in (((4, 3, 3, 2), 2), ((2, 3, 4), 1)):
        expected = torch.nn.init.dirac_(torch.empty(shape), groups)
        assert_close(nn.init.dirac(mezzo.ones(shape), groups), expected)
    sparse = to_torch(nn.init.sparse_(mezzo.empty(10, 300), 0.25, 2.0))
    assert (sparse == 0).sum(0).unique().tolist() == [3] and (sparse != 0).any(1).all()
    assert sparse[sparse != 0].std().item() == pytest.approx(2, rel=0.1)
    older = [name for name in dir(torch.nn.init) if hasattr(torch.nn.init, f"{name}_")]
    assert len(older) == 11
    assert all(getattr(nn.init, name) is getattr(nn.init, f"{name}_") for name in older)
    bilinear = nn.Bilinear(16, 50, 20).weight
    assert bilinear.abs().max().item() == pytest.approx(0.25, rel=0.01)
