"""A captured step's memory: planned tightly, and flat however long it runs."""

import gc
import re

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close


def allocated(device):
    gc.collect()
    return mezzo._C.backend(device).memory_stats().allocated


def training(device, width=16):
    mezzo.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, width)).to(device)
    optimizer = mezzo.optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = F.dropout(model(x)).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def test_memory_is_flat_over_ten_thousand_replays(device):
    step, x = mezzo.capture(training(device)[1]), mezzo.randn(3, 4, device=device)
    for _ in range(50):
        step(x)
    before = allocated(device), mezzo._C.backend(device).memory_stats().reserved
    for _ in range(10_000):
        step(x)
    assert (allocated(device), mezzo._C.backend(device).memory_stats().reserved) == before
    assert step.stats.replayed > 10_000


def test_memory_is_flat_over_two_hundred_shapes(device):
    (model, step), (eager_model, eager) = training(device, 512), training(device, 512)
    step = mezzo.capture(step)
    sizes = [200, *range(1, 200)]

    def visit(run, sizes):
        for size in sizes:
            mezzo.manual_seed(size)
            for _ in range(3):
                run(mezzo.randn(size, 4, device=device))
        return allocated(device)

    first = visit(step, sizes[:1])
    last = visit(step, sizes[1:64])
    with pytest.warns(UserWarning, match="has over 64 forms"):
        visit(step, sizes[64:])
    assert step.stats.compiled == 64
    # Each recording has its own input, and a GPU's libraries may ask for another workspace. A
    # gradient or an arena for each would take several times this.
    assert last - first < (2**19 if device == "cpu" else 2**24)
    visit(eager, sizes)
    assert_close(model[2].weight, eager_model[2].weight, 1e-3)


def test_earlier_recordings_follow_an_arena_that_grows(device):
    step = mezzo.capture(lambda x: ((x @ x.t()) @ x).sum())
    for size in [2, 2, 2, 300, 300, 300, 2, 900, 900, 900, 2, 300]:
        assert step(mezzo.ones(size, 1, device=device)).item() == size * size
    assert step.stats.replayed == 6


def test_gradients_accumulate_across_shapes_without_recording_again(device):
    layer = nn.Linear(2, 1, bias=False).to(device)
    step = mezzo.capture(lambda x: layer(x).sum().backward())

    def epoch():
        for first in range(1, 7):
            layer.zero_grad()
            for size in (first, 8):
                step(mezzo.ones(size, 2, device=device))
            assert layer.weight.grad.tolist() == [[first + 8] * 2]
        return step.stats.recorded

    for _ in range(3):
        recorded = epoch()
    assert epoch() == recorded


def test_activations_borrow_the_gradients_that_are_not_written_yet(device):
    width, rows, depth = 256, 128, 8
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(depth))).to(device)
    x = mezzo.randn(rows, width, device=device)

    def gradients():
        model.zero_grad()
        model(x).sum().backward()
        return model[0].weight.grad + model[-1].weight.grad

    step = mezzo.capture(gradients, disable=["branches"])
    for _ in range(3):
        assert_close(step(), gradients(), 1e-6)
    arena = re.search(r"arena of (\S+) MiB", step._cache.explain())[1]
    assert float(arena) * 2**20 < depth * rows * width * 4 / 2
