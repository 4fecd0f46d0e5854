import pytest
import torch

import mezzo


def keep_busy(gpu):
    """Queues work that takes a while, and returns an event that follows it."""
    x = mezzo.zeros(2**27, device=gpu)
    for _ in range(300):
        x += 1
    return mezzo.cuda.current_stream().record_event()


def test_only_pinned_memory_says_so(gpu):
    x = mezzo.arange(6).view(2, 3).transpose(0, 1)
    pinned = x.pin_memory()
    assert (x.is_pinned(), pinned.is_pinned(), pinned[1].is_pinned()) == (False, True, True)
    assert pinned.pin_memory() is pinned
    assert pinned.to(gpu).tolist() == x.tolist()
    with pytest.raises(RuntimeError, match="only a CPU tensor"):
        x.to(gpu).pin_memory()


def test_an_upload_does_not_wait_and_its_block_is_not_reused(gpu):
    ones, twos = mezzo.ones(2**22), mezzo.full((2**22,), 2.0)
    warm = [ones.pin_memory().to(gpu) for _ in range(2)], ones.pin_memory(), ones.pin_memory()
    del warm
    mezzo.cuda.synchronize()
    source = ones.pin_memory()
    address, busy = source.data_ptr(), keep_busy(gpu)
    uploaded = source.to(gpu, non_blocking=True)
    assert not busy.query()
    del source
    assert twos.pin_memory().data_ptr() != address or busy.query()
    assert uploaded.sum().item() == 2**22


@pytest.mark.parametrize("writer", ["mezzo", "numpy", "torch"])
def test_a_later_write_never_reaches_an_upload(writer, gpu):
    foreign = torch.ones(1000).pin_memory()
    source = mezzo.from_dlpack(foreign) if writer == "torch" else mezzo.ones(1000).pin_memory()
    keep_busy(gpu)
    uploaded = source.to(gpu)
    if writer == "numpy":
        source.numpy().fill(0)
    else:
        (source if writer == "mezzo" else foreign).zero_()
    assert uploaded.sum().item() == 1000
