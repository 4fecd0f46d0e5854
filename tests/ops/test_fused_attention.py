"""Attention in 16 bits: on a GPU, Mezzo's kernels up to 128 tokens, and cuDNN's beyond."""

import itertools
import subprocess
import sys

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close, to_mezzo, to_torch

LENGTHS = [(50, 77), (130, 203)]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def compare(device, call, reference, inputs):
    """Checks a result and its gradients against PyTorch's in float64."""
    tolerance = TOLERANCE[inputs[0].dtype]
    ours = [to_mezzo(x, device).requires_grad_() for x in inputs]
    theirs = [x.double().requires_grad_() for x in inputs]
    actual, expected = call(*ours), reference(*theirs)
    seed = torch.randn(expected.shape).to(inputs[0].dtype)
    actual.backward(to_mezzo(seed, device))
    expected.backward(seed.double())
    assert_close(actual, expected, tolerance)
    for x, y in zip(ours, theirs, strict=True):
        assert_close(x.grad, y.grad, tolerance)


def make_mask(kind, queries, keys):
    if kind == "keys":
        mask = torch.rand(2, 1, 1, keys) < 0.7
        mask[1] = False
        return mask
    if kind == "added":
        mask = torch.randn(3, queries, keys)
        mask[:, 5], mask[:, 6] = -torch.inf, -1e9
        return mask
    return None


@pytest.mark.parametrize(("queries", "keys"), LENGTHS)
@pytest.mark.parametrize(
    ("kind", "features", "dtype"),
    [
        ("plain", 128, torch.bfloat16),
        ("causal", 40, torch.float16),
        ("keys", 64, torch.float16),
        ("added", 32, torch.float16),
        ("keys", 12, torch.float16),
    ],
)
def test_matches_pytorch_even_where_no_key_is_visible(device, queries, keys, kind, features, dtype):
    mask, causal = make_mask(kind, queries, keys), kind == "causal"
    ours = None if mask is None else to_mezzo(mask, device)
    theirs = mask.double() if kind == "added" else mask
    compare(
        device,
        lambda *x: F.scaled_dot_product_attention(*x, ours, is_causal=causal),
        lambda *x: torch.nn.functional.scaled_dot_product_attention(*x, theirs, is_causal=causal),
        [torch.randn(2, 3, n, features).to(dtype) for n in (queries, keys, keys)],
    )


@pytest.mark.parametrize(("queries", "keys"), LENGTHS)
@pytest.mark.parametrize("batch", [(), (3,), (2, 1), (2, 3)])
def test_a_learned_bias_gets_its_gradient(device, queries, keys, batch):
    inputs = [torch.randn(2, 3, n, 32).half() for n in (queries, keys, keys)]
    bias = torch.randn(*batch, queries, keys).half()
    bias[..., 3] = -torch.inf
    compare(
        device,
        F.scaled_dot_product_attention,
        torch.nn.functional.scaled_dot_product_attention,
        [*inputs, bias],
    )


def test_a_learned_bias_has_second_derivatives(device):
    def penalty_gradient(dtype):
        q, k, v, bias = (to_mezzo(x, device).to(dtype).requires_grad_() for x in inputs)
        mixed = F.scaled_dot_product_attention(q, k, v, bias)
        (slope,) = mezzo.autograd.grad(mixed.float().sin().sum(), bias, create_graph=True)
        return mezzo.autograd.grad(slope.float().square().sum(), (q, bias))

    inputs = [*torch.randn(3, 2, 2, 12, 16).half(), torch.randn(2, 12, 12).half()]
    for fused, plain in zip(*map(penalty_gradient, (mezzo.float16, mezzo.float32)), strict=True):
        assert_close(fused.float(), plain, 1e-2)


LAYOUTS = {
    "tokens first": lambda x: x.permute(3, 0, 1, 2, 4).contiguous().permute(1, 2, 3, 0, 4),
    "no batch": lambda x: x[:, 0],
    "no heads": lambda x: x[:, 0, 0],
    "shared keys": lambda x: (x[0], x[1, :1], x[2, :, :1]),
    "one for all": lambda x: (x[0],) * 3,
    "unaligned": lambda x: x[..., 1:, 3:19],
    "features apart": lambda x: x.mT.contiguous().mT,
}


@pytest.mark.parametrize("length", [33, 150])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_lie_in_any_way(device, layout, length):
    def narrowed(x):
        return LAYOUTS[layout](x if layout == "unaligned" else x[..., :16].contiguous())

    compare(
        device,
        lambda x: F.scaled_dot_product_attention(*narrowed(x)),
        lambda x: torch.nn.functional.scaled_dot_product_attention(*narrowed(x)),
        [torch.randn(3, 2, 2, length, 19).half()],
    )


