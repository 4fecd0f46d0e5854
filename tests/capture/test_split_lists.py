"""An optimizer's update and the gradients' norm run in parts, beside the backward pass."""

import pytest

import mezzo
from mezzo import nn
from tests.support import assert_close


def trained(device, clip, wrap):
    mezzo.manual_seed(0)
    model = nn.Sequential(*(f for _ in range(6) for f in (nn.Linear(1024, 1024), nn.Tanh())))
    model, x = model.to(device), mezzo.randn(8, 1024, device=device)
    optimizer = mezzo.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), clip) if clip else loss
        optimizer.step()
        return norm

    step = wrap(step)
    return step, [mezzo.stack([step().detach() for _ in range(5)]), *model.parameters()]


@pytest.mark.parametrize("clip", [None, 0.5])
def test_lists_are_split_and_give_the_same_results(device, clip):
    captured, results = trained(device, clip, mezzo.capture)
    for result, expected in zip(results, trained(device, clip, lambda f: f)[1], strict=True):
        assert_close(result, expected)
    lines = captured._cache.explain().splitlines()
    assert any(line.startswith("Passes") and "split_lists" in line for line in lines)
    if device == "cuda":
        kinds = [line.split(":")[0].strip() for line in lines]
        assert "matmul" in kinds[kinds.index("map_each") :]
