"""What the op table cannot say of the ops that are made of others."""

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close, to_mezzo

# Each takes a [4, 3, 5, 2] tensor and integers from 1 to 3, of shape [4, 3].
CALLS = {
    "grid_sample": lambda x, ids: F.grid_sample(x, x.tanh(), align_corners=False),
    "unfold and fold": lambda x, ids: F.fold(F.unfold(x, 2, padding=1).sin(), (5, 2), 2, padding=1),
    "scatter_reduce": lambda x, ids: x[..., 0, 0].scatter_reduce(0, ids, x[..., 1, 1], "amax"),
    "embedding_bag": lambda x, ids: F.embedding_bag(ids, x.flatten(1)),
    "logcumsumexp": lambda x, ids: x.logcumsumexp(2) + x.cummax(0).values,
    "ctc_loss": lambda x, ids: F.ctc_loss(
        x.view(6, 4, 5).log_softmax(2), ids, ids[:, 0] * 0 + 6, ids[:, 1]
    ),
    "distributions": lambda x, ids: mezzo.distributions.Categorical(logits=x[..., 0]).log_prob(ids),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_captured_step_gives_the_eager_gradient(name, device):
    def gradient(x, ids):
        x = x.detach().requires_grad_()
        with mezzo.autocast(device, mezzo.bfloat16):
            y = CALLS[name](x, ids)
        return mezzo.autograd.grad(y.sin().sum(), x)[0]

    captured = mezzo.capture(gradient)
    for _ in range(5):
        batch = mezzo.randn(4, 3, 5, 2, device=device), mezzo.randint(1, 4, (4, 3), device=device)
        assert_close(captured(*batch), gradient(*batch), 1e-4)
    assert captured.stats.replayed > 0


def test_out_is_written_and_returned(device):
    x, out = mezzo.tensor([[1.0, 5.0], [3.0, 2.0]], device=device), mezzo.empty(0, device=device)
    assert mezzo.add(x, x, alpha=2, out=out) is out
    assert out.tolist() == [[3, 15], [9, 6]]
    mezzo.max(x, 1, out=(out[0], indices := mezzo.empty(0, dtype=mezzo.long, device=device)))
    assert (out.tolist(), indices.tolist()) == ([[5, 3], [9, 6]], [1, 0])
    with pytest.raises(RuntimeError, match="only an empty tensor is resized"):
        mezzo.cat([x, x], out=out)
    with pytest.raises(RuntimeError, match="while gradients are recorded"):
        mezzo.exp(x.requires_grad_(), out=out)


def test_the_attention_function_is_the_layer(device):
    layer, x = mezzo.nn.MultiheadAttention(8, 2).to(device), mezzo.randn(3, 2, 8, device=device)
    weights = layer.in_proj_weight, layer.in_proj_bias, None, None, False, 0.0
    results = F.multi_head_attention_forward(x, x, x, 8, 2, *weights, *layer.out_proj.parameters())
    for got, wanted in zip(results, layer(x, x, x), strict=True):
        assert_close(got, wanted)


def test_xlog1py_and_its_gradients_at_the_pole_and_beyond():
    theirs = torch.cartesian_prod(torch.tensor([0.0, 2]), torch.tensor([-2, -1, -0.5, 1e-9, 3.0]))
    ours = to_mezzo(theirs).requires_grad_()
    expected, actual = (
        torch.special.xlog1py(*theirs.requires_grad_().T),
        mezzo.special.xlog1py(*ours.T),
    )
    expected.sum().backward()
    actual.sum().backward()
    assert_close(actual, expected)
    assert_close(ours.grad, theirs.grad)
