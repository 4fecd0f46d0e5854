"""Modules as Python objects: each scenario runs in PyTorch too, and must see the same."""

import abc
import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch

import mezzo
from mezzo import nn
from tests.autograd.scenarios import leaf, like_pytorch
from tests.nn.twins import compare_step, twins
from tests.support import assert_close, to_mezzo

LAYERS = [name for name in nn.modules.__all__ if hasattr(torch.nn, name)]


def ones(t, module):
    for parameter in module.parameters():
        t.nn.init.constant_(parameter, 0.5)
    return module


@pytest.mark.parametrize("name", LAYERS)
def test_signatures_and_files_are_pytorchs(name):
    def arguments(cls):
        listed = inspect.signature(cls).parameters.values()
        return [
            (x.name, None if callable(x.default) else x.default)
            for x in listed
            if x.name not in ("min_value", "max_value")
        ]

    own, theirs = getattr(nn, name), getattr(torch.nn, name)
    if "args" not in dict(arguments(theirs)):
        assert arguments(own)[: len(arguments(theirs))] == arguments(theirs)
    home = "lazy" if name.startswith("Lazy") else theirs.__module__.rpartition(".")[2]
    assert getattr(getattr(nn.modules, home), name) is own


@like_pytorch
def test_printed_forms(t, device):
    n = t.nn
    layers = [
        n.Conv2d(2, 4, 3, 2, 1, groups=2, bias=False, padding_mode="reflect"),
        n.ConvTranspose1d(2, 4, 3, 2, output_padding=1),
        n.Embedding(5, 3, -1),
        n.LSTM(3, 4, 2, dropout=0.5),
        n.RNNCell(3, 4, nonlinearity="relu"),
        n.TransformerDecoderLayer(4, 2, 8, activation=n.PReLU()),
        n.ModuleList([n.ReLU6(), n.ReLU6(), n.LeakyReLU(inplace=True), n.GELU(), n.Softmax(1)]),
        *(n.BatchNorm1d(2), n.GroupNorm(1, 2), n.MaxPool2d(2), n.AvgPool1d(2), n.ZeroPad2d(1)),
        *(n.Upsample(scale_factor=2), n.Flatten(), n.AdaptiveAvgPool2d(1), n.CrossEntropyLoss()),
    ]
    return repr(n.Sequential(*layers)), sorted(vars(n.Module()))


@like_pytorch
def test_constructors_call_a_subclass_s_reset(t, device):
    calls = []
    for name, sizes in [
        *((name, (2, 2)) for name in ("Linear", "Embedding", "LSTM", "GRUCell", "GroupNorm")),
        *((name, (2, 2, 1)) for name in ("Conv2d", "ConvTranspose1d")),
        *((name, (2,)) for name in ("BatchNorm2d", "InstanceNorm1d", "LayerNorm", "PReLU")),
        ("MultiheadAttention", (2, 1)),
        ("Transformer", (2, 2, 1, 1, 2, 0.0, "relu", None, None, 1e-5, True)),
    ]:

        def reset(self):
            calls.append(type(self).__name__)

        type(name, (getattr(t.nn, name),), {"reset_parameters": reset, "_reset_parameters": reset})(
            *sizes
        )
    return calls


def test_overridden_blocks_and_replaced_members_are_used(device):
    def build(t):
        class Adapter(t.nn.Module):
            def __init__(self, inner):
                super().__init__()
                self.inner, self.gain = inner, t.nn.Parameter(t.ones(()))

            def forward(self, x):
                return self.inner(x) * self.gain

        class Layer(t.nn.TransformerEncoderLayer):
            def _ff_block(self, x):
                return -super()._ff_block(x)

        layer = Layer(4, 2, 8, 0.0, t.nn.PReLU())
        layer.linear1 = Adapter(layer.linear1)
        del layer.norm2
        layer.norm2 = t.tanh
        return layer

    compare_step(*twins(build, device), device, torch.randn(3, 2, 4))


