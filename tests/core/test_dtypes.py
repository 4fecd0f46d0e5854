"""The narrow dtypes, views as another dtype, and the default one."""

import itertools

import numpy as np
import pytest
import torch

import mezzo
from tests.support import assert_close, dtype_name, to_mezzo

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]


def test_promotion_and_limits_are_pytorchs():
    for pair in itertools.product(["bool", *INTEGERS, *FLOATS], repeat=2):
        ours, theirs = (t.promote_types(*(getattr(t, x) for x in pair)) for t in (mezzo, torch))
        assert repr(ours) == repr(theirs).replace("torch", "mezzo")
    for name in INTEGERS + FLOAT8 + FLOATS:
        info = "iinfo" if name in INTEGERS else "finfo"
        ours, theirs = (getattr(t, info)(getattr(t, name)) for t in (mezzo, torch))
        for field in ("bits", "min", "max", *(() if name in INTEGERS else ("eps", "tiny"))):
            assert getattr(ours, field) == getattr(theirs, field), (name, field)


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_converts_as_in_pytorch(name, device):
    codes = torch.arange(256, dtype=torch.uint8)
    values = codes.view(getattr(torch, name)).float()
    assert_close(to_mezzo(codes, device).view(getattr(mezzo, name)).float(), values, 0)
    # Every bfloat16, among which are all the ties, and the floats on either side of it.
    words = (torch.arange(1 << 16) << 16).int()
    x = torch.cat([words - 1, words, words + 1]).view(torch.float32)
    x = x[~x.isnan()]
    narrow = to_mezzo(x, device).to(getattr(mezzo, name))
    assert_close(narrow.view(mezzo.uint8), x.to(getattr(torch, name)).view(torch.uint8))
    assert mezzo.tensor(np.nan, dtype=narrow.dtype, device=device).isnan()
    with pytest.raises(RuntimeError, match="only for storage"):
        narrow[:8] @ narrow[:8]


@pytest.mark.parametrize("name", ["int8", "int16"])
def test_narrow_integers_wrap_and_order(name, device):
    def work(t, x):
        places = x.long().abs() % 4
        return [
            *(x * x, -x, x // 7, x % 5, x.abs(), x + x.byte(), x / 2, x.sum(0), x.cumsum(1)),
            *(x.sort(1).values, x.amin(1), x.unique(), x @ x.T, x.gather(1, places)),
            *(x.scatter_add(1, places, x), t.cat([x, x]), (x * 2.5).to(x.dtype), ~x, x == -3),
        ]

    x = torch.randint(-128, 128, (5, 37), dtype=getattr(torch, name))
    for got, wanted in zip(work(mezzo, to_mezzo(x, device)), work(torch, x), strict=True):
        assert dtype_name(got) == dtype_name(wanted)
        assert_close(got, wanted)


@pytest.mark.parametrize("name", ["int8", "int16", *FLOAT8])
def test_narrow_dtypes_cross_to_pytorch_and_back(name, tmp_path):
    theirs = torch.arange(-6, 6).view(3, 4).to(getattr(torch, name)).T
    ours = mezzo.from_dlpack(theirs)
    torch.save({"x": theirs}, tmp_path / "theirs.pt")
    mezzo.save({"x": ours}, tmp_path / "ours.safetensors")
    mezzo.save({"x": ours}, tmp_path / "ours.pt", format="torch")
    arrived = [mezzo.load(path)["x"] for path in tmp_path.iterdir()]
    for x in [ours, torch.from_dlpack(ours), torch.load(tmp_path / "ours.pt")["x"], *arrived]:
        assert dtype_name(x) == name
        assert x.float().tolist() == theirs.float().tolist()


def test_a_view_as_another_dtype_shares_memory(device):
    x = mezzo.ones(2, 4, device=device)
    x[1:, 2:].view(mezzo.int16)[0, 1] = -0x4000
    assert x.tolist() == [[1, 1, 1, 1], [1, 1, -2, 1]]
    assert x.view(dtype=mezzo.float64).shape == (2, 2)
    for unfit in (x.T, x[:, 1:3], x[:, :3], x[0, 0]):
        with pytest.raises(RuntimeError, match="rows must be contiguous"):
            unfit.view(mezzo.float64)


def test_a_captured_step_sees_bits_through_a_view(device):
    def step(x):
        y = x * 3
        bits = y.view(mezzo.int32)
        bits &= 0x7FFFFFFF
        return y + 1, (x + 1).half().view(mezzo.bfloat16).float(), (x * 2).view(mezzo.uint8).sum(1)

    captured = mezzo.capture(step)
    for _ in range(5):
        x = mezzo.randn(4, 8, device=device)
        for got, wanted in zip(captured(x), step(x), strict=True):
            assert_close(got, wanted, 0)
    assert captured.stats.replayed > 0


@pytest.mark.parametrize("dtype", [mezzo.float64, mezzo.bfloat16])
def test_the_default_dtype_reaches_factories_layers_and_promotion(dtype):
    mezzo.set_default_dtype(dtype)
    try:
        whole, nn = mezzo.arange(3), mezzo.nn
        layers = nn.Linear(2, 2), nn.Conv2d(1, 1, 1), nn.BatchNorm1d(2), nn.LSTM(2, 2)
        made = [mezzo.tensor(0.1), mezzo.rand(2), mezzo.full((1,), 0.5), mezzo.arange(2.0)]
        made += [mezzo.Tensor(2), whole / 2, whole * 0.5, whole.sqrt(), layers[2].running_var]
        made += [p for layer in layers for p in layer.parameters()]
        assert {x.dtype for x in made} == {dtype}
        assert (mezzo.ones(2, dtype=mezzo.float32) * 0.5).dtype is mezzo.float32
    finally:
        mezzo.set_default_dtype(mezzo.float32)
    with pytest.raises(ValueError, match="expected a floating-point dtype"):
        mezzo.set_default_dtype(mezzo.int64)
