import math

import pytest

import mezzo
from mezzo.amp import GradScaler
from tests.support import assert_close, wait_for


def iterate(scaler, optimizer, weight, gradient):
    optimizer.zero_grad()
    scaler.scale((weight * gradient).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


def parameter(device):
    return mezzo.nn.Parameter(mezzo.ones(2, device=device))


def test_the_scale_backs_off_and_grows(device):
    weight, scaler = parameter(device), GradScaler(init_scale=8, growth_interval=2)
    optimizer, scales = mezzo.optim.SGD([weight], lr=1), []
    for gradient in (1, math.inf, 1, 1, math.nan, 1):
        iterate(scaler, optimizer, weight, gradient)
        scales.append(scaler.get_scale())
    assert scales == [8, 4, 4, 8, 4, 4]
    assert (weight.tolist(), scaler.skipped_steps()) == ([-3, -3], 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda p: mezzo.optim.AdamW(p, lr=0.1),
        lambda p: mezzo.optim.SGD(p, lr=0.1, momentum=0.9, dampening=0.5),
    ],
    ids=["AdamW", "SGD"],
)
def test_skipped_steps_leave_no_trace(make, device):
    def train(gradients):
        weight, scaler = parameter(device), GradScaler()
        optimizer = make([weight])
        for gradient in gradients:
            iterate(scaler, optimizer, weight, gradient)
        return weight.tolist(), {name: x.tolist() for name, x in optimizer.state[weight].items()}

    weights, state = train([math.inf, math.nan, 1, -2, math.inf, 3])
    assert (weights, state) == train([1, -2, 3])
    assert state["step"] == 3


def test_clipping_sees_the_true_gradient(device):
    weight, scaler = parameter(device), GradScaler()
    optimizer = mezzo.optim.SGD([weight], lr=1)
    scaler.scale((weight * mezzo.tensor([3.0, 4.0], device=device)).sum()).backward()
    scaler.unscale_(optimizer)
    assert mezzo.nn.utils.clip_grad_norm_([weight], 1).item() == 5
    scaler.step(optimizer)
    assert_close(weight, mezzo.tensor([0.4, 0.2]))


def test_a_run_that_only_overflows_ends_with_an_error(device):
    weight, scaler = parameter(device), GradScaler()
    optimizer = mezzo.optim.SGD([weight], lr=1)
    with pytest.raises(RuntimeError, match="loss scaling cannot cure this"):
        for _ in range(1200):
            iterate(scaler, optimizer, weight, math.nan)
        wait_for(device)
    assert (scaler.get_scale(), weight.tolist()) == (1, [1, 1])


def test_calls_out_of_order_are_refused():
    weight, scaler = parameter("cpu"), GradScaler()
    optimizer = mezzo.optim.SGD([weight])
    scaler.scale(weight.sum()).backward()
    with pytest.raises(RuntimeError, match="call step before update"):
        scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already called"):
        scaler.unscale_(optimizer)


def test_a_static_scale_never_moves(device):
    weight = parameter(device)
    scaler = GradScaler(init_scale=8, min_scale=8, max_scale=8, growth_interval=1)
    optimizer = mezzo.optim.SGD([weight], lr=1)
    for gradient in (1, math.inf, 1):
        iterate(scaler, optimizer, weight, gradient)
        assert scaler.get_scale() == 8
    assert weight.tolist() == [-1, -1]


def test_each_optimizer_skips_by_itself(device):
    clean, broken, scaler = parameter(device), parameter(device), GradScaler(init_scale=4)
    optimizers = [mezzo.optim.SGD([weight], lr=1) for weight in (clean, broken)]
    for loss in scaler.scale([clean.sum(), (broken * math.inf).sum(), clean.sum()]):
        loss.backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    assert (clean.tolist(), broken.tolist(), scaler.get_scale()) == ([-1, -1], [1, 1], 2)


def test_an_optimizer_in_python_is_skipped_too(device):
    class Descent(mezzo.optim.Optimizer):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.data -= p.grad

    weight, scaler = parameter(device), GradScaler()
    optimizer = Descent([weight], {})
    for gradient in (1, math.inf, 2):
        iterate(scaler, optimizer, weight, gradient)
    assert weight.tolist() == [-2, -2]


def test_the_state_carries_over(device):
    weight, first = parameter(device), GradScaler(init_scale=8, growth_interval=3)
    optimizer, second = mezzo.optim.SGD([weight]), GradScaler()
    for gradient in (math.inf, 1, 1):
        iterate(first, optimizer, weight, gradient)
    second.load_state_dict(first.state_dict())
    iterate(second, optimizer, weight, 1)
    assert (second.get_scale(), second.skipped_steps()) == (8, 1)


@pytest.mark.parametrize("wrap", [lambda step: step, mezzo.capture], ids=["eager", "captured"])
def test_a_schedule_can_follow_applied_steps(wrap, device):
    weight, scaler = parameter(device), GradScaler()
    optimizer = mezzo.optim.SGD([weight], lr=0.5)
    optimizer.follow_applied_steps(warmup_steps=2, total_steps=6)
    step, rates = wrap(lambda gradient: iterate(scaler, optimizer, weight, gradient)), []
    for gradient in (math.inf, math.inf, 1, 1, 1, 1, math.nan, 1, 1, 1):
        weight.data.zero_()
        step(mezzo.tensor(float(gradient), device=device))
        rates.append(-weight[0].item() / 0.5)
    cosine = [(1 + math.cos(math.pi * k / 4)) / 2 for k in range(5)]
    assert rates == pytest.approx([0, 0, 0.5, 1, *cosine[:2], 0, *cosine[2:]], abs=1e-6)
    assert optimizer.state[weight]["step"].item() == 7


def test_one_checkpoint_resumes_a_run_that_overflowed(device, tmp_path):
    generator = mezzo._C.default_generator(device)

    def start(seed):
        mezzo.manual_seed(seed)
        model = mezzo.nn.Sequential(mezzo.nn.Dropout(), mezzo.nn.Linear(8, 8)).to(device)
        optimizer = mezzo.optim.AdamW(model.parameters(), lr=0.1)
        schedule = mezzo.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        return [model, optimizer, GradScaler(init_scale=64, growth_interval=4), schedule]

    def train(parts, steps):
        model, optimizer, scaler, schedule = parts
        for step in steps:
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.float16):
                loss = model(mezzo.randn(4, 8, device=device)).square().mean()
            scaler.scale(loss * (math.inf if step == 3 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            yield loss.item(), scaler.get_scale()

    expected, parts = list(train(start(0), range(20))), start(0)
    actual = list(train(parts, range(10)))
    mezzo.save([[part.state_dict() for part in parts], generator.get_state()], tmp_path / "run")
    parts, (states, random) = start(1), mezzo.load(tmp_path / "run")
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    generator.set_state(random)
    assert actual + list(train(parts, range(10, 20))) == expected
