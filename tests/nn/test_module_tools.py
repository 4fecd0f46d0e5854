"""Hooks, containers and the helpers around modules."""

import math

import pytest

import mezzo
from mezzo import nn
from tests.autograd.scenarios import leaf, like_pytorch
from tests.support import assert_close


def gain(t, device):
    class Gain(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = t.nn.Parameter(leaf(t, device))

        def forward(self, x, shift=0, *, power=1):
            return (x * self.weight + shift) ** power, "note"

    return Gain()


@like_pytorch
def test_forward_hooks(t, device):
    module, x, seen = gain(t, device), leaf(t, device), []
    module.register_forward_pre_hook(lambda m, args: args[0] * 2)
    module.register_forward_pre_hook(lambda m, a, k: ((*a, 1), {"power": 2}), with_kwargs=True)
    module.register_forward_hook(lambda m, a, k, y: seen.extend([*a, k, y[0]]), with_kwargs=True)
    with module.register_forward_hook(lambda m, a, y: (y[0] + 1,), prepend=True):
        first = module(x)
    return *first, *module(x), *seen


@pytest.mark.filterwarnings("ignore:Full backward hook")
@like_pytorch
def test_backward_hooks(t, device):
    module, x, seen = gain(t, device), leaf(t, device), []

    def hook(m, of_inputs, of_outputs):
        seen.extend([m is module, *of_inputs, *of_outputs])
        return None if of_inputs[0] is None else (of_inputs[0] * 10, None)

    module.register_full_backward_hook(hook)
    for given in (x, x.detach()):
        (module(given, 1, power=2)[0] * x).sum().backward()
    return x.grad, module.weight.grad, *seen


class Doubler(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_cpp_calls_python_hooks_and_overrides():
    model, words, seen = mezzo.models.LstmLm(5, 4).eval(), mezzo.tensor([[1], [2]]), []
    plain = model(words)[0]
    doubler = Doubler(4, 5)
    doubler.load_state_dict(model.out.state_dict())
    model.out = doubler
    assert_close(model(words)[0], 2 * plain)

    model.word.register_full_backward_hook(lambda m, given, got: seen.append(got[0].shape))
    model.lstm.register_forward_hook(lambda m, args, y: seen.append((len(args), y[1][1].shape)))
    with model.lstm.register_forward_hook(lambda m, args, y: (y[0] * 0, y[1])):
        logits = model(words)[0]
    assert_close(logits[0, 0], 2 * doubler.bias)
    logits.sum().backward()
    assert seen == [(1, (2, 1, 4)), (2, 1, 4)]
    model.out.forward = lambda x: x
    assert model(words)[0].shape == (2, 1, 4)


def test_a_new_hook_reaches_a_captured_step(device):
    layer = nn.Linear(2, 2, device=device)
    step, x = mezzo.capture(layer), mezzo.ones(2, device=device)
    plain = [step(x) for _ in range(4)][-1]
    with layer.register_forward_hook(lambda m, args, y: -y):
        assert_close([step(x) for _ in range(4)][-1], -plain)
    assert_close(step(x), plain)


@like_pytorch
def test_containers_and_listings(t, device):
    shared, visited = t.nn.Linear(1, 2), []
    stack = t.nn.Sequential(shared, t.nn.Dropout(), shared) + t.nn.Sequential(t.nn.Linear(1, 3))
    stack.insert(1, t.nn.Linear(1, 4))
    popped = stack.pop(2)
    model = t.nn.ModuleDict({"z": stack, "gone": popped})
    model.update([("a", t.nn.ParameterDict({"q": t.ones(1), "p": t.ones(2)}))])
    model["list"] = t.nn.ModuleList([popped, t.nn.Linear(1, 5), popped])
    del model["gone"], model["list"][0]
    model.count = t.nn.Buffer(t.zeros(1))
    model.apply(lambda m: visited.append(type(m).__name__))
    return (
        visited,
        list(model.keys()),
        ["a" in model, "gone" in model, "count" in dir(model), list(model._buffers)],
        [(name, tuple(x.shape)) for name, x in model.state_dict(prefix="x.").items()],
        list(dict(model.named_modules(remove_duplicate=False))),
        list(dict(model.named_parameters(remove_duplicate=False))),
        model.get_submodule("z.2") is stack._modules["0"],
        model.get_parameter("z.0.bias") is model.state_dict(keep_vars=True)["z.2.bias"],
    )


def test_a_wrapper_s_prefix_is_accepted_in_both_directions():
    bare, other = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
    wrapped = nn.ModuleDict({"module": other})
    for source, target in ((wrapped, bare), (bare, wrapped)):
        nn.init.normal_(next(source.parameters()))
        assert target.load_state_dict(source.state_dict()) == ([], [])
        assert_close(bare[0].weight, other[0].weight, 0)
    partial = {"module.0.bias": mezzo.ones(2), "module.head": mezzo.ones(1)}
    assert bare.load_state_dict(partial, strict=False) == (["0.weight"], ["head"])
    with pytest.warns(UserWarning, match="no key matches"):
        bare.load_state_dict({"head": mezzo.ones(1)}, strict=False)


@like_pytorch
def test_clipping_and_vectors(t, device):
    results, parameters = [], [leaf(t, device), leaf(t, device)]
    for norm_type in (2, 1, 3.5, math.inf, "inf"):
        (parameters[0] * parameters[1].exp()).sum().backward()
        results.append(t.nn.utils.clip_grad_norm_(parameters, 1.5, norm_type))
    t.nn.utils.clip_grad_value_(parameters, 0.3)
    t.nn.utils.vector_to_parameters(t.nn.utils.parameters_to_vector(parameters) * 2, parameters)
    return *results, *parameters, *(p.grad for p in parameters)


def test_refusals():
    x = leaf(mezzo, "cpu")
    (x / 0).sum().backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(x, 1, error_if_nonfinite=True)
    with pytest.raises(NotImplementedError, match=r'\[ModuleList\] is missing a "forward"'):
        nn.ModuleList()(x)
    with pytest.raises(AttributeError, match="Linear has no module 'weight'"):
        nn.Linear(1, 1).get_submodule("weight")
