"""Ordinary Python in a captured step does what it does without capture, and is still replayed."""

import random
import threading

import numpy as np
import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.support import assert_close, wait_for

# Enough for a step to reach its last tier.
CALLS = 12


def one(device, value=1.0):
    return mezzo.full((1,), value, device=device)


def test_a_number_in_a_closure_is_followed_and_compiled_for_once(device):
    beta, x = 0.0, one(device)
    step = mezzo.capture(lambda x: x * beta)
    for value in (0.0, 0.5, 1.0, 2.5, -3.0):
        beta = value
        assert [step(x).item() for _ in range(CALLS)] == [value] * CALLS
    assert step.stats.compiled == 2 and step.stats.recorded == 3


def test_a_modules_attribute_is_followed(device):
    class Softened(nn.Module):
        temperature = 1.0

        def forward(self, x):
            return x / self.temperature

    model = Softened()
    step = mezzo.capture(lambda x: model(x))
    for owner, temperature in ((Softened, 2.0), (model, 4.0), (model, 8.0)):
        owner.temperature = temperature
        assert {step(one(device)).item() for _ in range(CALLS)} == {1 / temperature}


OFFSET = None


def test_a_rebound_global_is_followed(device):
    global OFFSET
    step = mezzo.capture(lambda x: x + OFFSET)
    for value in range(5):
        OFFSET = one(device, float(value))
        assert {step(one(device)).item() for _ in range(CALLS)} == {value + 1}
    assert step.stats.compiled == 1


def test_a_new_optimizer_under_the_old_name(device):
    weight = nn.Parameter(one(device, 0.0))

    @mezzo.capture
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for rate in (1.0, 0.25):
        optimizer = mezzo.optim.SGD([weight], lr=rate)
        for _ in range(CALLS):
            step()
    assert weight.item() == -1.25 * CALLS


