"""A captured step has the effect of the eager one, call for call."""

import dataclasses
import math

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close


class Run:
    """A small training run. Two of them start from the same weights and random state."""

    def __init__(self, device, wrap, dtype=mezzo.float16):
        mezzo.manual_seed(3)
        self.device, self.dtype = device, dtype
        self.model = mezzo.models.LstmLm(23, 10, 2, 0.2, device=device)
        self.optimizer = mezzo.optim.AdamW(self.model.parameters(), lr=0.01)
        self.scaler = mezzo.amp.GradScaler(growth_interval=3, enabled=dtype == mezzo.float16)
        self.step, self.accumulate = wrap(self._step), wrap(self._accumulate)
        self.losses = []

    def batch(self, rows=4):
        # No word repeats, since a GPU adds the gradients of repeats in any order.
        words = mezzo.arange(5 * rows, device=self.device) + len(self.losses)
        return (words % 23).view(5, rows)

    def _accumulate(self, words, factor=1.0):
        with mezzo.autocast(self.device, self.dtype):
            logits, _ = self.model(words[:-1])
            loss = F.cross_entropy(logits.flatten(0, 1), words[1:].flatten())
        self.scaler.scale(loss * factor).backward()
        return loss

    def apply(self):
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _step(self, words, factor=1.0):
        self.optimizer.zero_grad()
        loss = self._accumulate(words, factor)
        self.apply()
        return loss

    def train(self, steps, rows=4):
        for _ in range(steps):
            self.losses.append(self.step(self.batch(rows)))


def assert_replays_like_eager(scenario, device, **options):
    runs = []
    for wrap in (lambda step: step, mezzo.capture):
        runs.append(Run(device, wrap, **options))
        scenario(runs[-1])
    eager, captured = runs
    assert_close(mezzo.stack(captured.losses), mezzo.stack(eager.losses), 0)
    for got, wanted in zip(captured.model.parameters(), eager.model.parameters(), strict=True):
        assert_close(got, wanted, 0)
    assert captured.scaler.get_scale() == eager.scaler.get_scale()
    return captured


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.float16, mezzo.bfloat16], ids=repr)
def test_a_rate_that_changes_every_step(dtype, device):
    def scenario(run):
        for _ in range(20):
            run.train(1)
            run.optimizer.param_groups[0]["lr"] *= 0.9

    stats = assert_replays_like_eager(scenario, device, dtype=dtype).step.stats
    assert (stats.recorded, stats.replayed) == (3, 17)


def replace_parameter(run):
    run.model.out.bias = nn.Parameter(mezzo.ones(23, device=run.device))


CHANGES = {
    "shape": lambda run: run.train(4, rows=2),
    "number": lambda run: run.step(run.batch(), 0.5),
    "eval": lambda run: run.model.eval(),
    "option": lambda run: setattr(run.model.drop, "p", 0.6),
    "weight": lambda run: run.model.out.weight.data.mul_(0.5),
    "parameter": replace_parameter,
    "frozen": lambda run: run.model.word.weight.requires_grad_(False),
    "decay": lambda run: run.optimizer.param_groups[0].update(weight_decay=0),
    "seed": lambda run: mezzo.manual_seed(9),
    "draw": lambda run: mezzo.rand(3, device=run.device),
    "eager step": lambda run: run._step(run.batch()),
    "cache": lambda run: mezzo.cuda.empty_cache(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_followed(change, device):
    def scenario(run):
        run.train(5)
        CHANGES[change](run)
        run.train(6)

    assert assert_replays_like_eager(scenario, device).step.stats.replayed >= 5


def test_an_overflow_in_a_replay_is_skipped(device):
    def scenario(run):
        for factor in [1.0] * 5 + [math.inf, 1.0, 1.0]:
            run.losses.append(run.step(run.batch(), mezzo.tensor(factor, device=device)))

    run = assert_replays_like_eager(scenario, device)
    assert (run.scaler.skipped_steps(), run.step.stats.replayed) == (1, 5)


def test_gradients_accumulate_across_calls(device):
    def scenario(run):
        for _ in range(8):
            run.optimizer.zero_grad()
            run.losses += [run.accumulate(run.batch()) for _ in range(3)]
            run.apply()

    assert assert_replays_like_eager(scenario, device).accumulate.stats.replayed >= 12


def test_structured_values_and_writes_to_arguments(device):
    @dataclasses.dataclass
    class Batch:
        x: mezzo.Tensor
        name: str

    @mezzo.capture
    def step(batch, *, extra):
        batch.x.add_(mezzo.tensor([1.0, 2.0], device=device).mul_(2))
        return {"sum": batch.x + extra[0], "name": batch.name, "none": None}

    xs = [mezzo.full((2,), float(i), device=device) for i in range(5)]
    results = [step(Batch(x, "b"), extra=[mezzo.ones((), device=device)]) for x in xs]
    assert [x.tolist() for x in xs] == [[i + 2, i + 4] for i in range(5)]
    assert [r["sum"].tolist() for r in results] == [[i + 3, i + 5] for i in range(5)]
    assert (results[-1]["name"], results[-1]["none"], step.stats.replayed) == ("b", None, 3)


def test_the_cache_is_bounded_and_does_not_thrash(device):
    step = mezzo.capture(lambda x: (x * 2).sum())
    for size in [*range(1, 67)] * 2:
        assert {step(mezzo.ones(size, device=device)).item() for _ in range(3)} == {2 * size}
    assert step.stats.compiled == 64


def test_a_graph_outlives_another_that_shared_its_libraries(gpu):
    a = mezzo.randn(32768, 640, dtype=mezzo.bfloat16, device=gpu)
    kept, dropped = (mezzo.capture(lambda x: x.t() @ x) for _ in range(2))
    for _ in range(3):
        expected = kept(a)
        dropped(a)
    del dropped
    mezzo.cuda.empty_cache()
    mezzo.ones(1 << 26, device=gpu)
    assert_close(kept(a), expected, 0)
