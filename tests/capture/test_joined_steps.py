"""Calls of a recurrent layer are joined only where nothing can tell."""

import pytest

import mezzo
from mezzo import nn
from tests.support import assert_close

CALLS, BATCH = 9, 3
TWISTS = [
    "none",
    "no grad",
    "two backward passes",
    "state read",
    "state cut",
    "output fed back",
    "some outputs unused",
    "last output only",
    "weight changed",
    "wide",
]


def stepwise(kind, twist, device):
    mezzo.manual_seed(0)
    width = 136 if twist == "wide" else 12
    layer = getattr(nn, kind)(width, width, 1 if twist == "wide" else 2).to(device)
    start = mezzo.randn(layer.num_layers, BATCH, width, device=device, requires_grad=True)
    leaves = [start, *layer.parameters()]

    def step(x):
        for leaf in leaves:
            leaf.grad = None
        state, y, outputs = (start, start.cos()) if kind == "LSTM" else start, None, []
        trains = twist not in ("no grad", "weight changed")
        with mezzo.autocast(device, mezzo.bfloat16), mezzo.set_grad_enabled(trains):
            for call, piece in enumerate(x.split(2)):
                y, state = layer(y if call and twist == "output fed back" else piece, state)
                if twist == "state cut" and call == 4:
                    state = tuple(s.detach() for s in state) if kind == "LSTM" else state.detach()
                if twist == "weight changed" and call == 4:
                    layer.weight_hh_l0.neg_()
                if twist == "state read" and call == 4:
                    outputs.append(state[0].mean() * y)
                skips = {"some outputs unused": call % 5 == 0, "last output only": call < CALLS - 1}
                if not skips.get(twist):
                    outputs.append(y)
        if trains:
            loss = mezzo.cat(outputs).float().sin().sum()
            if twist == "two backward passes":
                loss.backward(retain_graph=True)
            loss.backward()
        return [y.detach(), mezzo.cat(outputs).detach(), *(p.grad for p in leaves if trains)]

    return step, width


@pytest.mark.parametrize("twist", TWISTS)
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_results_are_the_eager_ones(kind, twist, device):
    outcomes = []
    for wrap in (lambda step: step, mezzo.capture):
        step, width = stepwise(kind, twist, device)
        step = wrap(step)
        for _ in range(5):
            results = step(mezzo.randn(2 * CALLS, BATCH, width).to(device))
        outcomes.append(results)
    assert step.stats.replayed > 0
    for theirs, ours in zip(*outcomes, strict=True):
        size = theirs.float().abs().max()
        assert_close(ours / size, theirs / size, 3e-2)
    if twist in ("none", "no grad") or (twist == "wide" and device == "cpu"):
        assert step._cache.explain().count("cell_loop:") == 1