@pytest.mark.parametrize("longest", [60, 200])
@pytest.mark.parametrize(("dtype", "causal"), [(torch.float16, False), (torch.float32, True)])
def test_packed_sequences_attend_to_themselves(device, longest, dtype, causal):
    starts = [0, 1, 1, 1 + longest, 34 + longest]
    given = mezzo.tensor(starts, dtype=mezzo.int32, device=device)

    def reference(x):
        heads = [x[a:b].permute(1, 2, 0, 3) for a, b in itertools.pairwise(starts)]
        attend = torch.nn.functional.scaled_dot_product_attention
        mixed = [attend(*each, is_causal=causal).transpose(0, 1) for each in heads]
        return torch.cat([*mixed, x[starts[-1] :, 0] * 0])

    compare(
        device,
        lambda x: F.packed_attention(*x.unbind(1), given, longest, is_causal=causal),
        reference,
        [torch.randn(starts[-1] + 9, 3, 2, 32).to(dtype)],
    )


@pytest.mark.parametrize("queries", [100, 300])
def test_both_passes_drop_the_same_weights(device, queries):
    inputs = [torch.randn(2, 2, n, 64).half() for n in (queries, 64, 64)]

    def call(*x):
        mezzo.manual_seed(3)
        return F.scaled_dot_product_attention(*x, dropout_p=0.25)

    # With the identity for values, the output is the weights.
    revealing = [*inputs[:2], torch.eye(64).half().repeat(2, 2, 1, 1)]
    revealing = [to_mezzo(x, device) for x in revealing]
    kept = to_torch(call(*revealing)) > 0
    later = to_torch(F.scaled_dot_product_attention(*revealing, dropout_p=0.25)) > 0
    assert kept.double().mean() == pytest.approx(0.75, abs=0.01)
    assert (kept & later).double().mean() == pytest.approx(0.75**2, abs=0.015)
    compare(device, call, lambda q, k, v: ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v, inputs)


@pytest.mark.parametrize("length", [40, 136])
def test_a_captured_step_drops_what_an_eager_one_does(device, length):
    x = mezzo.randn(2, length, 3, 2, 16, device=device).half()

    def step(x):
        return F.scaled_dot_product_attention(*x.permute(2, 0, 3, 1, 4), dropout_p=0.5)

    def five_steps(call):
        mezzo.manual_seed(1)
        return torch.stack([to_torch(call(x)) for _ in range(5)])

    assert torch.equal(five_steps(mezzo.capture(step)), five_steps(step))


@pytest.mark.parametrize("length", [128, 512])
def test_gradients_repeat_when_asked_to(gpu, length):
    x = mezzo.randn(3, 4, 4, length, 64, device=gpu).half().requires_grad_()

    def gradient():
        return to_torch(mezzo.autograd.grad(F.scaled_dot_product_attention(*x).sum(), x)[0])

    usual = gradient()
    mezzo.use_deterministic_algorithms(True)
    try:
        first, second = gradient(), gradient()
    finally:
        mezzo.use_deterministic_algorithms(False)
    assert torch.equal(first, second)
    assert_close(first, usual)


def test_ever_new_lengths_stop_being_planned(gpu):
    """In a process of its own, as the allowance is never renewed."""
    code = """if True:
        import mezzo
        def is_fused(length):
            x = mezzo.ones(1, 1, length, 16, dtype=mezzo.float16, device="cuda")
            with mezzo.profiler.profile(activities=[mezzo.profiler.ProfilerActivity.CPU]) as run:
                mezzo.nn.functional.scaled_dot_product_attention(x, x, x)
            return any(event.name == "attention" for event in run.events())
        print([n for n in [*range(129, 147), 129, 192] if not is_fused(n)])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[145, 146]\n"


def test_thirds_of_one_projection_get_their_gradients_without_a_copy(device):
    x = mezzo.randn(2, 16, 96, device=device).half().requires_grad_()
    projected, seen = x * 2, []
    thirds = projected.chunk(3, -1)
    heads = [third.unflatten(-1, (2, 16)).transpose(1, 2) for third in thirds]
    for watched in (heads[0], projected):
        watched.register_hook(lambda grad: seen.append(grad.data_ptr()))
    output = F.scaled_dot_product_attention(*heads)
    output.sum().backward()
    assert output.transpose(1, 2).is_contiguous()
    assert seen[0] == seen[1]


def test_packed_attention_names_what_is_wrong():
    x, starts = mezzo.randn(8, 2, 4), mezzo.tensor([0, 8], dtype=mezzo.int32)
    with pytest.raises(RuntimeError, match="starts must be int32"):
        F.packed_attention(x, x, x, starts.long(), 8)
    with pytest.raises(RuntimeError, match="three equal"):
        F.packed_attention(x, x[:4], x, starts, 8)
    with pytest.raises(ValueError, match="longest must be positive"):
        F.packed_attention(x, x, x, starts, 0)
