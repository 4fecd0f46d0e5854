"""`auto_capture` and `compile` leave a training loop as it is."""

import contextlib
import copy
import pickle

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from mezzo.utils.data import DataLoader, TensorDataset
from tests.support import assert_close, wait_for


def network():
    layers = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 3)
    return nn.Sequential(*layers)


def train(device, wrap=lambda model: model, workers=0, clears_late=False):
    """An ordinary script: a short last batch, logging, a schedule, and an evaluation."""
    mezzo.manual_seed(0)
    data = TensorDataset(mezzo.randn(53, 6), mezzo.randint(3, (53,)))
    model = wrap(network().to(device))
    optimizer = mezzo.optim.AdamW(model.parameters(), lr=0.01)
    schedule, log = mezzo.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40), []
    for _ in range(6):
        model.train()
        total = 0
        for step, (x, y) in enumerate(DataLoader(data, 8, shuffle=True, num_workers=workers)):
            if not clears_late:
                optimizer.zero_grad()
            loss = F.cross_entropy(model(x.to(device)), y.to(device))
            if clears_late:
                optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total += loss.detach()
            if step % 3 == 0:
                log.append(loss.item())
        model.eval()
        with mezzo.no_grad():
            outputs = [model(x.to(device)) for x, _ in DataLoader(data, 8)]
        log += [total.item(), mezzo.cat(outputs).softmax(1)[:, 0].mean().item()]
    return model, mezzo.tensor(log)


@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"clears_late": True}], ids=str)
def test_an_ordinary_loop_is_captured(options, device):
    _, expected = train(device, **options)
    with mezzo.auto_capture() as automatic:
        _, found = train(device, **options)
        stats = automatic.stats
    assert_close(found, expected, 2e-3)
    assert stats.replayed > 2 * stats.recorded and stats.eager == 0


def test_a_compiled_model_in_an_ordinary_loop(device, capsys):
    (_, expected), (model, found) = train(device), train(device, mezzo.compile)
    assert_close(found, expected, 2e-3)
    # Two sizes of batch, for the forward and backward passes of training and for evaluation.
    assert model.stats.compiled == 6 and model.stats.replayed > 6 * model.stats.recorded
    model.explain()
    assert capsys.readouterr().out.count("launches for") == 6


def test_a_compiled_model_stands_for_its_original():
    original = nn.Linear(2, 2)
    model, x = mezzo.compile(original, mode="max-autotune"), mezzo.ones(2)
    assert list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert model.weight is original.weight and not model.eval()._orig_mod.training
    model.note = "mine"
    assert original.note == "mine"
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.bias.data.add_(1)
        assert_close(twin(x), model(x) + 1)


def test_a_compiled_function_may_be_called_many_times_before_backward(device):
    def cell(x, weight):
        return (x @ weight).tanh()

    compiled = mezzo.compile(fullgraph=True)(cell)
    weight = nn.Parameter(mezzo.randn(4, 4, device=device))
    for _ in range(6):
        start, gradients = mezzo.randn(2, 4, device=device), []
        for function in (cell, compiled):
            x = start
            for _ in range(5):
                x = function(x, weight)
            gradients += mezzo.autograd.grad(x.sum(), weight)
        assert_close(*gradients, 1e-4)


@pytest.mark.parametrize("region", [contextlib.nullcontext, mezzo.auto_capture])
def test_a_captured_step_amid_other_work(region, device):
    total = mezzo.zeros(2, device=device)
    step = mezzo.capture(lambda x: total.add_(x).sum())
    with region():
        for _ in range(12):
            total += 1
            last = step(mezzo.ones(2, device=device) * 2)
    assert last.item() == 72 and step.stats.skipped > 0


def test_an_error_names_its_line(device):
    table = nn.Embedding(3, 2, device=device)

    def look_up():
        return table(mezzo.tensor([7], device=device))

    line = look_up.__code__.co_firstlineno + 1
    with mezzo.auto_capture(), pytest.raises(IndexError, match=f"without_a_step.py:{line}: embed"):
        (look_up() * 2).sum().item()
        wait_for(device)


def test_a_loop_that_never_repeats_is_reported_once(device):
    model = network().to(device)
    with (
        mezzo.auto_capture() as automatic,
        pytest.warns(UserWarning, match="different work") as seen,
    ):
        for rows in range(2, 100):
            model(mezzo.ones(rows, 6, device=device)).sum().backward()
        assert automatic.stats.eager > automatic.stats.recorded
    assert len(seen) == 1
