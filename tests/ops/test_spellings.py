"""PyTorch's other and older names, and what is said of those that are absent."""

import array
import ast
from pathlib import Path

import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo

CALLS = {
    "signs": lambda t, x: [
        x.signbit(),
        (x * 0).signbit(),
        x.copysign(-x.flip(0) * 0),
        x.copysign(2),
    ],
    "numbers alone": lambda t, x: [t.div(7, 2, rounding_mode="trunc"), t.add(1.5, 2), t.mul(2, 3)],
    "scatter with reduce": lambda t, x: [
        x.scatter(0, x[:2].long() * 0, x.flip(0), reduce="multiply"),
        x.scatter_(1, x.long() * 0, 2.0, reduce="add"),
    ],
    "windows": lambda t, x: [t.hann_window(8), t.hamming_window(5, False), t.blackman_window(1)],
    "lp_pool": lambda t, x: [t.nn.functional.lp_pool2d(x.relu(), 2, (2, 3), 1)],
    "in place": lambda t, x: [t.nn.functional.leaky_relu_(x, 0.3), t.sigmoid_(x), x.arcsinh_()],
    "max_norm": lambda t, x: [
        t.nn.functional.embedding(x.new_tensor([2, 0, 2]).long(), x[0], max_norm=1),
        x,
    ],
    "scale_grad_by_freq": lambda t, x: t.autograd.grad(
        t.nn.functional.embedding(
            x.new_tensor([2, 0, 2]).long(), x.requires_grad_()[0], scale_grad_by_freq=True
        ),
        x,
        x[1, :3],
    ),
    "is_grads_batched": lambda t, x: t.autograd.grad(
        x.requires_grad_().sin().sum(0), x, x.detach(), is_grads_batched=True
    ),
    "layers": lambda t, x: [t.layer_norm(x, [5]), t.max_pool1d(x, 2), t.dropout(x, 0.5, False)],
}


@pytest.mark.parametrize("name", CALLS)
def test_other_spellings_are_pytorchs(name, device):
    x = torch.randn(3, 4, 5)
    found = CALLS[name](mezzo, to_mezzo(x, device))
    for got, wanted in zip(found, CALLS[name](torch, x), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("of_weights", [torch.float16, torch.float32, torch.float64])
def test_a_covariance_is_promoted_by_its_weights(dtype, of_weights):
    x, weights = torch.tensor([[1, 2, 3], [5, 2, 5]], dtype=dtype), torch.ones(3, dtype=of_weights)
    found = mezzo.cov(to_mezzo(x, "cpu"), aweights=to_mezzo(weights, "cpu"))
    wanted = torch.cov(x, aweights=weights)
    assert str(found.dtype) == str(wanted.dtype).replace("torch", "mezzo")
    assert_close(found, wanted)


def test_the_older_profiler_sees_nvtx_ranges():
    with mezzo.autograd.profiler.profile(record_shapes=True) as profile:
        assert mezzo.cuda.nvtx.range_push("outer") == 0
        with mezzo.cuda.nvtx.range("step {}", 3):
            mezzo.ones(2).exp()
        assert [mezzo.cuda.nvtx.range_pop() for _ in "ab"] == [0, -1]
    assert {"outer", "step 3", "exp"} <= {row.key for row in profile.key_averages()}
    assert "step 3" in str(profile)


def test_the_older_names_of_a_gpu(gpu):
    with mezzo.cuda.profiler.profile():
        x = mezzo.cuda.HalfTensor([1, 2])
    assert isinstance(x, mezzo.cuda.HalfTensor) and not isinstance(x.cpu(), mezzo.cuda.HalfTensor)
    assert mezzo.ones(1).type(mezzo.cuda.HalfTensor).type() == x.type() == "mezzo.cuda.HalfTensor"
    assert mezzo.backends.cudnn.version() >= 90000


def test_frombuffer_shares_memory():
    values = array.array("i", [1, 2, 3])
    mezzo.frombuffer(values, dtype=mezzo.int32, offset=4).mul_(10)
    assert values.tolist() == [1, 20, 30]
    assert mezzo.frombuffer(b"?\x80\x3f", dtype=mezzo.bfloat16, offset=1).item() == 1


@pytest.mark.parametrize(
    ("owner", "name", "cause"),
    [
        (mezzo, "fft", "Fourier transforms"),
        (mezzo.linalg, "eig", "matrix decompositions"),
        (mezzo.linalg, "svd", "this name outside `mezzo run`"),
        (mezzo.ones(1), "to_sparse", "sparse tensors"),
        (mezzo.nn.Parameter(), "cfloat", "complex numbers"),
    ],
)
def test_a_missing_name_says_what_is_unsupported(owner, name, cause):
    with pytest.raises(AttributeError, match=f"Mezzo does not support {cause}"):
        getattr(owner, name)
    with pytest.raises(AttributeError, match=r"no attribute 'misspelt'$"):
        _ = owner.misspelt


def test_each_of_pytorchs_ops_and_layers_is_present_or_explained():
    pairs = [(mezzo.ones(1, 1), dir(torch.Tensor)), (mezzo.nn, torch.nn.modules.__all__)]
    for name in ("distributions", "optim", "special"):
        pairs.append((getattr(mezzo, name), getattr(torch, name).__all__))
    ops = torch.overrides.get_testing_overrides()
    for ours, theirs in [
        (mezzo, torch),
        (mezzo.linalg, torch.linalg),
        (mezzo.nn.functional, torch.nn.functional),
    ]:
        pairs.append((ours, [x for x, f in vars(theirs).items() if callable(f) and f in ops]))
    unexplained = []
    for owner, names in pairs:
        for name in names:
            try:
                getattr(owner, name)
            except AttributeError as error:
                if not name.startswith("_") and "Mezzo does not support" not in str(error):
                    unexplained.append(name)
    assert " ".join(unexplained) == ""


def test_the_stubs_show_tensors_methods_as_methods():
    stub = ast.parse((Path(mezzo._C.__file__).parent / "_C/__init__.pyi").read_text())
    (tensor,) = (x for x in stub.body if isinstance(x, ast.ClassDef) and x.name == "Tensor")
    methods = [x for x in tensor.body if isinstance(x, ast.FunctionDef)]
    assert {"copysign", "absolute", "add"} <= {x.name for x in methods}
    assert [x.name for x in methods if "staticmethod" in map(ast.unparse, x.decorator_list)] == []
    assert all(x.args.posonlyargs or x.args.args for x in methods)
