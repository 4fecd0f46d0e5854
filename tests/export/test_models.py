"""Whole models give the same outputs in ONNX Runtime, at other sizes than their example's."""

import pytest

import mezzo
from mezzo import models, nn
from mezzo.nn import functional as F
from mezzo.nn.utils import rnn
from tests.export.runtime import assert_same_outputs, session_for


def shaken(model, spread=0.1):
    """Weights that start at 0 or 1 would hide their layers."""
    for name, x in model.state_dict().items():
        if x.is_floating_point() and (x.numel() == 1 or x.std() == 0):
            x.add_(spread * (mezzo.rand_like(x) if "var" in name else mezzo.randn_like(x)))
    return model.eval()


def check(model, make_inputs, sizes, axes=None, tolerance=1e-4, **options):
    shaken(model)
    program = mezzo.onnx.export(model, make_inputs(*sizes[0]), dynamic_shapes=axes, **options)
    session = session_for(program.model_proto)
    for size in sizes:
        assert_same_outputs(session, model, *make_inputs(*size), tolerance=tolerance)
    return program.model_proto


def sentences(batch, length):
    mask = mezzo.arange(length) < mezzo.randint(1, length + 1, (batch, 1))
    return mezzo.randint(1, 30, (batch, length)) * mask, mask.long()


def noise(*shape):
    return (mezzo.randn(shape),)


TEXT = {0: "batch", 1: "length"}


@pytest.mark.parametrize(
    "kind", [models.BertModel, models.BertForSequenceClassification, models.BertForMaskedLM]
)
def test_bert(kind, device):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    model = kind(
        models.BertConfig(vocab_size=30, num_hidden_layers=2, initializer_range=0.3, **sizes)
    )

    def inputs(*size):
        return tuple(x.to(device) for x in sentences(*size))

    proto = check(model.to(device), inputs, [(2, 6), (5, 9), (1, 1)], [TEXT, TEXT])
    assert [x.name for x in proto.graph.input] == ["input_ids", "attention_mask"]
    assert proto.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {"LayerNormalization", "Gelu", "Softmax"} <= {x.op_type for x in proto.graph.node}
    assert any(x.name.endswith("layer.1.output.dense.weight") for x in proto.graph.initializer)


def test_resnet3d():
    check(
        models.ResNet3d(50, 5, 1, groups=32),
        noise,
        [(1, 1, 2, 8, 8), (3, 1, 2, 8, 8)],
        tolerance=1e-3,
    )


def test_a_language_model_with_its_state():
    def inputs(steps, batch):
        return mezzo.randint(20, (steps, batch)), tuple(mezzo.randn(2, 2, batch, 8))

    axes = [{0: "steps", 1: "batch"}, [{1: "batch"}] * 2]
    proto = check(models.LstmLm(20, 8, 2, init_range=0.5), inputs, [(3, 2), (7, 5)], axes)
    assert [x.op_type for x in proto.graph.node].count("LSTM") == 2


@pytest.mark.parametrize(("cell", "attention"), [("gru", "dot"), ("lstm", "additive")])
def test_seq2seq(cell, attention):
    def inputs(batch, steps):
        return sentences(batch, steps)[0].t(), sentences(batch, steps + 2)[0].t()

    model = models.Seq2Seq(30, 30, 6, 8, 2, cell, True, attention)
    check(model, inputs, [(2, 3), (4, 5)], [{0: "in", 1: "batch"}, {0: "out", 1: "batch"}])


@pytest.mark.parametrize(
    "style", [{}, {"norm": "rms", "rotary_base": 100, "gated": True, "num_key_value_heads": 2}]
)
def test_gpt(style):
    sizes = {"context_size": 12, "hidden_size": 16, "num_layers": 2, "num_heads": 4}
    model = models.Gpt(30, init_range=0.3, **sizes, **style)
    check(model, lambda *size: sentences(*size)[:1], [(2, 6), (3, 11)], [TEXT])


def test_vae():
    check(models.Vae(1, 10, 9, 3, 4), noise, [(1, 1, 10, 9), (4, 1, 10, 9)])


class VqVae(nn.Module):
    def __init__(self, is_native):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 4, 4, 2, 1), nn.ConvTranspose2d(4, 3, 4, 2, 1)
        self.codes = nn.VectorQuantizer(16, 4) if is_native else nn.Embedding(16, 4)

    def forward(self, x):
        z = self.down(x)
        if isinstance(self.codes, nn.VectorQuantizer):
            chosen, *others = self.codes(z)
            return self.up(chosen), *others
        rows = z.permute(0, 2, 3, 1).contiguous()
        nearest = mezzo.cdist(rows.view(-1, 4), self.codes.weight).argmin(1, keepdim=True)
        marks = mezzo.zeros(nearest.shape[0], 16).scatter_(1, nearest, 1)
        chosen = (marks @ self.codes.weight).view(rows.shape)
        passed = (rows + (chosen - rows).detach()).permute(0, 3, 1, 2)
        return self.up(passed), F.mse_loss(chosen, rows)


@pytest.mark.parametrize("is_native", [False, True])
def test_vqvae(is_native):
    check(VqVae(is_native), noise, [(1, 3, 8, 8), (3, 3, 8, 8)])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.bottom = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, 1, 1), nn.GroupNorm(2, 8))
        self.up, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(16, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.bottom(skip)
        up = self.up(low)
        dy, dx = skip.size(2) - up.size(2), skip.size(3) - up.size(3)
        up = F.pad(up, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        wide = F.interpolate(low, skip.shape[2:], mode="bilinear", align_corners=True)
        return self.head(mezzo.cat([skip, up, wide], 1))


@pytest.mark.parametrize("opset", [11, 13, 17, 20, 23])
def test_unet_at_any_size(opset):
    axes = [{0: "batch", 2: "height", 3: "width"}]
    check(UNet(), noise, [(1, 1, 8, 12), (3, 1, 13, 7)], axes, opset_version=opset)


class PackedClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30, 5)
        self.lstm = nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True)

    def forward(self, ids, mask):
        packed = rnn.pack_padded_sequence(self.words(ids), mask.sum(1).cpu(), True, False)
        output, (hidden, _) = self.lstm(packed)
        return rnn.pad_packed_sequence(output, True), hidden[-2:].transpose(0, 1).reshape(
            len(ids), -1
        )


def test_packed_sequences():
    check(PackedClassifier(), sentences, [(3, 6), (5, 4)], [TEXT, TEXT])


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30, 8)
        self.core = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, ids, mask):
        x, hidden = self.words(ids), mask == 0
        ahead = self.core.generate_square_subsequent_mask(ids.size(1))
        return self.core(x, x, None, ahead, None, hidden, None, hidden)


def test_a_transformer():
    check(Translator(), sentences, [(2, 6), (3, 9)], [TEXT, TEXT])
