import gc

import pytest
import torch

import mezzo
from mezzo import nn
from tests.support import assert_close, copy_weights, to_mezzo


def make_model(t):
    class Model(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.word = t.nn.Embedding(11, 6, padding_idx=0)
            self.lstm = t.nn.LSTM(6, 6, 2, bias=False, batch_first=True)
            self.out = t.nn.Linear(6, 11)
            self.out.weight = self.word.weight
            self.gain = t.nn.Parameter(t.ones(6))
            self.register_buffer("shift", t.rand(6))
            self.register_buffer("scratch", t.zeros(1), persistent=False)

        def forward(self, words):
            return self.out(self.lstm(self.word(words))[0] * self.gain + self.shift)

    return Model()


def test_names_and_order_are_pytorchs():
    model, reference = make_model(mezzo), make_model(torch)
    assert list(model.state_dict()) == list(reference.state_dict())
    for listing in ("named_parameters", "named_buffers", "named_modules", "named_children"):
        assert list(dict(getattr(model, listing)())) == list(dict(getattr(reference, listing)()))


@pytest.mark.parametrize("shape", [(3, 5), (5,)])
def test_a_model_matches_pytorch(shape, device):
    model, reference = make_model(mezzo).to(device), make_model(torch)
    copy_weights(model, reference)
    words = torch.randint(11, shape)
    actual, expected = model(to_mezzo(words, device)), reference(words)
    assert_close(actual, expected)
    actual.square().mean().backward()
    expected.square().mean().backward()
    for got, wanted in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(got.grad, wanted.grad)


@pytest.mark.parametrize(
    ("kind", "sizes"), [("Linear", (300, 400)), ("Embedding", (300, 400)), ("LSTM", (100, 200))]
)
def test_initialisation_has_pytorchs_distribution(kind, sizes):
    layer, reference = getattr(nn, kind)(*sizes), getattr(torch.nn, kind)(*sizes)
    for got, wanted in zip(layer.parameters(), reference.parameters(), strict=True):
        assert got.abs().mean().item() == pytest.approx(wanted.abs().mean().item(), rel=0.15)


def test_members_keep_their_python_identity():
    class Doubler(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Module()
    model.layer = Doubler(2, 2)
    model.layer.weight.note = "kept"
    gc.collect()
    assert type(next(model.children())) is Doubler
    assert isinstance(model.layer.weight, nn.Parameter)
    assert next(model.parameters()).note == "kept"
    assert_close(model.layer(mezzo.zeros(2)), 2 * model.layer.bias)


def test_options_are_attributes():
    layer = nn.Dropout(0.9)
    layer.p = 0.0
    assert layer(mezzo.ones(100)).sum().item() == 100
    assert repr(nn.Linear(2, 3, bias=False)) == "Linear(in_features=2, out_features=3, bias=False)"


def test_misuse_is_refused():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1)

    with pytest.raises(AttributeError, match=r"before super\(\).__init__"):
        Hasty()
    with pytest.raises(TypeError, match="colour"):
        nn.Linear(1, 1, colour="red")
    with pytest.raises(TypeError, match=r"must be a Parameter"):
        nn.Linear(1, 1).weight = mezzo.ones(1, 1)
    with pytest.raises(RuntimeError, match=r"Missing .*: weight\s+Unexpected .*: wait"):
        nn.Linear(1, 1, bias=False).load_state_dict({"wait": mezzo.ones(1, 1)})
