"""Values at which a plain formula goes wrong, and which the table's random inputs never meet."""

import math

import pytest

import mezzo


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.float64], ids=str)
def test_logarithms_of_powers_are_whole(dtype):
    for log, base, powers in [(mezzo.log2, 2.0, range(-120, 121)), (mezzo.log10, 10.0, range(11))]:
        assert log(mezzo.tensor([base**k for k in powers], dtype=dtype)).tolist() == list(powers)
        assert log(mezzo.tensor([0, math.inf], dtype=dtype)).tolist() == [-math.inf, math.inf]


def test_gelu_is_right_far_into_both_tails(device):
    values = [i / 64 for i in range(-900, 900)] + [-3e38, -1e6, -50, 50, 1e6, 3e38]
    found = mezzo.nn.functional.gelu(mezzo.tensor(values, device=device)).tolist()
    for x, y in zip(values, found, strict=True):
        assert abs(y - x * math.erfc(-x / math.sqrt(2)) / 2) <= 3e-7 * (abs(x) if x > -7 else 1e-4)
    assert mezzo.nn.functional.gelu(mezzo.tensor(math.nan, device=device)).isnan()


def test_inverse_hyperbolic_functions_do_not_overflow(device):
    x = mezzo.tensor(3e38, device=device)
    assert [x.acosh().item(), x.asinh().item()] == pytest.approx([math.log(6e38)] * 2)


@pytest.mark.parametrize(("of_all", "of_two"), [("max", "maximum"), ("min", "minimum")])
def test_an_extreme_that_is_nan_passes_its_gradient_on(of_all, of_two, device):
    x = mezzo.tensor([1, math.nan], device=device, requires_grad=True)
    for y, expected in [(getattr(x, of_all)(), [0, 1]), (getattr(mezzo, of_two)(*x), [1, 1])]:
        assert mezzo.autograd.grad(y, x)[0].tolist() == expected


def test_large_integers_are_told_apart(device):
    x = mezzo.tensor([2**40, 2**40 + 1, 2**40 + 2], device=device)
    assert x.isclose(x[0], rtol=0, atol=1).tolist() == [True, True, False]
