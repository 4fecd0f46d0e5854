import copy
import itertools
import pickle

import numpy as np
import pytest
import torch

import mezzo
from tests.ops.rows import EVERY
from tests.support import assert_close, dtype_name


def test_promotion_follows_pytorch():
    def operands(t):
        tensors = [t.ones(shape, dtype=getattr(t, d)) for d in EVERY for shape in ((), (2,))]
        return itertools.product(tensors, [*tensors, True, 1, 1.0])

    assert [dtype_name(a * b) for a, b in operands(mezzo)] == [
        dtype_name(a * b) for a, b in operands(torch)
    ]


@pytest.mark.parametrize(
    "data",
    [1, 2.5, True, [[1, 2], [3, 4]], [1, 2.5], [], np.arange(6.0)[::-2], np.float32(3)],
    ids=repr,
)
def test_python_data_round_trips(data, device):
    expected = torch.tensor(data.copy() if isinstance(data, np.ndarray) else data)
    actual = mezzo.tensor(data, device=device)
    assert dtype_name(actual) == dtype_name(expected)
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("limits", [(5,), (2, 11, 3), (1, 0, -0.25), (0, 1, 0.1), (3, 3)])
def test_arange(limits, device):
    actual, expected = mezzo.arange(*limits, device=device), torch.arange(*limits)
    assert dtype_name(actual) == dtype_name(expected)
    assert_close(actual, expected)


def test_large_integers_keep_every_digit(device):
    assert (mezzo.full((2,), 2**62 + 1, device=device) + 1).tolist() == [2**62 + 2] * 2


def test_integer_totals_wrap(device):
    def totals(t, device):
        x = t.full((71, 20), 3**39, device=device)
        sums = t.zeros_like(x[:1]).index_add_(0, t.zeros_like(x[:, 0]), x)
        return [y.tolist() for y in (x.sum(), x.sum(0), x.prod(0), x.prod(1), x.cumsum(0), sums)]

    assert totals(mezzo, device) == totals(torch, "cpu")


@pytest.mark.parametrize("dtype", [mezzo.float16, mezzo.bfloat16])
def test_long_16_bit_sums_accumulate_widely(dtype, device):
    x = mezzo.full((100_000, 3), 1000, dtype=dtype, device=device)
    assert x.mean().item() == 1000
    assert x.mean(0).tolist() == [1000] * 3
    assert (mezzo.full((2,), 0.1, dtype=dtype, device=device) == 0.1).all()


def test_numpy_shares_memory_both_ways():
    array = np.zeros((2, 3), np.float32)
    tensor = mezzo.from_numpy(array.T)
    tensor[1] = 5
    assert array.tolist() == [[0, 5, 0], [0, 5, 0]]
    tensor.numpy()[0, 0] = 7
    assert tensor[0, 0].item() == 7


PRINTED = [
    lambda t: t.tensor([[1, 2], [3, 400]]),
    lambda t: t.tensor([0.5, -12.25, 0]).half(),
    lambda t: t.tensor([1.0, t.inf, t.nan, -20]),
    lambda t: t.tensor([1e-6, 0, 2]),
    lambda t: t.tensor([True, False]),
    lambda t: t.tensor(2.0, requires_grad=True),
    lambda t: t.arange(50.0).double(),
    lambda t: t.arange(2400).view(2, 30, 40) / 8,
    lambda t: t.zeros(0, 3).long(),
    lambda t: t.nn.Parameter(t.ones(2, 1, 2)),
]


@pytest.mark.parametrize("make", PRINTED)
def test_printing_follows_pytorch(make):
    assert repr(make(mezzo)) == repr(make(torch)).replace("torch.", "mezzo.")


def test_printing_names_the_producer():
    assert repr(mezzo.ones(1, requires_grad=True) * 2) == "tensor([2.], grad_fn=<MulBackward>)"


def test_a_scalar_formats_as_a_number():
    assert f"{mezzo.tensor(0.123):.2f}" == "0.12"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_everything_but_memory(duplicate, device):
    weight = mezzo.nn.Parameter(mezzo.randn(2, 3, device=device).bfloat16())
    weight.note = ["frozen"]
    labels = mezzo.arange(6, device=device)[::2]
    first, tied, other = duplicate([weight, weight, labels])
    assert first is tied and type(first) is mezzo.nn.Parameter and first.requires_grad
    assert first.note == ["frozen"] and first.note is not weight.note
    for new, old in ((first, weight), (other, labels)):
        assert (new.dtype, new.device) == (old.dtype, old.device)
        assert new.equal(old) and new.data_ptr() != old.data_ptr()


def test_a_tensor_times_an_array_is_a_tensor():
    assert (mezzo.arange(3) * np.array([1, 2, 3])).equal(mezzo.tensor([0, 2, 6]))


def test_tensors_hash_by_identity():
    a, b = mezzo.ones(2), mezzo.ones(2)
    assert {a: 1, b: 2}[a] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.eye(2, 3),
        lambda t: t.fliplr(t.arange(6).view(2, 3)).flipud().ravel(),
        lambda t: t.arange(end=3),
        lambda t: t.isin(t.tensor([1, t.nan, 3]), t.tensor([t.nan, t.nan, t.nan, 1])),
        lambda t: t.linspace(-1, 2, 7),
        lambda t: t.linspace(3, 9, 1),
        lambda t: t.Tensor([1, 2]),
        lambda t: t.Tensor(2, 3).zero_(),
        lambda t: t.LongTensor([[1, 2]]).type(t.FloatTensor),
        lambda t: t.ones(2).int().new_full((3,), 7),
        lambda t: t.ones(2).double().new_tensor([1, 2]).type_as(t.ones(1).long()),
        lambda t: t.tensor([t.tensor(1.5), t.tensor(2.0)]),
        lambda t: t.tensor([t.inf, -t.inf]).bfloat16().nan_to_num(),
        lambda t: t.arange(6).view(2, 3).sum(axis=1, keepdims=True),
        lambda t: t.tensor([1, 4, 9]).diff(),
        lambda t: t.tensor([0, 0.25]).logit(0.1),
    ],
)
def test_spellings_follow_pytorch(make):
    assert dtype_name(make(mezzo)) == dtype_name(make(torch))
    assert_close(make(mezzo), make(torch))


def test_limits_of_dtypes():
    for name in EVERY[:-1]:
        kind, fields = (
            ("finfo", ("eps", "tiny", "resolution")) if "float" in name else ("iinfo", ())
        )
        ours, theirs = (getattr(t, kind)(getattr(t, name)) for t in (mezzo, torch))
        for field in ("min", "max", "bits", *fields):
            assert getattr(ours, field) == getattr(theirs, field)


def test_channels_last_survives_and_flattens(device):
    plain = mezzo.randn(2, 3, 4, 5, device=device)
    x = plain.to(memory_format=mezzo.channels_last)
    assert x.stride() == (60, 1, 15, 3) and not x.is_contiguous()
    pad = mezzo.nn.functional.pad
    kept = [x.clone(), mezzo.zeros_like(x), mezzo.cat([x[:, :1], x], 1), x.flip(3), x.roll(1, 2)]
    for y in [*kept, pad(x, (1, 1, 1, 1)), pad(x, (1, 1, 1, 1), "reflect")]:
        assert y.is_contiguous(memory_format=mezzo.channels_last)
    assert x.view(2, -1).equal(plain.view(2, -1))
    assert x.view(2, -1).clone().zero_().sum() == 0
