"""Values at which a plain formula goes wrong, and which the table's random inputs never meet."""

import math

import pytest
import torch

import mezzo
from tests.support import assert_close, dtype_name, to_mezzo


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


def index_fill_gradient(t, place):
    value = place(torch.tensor(3.0)).requires_grad_()
    place(torch.zeros(2, 2)).index_fill(0, place(torch.tensor([0, 0])), value).sum().backward()
    return value.grad


def resized(mode, axes):
    def resize(t, place):
        x = place(torch.arange(4.0**axes).view(1, 1, *[4] * axes))
        return t.nn.functional.interpolate(x, scale_factor=(1.2, 2.0)[:axes], mode=mode)

    return resize


def on(*values):
    """Calls the function with the library, and these values as its tensors."""
    return lambda function: lambda t, place: function(t, *(place(torch.tensor(v)) for v in values))


GRID = [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
EDGES = {
    "index_fill twice": index_fill_gradient,
    "bicubic": resized("bicubic", 2),
    "bilinear": resized("bilinear", 2),
    "linear": resized("linear", 1),
    "nearest": resized("nearest", 2),
    "nearest-exact": resized("nearest-exact", 2),
    "erfinv": on([0.99999, -0.9999999, 1e-20, 1.0])(lambda t, x: x.erfinv()),
    "erfinv in float64": on([1e-15, 1e-9, 1e-6])(lambda t, x: (1 - x.double()).erfinv()),
    "max of a scalar": on([[1, -2], [-3, 4]], 0)(lambda t, x, y: t.max(x, y)),
    "min of one element": on([[1, -2], [-3, 4]], [1])(lambda t, x, y: x.min(y)),
    "max along a tensor": on([[1, -2], [-3, 4]], 0)(lambda t, x, y: x.max(dim=y).values),
    "list of lists": on(GRID)(lambda t, x: x[[[0, 1, 2], [2, 0, 1]]]),
    "list of tensors": on(GRID, [0, 2])(lambda t, x, i: x[[i, i]]),
    "list of slices": on(GRID)(lambda t, x: x[[slice(1, None), 0]]),
    "long list of lists": on(GRID)(lambda t, x: x[[[0, 1]] * 32]),
    "nonzero of a scalar": on(2.0)(lambda t, x: t.stack([*t.where(x), *x.nonzero(as_tuple=True)])),
    "square of booleans": on([True, False])(lambda t, x: x.square()),
    "integer addmm": on(GRID)(lambda t, x: t.addmm(x, x, x, beta=2.5, alpha=1.5)),
    "integer arange": lambda t, place: t.arange(2.1, -2.9, -1.0, dtype=t.int64),
    "integer linspace": lambda t, place: t.linspace(4.3, -3, 9, dtype=t.int64),
}


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("name", EDGES)
def test_an_edge_matches_pytorch(name, device):
    actual = EDGES[name](mezzo, lambda x: to_mezzo(x, device))
    expected = EDGES[name](torch, lambda x: x)
    assert dtype_name(actual) == dtype_name(expected)
    assert_close(actual, expected)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod", "floor_divide_"])
def test_an_integer_is_not_divided_by_zero(name, device):
    x = mezzo.tensor([4, 5], device=device)
    for divisor in (0, mezzo.tensor([1, 0], device=device)):
        with pytest.raises(RuntimeError, match="divided by zero"):
            getattr(x, name)(divisor).tolist()
