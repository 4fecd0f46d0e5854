"""Groups, state and hooks of optimizers as Python objects, beside PyTorch's."""

import copy
import gc
import weakref

import pytest
import torch

import mezzo
from tests.autograd.scenarios import like_pytorch


def parameter(t, device):
    made = t.nn.Parameter(t.zeros(2, device=device))
    made.grad = t.ones(2, device=device)
    return made


@like_pytorch
def test_a_rate_may_be_a_tensor(t, device):
    x, rate = parameter(t, device), t.tensor(1.0, device=device)
    optimizer = t.optim.SGD([x], lr=rate)
    rate.fill_(0.25)
    optimizer.step()
    first = x.detach().clone()
    scheduler = t.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for _ in range(2):
        optimizer.step()
        scheduler.step()
    return first, x, rate, optimizer.param_groups[0]["lr"] is rate


def test_a_captured_step_reads_a_tensor_rate_on_the_device(device):
    x, rate = parameter(mezzo, device), mezzo.tensor([1.0], device=device)
    step = mezzo.capture(mezzo.optim.SGD([x], lr=rate).step)
    for value in range(6):
        rate.fill_(value)
        step()
    assert x.tolist() == [-15, -15] and step.stats.replayed >= 2


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_groups_and_state_are_live(name, device):
    def run(t):
        a, b, c, d = tensors = [parameter(t, device) for _ in range(4)]
        given = [{"params": [a]}, {"params": [b], "lr": 0.5}]
        optimizer = getattr(t.optim, name)(given, lr=1)
        groups = optimizer.param_groups
        changes = [
            lambda: given[1].update(lr=0.25, momentum=0.5),
            lambda: groups[0]["params"].__setitem__(0, c),
            lambda: groups[0]["params"].append(d),
            lambda: [x.mul_(2) for x in optimizer.state[b].values()],
            lambda: optimizer.state[b].update({k: x + 1 for k, x in optimizer.state[b].items()}),
            lambda: optimizer.state[c].update(note="kept") if optimizer.state[c] else None,
            lambda: groups.pop(1),
            lambda: setattr(optimizer, "param_groups", [groups[0] | {"params": [b, a]}]),
            lambda: optimizer.state.pop(b),
        ]
        seen = []
        for change in changes:
            change()
            optimizer.step()
            seen += [value for x in tensors for value in x.tolist()]
        return seen

    assert run(mezzo) == pytest.approx(run(torch), abs=1e-5)


@like_pytorch
def test_hooks_and_overrides(t, device):
    x, seen = parameter(t, device), []

    class Counting(t.optim.Adam):
        def __setstate__(self, state):
            seen.append(sorted(state))
            super().__setstate__(state)

    optimizer = Counting([x])
    optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, {"closure": lambda: 5}))
    optimizer.register_step_post_hook(lambda o, args, kwargs: seen.append(list(kwargs)))
    optimizer.register_state_dict_pre_hook(lambda o: seen.append("saving"))
    optimizer.register_state_dict_post_hook(lambda o, state: state | {"note": 1})
    optimizer.register_load_state_dict_pre_hook(lambda o, state: seen.append(state.pop("note")))
    optimizer.register_load_state_dict_post_hook(lambda o: seen.append("loaded"))
    seen.append(optimizer.step())
    optimizer.state["total"] = 3
    optimizer.state[x]["history"] = [1, 2]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.step()
    return x, seen, optimizer.state["total"], optimizer.state[x]["history"], repr(optimizer)


@pytest.mark.parametrize("through", ["hook", "attribute", "apex"])
def test_a_scaler_runs_what_surrounds_a_step_unless_it_skips(through, device):
    x, seen = parameter(mezzo, device), []
    optimizer, scaler = mezzo.optim.SGD([x], lr=1), mezzo.amp.GradScaler(init_scale=4)
    if through == "attribute":
        plain = optimizer.step
        optimizer.step = lambda: seen.append(plain())
    else:
        optimizer.register_step_post_hook(lambda *_: seen.append(None))
    if through == "apex":
        mezzo.amp.initialize([], optimizer, loss_scale="dynamic")
    for factor in (1, float("inf"), 2):
        optimizer.zero_grad()
        if through == "apex":
            with mezzo.amp.scale_loss(x.sum() * factor, optimizer) as scaled:
                scaled.backward()
            optimizer.step()
        else:
            scaler.scale(x.sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    assert (x.tolist(), len(seen)) == ([-3, -3], 2)


def test_an_optimizer_in_a_cycle_is_collected():
    x = parameter(mezzo, "cpu")
    x.optimizer = mezzo.optim.Adam([x])
    x.optimizer.step()
    reference = weakref.ref(x.optimizer)
    del x
    gc.collect()
    assert reference() is None
