import mezzo
from mezzo import cuda


def slow_ones(device):
    """A tensor that the GPU is still working on long after this returns."""
    x = mezzo.full((4096, 4096), 1 / 4096, device=device)
    for _ in range(10):
        x = x @ x
    return x * 4096


def test_events_order_streams_and_time_work(gpu):
    side, start, end = cuda.Stream(), cuda.Event(), cuda.Event()
    with cuda.stream(side):
        assert cuda.current_stream() == side
        start.record()
        x = slow_ones(gpu)
        end.record()
    assert cuda.current_stream() != side
    cuda.current_stream().wait_event(end)
    assert x.mean().item() == 1
    assert end.query() and start.elapsed_time(end) > 1


def test_memory_in_use_on_another_stream_is_not_reused(gpu):
    side = cuda.Stream()
    for _ in range(2):  # The first round compiles kernels, which hides any race.
        x = mezzo.ones(4096, 4096, device=gpu)
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            y = slow_ones(gpu) * x
        del x
        others = [mezzo.zeros(4096, 4096, device=gpu) for _ in range(4)]
        cuda.synchronize()
        assert (y.mean().item(), others[0].mean().item()) == (1, 0)


def test_empty_cache_returns_memory(gpu):
    cuda.empty_cache()
    before = cuda.memory_reserved()
    # Larger than any gap that earlier tests have left between live tensors.
    mezzo.empty(before + (1 << 30), dtype=mezzo.uint8, device=gpu)
    assert cuda.memory_reserved() >= before + (1 << 30)
    cuda.empty_cache()
    assert cuda.memory_reserved() == before