@like_pytorch
def test_subclasses_that_construct_themselves(t, device):
    class Bare(t.nn.Conv2d):
        def __init__(self):
            t.nn.Module.__init__(self)
            self.weight, self.bias = t.nn.Parameter(t.ones(1, 1, 2, 2)), None
            self.stride, self.padding, self.dilation, self.groups = 1, 0, 1, 1
            self.padding_mode = "zeros"

    class Standardised(t.nn.Conv1d):
        def _conv_forward(self, x, weight, bias):
            return super()._conv_forward(x, weight * 3, None)

    class AnyRank(t.nn.modules.batchnorm._BatchNorm):
        def _check_input_dim(self, x):
            pass

    class Abstract(t.nn.Module, abc.ABC):
        @abc.abstractmethod
        def forward(self, x): ...

    class Both(t.nn.Linear, t.nn.ReLU6):
        def __init__(self):
            t.nn.Module.__init__(self)

    class Tagged(t.nn.Parameter):
        def __new__(cls, tag, size):
            self = super().__new__(cls, t.ones(size), False)
            self.tag = tag
            return self

    with pytest.raises(TypeError, match="abstract"):
        Abstract()
    x, tagged = t.arange(8.0, device=device).view(2, 1, 2, 2), Tagged("a", 2)
    layers = Bare(), AnyRank(1)
    return (
        *(layer.to(device)(x) for layer in layers),
        ones(t, Standardised(1, 1, 2)).to(device)(x[0, 0, :1]),
        [isinstance(Both(), t.nn.Hardtanh), tagged.tag, tagged.requires_grad, tagged.tolist()],
    )


@like_pytorch
def test_members_live_in_plain_dictionaries(t, device):
    layer, x = ones(t, t.nn.Linear(3, 1)).to(device), leaf(t, device)
    layer._parameters["weight"] = x.view(1, 3) * 2
    del layer._parameters["bias"]
    layer.bias = x[:1]
    model = t.nn.Sequential()
    model._modules["first"] = layer
    model._forward_hooks[-1] = lambda module, args, y: -y
    model(x).sum().backward()
    shallow = copy.copy(model)
    layer.parent = model
    return x.grad, shallow[0] is layer, [name for name, _ in model.named_parameters()]


@like_pytorch
def test_conversions_go_through_apply(t, device):
    class Cached(t.nn.BatchNorm1d):
        def _apply(self, fn, *args, **kwargs):
            self.cache = fn(self.cache)
            return super()._apply(fn, *args, **kwargs)

    given, model = t.ones(2), t.nn.Sequential(Cached(2), t.nn.Conv2d(2, 2, 2))
    model[0].cache, weight = t.ones(1), model[0].weight
    model.register_buffer("table", given)
    weight.grad = t.ones(2)
    model.to(device, t.float64).to(memory_format=t.channels_last)
    tensors = given, model.table, model[0].cache, weight, weight.grad, model[0].num_batches_tracked
    return [str(x.dtype).split(".")[1] for x in tensors], model[1].weight.stride()


@like_pytorch
def test_state_goes_through_overrides_and_hooks(t, device):
    seen = []

    class Child(t.nn.Linear):
        _version = 3

        def get_extra_state(self):
            return {"count": 7}

        def set_extra_state(self, state):
            seen.append(state)

        def _load_from_state_dict(self, state, prefix, metadata, *lists):
            seen.append((prefix, dict(metadata)))
            state[f"{prefix}weight"] = state.pop(f"{prefix}kernel")
            super()._load_from_state_dict(state, prefix, metadata, *lists)

        def state_dict(self, *args, destination, prefix, **kwargs):
            state = super().state_dict(*args, destination=destination, prefix=prefix, **kwargs)
            state[f"{prefix}kernel"] = state.pop(f"{prefix}weight") + 1
            return state

    model = t.nn.Sequential(ones(t, Child(1, 1))).to(device)
    model.register_state_dict_pre_hook(lambda m, prefix, keep: seen.append((prefix, keep)))
    model.register_state_dict_post_hook(lambda m, state, *_: state.update(note=t.ones(1)))
    model[0].register_load_state_dict_pre_hook(lambda m, state, *_: seen.append(list(state)))
    state = model.state_dict()
    report = model.load_state_dict(state, strict=False)
    model.register_load_state_dict_post_hook(lambda m, keys: keys.unexpected_keys.clear())
    return list(state), tuple(report), repr(model.load_state_dict(state)), model[0].weight, seen


