import copy
import threading

import numpy as np
import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from mezzo.amp import Policy, Rule
from tests.support import assert_close


@pytest.fixture(params=["float16", "bfloat16"])
def low(request):
    return getattr(mezzo, request.param)


def test_each_rule(low, device):
    x = mezzo.randn(4, 3, 8, device=device)
    with mezzo.autocast(device, low):
        y = nn.Linear(8, 8, device=device)(x)
        assert [y.dtype, (x @ x[0].t()).dtype, y.relu().dtype] == [low] * 3
        assert nn.LSTM(8, 8, device=device)(x)[0].dtype == low
        loss = F.cross_entropy(y[0], mezzo.zeros(3, dtype=mezzo.long, device=device))
        assert [loss.dtype, y.sum().dtype, y.exp().dtype, (y + x).dtype] == [mezzo.float32] * 4
        assert (y * mezzo.ones((), device=device)).dtype == low
        assert (x.double() @ x[0].t().double()).dtype == mezzo.float64
        with mezzo.autocast(device, enabled=False):
            assert (x @ x[0].t()).dtype == mezzo.float32
        assert mezzo.is_autocast_enabled(device)
    assert not mezzo.is_autocast_enabled(device)


def test_a_region_belongs_to_its_thread():
    seen = []
    with mezzo.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append(mezzo.is_autocast_enabled("cpu")))
        thread.start()
        thread.join()
    assert seen == [False]


def test_a_leaf_in_both_precisions_gets_one_gradient(low, device):
    x = mezzo.ones(2, 2, device=device, requires_grad=True)
    with mezzo.autocast(device, low):
        loss = (x @ mezzo.ones(2, 2, device=device)).sum() + x.sum()
    loss.backward()
    assert (x.grad.dtype, x.grad.tolist()) == (mezzo.float32, [[3, 3], [3, 3]])


def test_weight_gradients_never_pass_through_16_bits(device):
    layer = nn.Linear(8, 8, device=device)
    with mezzo.autocast(device, mezzo.float16):
        layer(mezzo.full((1001, 8), 101.0, device=device)).sum().backward()
    assert layer.weight.grad.flatten().tolist() == [101101] * 64


def test_padding_is_unseen(low, device):
    def small_integers(*shape):  # Their sums are exact in every dtype.
        return mezzo.randint(-1, 2, shape, dtype=mezzo.float32, device=device)

    layer = nn.Linear(650, 1001, device=device)
    layer.load_state_dict({"weight": small_integers(1001, 650), "bias": small_integers(1001)})
    x, seed = small_integers(2, 300, 650).requires_grad_(), small_integers(2, 300, 1001)
    optimizer = mezzo.optim.SGD(layer.parameters(), lr=1)

    def results(dtype, rows):
        optimizer.zero_grad()
        x.grad = None
        with mezzo.autocast(device, dtype):
            y = layer(x[:, :rows])
        y.backward(seed[:, :rows])
        assert y.is_contiguous() and layer.weight.grad.is_contiguous()
        return y, x.grad, layer.weight.grad, layer.bias.grad

    # Few rows are not worth padding, so the 16-bit weight is used in both forms.
    for rows in (2, 300, 2, 300):
        for got, wanted in zip(results(low, rows), results(mezzo.float32, rows), strict=True):
            assert_close(got, wanted, 0)
        for parameter in layer.parameters():
            parameter.grad = 2 * parameter.detach()
        optimizer.step()


def step_down(layer):
    layer.weight.grad = mezzo.full_like(layer.weight, -1)
    mezzo.optim.SGD([layer.weight], lr=1).step()


WRITES = {
    "data": lambda layer: layer.weight.data.fill_(2),
    "view": lambda layer: layer.weight.detach()[0].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.data * 2),
    "load": lambda layer: layer.load_state_dict({"weight": mezzo.full((1, 1), 2.0)}),
    "initialiser": lambda layer: nn.init.constant_(layer.weight, 2),
    "shared memory": lambda layer: mezzo.from_dlpack(layer.weight.detach()).fill_(2),
    "optimizer": step_down,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_weight_is_never_missed(write, low, device):
    layer, x = nn.Linear(1, 1, bias=False, device=device), mezzo.ones(1, 1, device=device)
    layer.weight.data.fill_(1)
    with mezzo.autocast(device, low):
        assert layer(x).item() == 1
        WRITES[write](layer)
        assert layer(x).item() == 2


def test_a_write_through_numpy_is_never_missed():
    layer = nn.Linear(1, 1, bias=False)
    array = layer.weight.detach().numpy()
    with mezzo.autocast("cpu"):
        for value in (1, 2):
            np.copyto(array, value)
            assert layer(mezzo.ones(1, 1)).item() == value


def test_a_cast_under_no_grad_does_not_cut_the_graph(device):
    layer, x = nn.Linear(2, 2, device=device), mezzo.ones(1, 2, device=device)
    with mezzo.autocast(device):
        with mezzo.no_grad():
            layer(x)
        layer(x).sum().backward()
    assert layer.weight.grad.tolist() == [[1, 1], [1, 1]]


