import weakref

import numpy as np
import pytest
import torch

import mezzo
from mezzo.utils import dlpack
from tests.support import assert_close, dtype_name

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_is_shared_with_pytorch(dtype, device):
    whole = torch.arange(24, device=device).to(getattr(torch, dtype)).view(4, 6)
    for theirs in (whole, whole.t(), whole[1:, 1::2], whole[2, 3], whole[:1].expand(3, 6)):
        for ours in (mezzo.from_dlpack(theirs), dlpack.from_dlpack(torch.to_dlpack(theirs))):
            assert (dtype_name(ours), ours.data_ptr()) == (dtype, theirs.data_ptr())
            assert_close(ours, theirs.cpu(), 0)
            for back in (torch.from_dlpack(ours), torch.from_dlpack(dlpack.to_dlpack(ours))):
                assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
                torch.testing.assert_close(back, theirs)
    assert torch.from_dlpack(mezzo.from_dlpack(whole[:0])).shape == (0, 6)


def test_memory_lives_as_long_as_any_user():
    array = np.arange(4.0)
    alive = weakref.ref(array)
    back = np.from_dlpack(mezzo.from_dlpack(array))
    unused = dlpack.to_dlpack(mezzo.from_dlpack(array))
    back[0] = 7
    del array, unused
    assert alive().tolist() == [7, 1, 2, 3]
    del back
    assert alive() is None


def test_copies_are_made_only_when_needed_or_asked_for():
    array = np.arange(4.0)
    assert mezzo.from_dlpack(array, copy=True).data_ptr() != array.ctypes.data
    assert not np.shares_memory(np.from_dlpack(mezzo.from_dlpack(array), copy=True), array)
    array.flags.writeable = False
    assert mezzo.from_dlpack(array).zero_().tolist() == [0] * 4
    assert array.tolist() == [0, 1, 2, 3]
    with pytest.raises(BufferError, match="read-only"):
        mezzo.from_dlpack(array, copy=False)


def test_refusals():
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(mezzo.ones(1, requires_grad=True))
    with pytest.raises(ValueError, match="no dtype with code 5"):
        mezzo.from_dlpack(np.zeros(2, np.complex64))
    with pytest.raises(ValueError, match="reversed"):
        mezzo.from_dlpack(np.zeros(2)[::-1])
    capsule = dlpack.to_dlpack(mezzo.ones(1))
    mezzo.from_dlpack(capsule)
    with pytest.raises(TypeError, match="unused capsule"):
        mezzo.from_dlpack(capsule)


def test_a_foreign_write_reaches_the_16_bit_copy(device):
    layer, x = mezzo.nn.Linear(8, 8, bias=False, device=device), mezzo.ones(1, 8, device=device)
    with mezzo.autocast(device):
        layer(x)
        torch.from_dlpack(layer.weight.detach()).fill_(2)
        if device == "cuda":
            torch.cuda.synchronize()
        assert layer(x).tolist() == [[16] * 8]


def test_streams_are_ordered_both_ways(gpu):
    def slowly_counted(t):
        x = t.zeros(2**26, device=gpu)
        for _ in range(200):
            x += 1
        return x

    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()) * 2:
        with torch.cuda.stream(stream):
            assert torch.from_dlpack(slowly_counted(mezzo))[-1].item() == 200
            assert mezzo.from_dlpack(slowly_counted(torch))[-1].item() == 200
