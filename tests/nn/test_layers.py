"""Activations, norms, dropouts and losses as modules, against PyTorch's from the same state."""

import copy
import math

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.nn.twins import compare_step, make, twins
from tests.support import assert_close, to_mezzo, to_torch, wait_for

DEFAULT = (
    "ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU GELU SiLU Mish Softplus Softsign Sigmoid LogSigmoid "
    "Tanh Hardtanh Hardsigmoid Hardswish GLU Identity Flatten"
)
LAYERS = {
    **{name: (make(name), (3, 4, 6)) for name in DEFAULT.split()},
    "LeakyReLU 0.3": (make("LeakyReLU", 0.3), (5,)),
    "GELU tanh": (make("GELU", "tanh"), (5,)),
    "Unflatten": (make("Unflatten", 1, (2, -1)), (3, 4, 6)),
    "Softmax": (make("Softmax", 1), (3, 4, 6)),
    "LogSoftmax": (make("LogSoftmax", dim=-1), (3, 4, 6)),
    "LayerNorm": (make("LayerNorm", [4, 6], 1e-3), (3, 4, 6)),
    "LayerNorm without bias": (make("LayerNorm", 6, bias=False), (3, 6)),
    "RMSNorm": (make("RMSNorm", 6), (3, 6)),
    "GroupNorm": (make("GroupNorm", 2, 4), (3, 4, 6)),
    "BatchNorm1d": (make("BatchNorm1d", 4), (7, 4)),
    "BatchNorm2d averaging": (make("BatchNorm2d", 4, momentum=None), (3, 4, 2, 5)),
    "BatchNorm3d": (make("BatchNorm3d", 4, affine=False), (3, 4, 2, 3, 2)),
    "BatchNorm1d untracked": (make("BatchNorm1d", 4, track_running_stats=False), (3, 4, 6)),
    "InstanceNorm1d unbatched": (make("InstanceNorm1d", 4), (4, 6)),
    "InstanceNorm2d": (make("InstanceNorm2d", 4, 1e-5, 0.2, True, True), (3, 4, 2, 5)),
    "InstanceNorm3d": (make("InstanceNorm3d", 4, affine=True), (2, 4, 2, 3, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_in_training_and_evaluation(name, device):
    build, shape = LAYERS[name]
    for mine, theirs in zip(*(build(t).state_dict().values() for t in (mezzo, torch)), strict=True):
        assert_close(mine, theirs)
    module, reference = twins(build, device)
    module = copy.deepcopy(module)
    for training in (True, True, False):
        compare_step(module.train(training), reference.train(training), device, torch.randn(shape))


def with_weights(name, key="weight", **options):
    return lambda t: getattr(t.nn, name)(**{key: t.tensor([0.5, 1.0, 2.0])}, **options)


LOSSES = {
    "MSELoss": make("MSELoss"),
    "MSELoss by its old arguments": make("MSELoss", size_average=False),
    "L1Loss": make("L1Loss", reduction="sum"),
    "SmoothL1Loss": make("SmoothL1Loss", None, None, "none", 0.2),
    "HuberLoss": make("HuberLoss", "sum", 0.2),
    "KLDivLoss": make("KLDivLoss", reduction="batchmean"),
    "BCELoss": with_weights("BCELoss"),
    "BCEWithLogitsLoss": with_weights("BCEWithLogitsLoss", "pos_weight"),
    "NLLLoss": with_weights("NLLLoss", ignore_index=0),
    "CrossEntropyLoss": with_weights("CrossEntropyLoss", label_smoothing=0.1),
}


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize("name", LOSSES)
def test_losses_match(name, device):
    of_classes = name in ("NLLLoss", "CrossEntropyLoss")
    target = torch.randint(3, (8,)) if of_classes else torch.rand(8, 3)
    loss, reference = twins(LOSSES[name], device)
    compare_step(copy.deepcopy(loss), reference, device, torch.rand(8, 3) * 0.9 + 0.05, target)


def test_a_float32_mask_constant_gives_exact_zeros_in_float16(device):
    scores = mezzo.tensor([1.0, 2.0, 3.0], dtype=mezzo.float16, device=device)
    weights = scores.masked_fill(scores > 2, -1e9).softmax(0).tolist()
    assert weights[:2] == pytest.approx([0.269, 0.731], abs=1e-3)
    assert weights[2] == 0


@pytest.mark.parametrize("kind", ["LayerNorm", "RMSNorm"])
def test_contiguous_and_strided_inputs_get_the_same_gradients(kind, device):
    first, norm, last = (
        m.to(device) for m in (nn.Linear(64, 64), getattr(nn, kind)(64), nn.Linear(64, 3))
    )
    x = mezzo.randn(4, 64, device=device)
    seen = []
    for arrange in (lambda h: h, lambda h: h.transpose(0, 1).contiguous().transpose(0, 1)):
        first.zero_grad()
        last(norm(arrange(first(x)))).square().sum().backward()
        seen.append(first.weight.grad)
    assert seen[0].abs().sum().item() > 1
    assert_close(*seen)


NORMS = [
    make("LayerNorm", [8, 30, 30]),
    make("RMSNorm", [8, 30, 30]),
    make("BatchNorm2d", 8),
    make("InstanceNorm2d", 8, affine=True),
    make("GroupNorm", 2, 8),
]


@pytest.mark.parametrize("build", NORMS)
def test_norms_of_16_bit_channels_last_volumes_whose_sums_overflow(build, device):
    module, reference = twins(build, device)
    values = (torch.randn(2, 30, 30, 8) * 900 + 20000).half()
    x = to_mezzo(values, device).permute(0, 3, 1, 2).requires_grad_()
    with mezzo.autocast(device, mezzo.float16):
        y = module(x)
    y.backward(mezzo.full_like(y, 100))
    expected = reference.double()(values.permute(0, 3, 1, 2).double().contiguous())
    expected.backward(torch.full_like(expected, 100))
    stored = mezzo._C.stored_strides(y)
    assert (y.dtype, stored, x.grad.stride()) == (mezzo.float16, x.stride(), x.stride())
    assert_close(y, expected)
    for mine, theirs in zip(module.parameters(), reference.parameters(), strict=True):
        assert mine.grad.dtype == mezzo.float32
        assert_close(mine.grad / 1e3, theirs.grad / 1e3, 1e-3)


def test_variance_survives_a_large_mean(device):
    values = torch.randn(500, 3) + 10000
    norm = nn.BatchNorm1d(3, momentum=1.0).to(device)
    norm(to_mezzo(values, device))
    assert_close(norm.running_var, values.double().var(0))


@pytest.mark.parametrize("kind", ["BatchNorm1d", "InstanceNorm1d"])
def test_overflowed_statistics_never_reach_the_running_buffers(kind, device):
    norm = getattr(nn, kind)(3, track_running_stats=True).to(device)
    clean = torch.randn(2, 3, 10).half()
    spoiled = clean.clone()
    spoiled[0, 0, 0], spoiled[1, 1, 4] = math.inf, math.nan
    norm(to_mezzo(spoiled, device))
    assert (norm.running_mean.tolist()[:2], norm.running_var.tolist()[:2]) == ([0, 0], [1, 1])
    assert norm.running_var.tolist()[2] != 1
    # Finite in float32, but too large for 16-bit buffers.
    norm.to(mezzo.float16)(to_mezzo(clean * 10000, device))
    assert to_torch(norm.running_var).isfinite().all()
    assert to_torch(norm.eval()(to_mezzo(clean, device))).isfinite().all()


def test_an_empty_batch_leaves_statistics_unchanged(device):
    norm = nn.BatchNorm1d(3).to(device)
    norm(mezzo.zeros(0, 3, device=device)).sum().backward()
    assert (norm.running_var.tolist(), norm.weight.grad.tolist()) == ([1] * 3, [0] * 3)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_channel_dropout_drops_whole_channels(dims, device):
    x = mezzo.ones(20, 30, *[2] * dims, device=device).requires_grad_()
    layer = getattr(nn, f"Dropout{dims}d")(0.75)
    y = layer(x)
    y.sum().backward()
    channels = to_torch(y).flatten(2)
    assert channels.unique().tolist() == [0, 4]
    assert (channels == channels[..., :1]).all()
    assert channels.mean().item() == pytest.approx(1, abs=0.25)
    assert_close(x.grad, y)
    assert layer.eval()(x) is x


def test_pretrained_embeddings_share_their_table():
    table = mezzo.randn(5, 3)
    frozen = nn.Embedding.from_pretrained(table, padding_idx=1)
    table.fill_(2)
    assert frozen(mezzo.tensor([1])).tolist() == [[2, 2, 2]]
    assert not frozen.weight.requires_grad
    assert nn.Embedding(5, 3, _weight=table).weight.requires_grad
    assert repr(frozen) == "Embedding(5, 3, padding_idx=1)"


MISTAKES = [
    (lambda z: nn.Embedding(3, 2, sparse=True)(z(1).long()), ValueError, "sparse=True is not"),
    (lambda z: nn.Embedding(3, 2, sparse=True)(z(1).long()), ValueError, "sparse=True is not"),
    (lambda z: nn.Embedding(3, 2, _weight=z(2, 3)), RuntimeError, r"is \[2, 3\], not \[3, 2\]"),
    (lambda z: nn.MSELoss(reduction="median"), ValueError, "median"),
    (lambda z: F.mse_loss(z(2), z(2), reduction="batchmean"), ValueError, "only for kl_div"),
    (lambda z: F.binary_cross_entropy(z(2) + 2, z(2)), RuntimeError, "from 0 to 1"),
    (lambda z: F.binary_cross_entropy_with_logits(z(2, 1), z(2)), ValueError, "one shape"),
    (lambda z: F.nll_loss(z(2, 3, 4), z(2, 4).long() + 3), IndexError, "nll_loss: index 3"),
    (lambda z: F.cross_entropy(z(2, 3, 4), z(2, 1, 4).long()), RuntimeError, r"targets \[2, 4\]"),
    (lambda z: F.cross_entropy(z(2, 3), z(2).long(), z(4)), RuntimeError, r"weight \[4\]"),
    (lambda z: F.layer_norm(z(2, 3), (2,)), RuntimeError, "must end in"),
    (lambda z: F.batch_norm(z(2, 3), z(4), z(4)), RuntimeError, "3 channels"),
    (lambda z: F.batch_norm(z(2, 3), None, None), ValueError, "evaluation needs"),
    (lambda z: F.batch_norm(z(1, 3), None, None, training=True), ValueError, "more than 1 value"),
    (lambda z: nn.BatchNorm2d(3)(z(2, 3, 4)), ValueError, "expected 4 dimensions"),
    (lambda z: F.group_norm(z(2, 6), 4), RuntimeError, "into 4 groups"),
    (lambda z: z(2).long().softmax(0), RuntimeError, "int64"),
    (lambda z: z(2).softmax(1), IndexError, "softmax"),
    (lambda z: F.gelu(z(2), approximate="fast"), ValueError, "fast"),
    (lambda z: F.glu(z(3)), RuntimeError, "even size"),
    (lambda z: F.prelu(z(2, 3), z(2)), RuntimeError, "3 channels"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistakes_are_explained(mistake, kind, message, device):
    def attempt():
        mistake(lambda *shape: mezzo.zeros(shape, device=device))
        wait_for(device)

    with pytest.raises(kind, match=message):
        attempt()


def test_broadcast_targets_warn():
    with pytest.warns(UserWarning, match="broadcast"):
        assert F.mse_loss(mezzo.ones(3, 1), mezzo.zeros(3)).item() == 1
