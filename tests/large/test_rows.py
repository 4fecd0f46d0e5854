"""Softmax past 2^32 elements."""

import math

import pytest

import mezzo
from tests.support import assert_close, to_torch

pytestmark = pytest.mark.xdist_group("large")


@pytest.mark.parametrize(("shape", "dim"), [((2**22 + 3, 1024), 1), ((16, 2**28 + 64), 0)])
def test_many_rows(gpu, shape, dim):
    x = mezzo.zeros(shape, dtype=mezzo.float16, device=gpu)
    # Rows at both ends, and just past 2^31 and 2^32 elements, differ from the rest.
    count = shape[1 - dim]
    rows = [0, count // 2 + 1, count - 2, count - 1]
    for row in rows:
        x.select(1 - dim, row).normal_()
    y = x.requires_grad_().softmax(dim)
    y.backward(x.detach())
    for row in [*rows, count - 3]:
        source = to_torch(x.select(1 - dim, row)).double().requires_grad_()
        expected = source.softmax(0)
        expected.backward(source.detach())
        # Scaled, so that the tolerance is small beside the values.
        assert_close(y.select(1 - dim, row) * shape[dim], expected * shape[dim])
        assert_close(x.grad.select(1 - dim, row) * 16, source.grad * 16, 1e-2)


def test_one_long_row(gpu):
    length = 2**32 + 5
    x = mezzo.full([length], -math.inf, dtype=mezzo.float16, device=gpu)
    places = [0, 2**31 + 1, 2**32 + 1, length - 1]
    for place in places:
        x[place : place + 1].fill_(3)
    y = x.softmax(0)
    assert [y[place].item() for place in places] == [0.25] * 4
    assert y.sum(dtype=mezzo.float32).item() == 1
