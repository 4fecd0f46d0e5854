import pytest

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close


def leaf(*shape, device="cpu"):
    return mezzo.randn(*shape, device=device, requires_grad=True)


def test_gradients_accumulate_without_sharing_memory(device):
    a, b = leaf(3, device=device), leaf(3, device=device)
    seed = mezzo.ones(3, device=device)
    (a + b).backward(seed)
    (a * 2).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([3] * 3, [1] * 3, [1] * 3)


def test_no_grad_nests_and_decorates():
    x = leaf(2)
    with mezzo.no_grad():
        assert not (x * 2).requires_grad
        with mezzo.enable_grad():
            assert (x * 2).requires_grad
        x += 1
    assert not mezzo.no_grad()(lambda: x * 2)().requires_grad
    assert (x * 2).requires_grad


@pytest.mark.parametrize(
    ("op", "name", "shapes"),
    [
        (mezzo.matmul, "matmul", [(4, 3), (3, 2)]),
        (mezzo.bmm, "matmul", [(2, 4, 3), (2, 3, 2)]),
        (F.linear, "linear", [(2, 4, 3), (5, 3)]),
        (mezzo.mul, "mul", [(3,), (3,)]),
    ],
)
def test_writing_to_a_saved_tensor_is_caught(op, name, shapes, device):
    x, weight = mezzo.randn(shapes[0], device=device), leaf(*shapes[1], device=device)
    y = op(x, weight)
    x.data[0].add_(1)
    with pytest.raises(RuntimeError, match=f"{name}: .* modified by an in-place operation"):
        y.sum().backward()


def test_only_what_a_gradient_reads_is_saved():
    x = leaf(3)
    hidden = x * 1
    y = hidden.exp()
    hidden.add_(1)
    y.sum().backward()
    assert_close(x.grad, x.exp())


@pytest.mark.parametrize("kind", ["Linear", "LSTM"])
def test_a_second_backward_pass_needs_a_retained_graph(kind, device):
    layer, x = getattr(mezzo.nn, kind)(4, 4, device=device), leaf(5, 2, 4, device=device)
    output = layer(x)
    loss = (output[0] if kind == "LSTM" else output).sum()
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    loss.backward()
    assert_close(x.grad, 2 * once)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_graph_that_saved_nothing_can_be_used_again():
    x = leaf(2, 2)
    shifted = x.t() + 1
    for _ in range(2):
        shifted.sum().backward()
    assert x.grad.tolist() == [[2, 2], [2, 2]]


def test_refusals():
    x = leaf(3)
    with pytest.raises(RuntimeError, match="add: a leaf tensor that requires grad"):
        x.add_(1)
    with pytest.raises(RuntimeError, match="a view of a leaf tensor"):
        x[0] = 1
    with pytest.raises(RuntimeError, match="needs an explicit gradient"):
        (x * 2).backward()
    with pytest.raises(RuntimeError, match="does not require grad"):
        x.detach().sum().backward()
    with pytest.raises(RuntimeError, match="only floating-point"):
        mezzo.arange(3).requires_grad_()
    with mezzo.no_grad():
        view = mezzo.zeros(2, 3)[0]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        view.copy_(x)