def test_a_policy_overrides_rules_and_nests(low, device):
    layer, x = nn.Linear(4, 4, device=device), mezzo.ones(2, 4, dtype=low, device=device)

    def dtypes():
        return [layer(x).dtype, x.exp().dtype, x.tanh().dtype]

    with mezzo.autocast(device, Policy(low, {"linear": Rule.FLOAT32})):
        assert dtypes() == [mezzo.float32, mezzo.float32, low]
        with mezzo.autocast(device, Policy(low, {"exp": Rule.FOLLOW, "tanh": Rule.FLOAT32})):
            assert dtypes() == [mezzo.float32, low, mezzo.float32]
        assert dtypes() == [mezzo.float32, mezzo.float32, low]
    with mezzo.autocast(device, Policy(low, {"linear": Rule.FOLLOW})):
        assert layer(x).dtype == mezzo.float32
    with mezzo.autocast(device, low):
        assert dtypes() == [low, mezzo.float32, low]


def test_a_captured_step_follows_the_policy(device):
    step, x = mezzo.capture(lambda x: x @ x), mezzo.ones(2, 2, device=device)
    for rule, dtype in ((Rule.LOW, mezzo.float16), (Rule.FLOAT32, mezzo.float32)):
        with mezzo.autocast(device, Policy(mezzo.float16, {"matmul": rule})):
            assert [step(x).dtype for _ in range(4)] == [dtype] * 4


def test_a_bad_policy_is_refused():
    with pytest.raises(ValueError, match="no op with a casting rule is called 'lineer'"):
        Policy(mezzo.float16, {"lineer": Rule.LOW})
    with pytest.raises(ValueError, match="but is int64"):
        mezzo.autocast("cpu", mezzo.int64)


def test_a_module_keeps_its_own_policy(low, device):
    model = mezzo.models.LstmLm(9, 8, device=device)
    words = mezzo.zeros(3, 2, dtype=mezzo.long, device=device)
    mezzo.amp.set_policy(model.out, Policy(mezzo.float32))
    for each in (model, copy.deepcopy(model)):
        with mezzo.autocast(device, low):
            logits, (hidden, _) = each(words)
        assert (logits.dtype, hidden.dtype) == (mezzo.float32, low)
    mezzo.amp.set_policy(model.out, None)
    mezzo.amp.set_policy(model, Policy(low))
    assert model(words)[0].dtype == low
    assert not mezzo.is_autocast_enabled(device)


@pytest.mark.parametrize("rule", [Rule.FLOAT32, Rule.LOW, None])
def test_a_custom_function_declares_its_rule(rule, low, device):
    seen = []

    class Twice(mezzo.autograd.Function):
        @staticmethod
        @mezzo.amp.custom_fwd(device_type=device, cast_inputs=rule)
        def forward(ctx, wide, narrow):
            seen.append((wide.dtype, narrow.dtype, mezzo.is_autocast_enabled(device)))
            return wide + narrow

        @staticmethod
        @mezzo.amp.custom_bwd(device_type=device)
        def backward(ctx, grad):
            seen.append(mezzo.is_autocast_enabled(device))
            return grad, grad

    x = mezzo.ones(2, device=device, requires_grad=True)
    with mezzo.autocast(device, low):
        y = Twice.apply(x, x.to(low))
    y.sum().backward()
    dtypes = {Rule.FLOAT32: (x.dtype, x.dtype), Rule.LOW: (low, low), None: (x.dtype, low)}[rule]
    assert seen == [(*dtypes, rule is None), rule is None]
    assert x.grad.tolist() == [2, 2]


def test_a_cast_under_no_grad_changes_no_gradient_behind_a_norm(device):
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)).to(device)
    x, gradients = mezzo.randn(2, 3, device=device), []
    for look_first in (True, False):
        model.zero_grad()
        with mezzo.autocast(device):
            with mezzo.set_grad_enabled(not look_first):
                model(x)
            model(x)[:, 0].sum().backward()
        gradients.append(model[0].weight.grad)
    assert gradients[0].abs().sum() > 0
    assert_close(*gradients, 0)


@pytest.mark.parametrize("dtype", [mezzo.float16, mezzo.bfloat16])
def test_a_float32_tensor_of_one_element_widens(dtype, device):
    x, large = mezzo.tensor([2.0, 3.0], device=device).to(dtype), mezzo.tensor([1e5], device=device)
    with mezzo.autocast(device, dtype):
        assert (x * large).tolist() == [2e5, 3e5]
        learned = x * mezzo.nn.Parameter(large)
    assert learned.dtype is (mezzo.float32 if dtype is mezzo.float16 else dtype)
    assert learned.tolist() == pytest.approx([2e5, 3e5], rel=2**-8)


def test_softmax_keeps_small_probabilities_under_float16(device):
    logits = mezzo.tensor([0.0, -30.0], device=device).half()
    with mezzo.autocast(device, mezzo.float16):
        assert logits.softmax(0).log().tolist() == pytest.approx([0, -30], abs=1e-4)


@pytest.mark.parametrize("share", [mezzo.Tensor.numpy, mezzo.from_dlpack])
@pytest.mark.parametrize("kind", [mezzo.nn.Linear, lambda *sizes: mezzo.nn.Conv1d(*sizes, 3, 1, 1)])
def test_a_shared_weight_can_be_used_twice_in_a_step(kind, share):
    layer, x = kind(4, 4), mezzo.randn(2, 4, 4)

    def gradient():
        with mezzo.autocast("cpu", mezzo.bfloat16):
            return mezzo.autograd.grad(layer(layer(layer(x))).sum(), layer.weight)[0]

    expected = gradient()
    shared = share(layer.weight.detach())
    assert mezzo.equal(gradient(), expected)
    shared[...] = 0
    assert not mezzo.equal(gradient(), expected)
