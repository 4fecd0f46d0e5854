import copy
import threading

import pytest

import mezzo
import mezzo.profiler
from mezzo import nn
from tests.parallel.networks import (
    Branching,
    Coded,
    Masked,
    assert_near,
    assert_same_gradients,
    assert_same_state,
    batch,
    loss_of,
    made,
    momentum,
    trainer,
)
from tests.support import DEVICES, assert_close

# With one GPU, the CPU stands in for a second device.
LAYOUTS = [[device] * 2 for device in DEVICES] + [["cpu"] * 3]
if "cuda" in DEVICES:
    LAYOUTS += [["cuda", "cpu", "cpu"]] + [[0, 1]] * (mezzo.cuda.device_count() > 1)


@pytest.fixture(params=LAYOUTS, ids=lambda layout: "+".join(map(str, layout)))
def devices(request):
    return request.param


def test_weights_are_those_of_one_device(devices):
    device = devices[0]
    model, reference = nn.DataParallel(made(Branching, device), devices), made(Branching, device)
    step, whole = trainer(model, momentum(model)), trainer(reference, momentum(reference))
    for i, size in enumerate([8, 7, 1, 8]):
        step(batch(i, device, size, 6))
        whole(batch(i, device, size, 6))
        assert_same_gradients(model, reference)
    assert_same_state(model, reference)


def test_a_captured_step_still_runs_hooks_on_the_replicas(devices):
    device = devices[0]
    module, reference = made(Branching, device), made(Branching, device)
    threads = []
    module.head.register_forward_hook(lambda *_: threads.append(threading.get_ident()))
    model = nn.DataParallel(module, devices)

    def loss(model, x):
        with mezzo.autocast(device, mezzo.bfloat16):
            return loss_of(model(x))

    step = mezzo.capture(trainer(model, momentum(model), loss))
    whole = trainer(reference, momentum(reference), loss)
    for i in range(8):
        step(batch(i, device))
        whole(batch(i, device))
    assert step.stats.replayed >= 4 and len(threads) == len(devices) * 8
    assert len(set(threads)) == len(devices) and threading.get_ident() not in threads
    assert_same_state(model, reference, 2e-3)


def test_two_calls_with_shared_statistics_and_input_gradients(devices):
    device = devices[0]
    module = nn.SyncBatchNorm.convert_sync_batchnorm(made(Masked, device))
    model, reference = nn.DataParallel(module, devices), made(Masked, device)
    gradients = []
    for network in (model, reference):
        x = batch(0, device).requires_grad_()
        loss = loss_of(network(x)) + loss_of(network(batch(1, device)))
        loss.backward(retain_graph=True)
        loss.backward()
        gradients.append(x.grad)
    assert_near(*gradients)
    assert_same_gradients(model, reference)
    assert_same_state(model, reference)
    assert_near(model.eval()(x), reference.eval()(x))


def test_a_captured_step_shares_statistics(devices):
    device = devices[0]
    model = nn.DataParallel(made(Masked, device, nn.SyncBatchNorm), devices)
    reference = made(Masked, device)
    step = mezzo.capture(trainer(model, momentum(model)))
    whole = trainer(reference, momentum(reference))
    for i in range(7):
        step(batch(i, device))
        whole(batch(i, device))
    assert step.stats.replayed >= 3
    assert_same_state(model, reference)
    assert_near(model.eval()(batch(0, device)), reference.eval()(batch(0, device)))


def test_codebook_statistics_are_summed(devices):
    model, reference = nn.DataParallel(made(Coded, devices[0]), devices), made(Coded, devices[0])
    for network in (model, reference):
        network(batch(0, devices[0], 9, 1))
    assert_same_state(model, reference)


def test_an_lstm_needs_no_flattening(devices, recwarn):
    device = devices[0]
    lstm, reference = (made(nn.LSTM, device, 128, 128, 2) for _ in range(2))
    model = copy.deepcopy(nn.DataParallel(lstm, devices, dim=1))
    model.load_state_dict(reference.state_dict())
    x, held = batch(0, device, 5, 6, 128), []
    for _ in range(3):
        for network in (model, reference):
            network.zero_grad()
            with mezzo.autocast(device, mezzo.bfloat16):
                output, (hidden, _) = network(x)
            (loss_of(output) + loss_of(hidden)).backward()
        del output, hidden
        backend = mezzo._C.backend(device)
        backend.synchronize()
        backend.empty_cache()  # Takes back the blocks that were waiting for another stream.
        held.append(backend.memory_stats().allocated)
    assert_near(model(x)[0], reference(x)[0])
    assert_same_gradients(model, reference, 2e-3)
    assert held[2] <= held[1] and not recwarn.list


def test_replicas_follow_changes_to_the_module():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.factor = nn.Linear(6, 2), 1.0

        def forward(self, x, *, label):
            y = self.linear(x) * self.factor
            return {"y": y, "total": y.sum(), "label": label}

    module, x = Scaled(), batch(0, "cpu")
    model = nn.DataParallel(module, ["cpu"] * 2)
    changes = [
        lambda: None,
        lambda: setattr(module, "factor", 3.0),
        lambda: setattr(module, "linear", nn.Linear(6, 3)),
        lambda: module.linear.register_forward_hook(lambda _, args, y: -y),
        lambda: module.linear.weight.detach().mul_(2),
    ]
    for change in changes:
        change()
        result = model(x, label="a")
        assert_near(result["y"], module(x, label="a")["y"])
        assert result["total"].shape == (2,) and result["label"] == "a"


def test_an_error_in_a_replica_reaches_the_caller():
    class Fussy(nn.SyncBatchNorm):
        def forward(self, x):
            if len(x) == 2:
                raise KeyError("too few")
            return super().forward(x)

    model = nn.DataParallel(Fussy(6), ["cpu"] * 2)
    with pytest.raises(KeyError, match="too few"):
        model(batch(0, "cpu", 5, 6))
    assert model(batch(0, "cpu")).shape == (8, 6)


def test_wrappers_save_bare_names_and_load_prefixed_ones():
    module = Branching()
    model = nn.DataParallel(module, ["cpu"] * 2)
    assert list(model.state_dict()) == list(module.state_dict())
    assert list(nn.Sequential(model).state_dict()) == list(nn.Sequential(module).state_dict())
    for target in (model, module):
        source = Branching()
        target.load_state_dict({f"module.{name}": x for name, x in source.state_dict().items()})
        assert_same_state(target, source, 0)
    with pytest.warns(UserWarning, match="no key matches"):
        model.load_state_dict({"other": mezzo.ones(1)}, strict=False)


def test_the_profiler_shows_each_phase(device):
    model = nn.DataParallel(made(Branching, device), [device] * 2)
    with mezzo.profiler.profile() as profile:
        loss_of(model(batch(0, device))).backward()
    names = {row.key for row in profile.key_averages()}
    assert {f"DataParallel.{x}" for x in ("scatter", "compute", "reduce", "gather")} <= names


def test_a_pure_step_runs_no_python_on_the_replicas_until_it_changes(device):
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * settings["gain"]

    settings, x = {"gain": 1.0}, mezzo.ones(4, 2, device=device)
    model = nn.DataParallel(Scaled(2, 2).to(device), [device] * 2)
    step = mezzo.capture(lambda x: model(x).detach())
    for settings["gain"] in (1.0, 3.0):
        for _ in range(12):
            assert_close(step(x), model.module(x))
    assert step.stats.skipped > 6
