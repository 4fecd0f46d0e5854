import gc
import weakref

import pytest

import mezzo
from tests.autograd.scenarios import leaf, like_pytorch


def function(t, **methods):
    return type("Custom", (t.autograd.Function,), {k: staticmethod(f) for k, f in methods.items()})


@like_pytorch
def test_several_outputs_and_other_arguments(t, device):
    seen = []

    def forward(ctx, x, power, y):
        ctx.save_for_backward(x, None, y)
        ctx.power, signs = power, x.sign()
        ctx.mark_non_differentiable(signs)
        seen.extend([ctx.needs_input_grad, t.is_grad_enabled()])
        return x**power * y, "note", x + 1, signs

    def backward(ctx, grad, of_note, unused, of_signs):
        x, nothing, y = ctx.saved_tensors
        seen.extend([of_note, unused, of_signs, nothing])
        return grad * ctx.power * x ** (ctx.power - 1) * y, None, None, None

    x = leaf(t, device)
    outputs = function(t, forward=forward, backward=backward).apply(x, 3, x.detach() * 2)
    outputs[0].sum().backward()
    return *outputs, outputs[3].requires_grad, outputs[0].grad_fn.name(), x.grad, *seen


@like_pytorch
def test_setup_context_and_missing_gradients(t, device):
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output[0])
        ctx.set_materialize_grads(False)

    exp = function(
        t,
        forward=lambda x: (x.exp(), x * 1),
        setup_context=setup_context,
        backward=lambda ctx, grad, other: grad * ctx.saved_tensors[0] + (other is None),
    )
    x = leaf(t, device)
    exp.apply(x)[0].sum().backward()
    return (x.grad,)


@like_pytorch
def test_returning_an_input(t, device):
    x = leaf(t, device)
    for forward in (lambda ctx, x: x, lambda ctx, x: x.view(3)):
        reverse = function(t, forward=forward, backward=lambda ctx, grad: -2 * grad)
        (reverse.apply(x) * x).sum().backward()
    return x.grad, x.is_leaf


@like_pytorch
def test_writing_an_input(t, device):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.mul_(x))
        return x

    square = function(t, forward=forward, backward=lambda ctx, g: g * ctx.saved_tensors[0])
    x = leaf(t, device)
    y = x * 1
    same = square.apply(y) is y
    z = y * 1
    square.apply(z[1:])
    z.sum().backward()
    return same, z, x.grad


def keep(ctx, x):
    ctx.save_for_backward(y := x.exp())
    return y


def test_the_context_goes_with_the_graph():
    contexts = []
    custom = function(
        mezzo, forward=lambda ctx, x: (contexts.append(weakref.ref(ctx)), keep(ctx, x))
    )
    gc.disable()
    try:
        result = custom.apply(leaf(mezzo, "cpu"))
        assert contexts[0]() is not None
        del result
        assert contexts[0]() is None
    finally:
        gc.enable()


def test_refusals():
    x = leaf(mezzo, "cpu")
    with pytest.raises(NotImplementedError, match=r"Custom: .* has no backward"):
        function(mezzo, forward=keep).apply(x).sum().backward()
    for backward, error, message in [
        (lambda ctx, g: (g, g), RuntimeError, "returned 2 gradients, but forward took 1"),
        (lambda ctx, g: g[:2], RuntimeError, r"Custom: a gradient of shape \[2\]"),
        (lambda ctx, g: 1.0, TypeError, "a Tensor or None, not float"),
    ]:
        with pytest.raises(error, match=message):
            function(mezzo, forward=keep, backward=backward).apply(x).sum().backward()
    y = function(mezzo, forward=keep, backward=lambda ctx, g: g).apply(x)
    with pytest.raises(RuntimeError, match=r"Custom: .* modified by an in-place"):
        y.add_(1).sum().backward()


def test_gradcheck_tells_right_from_wrong():
    x = mezzo.randn(2, 3, dtype=mezzo.float64, requires_grad=True)
    right = function(mezzo, forward=keep, backward=lambda ctx, g: g * ctx.saved_tensors[0])
    assert mezzo.autograd.gradcheck(right.apply, x)
    with pytest.raises(RuntimeError, match="Jacobian for input 0"):
        mezzo.autograd.gradcheck(function(mezzo, forward=keep, backward=lambda ctx, g: g).apply, x)
