"""A step's code is skipped only where that cannot matter, and `explain` says which it is."""

import collections
import dataclasses
import functools
import gc
import itertools
import math
import operator
import threading
import time
import types
import weakref

import numpy as np
import pytest

import mezzo
from mezzo import nn
from mezzo.bench.modes import WORKLOADS, Mode
from mezzo.bench.portable import Workloads
from mezzo.bench.steps import Training
from mezzo.utils.checkpoint import checkpoint
from tests.support import assert_close

CALLS = 10


def tier_of(step):
    return step._cache.explain().splitlines()[0]


def called(function, *arguments):
    step = mezzo.capture(function)
    for _ in range(CALLS):
        step(*arguments)
    return step


@dataclasses.dataclass
class Settings:
    gain: float = 2.0

    @property
    def root(self):
        return math.sqrt(self.gain)


class Slotted:
    __slots__ = ("gain",)


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


def with_default(x, gain=2.0):
    return x * gain


def ways_to_hold_a_number():
    """Each is a step, and a way to change the number by which it multiplies."""
    settings, slotted, space = Settings(), Slotted(), types.SimpleNamespace(gain=2.0)
    table, items, queue = {"gain": 2.0}, [[2.0]], collections.deque([2.0])
    ordered, members = collections.OrderedDict(a=2.0, b=3.0), {2.0}
    module, slotted.gain = types.ModuleType("config"), 2.0
    module.gain, rebound = 2.0, mezzo.tensor(2.0)
    copied = types.FunctionType(with_default.__code__, globals(), argdefs=(2.0,))
    partial, layer = functools.partial(with_default, gain=2.0), nn.LeakyReLU(2.0)
    entries, local, weight = AttributeDict(gain=2.0), threading.local(), nn.Parameter(rebound * 1)
    local.gain = weight.gain = 2.0
    return {
        "entry": (lambda x: x * entries.gain, lambda: entries.update(gain=3.0)),
        "thread's": (lambda x: x * local.gain, lambda: setattr(local, "gain", 3.0)),
        "tensor's": (lambda x: x * weight.gain, lambda: setattr(weight, "gain", 3.0)),
        "attribute": (lambda x: x * settings.gain, lambda: setattr(settings, "gain", 3.0)),
        "property": (lambda x: x * settings.root**2, lambda: setattr(settings, "gain", 3.0)),
        "computed name": (
            lambda x: x * getattr(space, "".join(["ga", "in"])),
            lambda: setattr(space, "gain", 3.0),
        ),
        "new attribute": (
            lambda x: x * getattr(space, "other", 2.0),
            lambda: setattr(space, "other", 3.0),
        ),
        "slot": (lambda x: x * slotted.gain, lambda: setattr(slotted, "gain", 3.0)),
        "module": (lambda x: x * module.gain, lambda: setattr(module, "gain", 3.0)),
        "key": (lambda x: x * table["gain"], lambda: table.update(gain=3.0)),
        "item": (lambda x: x * items[0][-1], lambda: items[0].append(3.0)),
        "deque": (lambda x: x * queue[0], lambda: queue.appendleft(3.0)),
        "set": (lambda x: x * max(members), lambda: members.add(3.0)),
        "order": (lambda x: x * next(iter(ordered.values())), lambda: ordered.move_to_end("a")),
        "default": (copied, lambda: setattr(copied, "__defaults__", (3.0,))),
        "partial": (partial, lambda: partial.keywords.update(gain=3.0)),
        "option": (lambda x: -layer(-x), lambda: setattr(layer, "negative_slope", 3.0)),
        "data": (lambda x: x * rebound, lambda: setattr(rebound, "data", mezzo.tensor(3.0))),
    }


@pytest.mark.parametrize("way", ways_to_hold_a_number())
def test_a_pure_step_is_skipped_until_what_it_reads_changes(way):
    function, change = ways_to_hold_a_number()[way]
    step = called(function, x := mezzo.ones(()))
    assert "skipped" in tier_of(step) and step.stats.skipped > 0
    assert step(x).item() == pytest.approx(2)
    change()
    assert [step(x).item() for _ in range(CALLS)] == pytest.approx([3] * CALLS)


