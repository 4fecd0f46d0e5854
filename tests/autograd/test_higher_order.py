"""Programs that differentiate gradients, beside PyTorch. The op table checks each op alone."""

import pytest
import torch

import mezzo
from tests.support import assert_close, copy_weights, to_mezzo


def slope(t, y, x):
    return t.autograd.grad(y.sum(), x, create_graph=True)[0]


def to_the_fourth_order(t, x):
    y = (x.tanh() @ x.t().exp()).softmax(1).square().cumsum(0)[:, 1:]
    for _ in range(4):
        y = slope(t, y.sin(), x)
    return y


def accumulates_a_graph(t, x):
    for _ in range(2):
        x.pow(3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    first.square().sum().backward()
    return first, x.grad


def writes_through_views(t, x):
    y = x * 2
    row = y[0]
    y[:, 1:].mul_(x[:, :2]).tanh_()
    return slope(t, slope(t, row.sin() * y, x).square(), x)


def uses_a_function_and_hooks(t, x):
    class Power(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, y := (x * x).exp())
            return y

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensors
            return 2 * grad * x * y

    hooked = x / 2
    hooked.register_hook(lambda grad: grad * x.cos())
    return slope(t, slope(t, Power.apply(hooked).sin(), x), x)


def recomputes(t, x):
    y = t.utils.checkpoint.checkpoint(lambda v: (v * x).sin(), x.exp(), use_reentrant=False)
    return slope(t, slope(t, y, x).square(), x)


def is_piecewise_linear(t, x):
    return slope(t, slope(t, x.relu(), x), x)


def has_a_cpu_scalar(t, x):
    scale = t.tensor(0.7, dtype=t.float64, requires_grad=True)
    return slope(t, slope(t, (x * scale).sin(), x).square(), scale)


def in_the_tails(t, x):
    far = x * 1000
    functional = t.nn.functional
    return slope(t, slope(t, functional.silu(far) + functional.softplus(far), x), x)


def functional_forms(t, x):
    forms, y = t.autograd.functional, x[0].detach()

    def scalar(a, b):
        return (a.sin() * b).sum().square()

    def pair(a, b):
        return a.exp() * b, b.sum()

    vectors = (x.cos(), y * 2)
    return [
        forms.jacobian(pair, (x, y)),
        forms.hessian(scalar, (x, y)),
        forms.vjp(pair, (x, y), (x.cos(), y[0])),
        forms.jvp(pair, (x, y), vectors),
        forms.hvp(scalar, (x, y), vectors),
        forms.vhp(scalar, (x, y), vectors),
        slope(t, forms.jacobian(t.tanh, x, create_graph=True), x),
    ]


def flat(value):
    return [x for part in value for x in flat(part)] if isinstance(value, tuple | list) else [value]


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize(
    "program",
    [
        to_the_fourth_order,
        accumulates_a_graph,
        writes_through_views,
        uses_a_function_and_hooks,
        recomputes,
        is_piecewise_linear,
        has_a_cpu_scalar,
        in_the_tails,
        functional_forms,
    ],
)
def test_a_program_matches_pytorch(program, device):
    x = torch.randn(2, 3, dtype=torch.float64)
    actual = flat(program(mezzo, to_mezzo(x, device).requires_grad_()))
    for got, wanted in zip(actual, flat(program(torch, x.requires_grad_())), strict=True):
        assert_close(got, wanted, 1e-8)


def critic_of(nn):
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 4, 2, 1), nn.LeakyReLU(0.2, True), nn.Conv2d(4, 4, 2, padding="same")),
        *(nn.InstanceNorm2d(4, affine=True), nn.GELU(), nn.MaxPool2d(3, 2, 1), nn.Flatten()),
        nn.Linear(16, 1),
    )


def penalize(t, critic, x, dtype=None):
    critic.zero_grad()
    with t.autocast(x.device.type, dtype or t.bfloat16, enabled=dtype is not None):
        scores = critic(x := x.detach().requires_grad_())
    penalty = (slope(t, scores, x).view(len(x), -1).norm(dim=1) - 1).square().mean()
    (penalty + scores.float().mean()).backward(inputs=list(critic.parameters()))
    return t.cat([p.grad.reshape(-1) for p in critic.parameters()])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_gradient_penalty_eager_captured_and_in_16_bits(device):
    reference, critic = critic_of(torch.nn), critic_of(mezzo.nn).to(device)
    copy_weights(critic, reference)
    captured = mezzo.capture(lambda x: penalize(mezzo, critic, x))
    for _ in range(5):
        x = torch.randn(3, 2, 8, 8)
        expected, ours = penalize(torch, reference, x), to_mezzo(x, device)
        assert_close(captured(ours), expected, 2e-4)
    assert captured.stats.replayed > 0
    assert_close(penalize(mezzo, critic, ours), expected, 2e-4)
    error = penalize(mezzo, critic, ours, mezzo.float16) - to_mezzo(expected, device)
    assert error.norm().item() < 0.05 * expected.norm().item()


@pytest.mark.parametrize("heads", [4, 2])
def test_fused_attention_has_second_derivatives(heads, device):
    def curvature(x):
        mixed = mezzo.nn.functional.scaled_dot_product_attention(
            x, x[:, :heads] * 0.5, x[:, :heads].sin(), is_causal=True, enable_gqa=heads < 4
        )
        return slope(mezzo, slope(mezzo, mixed.float().square(), x).float().square(), x)

    x = mezzo.randn(2, 4, 8, 32, device=device).half() / 2
    exact = curvature(x.double().requires_grad_())
    assert (curvature(x.requires_grad_()) - exact).norm().item() < 0.01 * exact.norm().item()


def test_a_scaled_loss_has_second_derivatives(device):
    x = mezzo.tensor(2.0, device=device, requires_grad=True)
    scaler = mezzo.amp.GradScaler(init_scale=8)
    assert slope(mezzo, slope(mezzo, scaler.scale(x**3), x), x).item() == 8 * 12


def cube_with(backward):
    class Cube(mezzo.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

    Cube.backward = staticmethod(backward)
    return Cube.apply


def test_gradgradcheck_finds_a_gradient_that_is_cut_off():
    x, check = mezzo.randn(3, dtype=mezzo.float64, requires_grad=True), mezzo.autograd.gradgradcheck
    assert check(cube_with(lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2), x)
    detached = cube_with(lambda ctx, g: 3 * g * ctx.saved_tensors[0].detach() ** 2)
    assert not check(detached, x, raise_exception=False)


def test_once_differentiable_raises_the_second_time():
    once = mezzo.autograd.function.once_differentiable
    x = mezzo.ones(3, requires_grad=True)
    first = slope(mezzo, cube_with(once(lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2))(x), x)
    assert first.tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="differentiated twice"):
        (first + x).sum().backward()


def test_saved_tensors_still_require_grad():
    seen = []

    def backward(ctx, grad):
        seen.append((ctx.saved_tensors[0].requires_grad, ctx.saved_tensors[0].numpy().tolist()))
        return grad

    cube_with(backward)(mezzo.ones(1, requires_grad=True) * 2).backward()
    assert seen == [(True, [2])]
