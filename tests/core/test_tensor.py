import itertools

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


def test_printing():
    assert repr(mezzo.tensor([[1, 2], [3, 4]])) == "tensor([[1, 2],\n        [3, 4]])"
    assert repr(mezzo.tensor([0.5]).half()) == "tensor([0.5], dtype=mezzo.float16)"
    assert f"{mezzo.tensor(0.123):.2f}" == "0.12"
