"""What the planner promises on a GPU, whichever method it picks."""

import os
import subprocess
import sys

import pytest

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close


def volume(*shape, dtype):
    """Small whole numbers, whose sums are exact in any order. Channels-last."""
    batch, channels, *sizes = shape
    x = mezzo.randn(batch, *sizes, channels, device="cuda").round()
    return x.to(dtype).movedim(-1, 1)


def all_passes(x, weight, **options):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = (F.conv2d if x.ndim == 4 else F.conv3d)(x, weight, **options)
    return y.detach(), *mezzo.autograd.grad(y, (x, weight), y.detach().sign())


def milliseconds(work):
    step = mezzo.capture(work)
    times = []
    for _ in range(10):
        start, end = (mezzo.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times)


@pytest.mark.timed
@pytest.mark.parametrize("groups", [4, 512])
def test_groups_are_no_slower_in_16_bits(groups, gpu):
    mezzo.backends.cudnn.allow_tf32 = True

    def time_in(dtype):
        x, weight = (
            volume(1, 512, 256, 256, dtype=dtype),
            volume(512, 512 // groups, 3, 3, dtype=dtype),
        )
        return milliseconds(lambda: all_passes(x, weight, padding=1, groups=groups))

    assert time_in(mezzo.float16) <= time_in(mezzo.float32)


@pytest.mark.parametrize(("width", "groups", "stride"), [(24, 5, 2), (56, 3, 1), (120, 2, 1)])
def test_groups_of_any_width_are_exact(width, groups, stride, gpu):
    x = volume(16, groups * width, 36, 36, dtype=mezzo.float16)
    weight = volume(groups * width, width, 3, 3, dtype=mezzo.float16)
    options = {"stride": stride, "padding": 1, "groups": groups}
    found, expected = all_passes(x, weight, **options), all_passes(x.cpu(), weight.cpu(), **options)
    for result, on_cpu in zip(found, expected, strict=True):
        assert_close(result.cpu(), on_cpu, 0)


def test_tensors_may_begin_at_any_address(gpu):
    x, weight = (
        volume(3, 3, 33, 35, 37, dtype=mezzo.float16),
        volume(6, 3, 3, 3, 3, dtype=mezzo.float16),
    )
    found = all_passes(x[1:], weight[1:])
    for result, expected in zip(found, all_passes(x[1:].cpu(), weight[1:].cpu()), strict=True):
        assert_close(result.cpu(), expected, 0)


@pytest.mark.parametrize("dtype", [mezzo.bfloat16, mezzo.float32])
@pytest.mark.parametrize(("channels", "groups", "stride"), [(3, 1, 2), (64, 1, 1), (64, 2, 2)])
def test_deterministic_mode_repeats_its_bits(channels, groups, stride, dtype, gpu):
    mezzo.backends.cudnn.allow_tf32 = True
    x = mezzo.randn(4, channels, 12, 30, 30, device=gpu, dtype=dtype)
    weight = mezzo.randn(64, channels // groups, 3, 3, 3, device=gpu, dtype=dtype)
    mezzo.use_deterministic_algorithms(True)
    try:
        first, *others = (all_passes(x, weight, stride=stride, groups=groups) for _ in range(5))
    finally:
        mezzo.use_deterministic_algorithms(False)
    assert all(mezzo.equal(a, b) for other in others for a, b in zip(first, other, strict=True))


def test_timings_are_kept_on_disk_and_deterministic_mode_takes_none(gpu, tmp_path):
    def tuning_log(deterministic):
        script = (
            f"import mezzo; mezzo.use_deterministic_algorithms({deterministic})\n"
            "mezzo.nn.Conv2d(64, 64, 3).cuda()(mezzo.ones(4, 64, 32, 32, device='cuda'))"
        )
        environment = os.environ | {"MEZZO_CACHE_DIR": str(tmp_path), "MEZZO_LOG_TUNING": "1"}
        command = [sys.executable, "-c", script]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stderr

    assert ["timed in" in tuning_log(mode) for mode in (True, False, False)] == [False, True, False]
