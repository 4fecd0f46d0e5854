"""A loop over time steps is captured as a few large primitives, with the same results."""

import itertools
import random
import re

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close

WORDS, WIDTH, BATCH = 23, 8, 3


class Decoder(nn.Module):
    """Attends and predicts a step at a time. With `feeding`, each step needs the last context."""

    def __init__(self, cell, feeding=False, dropout=0.0):
        super().__init__()
        self.words, self.cell = nn.Embedding(WORDS, WIDTH, padding_idx=0), cell(WIDTH, WIDTH)
        self.out, self.feeding, self.dropout = nn.Linear(2 * WIDTH, WORDS), feeding, dropout

    def forward(self, words):
        memory = self.words(words[:5].t()).tanh()
        state, context, losses = None, 0, []
        for word, following in itertools.pairwise(words):
            x = self.words(word) + context if self.feeding else self.words(word)
            if isinstance(self.cell, nn.GRUCell):
                query = state = self.cell(x, state)
            elif not isinstance(self.cell, nn.LSTMCell):
                query, state = self.cell(x[None], state)
                query = query[0]
            else:
                state = self.cell(x, state)
                query = state[0]
            weights = mezzo.bmm(memory, query[:, :, None]).softmax(1)
            context = mezzo.bmm(weights.transpose(1, 2), memory)[:, 0]
            features = F.dropout(mezzo.cat((query, context), 1), self.dropout)
            losses.append(F.cross_entropy(self.out(features), following))
        return mezzo.stack(losses).mean()


