"""The passes over a recording change its cost, and none of its results."""

import random
import re

import pytest

import mezzo
import mezzo.nn.functional as F
from tests.support import assert_close

PASSES = set(mezzo._C.capture_passes())
SIDE = 6

# Each takes two [SIDE, SIDE] tensors, and gives one.
OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - 0.5 * b[0],
    lambda a, b: a.tanh(),
    lambda a, b: a.relu(),
    lambda a, b: a.t(),
    lambda a, b: a.reshape(4, 9).sigmoid().view(SIDE, SIDE),
    lambda a, b: a[1::2].cos().repeat(2, 1),
    lambda a, b: a.half().float(),
    lambda a, b: (a.bfloat16() * b.bfloat16()).float(),
    lambda a, b: a.double().sin().float(),
    lambda a, b: mezzo.where(a > b, a, 0.25),
    lambda a, b: a + (b * 4).long(),
    lambda a, b: F.dropout(a, 0.3),
    lambda a, b: a.tril(),
    lambda a, b: a - b.amax(1, keepdim=True),
    lambda a, b: (a @ b).clamp(-2, 2),
    lambda a, b: mezzo.cat([a[:2], b[2:]]),
    lambda a, b: mezzo.ones_like(a) * b[2, 3],
    lambda a, b: (a @ b + b[0]).relu().tanh(),
    lambda a, b: F.layer_norm(a + b, (SIDE,), b[0], b[1], eps=1),
    lambda a, b: a.softmax(1) + a.sum(0) / SIDE,
    lambda a, b: a * F.cross_entropy(b, mezzo.arange(SIDE, device=a.device)).sigmoid(),
    lambda a, b: a + F.cross_entropy(a, mezzo.arange(SIDE, device=a.device)) / SIDE,
    lambda a, b: F.avg_pool2d(F.pad(a[None], (1, 0, 1, 0)), 2, 1)[0],
]

# Each writes to its first tensor.
WRITES = [
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.add_(b).clamp_(-2, 2),
    lambda a, b: a[1].copy_(b[:, 4]),
    lambda a, b: a.copy_(a.t()),
    lambda a, b: a[2:4].zero_(),
]


def random_step(seed, device):
    """A step with lasting state, dead values, views, writes and a backward pass."""
    mezzo.manual_seed(seed)
    state, weight = (mezzo.randn(SIDE, SIDE, device=device) for _ in range(2))
    weight.requires_grad_()

    def step(x):
        choose = random.Random(seed).choice
        plain, taped = [x * 1, state], [weight, weight * x]
        for _ in range(14):
            plain.append(choose(OPS)(choose(plain[-4:]), choose(plain)))
            if choose([True, False, False]):
                choose(WRITES)(choose(plain), choose(plain))
        for _ in range(6):
            taped.append(choose(OPS)(choose(taped[-3:]), choose(taped)))
        taped[-1].backward(x)
        return plain[-1], choose(plain), taped[-1].detach(), state, weight.grad

    return step


def outcomes(seed, device, wrap):
    step = wrap(random_step(seed, device))
    calls = [[y.clone() for y in step(mezzo.randn(SIDE, SIDE, device=device))] for _ in range(5)]
    return step, mezzo.stack([y for call in calls for y in call])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_with_each_pass_on_and_off(seed, device):
    _, expected = outcomes(seed, device, lambda step: step)
    # A GPU compiles each fused kernel, so there one choice of passes stands for the rest.
    choices = [set(), PASSES, *({name} for name in PASSES), *(PASSES - {name} for name in PASSES)]
    for disabled in choices if device == "cpu" else choices[:1]:
        step, actual = outcomes(
            seed, device, lambda step, off=disabled: mezzo.capture(step, disable=off)
        )
        assert step.stats.replayed >= 2
        assert_close(actual, expected, 1e-6)


def work_of(function, capsys, *shapes, **options):
    step = mezzo.capture(function, **options)
    for _ in range(3):
        step(*map(mezzo.randn, shapes))
    step.explain()
    return re.findall(r"^  (\w+:.*) ->", capsys.readouterr().out, re.MULTILINE)


def test_dead_work_is_dropped(capsys):
    def step(x):
        (x @ x).exp()
        return x @ x

    assert work_of(step, capsys, (4, 4)) == ["matmul:"]
    assert len(work_of(step, capsys, (4, 4), disable=["dead_code"])) == 3


def test_a_chain_becomes_part_of_its_reduction(capsys):
    def step(x, bias):
        return F.dropout((x + bias).half().tanh().view(-1)).float().sum()

    (kernel,) = work_of(step, capsys, (4, 8), (4, 8))
    assert kernel.startswith("reduce: add as_float16 tanh")


def test_a_cheap_value_is_recomputed_and_a_stored_one_shares_a_kernel(capsys):
    def step(x):
        cheap = x * 2
        return cheap.sum(0), cheap.amax(1)

    assert work_of(step, capsys, (4, 8)) == ["reduce: mul"] * 2
    assert work_of(lambda x: (y := x.exp(), y + 1), capsys, (4, 8)) == ["map: exp add"]


def test_small_maps_are_launched_together(capsys):
    assert work_of(lambda *xs: [x.sin() for x in xs], capsys, 3, 4, 5) == ["map_each: sin"]


def test_explain_says_why_it_recorded(capsys):
    step = mezzo.capture(lambda x, gain: x * gain)
    for size, gain in [(3, 2.0)] * 3 + [(4, 2.0), (3, 5.0)]:
        step(mezzo.ones(size), gain)
    step.explain()
    text = capsys.readouterr().out
    assert "call 4 was recorded: its work is new: as primitive 1 it runs map of float32[4]" in text
    assert "call 5 was recorded: a number has changed" in text
    assert "temporaries of" in text


def test_an_unknown_pass_is_refused():
    with pytest.raises(ValueError, match="no pass is called 'fusion'"):
        mezzo.capture(print, disable=["fusion"])