def impure_steps():
    counter, array, calls, space = itertools.count(), np.ones(1), [], types.SimpleNamespace(n=0)
    get_gain, settings = operator.attrgetter("gain"), Settings()
    lines = (i for i in itertools.count())

    def counts(x):
        space.n += 1
        return x + 1

    def imports(x):
        import math

        return x * math.pi

    return {
        "`time`": lambda x: x + (time.time() > 0),
        "`print`": lambda x: print(end="") or x + 1,
        "`counter`": lambda x: x + (next(counter) >= 0),
        "`lines`": lambda x: x + (next(lines) >= 0),
        "`array`": lambda x: x * float(array[0]),
        "`get_gain`": lambda x: x * get_gain(settings),
        "`vars`": lambda x: x * vars(settings)["gain"],
        "`__dict__`": lambda x: x * settings.__dict__["gain"],
        "changes `calls`": lambda x: calls.append(0) or x + 1,
        "changes `n`": counts,
        "imports a module": imports,
        "value on the host": lambda x: x + x.item(),
        "returns a SimpleNamespace": lambda x: types.SimpleNamespace(y=x + 1),
        "returns a list": lambda x: (x + 1, calls),
        "did not calculate": lambda x: (x + 1, x),
    }


@pytest.mark.parametrize("reason", impure_steps())
def test_any_doubt_means_traced(reason):
    step = called(impure_steps()[reason], mezzo.ones(()))
    assert "traced" in tier_of(step) and reason in tier_of(step)
    assert (step.stats.skipped, step.stats.replayed) == (0, CALLS - 2)


def test_state_that_is_put_on_one_of_mezzos_classes_is_seen(monkeypatch):
    monkeypatch.setattr(nn.Module, "ticks", itertools.count(), raising=False)
    layer = nn.Identity()
    step = mezzo.capture(lambda x: x * (next(layer.ticks) // CALLS))
    assert [step(mezzo.ones(())).item() for _ in range(CALLS + 1)] == [0] * CALLS + [1]


def test_noise_inside_a_checkpoint_is_drawn_again_alike():
    noise, weight = mezzo.capture(lambda x: mezzo.rand_like(x)), nn.Parameter(mezzo.ones(4))
    for _ in range(CALLS):
        y = checkpoint(lambda w: w * noise(w.detach()), weight, use_reentrant=False)
        assert_close(mezzo.autograd.grad(y.sum(), weight)[0], y, 0)


def test_a_list_among_the_arguments_still_grows():
    step = mezzo.capture(lambda x, log: log.append(0) or x + 1)
    logs = [[] for _ in range(CALLS)]
    for log in logs:
        step(mezzo.ones(()), log)
    assert logs == [[0]] * CALLS


def test_a_hook_on_a_parameter_runs_on_every_call():
    weight, calls = nn.Parameter(mezzo.ones(1)), []
    weight.register_hook(lambda gradient: calls.append(0))
    called(lambda: setattr(weight, "grad", None) or weight.sum().backward())
    assert len(calls) == CALLS


def test_a_schedule_and_new_batches_leave_a_step_skipped(device):
    def train(wrap):
        mezzo.manual_seed(0)
        layers = nn.Conv2d(8, 8, 3), nn.Dropout(), nn.Flatten(), nn.Linear(32, 1)
        model = nn.Sequential(*layers).to(device)
        optimizer, scaler = mezzo.optim.AdamW(model.parameters()), mezzo.amp.GradScaler(device, 4.0)
        schedule = mezzo.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step(x):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.float16):
                loss = model(x).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return {"loss": loss}

        results = []
        for _ in range(40):
            results += [step(mezzo.randn(2, 8, 4, 4, device=device))["loss"], layers[0].weight.grad]
            schedule.step()
        return step, results

    (_, expected), (step, found) = train(lambda step: step), train(mezzo.capture)
    assert step.stats.skipped >= 34
    for ours, wanted in zip(found, expected, strict=True):
        assert_close(ours, wanted, 4e-3)
        assert ours.stride() == wanted.stride()


@pytest.mark.parametrize(
    "name", [n for n in WORKLOADS if "seq2seq" in n or "rnn" in n or "thin" in n]
)
def test_workloads_whose_host_is_the_slower_are_skipped(name, device):
    work = Workloads("mezzo").build(name, small=True)
    training = Training(mezzo, work, Mode("fp16", ("capture",)), device)
    training.applied_losses(CALLS)
    assert "skipped" in tier_of(training.train)


def test_a_skipped_step_that_refers_to_itself_is_collected():
    class Trainer:
        def __init__(self):
            self.model, self.step = nn.Linear(2, 2), mezzo.capture(self._step)

        def _step(self, x):
            return self.model(x).detach()

    trainer = Trainer()
    for _ in range(CALLS):
        trainer.step(mezzo.ones(2))
    assert trainer.step.stats.skipped > 0
    model = weakref.ref(trainer.model)
    del trainer
    gc.collect()
    assert model() is None
