import math

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import agree_in_norm, kinds_in, with_gradients
from tests.support import assert_close, to_mezzo, to_torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture
def sizes(device):
    """Rows, inputs and outputs of a layer that takes 8 bits there. No tile divides them."""
    if device == "cpu":
        return 37, 32, 96
    try:
        is_in_float8(device, 1, 1, 1)
    except RuntimeError as error:
        assert "float8 needs a GPU of compute capability 8.9" in str(error)
        pytest.skip(str(error))
    return 4101, 1056, 2080


def rounded(x, dtype):
    """What the documented cast leaves of `x`."""
    x, step = x.bfloat16().float(), 8 if dtype is E5M2 else 2
    scale = 2.0 ** (step * math.ceil(math.log2(x.abs().max() / torch.finfo(dtype).max) / step))
    return (x / scale).to(dtype).float() * scale


def distance(actual, expected):
    return float((to_torch(actual).float() - expected).norm() / expected.norm())


def layer_in_float8(device, x, weight, bias, grad):
    inputs = [to_mezzo(part, device).requires_grad_() for part in (x, weight, bias)]
    with mezzo.autocast(device, mezzo.float8):
        out = F.linear(*inputs)
    assert out.dtype is mezzo.bfloat16
    out.backward(to_mezzo(grad.bfloat16(), device))
    return out, *(part.grad for part in inputs)


@pytest.mark.parametrize("size", [1e-6, 3e4])
def test_a_layer_multiplies_what_pytorchs_casts_leave(device, sizes, size):
    m, k, n = sizes
    x, weight, grad = torch.randn(m, k) * size, torch.randn(n, k), torch.randn(m, n) / size
    bias = torch.randn(n) * size
    out, dx, dw, db = layer_in_float8(device, x, weight, bias, grad)
    x8, w8, g8 = rounded(x, E4M3), rounded(weight, E4M3), rounded(grad, E5M2)
    assert distance(out, x8 @ w8.T + bias) < 2**-8
    assert distance(dx, g8 @ w8) < 2**-8
    assert distance(dw, g8.T @ x8) < 2**-10
    assert distance(db, grad.bfloat16().float().sum(0)) < 1e-5
    assert 0.02 < distance(out, x @ weight.T + bias) < 0.05


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_values_that_are_not_finite_are_never_hidden(device, sizes, value):
    m, k, n = sizes
    x, weight, bias, grad = torch.ones(m, k), torch.ones(n, k), torch.ones(n), torch.ones(m, n)
    grad[-1, -1] = value
    out, dx, dw, _ = layer_in_float8(device, x, weight, bias, grad)
    assert out.isfinite().all() and dx.isnan().all() and dw.isnan().all()
    x[-1, -1] = value
    assert layer_in_float8(device, x, weight, bias, grad)[0].isnan().all()


def test_zeros_stay_zeros(device, sizes):
    m, k, n = sizes
    zeros = torch.zeros(m, k), torch.zeros(n, k), torch.zeros(n), torch.zeros(m, n)
    assert not any(result.any() for result in layer_in_float8(device, *zeros))


def is_in_float8(device, rows, inputs, outputs, around=mezzo.float8, inner=None):
    layer = nn.Linear(inputs, outputs, device=device)
    x = mezzo.randn(rows, inputs, device=device)
    with mezzo.autocast(device, around), mezzo.autocast(device, inner):
        assert mezzo.get_autocast_dtype(device) is mezzo.bfloat16
        found = layer(x)
    with mezzo.autocast(device, mezzo.bfloat16):
        return not found.equal(layer(x))


def test_which_layers_stay_in_16_bits(device, sizes):
    m, k, n = sizes
    assert is_in_float8(device, m, k, n)
    assert not is_in_float8(device, m, k, n, around=mezzo.bfloat16)
    assert not is_in_float8(device, m, k, n, inner=mezzo.bfloat16)
    assert not is_in_float8(device, m, k, n - 8)
    assert not is_in_float8(device, m, k, 9 * k)
    assert is_in_float8(device, 16, k, n) == (device == "cpu")


def test_a_layer_that_scores_an_embeddings_rows_stays_in_16_bits():
    table, head, tokens = nn.Embedding(96, 32), nn.Linear(32, 96), mezzo.arange(5)
    x = table(tokens)
    with mezzo.autocast("cpu", mezzo.bfloat16):
        expected = head(x)
    with mezzo.autocast("cpu", mezzo.float8):
        assert head(table(tokens)).equal(expected)
    with mezzo.autocast("cpu", mezzo.float8):
        assert not head(x).equal(expected)


