import copy
import pickle

import pytest

import mezzo
from mezzo import nn
from tests.nn.version_1_models import losses
from tests.support import ROOT, assert_close


class Doubler(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = mezzo.models.LstmLm(5, 4)
        self.core.out = Doubler(4, 5, bias=False)
        self.core.out.weight = self.core.word.weight
        self.core.drop.p = 0.25
        self.scratch = nn.Buffer(mezzo.rand(2), persistent=False)
        self.again = nn.ModuleDict({"lstm": self.core.lstm})
        self.notes = {"owner": self}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_whole_and_independent(clone, device):
    model, words = Model().to(device).double().eval(), mezzo.tensor([[1], [2]], device=device)
    model.core.lstm.requires_grad_(False)
    mezzo.manual_seed(1)
    twin, noise = clone(model), mezzo.rand(3)
    mezzo.manual_seed(1)
    assert_close(noise, mezzo.rand(3), 0)

    assert (repr(twin), list(twin.state_dict())) == (repr(model), list(model.state_dict()))
    assert twin.core.out.weight is twin.core.word.weight
    assert twin.again["lstm"] is twin.core.lstm
    assert twin.notes["owner"] is twin
    assert [p.requires_grad for p in twin.parameters()] == [True] + [False] * 8
    assert_close(twin.scratch, model.scratch)
    expected = model.core(words)[0]
    nn.init.zeros_(model.core.word.weight)
    assert_close(twin.core(words)[0], expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LSTM", (4, 3, 2, False, True, 0.5, True)),
        ("RNNCell", (4, 3, False, "relu")),
        ("BatchNorm1d", (4,)),
        ("LayerNorm", (4, 0.1, False)),
        ("GELU", ("tanh",)),
        ("TransformerEncoderLayer", (4, 2, 8, 0.1, "gelu")),
    ],
)
def test_a_copy_of_a_cpp_layer_computes_the_same(name, arguments):
    layer, x = getattr(nn, name)(*arguments).eval(), mezzo.randn(3, 4)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert repr(twin) == repr(layer)
        assert_close(twin(x)[0], layer(x)[0], 0)


def test_a_copy_keeps_the_hooks_of_a_child_that_cpp_calls():
    layer, seen = nn.TransformerEncoderLayer(4, 2, 8), []
    layer.self_attn.register_forward_hook(lambda module, args, y: seen.append((module, y[0].shape)))
    twin = copy.deepcopy(layer)
    twin(mezzo.randn(3, 1, 4))
    assert seen == [(twin.self_attn, (3, 1, 4))]


def test_a_pickle_of_the_first_release_trains_on():
    model, optimizer, expected = pickle.loads((ROOT / "tests/nn/version_1.pickle").read_bytes())
    assert losses(*copy.deepcopy((model, optimizer))) == pytest.approx(expected, rel=1e-4)
    assert list(model.state_dict()) == list(type(model)().state_dict())