def test_a_python_optimizer_follows_its_schedule(device):
    class Sign(mezzo.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @mezzo.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p.add_(p.grad.sign(), alpha=-group["lr"])

    weight = nn.Parameter(one(device, 0.0))
    optimizer = Sign([weight], 1.0)
    schedule = mezzo.optim.lr_scheduler.StepLR(optimizer, 4, 0.1)

    @mezzo.capture
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for _ in range(8):
        step()
        schedule.step()
    assert weight.item() == pytest.approx(-4.4) and step.stats.replayed > 0


def test_an_update_on_every_fourth_call(device):
    weight, calls = nn.Parameter(one(device, 0.0)), 0
    optimizer = mezzo.optim.SGD([weight], lr=0.25)

    @mezzo.capture
    def step():
        nonlocal calls
        weight.sum().backward()
        calls += 1
        if calls % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for _ in range(40):
        step()
    assert (calls, weight.item()) == (40, -10) and step.stats.replayed >= 30


@pytest.mark.parametrize("library", [random, np.random], ids=["python", "numpy"])
def test_a_coin_picks_among_recordings(library, device):
    step = mezzo.capture(lambda x: x.exp() if library.random() < 0.5 else -x)
    library.seed(0)
    heads = [library.random() < 0.5 for _ in range(40)]
    library.seed(0)
    assert [step(one(device)).item() > 0 for _ in range(40)] == heads
    assert (step.stats.compiled, step.stats.replayed) == (2, 36)


def test_a_list_of_losses_grows(device):
    losses = []
    step = mezzo.capture(lambda x: losses.append(x * 2))
    for i in range(CALLS):
        step(one(device, float(i)))
    assert [loss.item() for loss in losses] == [2 * i for i in range(CALLS)]


def test_an_arguments_gradient_is_its_own(device):
    @mezzo.capture
    def step(x):
        x.requires_grad_()
        (x * x).sum().backward()
        return x.grad

    assert {step(one(device, 3.0)).item() for _ in range(CALLS)} == {6}


def test_an_argument_that_is_written_gets_a_history(device):
    position = nn.Parameter(one(device))

    @mezzo.capture
    def step(x):
        position.grad = None
        x += position
        x.sum().backward()

    for _ in range(CALLS):
        step(x := one(device))
        assert (position.grad.item(), x.item(), x.requires_grad) == (1, 2, True)


def test_arguments_that_overlap(device):
    step = mezzo.capture(lambda a, b: a.mul_(2) + b)
    for overlaps in [True] * CALLS + [False] * CALLS + [True]:
        w = mezzo.ones(6, device=device)
        found = step(w[:4], (w if overlaps else w.clone())[2:]).tolist()
        assert found == ([4, 4, 3, 3] if overlaps else [3] * 4)
        assert w.tolist() == [2, 2, 2, 2, 1, 1]


def test_an_argument_that_the_step_also_finds_by_itself(device):
    total = one(device)
    step = mezzo.capture(lambda x: total.add_(1) * x)
    assert [step(total).item() for _ in range(CALLS)] == [i * i for i in range(2, CALLS + 2)]
    assert {step(one(device, 0.0)).item() for _ in range(CALLS)} == {0}
    assert step(total).item() == (2 * CALLS + 2) ** 2


def test_a_weight_that_is_passed_in_and_clamped(device):
    weight = nn.Parameter(one(device, 0.0))
    optimizer = mezzo.optim.SGD([weight], lr=1.0)

    @mezzo.capture
    def step(values):
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        values.clamp_(min=-9)

    for call in range(1, CALLS):
        step(weight.data)
        assert weight.item() == max(-call, -9)


def test_tensors_that_leave_stay_valid(device):
    layer, outputs, gradients = nn.Linear(1, 1, device=device), [], []
    nn.init.ones_(layer.weight)
    nn.init.zeros_(layer.bias)
    layer.register_forward_hook(lambda module, x, y: outputs.append(y.detach()))

    @mezzo.capture
    def step(x):
        layer.zero_grad()
        layer(x).sum().backward()

    for i in range(CALLS):
        step(one(device, float(i)))
        gradients.append(layer.weight.grad)
    assert [x.item() for x in outputs] == [x.item() for x in gradients] == list(range(CALLS))


def test_results_keep_their_history(device):
    body, head = nn.Linear(3, 3, device=device), nn.Linear(3, 1, device=device)
    captured = mezzo.capture(body)
    for _ in range(CALLS):
        x = mezzo.randn(2, 3, device=device)
        found, expected = (
            mezzo.autograd.grad(head(f(x)).square().sum(), body.weight)[0] for f in (captured, body)
        )
        assert_close(found, expected)


def test_a_state_that_was_differentiated_can_be_passed_in_again(device):
    weight = nn.Parameter(one(device, 0.5))

    @mezzo.capture
    def step(state):
        weight.grad = None
        state = state * weight
        state.sum().backward()
        return state[:1], state.exp()

    state = one(device)
    for call in range(CALLS):
        state, other = step(state)
        assert (weight.grad.item(), other.requires_grad) == (0.5**call, False)


def test_threads_share_a_step(device):
    weight = one(device, 2.0)
    step, found = mezzo.capture(lambda x: (x * weight).exp().log().round()), {}

    def work(value):
        found[value] = {step(one(device, float(value))).item() for _ in range(100)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {value: {2 * value} for value in range(4)}


def test_another_thread_reads_what_is_still_queued(device):
    found = []

    @mezzo.capture
    def step(x):
        y = x + 1
        reader = threading.Thread(target=lambda: found.append(y.item()))
        reader.start()
        reader.join()

    for i in range(CALLS):
        step(one(device, float(i)))
    assert found == list(range(1, CALLS + 1))


def test_numpy_sees_and_changes_memory_in_order():
    array = np.zeros(1, np.float32)
    shared = mezzo.from_numpy(array)

    @mezzo.capture
    def step(x):
        before = shared + x * 2
        array[0] += 1
        shared.add_(before * 0 + 1)
        return before, float(array[0]), float((x * 3).numpy()[0])

    for i in range(CALLS):
        before, after, tripled = step(one("cpu"))
        assert (before.item(), after, tripled) == (2 * i + 2, 2 * i + 2, 3)


def test_freezing_a_module_between_calls_compiles_nothing(device):
    model, critic = nn.Linear(2, 2, device=device), nn.Linear(2, 2, device=device)
    step = mezzo.capture(lambda x: model(x).sum().detach())
    for _ in range(50):
        critic.requires_grad_(False).requires_grad_(True)
        step(mezzo.ones(2, device=device))
    assert (step.stats.compiled, step.stats.replayed) == (1, 48)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.codebook = nn.Parameter(mezzo.ones(3))
        self.register_buffer("is_started", mezzo.tensor(False))
        self.average = 0.0


def rebinds(self, x):
    self.average = 0.9 * self.average + x.mean()
    return self.average


def replaces_a_parameter(self, x):
    self.codebook = nn.Parameter((self.codebook * 0.5 + x).detach())
    return self.codebook.sum()


def branches_on_a_tensor(self, x):
    y = x.sin() * 2
    if self.is_started:
        y = y + 1
    self.is_started.fill_(True)
    return y.sum()


def reads_a_list(self, x):
    return sum(x[i].cos() for i in mezzo.arange(3).tolist())


def selects_by_value(self, x):
    return (x[x.abs() > -1] * 2).sum() * x.sum().item()


@pytest.mark.parametrize(
    "forward", [rebinds, replaces_a_parameter, branches_on_a_tensor, reads_a_list, selects_by_value]
)
def test_state_and_host_reads_leave_a_step_fused(forward, device):
    eager, captured, step = Stateful().to(device), Stateful().to(device), mezzo.capture(forward)
    for _ in range(20):
        x = mezzo.randn(3, device=device)
        assert_close(step(captured, x), forward(eager, x))
    assert step.stats.replayed >= 16


@pytest.mark.parametrize("irregular", ["selection", "history", "windows"])
def test_work_that_never_repeats_is_set_apart_from_the_rest(irregular, device):
    def train(wrap):
        mezzo.manual_seed(0)
        model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(8)))
        optimizer = mezzo.optim.SGD(model.to(device).parameters(), lr=0.1)
        data, history = mezzo.randn(200, 8, device=device), mezzo.zeros(40, device=device)

        @wrap
        def step(i):
            optimizer.zero_grad()
            x = data[:64] + (data[i : i + 64] if irregular == "windows" else 0)
            y = model(x)
            if irregular == "selection":
                y = y[mezzo.arange(64, device=device) <= i]
            loss = y.square().mean()
            loss.backward()
            optimizer.step()
            if irregular == "history":
                history[i] = loss.detach() + history.mean()

        for i in range(40):
            step(i)
        return step, mezzo.cat([model[0][0].bias, history])

    (_, expected), (step, found) = train(lambda step: step), train(mezzo.capture)
    assert_close(found, expected, 1e-4)
    explanation = step._cache.explain()
    assert step.stats.eager == 0 and "map_each" in explanation.partition("launches for")[2]


