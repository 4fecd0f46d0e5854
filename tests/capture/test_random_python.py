"""Random steps of ordinary Python, whose state is changed between calls, captured or not."""

import contextlib
import copy
import random
import types

import pytest

import mezzo
from mezzo import nn
from tests.support import assert_close

# Each line works on `y`. Those of the first list leave a step pure, so that it may be skipped.
PURE = [
    "y = y * gain",
    "y = y + GLOBAL",
    "y = y * world.scale + world.shift",
    "y = y.tanh() if world.flag else y.sin()",
    "y = y + sum(world.items) * world.table['weight']",
    "y = world.layer(y)",
    "y = world.dropout(y)",
    "y = y + b",
    "a.add_(0.125); y = y + b",
    "world.buffer.mul_(0.5).add_(y.detach())",
    "y = y + world.kept",
    "y = y + mezzo.tensor([1.0, 2.0, 3.0, 4.0], device=y.device)",
]
IMPURE = [
    "world.calls += 1; y = y + world.calls % 3",
    "count += 1; y = y.cos() if count % 4 == 0 else y",
    "y = -y if world.coin.random() < 0.5 else y",
    "world.log.append(y.detach() * 2)",
    "world.kept = b",
    "world.average = 0.9 * world.average + y.detach().mean(); y = y + world.average",
    "y = y * 0.5 if world.buffer.sum() > 0.3 else y",
    "world.table['last'] = round(y.mean().item(), 1) * 0",
    "y.register_hook(lambda g: world.log.append(g.clone()))",
    "GLOBAL = GLOBAL * 0.5",
]
CHANGES = [
    "set_gain(rng.choice([0.5, 0.75, 1]))",
    "GLOBAL = mezzo.full((4,), rng.random(), device=device)",
    "GLOBAL.add_(0.25)",
    "world.scale = rng.random()",
    "world.shift = rng.choice([0.25, mezzo.tensor(0.5, device=device)])",
    "world.flag = not world.flag",
    "world.items.append(0.0625)",
    "world.table['weight'] = rng.random()",
    "world.dropout.train(not world.dropout.training)",
    "world.dropout.p = rng.choice([0.25, 0.5])",
    "world.layer.bias = nn.Parameter(mezzo.zeros(4, device=device))",
    "world.layer.weight.requires_grad_(not world.layer.weight.requires_grad)",
    "world.layer.register_forward_hook(lambda module, x, y: y * 0.5)",
    "world.layer.register_forward_hook(lambda module, x, y: world.log.append(y.detach()))",
    "optimizer.param_groups[0]['lr'] *= 0.5",
    "world.log.append(world.gate.grad)",
    "world.kept = pool[:4]",
]
TEMPLATE = """
def make():
    gain, count = 1.0, 0

    def set_gain(value):
        nonlocal gain
        gain = value

    def step(a, b):
        nonlocal count
        global GLOBAL
        optimizer.zero_grad()
        y = a.clone() * world.gate
        {body}
        loss = y.square().mean()
        loss.backward()
        optimizer.step()
        return loss, y.detach()

    return step, set_gain, lambda: count
"""


def run(seed, device, wrap=lambda step: step, region=contextlib.nullcontext):
    """Returns the step, and all the state of Python's and Mezzo's that it has left."""
    rng = random.Random(seed)
    mezzo.manual_seed(seed)
    lines = rng.sample(PURE, 5) + rng.sample(IMPURE, rng.choice([0, 0, 1, 3]))
    rng.shuffle(lines)
    ones = mezzo.ones(4, device=device)
    world = types.SimpleNamespace(
        scale=1.0, shift=0.0, flag=True, items=[0.25], table={"weight": 1.0}, calls=0, average=0.0,
        log=[], coin=random.Random(seed), buffer=ones * 0, kept=ones * 0.5,
        dropout=nn.Dropout(0.25), layer=nn.Linear(4, 4).to(device), gate=nn.Parameter(ones.clone()),
    )  # fmt: skip
    optimizer = mezzo.optim.SGD([world.gate, *world.layer.parameters()], 0.01, momentum=0.5)
    pool = mezzo.rand(12, device=device)
    names = {"mezzo": mezzo, "nn": nn, "world": world, "optimizer": optimizer, "GLOBAL": ones * 0.1}
    names |= {"rng": rng, "device": device, "pool": pool}
    exec(TEMPLATE.format(body="\n        ".join(lines)), names)
    step, names["set_gain"], count = names["make"]()
    step, results, way = wrap(step), [], 0
    with region():
        for _ in range(60):
            if rng.random() < 0.1:
                exec(rng.choice(CHANGES), names)
            way, at = rng.randrange(5) if rng.random() < 0.08 else way, rng.randrange(6)
            a, b = mezzo.rand(4, device=device), mezzo.rand(4, device=device)
            ways = (a, b), (a, a), (pool[:4], pool[2:6]), (pool[at : at + 4], b), (a, world.buffer)
            results += [*step(*ways[way]), a]
    tensors = [*results, *world.log, pool, world.buffer, world.gate, world.kept, names["GLOBAL"]]
    plain = copy.deepcopy([world.calls, count(), world.coin.getstate(), list(world.table)])
    return step, [x.detach() for x in tensors if x is not None], plain


@pytest.mark.filterwarnings("ignore:capture")
@pytest.mark.parametrize("seeds", [range(first, first + 10) for first in range(0, 40, 10)], ids=str)
def test_captured_and_automatic_runs_equal_eager_ones(seeds, device):
    replayed = skipped = 0
    for seed in seeds:
        _, expected, state = run(seed, device)
        captured = run(seed, device, mezzo.capture)
        for _, found, plain in (captured, run(seed, device, region=mezzo.auto_capture)):
            assert plain == state and len(found) == len(expected), seed
            assert_close(*(mezzo.cat([x.flatten() for x in xs]) for xs in (found, expected)), 1e-4)
        replayed += captured[0].stats.replayed
        skipped += captured[0].stats.skipped
    assert replayed > 30 * len(seeds) and skipped > 2 * len(seeds)
