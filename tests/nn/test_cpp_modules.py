"""The parts of a module that is written in C++ are ordinary modules in Python."""

import copy
import inspect

import pytest

import mezzo
from mezzo import nn
from mezzo.models import BertConfig, BertForSequenceClassification, LstmLm, ResNet3d, Vae, pack
from tests.support import assert_close


class Scaled(nn.Module):
    def __init__(self, inner, gain):
        super().__init__()
        self.inner, self.gain = inner, gain

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs) * self.gain


def bert(device):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = BertConfig(vocab_size=9, num_hidden_layers=3, initializer_range=0.5, **sizes)
    return BertForSequenceClassification(config).to(device).eval()


def test_children_are_layers_whose_changes_count(device):
    model, words = LstmLm(5, 4, device=device), mezzo.tensor([[1], [2]], device=device)
    assert [type(child) for child in model.children()] == [
        nn.Embedding,
        nn.LSTM,
        nn.Dropout,
        nn.Linear,
    ]
    model.drop.p = model.lstm.dropout = 0.0
    model.lstm = nn.GRU(4, 4, device=device)
    model.out = Scaled(model.out, 3)
    assert_close(model(words)[0], model.out(model.lstm(model.word(words))[0]))
    del model.drop
    with pytest.raises(AttributeError, match="calls the submodule 'drop', which is gone"):
        model(words)
    assert list(inspect.signature(Vae).parameters)[:2] == ["in_channels", "height"]


def test_a_sequential_child_is_a_sequential(device):
    model = ResNet3d(num_classes=2, in_channels=1, small_input=True).to(device).eval()
    for name in ("layer2", "layer3", "layer4"):
        setattr(model, name, nn.Identity())
    model.fc = nn.Linear(64, 2, device=device)
    x = mezzo.randn(1, 1, 2, 2, 2, device=device)
    assert isinstance(model.layer1, nn.Sequential) and len(model.layer1) == 2
    assert repr(model.layer1[0]).startswith("Block(\n  (conv1): Conv3d(64, 64")
    model.layer1.append(Scaled(model.layer1.pop(0), 2))
    stem = model.bn1(model.conv1(x)).relu()
    expected = model.fc(2 * model.layer1[1].inner(model.layer1[0](stem)).mean((2, 3, 4)))
    assert_close(model(x), expected)


@pytest.mark.parametrize("packed", [False, True])
def test_bert_uses_what_replaces_its_parts(packed, device):
    model, ids = bert(device), [[1, 2, 3], [4, 5, 6]]
    batch = pack(ids, device=device) if packed else {"input_ids": mezzo.tensor(ids, device=device)}
    expected = copy.deepcopy(model)
    with mezzo.no_grad():
        own = expected.bert.encoder.layer
        own[0].attention.self.query.weight *= 2
        own[0].attention.self.query.bias *= 2
        own[1].load_state_dict(own[2].state_dict())
        own[2].load_state_dict(model.bert.encoder.layer[1].state_dict())
        own[2].output.LayerNorm.weight *= 3

    first, second, third = model.bert.encoder.layer
    first.attention.self.query = Scaled(first.attention.self.query, 2)
    model.bert.encoder.layer = nn.ModuleList([first, third, Scaled(second, 3)])
    assert_close(model(**batch).logits, expected(**batch).logits)


def test_bert_s_list_of_layers_can_shrink_and_grow():
    model, ids = bert("cpu").bert, mezzo.tensor([[1, 2, 3]])
    layers, whole = list(model.encoder.layer), model(ids).last_hidden_state
    model.encoder.layer = model.encoder.layer[:2]
    assert_close(layers[2](model(ids).last_hidden_state), whole)
    model.encoder.layer.extend([layers[2], copy.deepcopy(layers[0])])
    assert_close(model(ids).last_hidden_state, layers[0](whole))
    model.encoder.layer[0] = Scaled(lambda x, *others: x, 1)
    with pytest.raises(NotImplementedError, match="more than tensors"):
        model(**pack([[1, 2]]))


def test_options_are_attributes_that_copies_and_replicas_follow():
    layer = nn.VectorQuantizer(4, 2).eval()
    x, model = mezzo.randn(6, 2), nn.DataParallel(layer, ["cpu"] * 2)
    before = model(x)[1]
    layer.commitment_cost *= 2
    assert_close(model(x)[1], 2 * before)
    assert_close(copy.deepcopy(layer)(x)[1], 2 * before.mean())