def test_a_batch_may_be_any_slice(device):
    data = mezzo.arange(600.0, device=device).view(3, 200)
    step = mezzo.capture(lambda x, y: (x * y).sum())
    for i in range(0, 180, 7):
        x, y = data[:, i : i + 4], data[:, i + 1 : i + 5]
        assert step(x, y).item() == (x * y).sum().item()
    assert step.stats.compiled == 1


def test_a_slice_that_moves_is_written_back(device):
    log = mezzo.zeros(40, 3, device=device)
    step = mezzo.capture(lambda row, x: row.add_(x) is None)
    for i in range(40):
        step(log[i], mezzo.full((3,), float(i), device=device))
    assert log.tolist() == [[i] * 3 for i in range(40)] and step.stats.compiled == 1


def test_seeds_and_draws_are_the_eager_ones(device):
    def noisy(x, reseeds):
        if reseeds:
            mezzo.manual_seed(5)
        y = F.dropout(x, 0.5)
        return y + mezzo.rand_like(x) * y.sum().item()

    def run(step):
        mezzo.manual_seed(1)
        x = mezzo.ones(16, device=device)
        return mezzo.stack([step(x, i % 5 == 4) for i in range(20)])

    assert_close(run(mezzo.capture(noisy)), run(noisy), 0)


def test_work_before_an_exception_is_done(device):
    total = one(device, 0.0)

    @mezzo.capture
    def step():
        total.add_(1)
        raise KeyError("on purpose")

    for _ in range(CALLS):
        with pytest.raises(KeyError, match="on purpose"):
            step()
    assert total.item() == CALLS


@pytest.mark.parametrize("good_calls", [0, CALLS])
def test_a_bad_index_names_its_line_and_is_survived(good_calls, device):
    table = mezzo.arange(4.0, device=device).view(4, 1)

    def look_up(i):
        return F.embedding(i, table)

    step = mezzo.capture(look_up)
    for _ in range(good_calls):
        step(mezzo.tensor(1, device=device))
    line = look_up.__code__.co_firstlineno + 1
    with pytest.raises(IndexError, match=f"test_eager_answers.py:{line}: embedding: index 4"):
        step(mezzo.tensor(4, device=device))
        wait_for(device)
    assert step(mezzo.tensor(2, device=device)).item() == 2


@pytest.mark.parametrize("good_calls", [0, CALLS])
def test_a_bad_class_names_its_line(good_calls, device):
    def loss_of(target):
        return F.cross_entropy(mezzo.zeros(1, 3, device=device), target)

    step = mezzo.capture(loss_of)
    for _ in range(good_calls):
        step(mezzo.tensor([1], device=device))
    line = loss_of.__code__.co_firstlineno + 1
    with pytest.raises(IndexError, match=f"answers.py:{line}: cross_entropy: index 3"):
        step(mezzo.tensor([3], device=device))
        wait_for(device)


def test_a_bad_index_on_the_cpu_leaves_the_weights_alone():
    table = nn.Embedding(4, 2)
    optimizer, before = mezzo.optim.Adam(table.parameters()), table.weight.detach().clone()

    @mezzo.capture
    def step(i):
        optimizer.zero_grad()
        table(i).square().sum().backward()
        optimizer.step()

    with pytest.raises(IndexError):
        step(mezzo.tensor([4]))
    assert_close(table.weight, before, 0)
    step(mezzo.tensor([1]))
    assert table.weight.isfinite().all() and not mezzo.equal(table.weight, before)


def test_a_step_that_never_repeats_is_reported_once(device):
    def double(x):
        return (x * 2).sum()

    step = mezzo.capture(double)
    line = double.__code__.co_firstlineno + 1
    with pytest.warns(
        UserWarning, match=rf"answers.py:{line} it runs map of float32\[16\]"
    ) as caught:
        assert all(step(mezzo.ones(n, device=device)).item() == 2 * n for n in range(1, 200))
    assert [warning.filename for warning in caught] == [__file__]
    assert step.stats.eager > 2 * step.stats.recorded
