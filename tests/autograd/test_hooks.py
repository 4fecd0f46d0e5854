"""Each scenario runs with PyTorch too, and what it returns must agree."""

import pytest

import mezzo
from tests.autograd.scenarios import leaf, like_pytorch


@like_pytorch
def test_grad_leaves_grads_alone(t, device):
    x, unused = leaf(t, device), leaf(t, device)
    middle = x * x
    seeds = [None, t.ones(3, device=device) * 2]
    found = t.autograd.grad(
        [middle.sum(), middle * x], [x, middle, unused], seeds, allow_unused=True
    )
    return *found, x.grad


@like_pytorch
def test_backward_with_inputs(t, device):
    x, other = leaf(t, device), leaf(t, device)
    middle = x * other
    (middle * middle).sum().backward(inputs=[x, middle, x])
    return x.grad, middle.grad, other.grad


@like_pytorch
def test_hooks_see_the_whole_gradient_in_order(t, device):
    x, seen = leaf(t, device), []
    y = x * 2
    y.register_hook(lambda g: g + 1)
    y.register_hook(seen.append)
    y.register_hook(lambda g: g * 100).remove()
    x.register_hook(lambda g: g * 3)
    x.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
    y.retain_grad()
    (y * y + y).sum().backward()
    (x * x).sum().backward()
    return *seen, x.grad, y.grad, *t.autograd.grad(x.sum(), x)


@like_pytorch
def test_a_write_moves_retain_grad_but_not_a_hook(t, device):
    y, seen = leaf(t, device) * 1, []
    y.retain_grad()
    y.register_hook(seen.append)
    y.mul_(5).sum().backward()
    return y.grad, *seen


@like_pytorch
def test_detaching_in_place(t, device):
    x = leaf(t, device)
    y = x * 2
    before = y.grad_fn.name().rstrip("0"), y.grad_fn.next_functions[0][0].name().split(":")[-1]
    (y.detach_() * x).sum().backward()
    variable = t.autograd.Variable(y, requires_grad=True)
    return *before, y.grad_fn, x.grad_fn, y.is_leaf, x.grad, variable.requires_grad


@like_pytorch
def test_modes_decorate_with_and_without_parentheses(t, device):
    x = leaf(t, device)
    modes = (t.no_grad, t.no_grad(), t.inference_mode, t.inference_mode(), t.inference_mode(False))
    return [mode(lambda: x * 2)().requires_grad for mode in modes]


def test_retain_grad_follows_a_view_that_changes_shape():
    y = (leaf(mezzo, "cpu") * 2)[None]
    y.retain_grad()
    (y.squeeze_(0) * 3).sum().backward()
    assert y.grad.tolist() == [3, 3, 3]


def test_refusals():
    x = leaf(mezzo, "cpu")
    with pytest.raises(RuntimeError, match=r"input 1; pass allow_unused"):
        mezzo.autograd.grad(x.sum(), [x, leaf(mezzo, "cpu")])
    with pytest.raises(RuntimeError, match="does not require grad"):
        x.detach().register_hook(print)
    with (
        x.register_hook(lambda g: g[:1]),
        pytest.raises(
            RuntimeError, match=r"given float32 \[3\] on cpu, but returned float32 \[1\]"
        ),
    ):
        x.sum().backward()
    with x.register_hook(lambda g: 1 / 0), pytest.raises(ZeroDivisionError):
        x.sum().backward()
    assert mezzo.is_grad_enabled()