@pytest.mark.filterwarnings("ignore:load_state_dict")
@like_pytorch
def test_loading_guesses_nothing_and_takes_what_fits(t, device):
    model = ones(t, t.nn.Sequential(t.nn.Linear(1, 1), t.nn.BatchNorm1d(1))).to(device)
    foreign = model.load_state_dict({"head.0.weight": t.zeros(1, 1)}, strict=False)
    shorter = t.nn.ModuleDict({"body": model}).load_state_dict({"0.weight": t.zeros(1, 1)}, False)
    with pytest.raises(RuntimeError, match=r"size mismatch for 1\.bias"):
        model.load_state_dict({"0.bias": t.zeros(1), "1.bias": t.zeros(2)}, strict=False)
    given = {name: x + 1 for name, x in model.state_dict().items()}
    model[0].weight.requires_grad_(False)
    before = [x.detach().clone() for x in model.parameters()]
    model.load_state_dict(given, assign=True)
    given["0.weight"].zero_()
    kinds = [(isinstance(x, t.nn.Parameter), x.requires_grad) for x in model.parameters()]
    is_taken = model[1].running_var is given["1.running_var"]
    return tuple(foreign), tuple(shorter), *before, model[0].weight, kinds, is_taken


@like_pytorch
def test_the_other_hooks(t, device):
    layer, x, seen = ones(t, t.nn.Linear(3, 3)).to(device), leaf(t, device), []
    everywhere = t.nn.modules.module
    layer.register_full_backward_pre_hook(lambda m, grads: (grads[0] * 2,))
    layer.register_full_backward_hook(lambda m, of_inputs, of_outputs: seen.extend(of_outputs))
    layer.register_forward_hook(lambda m, args, y: seen.append(y is None), always_call=True)
    with (
        everywhere.register_module_forward_pre_hook(lambda m, args: args[0] + 1),
        everywhere.register_module_forward_hook(lambda m, args, y: seen.append(type(m).__name__)),
        everywhere.register_module_buffer_registration_hook(lambda m, name, value: value + 1),
    ):
        t.nn.Sequential(layer)(x).sum().backward()
        layer.register_buffer("count", t.zeros(1))
    with pytest.raises(RuntimeError):
        layer(x[:2])
    return x.grad, layer.weight.grad, layer.count, *seen


class Keeper(nn.Module):
    def __init__(self, body, hooked):
        super().__init__()
        self.body = body
        self.handle = hooked.register_forward_hook(self.keep)
        hooked.register_full_backward_hook(self.keep)
        hooked.owner = [self]

    def keep(self, module, args, output):
        self.kept = output


def linear():
    layer = nn.Linear(2, 2)
    return layer, layer, mezzo.ones(2, requires_grad=True)


def cpp_model():
    model = mezzo.models.LstmLm(5, 4)
    return model, model.out, mezzo.tensor([[1]])


@pytest.mark.parametrize("build", [linear, cpp_model])
def test_cycles_are_collected(build):
    *parts, x = build()
    model = Keeper(*parts)
    model.body(x)
    assert model.kept.requires_grad
    references = [weakref.ref(part) for part in (model, *parts, parts[1].weight)]
    del model, parts
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("build", [linear, cpp_model])
def test_a_copy_has_its_own_hooks_and_handles(build, clone):
    *parts, x = build()
    model = Keeper(*parts)
    twin = clone(model)
    twin.body(x)
    assert hasattr(twin, "kept") and not hasattr(model, "kept")
    twin.handle.remove()
    assert [sum(len(m._forward_hooks) for m in x.modules()) for x in (model, twin)] == [1, 0]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("hidden", [[0, 0, 1], [1, 0, 0]])
def test_an_encoder_in_inference_has_pytorchs_padded_positions(hidden, device):
    def build(t):
        layer = t.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        return t.nn.TransformerEncoder(layer, 1, t.nn.LayerNorm(4)).eval()

    module, reference = twins(build, device)
    x, padding = torch.randn(2, 3, 4), torch.tensor([[0, 0, 0], hidden]).bool()
    for enabled in (False, True):
        with torch.set_grad_enabled(enabled), mezzo.set_grad_enabled(enabled):
            actual = module(to_mezzo(x, device), src_key_padding_mask=to_mezzo(padding, device))
            assert_close(actual, reference(x, src_key_padding_mask=padding))