class Stacked(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.first, self.second = nn.GRU(width, 5), nn.LSTM(5, hidden)

    def forward(self, x, state):
        x, first = self.first(x, state and state[0])
        x, second = self.second(x, state and state[1])
        return x, (first, second)


class TwoCells(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.first, self.second = nn.GRUCell(width, 5), nn.LSTMCell(5, hidden)

    def forward(self, x, state):
        first = self.first(x[0], state and state[0])
        second = self.second(first, state and state[1])
        return second[0][None], (first, second)


class Elman(nn.Module):
    """Takes its inputs out of one tensor, and writes its outputs into another."""

    def __init__(self):
        super().__init__()
        self.words, self.recur = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mix, self.norm = nn.Parameter(mezzo.randn(WIDTH, WIDTH)), nn.LayerNorm(WIDTH)

    def forward(self, words):
        inputs = self.words(words)
        state, total, outputs = inputs[0], 0, mezzo.zeros_like(inputs)
        for step in reversed(range(len(words))):
            state = (inputs[step] + self.recur(state)).tanh()
            outputs[step] = self.norm(state).detach().tril()
            total = total + (self.mix @ self.norm(state).t()).square().mean()
        return total + outputs.sum(0).std()


MODELS = {
    "gru": lambda: Decoder(lambda *sizes: nn.GRU(*sizes, 2)),
    "lstm": lambda: Decoder(lambda *sizes: nn.LSTM(*sizes, 3)),
    "stacked": lambda: Decoder(Stacked),
    "feeding gru": lambda: Decoder(lambda *sizes: nn.GRU(*sizes, 2), feeding=True),
    "lstm cell": lambda: Decoder(nn.LSTMCell, dropout=0.2),
    "feeding": lambda: Decoder(nn.LSTMCell, feeding=True),
    "gru cell": lambda: Decoder(nn.GRUCell),
    "plain lstm cell": lambda: Decoder(nn.LSTMCell),
    "dropout": lambda: Decoder(lambda *sizes: nn.LSTM(*sizes, 2, dropout=0.2)),
    "two cells": lambda: Decoder(TwoCells),
    "elman": Elman,
}


def training_step(name, device, dtype):
    mezzo.manual_seed(0)
    model = MODELS[name]().to(device)

    def step(words):
        model.zero_grad()
        with mezzo.autocast(device, dtype):
            loss = model(words)
        loss.backward()
        return loss.detach(), *(p.grad for p in model.parameters())

    return step


def run(step, length, device):
    for _ in range(4):
        results = step(mezzo.randint(WORDS, (length, BATCH)).to(device))
    return results


def work_of(step):
    return re.findall(r"^ +(\w+):.* ->", step._cache.explain(), re.MULTILINE)


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_results_are_the_eager_ones(name, dtype, device):
    expected = run(training_step(name, device, dtype), 10, device)
    step = mezzo.capture(training_step(name, device, dtype))
    tolerance = 1e-5 if dtype == mezzo.float32 else 3e-2
    for ours, theirs in zip(run(step, 10, device), expected, strict=True):
        size = theirs.abs().max()
        assert_close(ours / size, theirs / size, tolerance)
    assert step.stats.replayed > 0


def growth(name, device):
    """How many more primitives of each kind ten more time steps take."""
    steps = [mezzo.capture(training_step(name, device, mezzo.bfloat16)) for _ in range(2)]
    for step, length in zip(steps, (10, 20), strict=True):
        run(step, length, device)
    short, long = map(work_of, steps)
    return {kind: long.count(kind) - short.count(kind) for kind in long}


@pytest.mark.parametrize(
    "name", ["gru", "lstm", "stacked", "gru cell", "plain lstm cell", "two cells"]
)
def test_a_decoder_with_known_inputs_is_as_long_for_any_number_of_steps(name):
    assert set(growth(name, "cpu").values()) == {0}


def test_a_stack_with_dropout_repeats_only_the_dropout():
    more = growth("dropout", "cpu")
    assert {kind for kind, count in more.items() if count} <= {"map"}


def test_a_decoder_that_is_joined_in_several_parts_is_still_batched():
    step = mezzo.capture(training_step("gru", "cpu", mezzo.bfloat16))
    run(step, 1100, "cpu")
    work = work_of(step)
    assert work.count("cell_loop") == 5
    assert len(work) < 40 * work.count("cell_loop")


def test_a_decoder_that_is_fed_back_repeats_only_what_it_must():
    more = growth("feeding gru", "cpu")
    assert more["cell_loop"] == more["cell_loop_backward"] == 10
    assert more["matmul"] == more["gather"] == more["scatter"] == 0


def test_a_weight_in_a_recurrence_gets_one_gradient_gemm():
    more = growth("elman", "cpu")
    assert more["matmul"] == 2 * 10
    assert more["reduce"] == more["scatter"] == 0


def test_attention_that_feeds_the_next_step_is_one_primitive_each_way():
    more = growth("feeding", "cpu")
    assert more["single_query_attention"] == 2 * 10
    assert more.get("row_passes", 0) == 0


def arena_of(step):
    size, unit = re.search(r"arena of ([\d.]+) (\w+)", step._cache.explain()).groups()
    return float(size) * {"KiB": 1 / 1024, "MiB": 1, "GiB": 1024}[unit]


def test_a_loop_that_saves_memory_still_does():
    step = mezzo.capture(lambda x: sum((row[:, None] * row).softmax(1).amax() for row in x))
    for _ in range(3):
        step(mezzo.ones(48, 1024))
    assert arena_of(step) < 200  # All 48 steps at once would take 384 MiB.


# Each takes two [WIDTH, WIDTH] tensors and a weight, and gives one such tensor.
OPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: (a * b).tanh(),
    lambda a, b, w: (a @ w).sin(),
    lambda a, b, w: (w @ a.t()).cos(),
    lambda a, b, w: (a @ b).tanh(),
    lambda a, b, w: F.linear(a, w, w[0]).sigmoid(),
    lambda a, b, w: a.softmax(0) - b.mean(1),
    lambda a, b, w: mezzo.cat([a[:3], b[3:]]),
    lambda a, b, w: a.triu() + w[2],
    lambda a, b, w: w[b.detach().argmax(1)],
    lambda a, b, w: a.gather(1, b.detach().argsort(1)),
    lambda a, b, w: F.dropout(a, 0.3),
    lambda a, b, w: a.clone().mul_(b[1]).clamp_(-2, 2),
    lambda a, b, w: (a.view(2, 4, -1) @ w.view(2, -1, 4)).reshape(4, -1).repeat(2, 1).sin(),
]


def random_loop(seed, device):
    mezzo.manual_seed(seed)
    weight = mezzo.randn(WIDTH, WIDTH, device=device, dtype=mezzo.float64, requires_grad=True)
    seen = mezzo.zeros(7, WIDTH, WIDTH, device=device, dtype=mezzo.float64)

    def step(inputs):
        inputs, state, total, outputs = inputs * weight, weight * 1, 0, []
        for time in range(len(inputs)):
            choose, values = random.Random(seed).choice, [state, inputs[time]]
            for _ in range(7):
                a, b = choose(values[-3:]).contiguous(), choose(values)
                values.append(choose(OPS)(a, b, weight))
            state, total = choose(values).tanh(), total + choose(values) @ choose(values)
            outputs.append(choose(values))
            seen[choose([time, -time, 0])] += choose(values).detach()
        (total.sum() + mezzo.stack(outputs).square().sum()).backward()
        return total.detach(), state.detach(), seen, weight.grad

    return step


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in (0, 10, 20)], ids=str)
def test_random_loops(seeds, device):
    for seed in seeds if device == "cpu" else seeds[:1]:
        outcomes = []
        for wrap in (lambda step: step, mezzo.capture):
            step = wrap(random_loop(seed, device))
            for _ in range(5):
                results = step(mezzo.randn(7, WIDTH, WIDTH, dtype=mezzo.float64).to(device))
            outcomes.append(results)
        assert step.stats.replayed > 0
        for theirs, ours in zip(*outcomes, strict=True):
            assert_close(ours, theirs, 1e-8)