def test_all_else_is_as_in_bfloat16():
    x, gain = mezzo.randn(4, 32), nn.Parameter(mezzo.ones(1))
    results = []
    for dtype in (mezzo.float8, mezzo.bfloat16):
        with mezzo.autocast("cpu", dtype):
            product = x @ x.T
            results.append(
                [product, product * gain, F.linear(x[:0], x.repeat(8, 1)), product.sum()]
            )
    for found, expected in zip(*results, strict=True):
        assert found.dtype is expected.dtype and found.equal(expected)
    with pytest.raises(ValueError, match="must be float8, float16"):
        mezzo.autocast("cpu", mezzo.float8_e5m2)


def test_a_weight_on_the_right_of_a_product_is_a_layer_too():
    x, weight = torch.randn(2, 9, 32), torch.randn(32, 64)
    parameter = nn.Parameter(to_mezzo(weight))
    with mezzo.autocast("cpu", mezzo.float8):
        out = to_mezzo(x) @ parameter
    out.sum().backward()
    assert distance(out, rounded(x, E4M3) @ rounded(weight, E4M3)) < 2**-8
    assert_close(parameter.grad, rounded(x, E4M3).sum((0, 1))[:, None].expand(32, 64), 1e-5)


def test_gradients_can_be_differentiated():
    x, layer = mezzo.randn(5, 32, requires_grad=True), nn.Linear(32, 32)
    penalties = []
    for dtype in (mezzo.float8, mezzo.float32):
        with mezzo.autocast("cpu", dtype):
            loss = layer(x).tanh().sum()
        slopes = mezzo.autograd.grad(loss, [x, layer.weight], create_graph=True)
        penalties.append(
            mezzo.autograd.grad(sum(s.square().sum() for s in slopes), layer.weight)[0]
        )
    assert distance(penalties[0], to_torch(penalties[1])) < 0.1


class FeedForward(nn.Module):
    def __init__(self, width, inner, gated):
        super().__init__()
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.gate = nn.Linear(width, inner, bias=False) if gated else None

    def forward(self, x):
        inner = F.silu(self.gate(x)) * self.up(x) if self.gate else F.gelu(self.up(x))
        return self.down(F.dropout(inner, 0.1))


@pytest.mark.parametrize("gated", [False, True])
def test_captured_casts_fuse_and_follow_any_change_of_size(device, sizes, gated):
    m, k, n = sizes

    def make_step():
        model = FeedForward(k, n, gated).to(device)
        x, target = mezzo.randn(2, 1, m, k, device=device)
        size = mezzo.ones((), device=device)

        def step():
            with mezzo.autocast(device, mezzo.float8):
                out = model(x * size.mul_(30))
            return [out, *with_gradients(model, (out * target).sum() * size)[1:]]

        return step

    # On a GPU a sum in another order moves a few values to the next of their 8 bits.
    step = agree_in_norm(make_step, 1e-5 if device == "cpu" else 0.02)
    kinds = kinds_in(step)
    assert kinds.count("scaled_matmul_and_quantize") == 2
    assert kinds.count("quantize") == 4  # The input, the gradient, and the weights of each shape.


def test_an_activation_that_is_read_elsewhere_is_still_stored():
    def make_step():
        first, second, x = nn.Linear(32, 64), nn.Linear(64, 32), mezzo.randn(20, 32)

        def step():
            with mezzo.autocast("cpu", mezzo.float8):
                inner = first(x).tanh()
                turned = second(inner[:, None].expand(20, 3, 64)) + second(inner.flip(0))[:, None]
                loss = second(inner).sum() + turned.square().sum()
            loss.backward()  # Gradients add up from call to call.
            return [inner, loss, *(p.grad for m in (first, second) for p in m.parameters())]

        return step

    agree_in_norm(make_step, 1e-5)


def train(device, sizes, steps, state=None):
    mezzo.manual_seed(0)
    m, k, n = sizes
    model = nn.Sequential(nn.Linear(k, n), nn.GELU(), nn.Linear(n, k)).to(device)
    optimizer, x = mezzo.optim.AdamW(model.parameters()), mezzo.randn(m, k, device=device)
    if state:
        model.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
    losses = []
    for step in steps:
        optimizer.zero_grad()
        with mezzo.autocast(device, mezzo.float8):
            loss = F.mse_loss(model(x * 1.7 ** (step % 4)), x)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, (model.state_dict(), optimizer.state_dict())


def test_training_resumes_exactly_from_the_model_and_the_optimizer(device, sizes):
    whole, _ = train(device, sizes, range(9))
    first, state = train(device, sizes, range(3))
    assert first + train(device, sizes, range(3, 9), state)[0] == whole
    assert whole[8] < whole[0]
