import io
import math

import pytest
import torch

import mezzo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STEPS = 20
SIMPLE = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda t: 1 / (1 + t), lambda t: t / 7], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda t: 0.9 + t / 99, **k),
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.5, **k),
    "multi_step": lambda s, o, **k: s.MultiStepLR(o, [9, 0, 4, 4], 0.5, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.25, 9, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.1, 0.8, 11, **k),
    "linear_to_zero": lambda s, o, **k: s.LinearLR(o, 1.0, 0.0, 11, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 12, 2, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 5, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01, **k),
    "one_cycle": lambda s, o, **k: s.OneCycleLR(o, [1.0, 2.0], STEPS + 1, **k),
    "three_phases": lambda s, o, **k: s.OneCycleLR(
        o, 1.0, None, 3, 7, 0.25, "linear", three_phase=True, **k
    ),
}
ALL = SIMPLE | {
    "sequential": lambda s, o: s.SequentialLR(
        o, [SIMPLE[x](s, o) for x in ("linear", "cosine", "constant")], [4, 12]
    ),
    **{
        f"exponential_then_{name}": lambda s, o, name=name: s.SequentialLR(
            o, [SIMPLE[x](s, o) for x in ("exponential", name)], [4]
        )
        for name in ("multiplicative", "lambda", "step", "restarts", "polynomial")
    },
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, [0.5, 0.7], 3, 4, "triangular2"),
    "cyclic_decay": lambda s, o: s.CyclicLR(o, 0.1, 0.5, 3, mode="exp_range", gamma=0.9),
    "averaging": lambda s, o: (torch if "torch" in s.__name__ else mezzo).optim.swa_utils.SWALR(
        o, [0.05, 0.5], 9
    ),
    "chained": lambda s, o: s.ChainedScheduler(
        [SIMPLE[x](s, o) for x in ("constant", "cosine", "step")]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(
        o, factor=0.5, patience=1, cooldown=2, min_lr=[0, 0.1]
    ),
    "plateau_max": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 1, 0.2, "abs"),
}


def optimizer_of(t, name="Adam"):
    groups = [{"params": [t.nn.Parameter(t.ones(1))], "lr": lr} for lr in (0.1, 0.3)]
    return getattr(t.optim, name)(groups)


def trace(scheduler, steps, *, jump=None):
    seen = []
    for step in steps:
        if "Plateau" in type(scheduler).__name__:
            scheduler.step(math.sin(step / 2))
        else:
            scheduler.step() if jump is None else scheduler.step(step * jump)
        seen += scheduler.get_last_lr()
        for group in scheduler.optimizer.param_groups:
            seen += [group["lr"], group.get("momentum") or group["betas"][0]]
    return seen


def assert_agree(run):
    assert run(mezzo) == pytest.approx(run(torch), rel=1e-9, abs=1e-14)


@pytest.mark.parametrize("name", ALL)
def test_follows_pytorch_through_a_manual_change(name):
    def run(t):
        optimizer = optimizer_of(t, "SGD" if name == "three_phases" else "Adam")
        scheduler = ALL[name](t.optim.lr_scheduler, optimizer)
        seen = [*scheduler.get_last_lr(), *trace(scheduler, range(7))]
        optimizer.param_groups[0]["lr"] *= 0.7
        return seen + trace(scheduler, range(7, STEPS))

    assert_agree(run)


@pytest.mark.parametrize("last", [2, 3])
@pytest.mark.parametrize("name", SIMPLE)
def test_last_epoch_follows_pytorch(name, last):
    def run(t):
        optimizer = optimizer_of(t)
        trace(SIMPLE[name](t.optim.lr_scheduler, optimizer), range(last))
        return trace(SIMPLE[name](t.optim.lr_scheduler, optimizer, last_epoch=last), range(9))

    assert_agree(run)


def test_last_epoch_finds_its_place_after_several_restarts():
    first = ALL["restarts"](mezzo.optim.lr_scheduler, optimizer_of(mezzo))
    expected = trace(first, range(STEPS))
    second = ALL["restarts"](mezzo.optim.lr_scheduler, first.optimizer, last_epoch=10)
    actual = trace(second, range(11, STEPS))
    assert actual == expected[-len(actual) :]


@pytest.mark.parametrize(("name", "jump"), [("restarts", 1.3), ("cosine", 2), ("multi_step", 2)])
def test_jumps_follow_pytorch(name, jump):
    assert_agree(
        lambda t: trace(ALL[name](t.optim.lr_scheduler, optimizer_of(t)), range(9), jump=jump)
    )


@pytest.mark.parametrize("source", [mezzo, torch], ids=["mezzo", "torch"])
@pytest.mark.parametrize("name", ALL)
def test_resumes_from_a_file(name, source):
    first = ALL[name](source.optim.lr_scheduler, optimizer_of(source))
    trace(first, range(7))
    file = io.BytesIO()
    mezzo.save([first.optimizer.state_dict(), first.state_dict()], file)
    states = mezzo.load(io.BytesIO(file.getvalue()))
    second = ALL[name](mezzo.optim.lr_scheduler, optimizer_of(mezzo))
    second.optimizer.load_state_dict(states[0])
    second.load_state_dict(states[1])
    expected = trace(first, range(7, STEPS))
    assert trace(second, range(7, STEPS)) == (
        expected if source is mezzo else pytest.approx(expected)
    )


def test_a_multiplicative_part_of_a_sequence_carries_on_from_the_last_rate():
    s, optimizer = mezzo.optim.lr_scheduler, mezzo.optim.SGD([mezzo.ones(1)], lr=1.0)
    parts = [s.ExponentialLR(optimizer, 0.5), s.MultiplicativeLR(optimizer, lambda _: 0.9)]
    scheduler = s.SequentialLR(optimizer, parts, [4])
    for _ in range(4):
        scheduler.step()
    assert scheduler.get_last_lr() == [pytest.approx(0.1125)]
