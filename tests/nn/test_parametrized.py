"""Normalised weights, parametrizations and lazy layers, beside PyTorch's."""

import copy
import pickle

import pytest
import torch

import mezzo
from mezzo import nn
from tests.autograd.scenarios import like_pytorch
from tests.nn.twins import compare_step, twins
from tests.support import assert_close, copy_weights, to_mezzo

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")

LAYERS = {
    "linear": (lambda t: t.nn.Linear(4, 3), (2, 4)),
    "convolution": (lambda t: t.nn.Conv2d(2, 3, 2), (2, 2, 3, 3)),
    "transposed": (lambda t: t.nn.ConvTranspose1d(2, 3, 2), (2, 2, 3)),
}
NORMS = {
    "weight hook": lambda t, m: t.nn.utils.weight_norm(m),
    "whole weight hook": lambda t, m: t.nn.utils.weight_norm(m, dim=None),
    "spectral hook": lambda t, m: t.nn.utils.spectral_norm(m, n_power_iterations=2),
    "weight": lambda t, m: t.nn.utils.parametrizations.weight_norm(m, dim=1),
    "spectral": lambda t, m: t.nn.utils.parametrizations.spectral_norm(m),
}


def removed(t, name, module):
    if "hook" not in name:
        return t.nn.utils.parametrize.remove_parametrizations(module, "weight")
    return getattr(t.nn.utils, f"remove_{name.split()[-2]}_norm")(module)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layer", LAYERS)
def test_normalised_weights(layer, norm, device):
    build, shape = LAYERS[layer]
    module, reference = twins(lambda t: NORMS[norm](t, build(t)), device)
    for training in (True, True, False):
        compare_step(module.train(training), reference.train(training), device, torch.randn(shape))
    module, reference = removed(mezzo, norm, module), removed(torch, norm, reference)
    assert type(module).__name__ == type(reference).__name__
    for network in (module, reference):
        network.zero_grad()
    compare_step(module, reference, device, torch.randn(shape))


def test_a_spectral_norm_may_run_twice_in_a_captured_step(device):
    def train(wrap):
        mezzo.manual_seed(0)
        layer = nn.utils.spectral_norm(nn.Conv1d(2, 3, 2, device=device))
        optimizer = mezzo.optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (layer(x) * layer(-x)).mean().backward()
            optimizer.step()

        for _ in range(6):
            step(mezzo.randn(2, 2, 3, device=device))
        return layer.weight_orig

    assert_close(train(mezzo.capture), train(lambda step: step))


def test_a_cpp_model_uses_a_parametrized_weight_that_it_reads():
    class Doubled(nn.Module):
        def forward(self, x):
            return 2 * x

    model, words = mezzo.models.Seq2Seq(5, 5, 4, 4).eval(), mezzo.tensor([[1], [3]])
    expected = copy.deepcopy(model)
    expected.target_words.weight.detach().mul_(2)
    nn.utils.parametrize.register_parametrization(model.target_words, "weight", Doubled())
    assert_close(copy.deepcopy(model)(words, words), expected(words, words))


@like_pytorch
def test_parametrizations_chain_invert_and_cache(t, device):
    calls, tools = [], t.nn.utils.parametrize

    class Shifted(t.nn.Module):
        def forward(self, x):
            calls.append(None)
            return x + 1

        def right_inverse(self, x):
            return x - 1

    layer = t.nn.Linear(2, 2, device=device)
    original = t.nn.init.eye_(layer.weight)
    for function in (Shifted(), Shifted()):
        tools.register_parametrization(layer, "weight", function)
    tools.register_parametrization(layer, "bias", t.nn.Sigmoid())
    first, names = layer.weight.clone(), list(layer.state_dict())
    layer.weight = t.full((2, 2), 5.0, device=device)
    calls.clear()
    with tools.cached():
        is_cached = layer.weight is layer.weight
    count, twin = len(calls), copy.deepcopy(layer)
    second = twin.weight
    with pytest.raises(ValueError, match="shape"):
        tools.register_parametrization(layer, "weight", t.nn.Flatten(0))
    tools.remove_parametrizations(layer, "weight", leave_parametrized=False)
    facts = is_cached, count, layer.weight is original, tools.is_parametrized(layer)
    return first, second, original, names, facts, type(layer).__name__


def test_a_parametrized_layer_loads_older_keys_and_pickles():
    old = nn.utils.weight_norm(nn.Linear(2, 3))
    new = pickle.loads(pickle.dumps(nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))))
    new.load_state_dict(old.state_dict())
    assert_close(new.weight, old.weight)


def lazy_model(t):
    n = t.nn
    convolutions = n.LazyConv2d(4, 2, groups=2), n.LazyConvTranspose2d(3, 2, bias=False)
    norms = n.LazyBatchNorm2d(), n.LazyInstanceNorm2d()
    return n.Sequential(*convolutions, *norms, n.Flatten(), n.LazyLinear(2))


@pytest.mark.parametrize("source", ["call", "state"])
def test_lazy_layers_take_their_shapes(source, device):
    reference, x = lazy_model(torch).double(), torch.randn(3, 2, 3, 3).double()
    reference(x)
    module = copy.deepcopy(lazy_model(mezzo).to(device, mezzo.float64))
    parameters = list(module.parameters())
    with pytest.raises(RuntimeError, match="no shape before"):
        parameters[0].numel()
    if source == "call":
        module(to_mezzo(x, device))
        assert 0 < module[-1].weight.abs().max() <= 27**-0.5
    copy_weights(module, reference)
    compare_step(module, reference, device, x)
    assert repr(module) == repr(reference)
    assert all(a is b for a, b in zip(module.parameters(), parameters, strict=True))
    assert {type(x) for x in module.state_dict(keep_vars=True).values()} == {
        nn.Parameter,
        mezzo.Tensor,
    }
