"""Lines that PyTorch programs often have."""

import pytest

import mezzo
from mezzo.cuda.amp import GradScaler, autocast
from mezzo.nn.parameter import Parameter


def test_seeding_and_switches(device, monkeypatch):
    monkeypatch.setattr(mezzo.backends.cudnn, "deterministic", True)
    draws = []
    for _ in range(2):
        mezzo.random.manual_seed(5)
        mezzo.cuda.manual_seed_all(5)
        draws.append(mezzo.rand(3, device=device).tolist())
    assert draws[0] == draws[1]
    assert mezzo.backends.cudnn.deterministic
    assert Parameter is mezzo.nn.Parameter


def test_the_older_amp_names():
    with autocast(dtype=mezzo.bfloat16):
        assert mezzo.get_autocast_dtype("cuda") == mezzo.bfloat16
    assert GradScaler(1024.0).get_scale() == 1024


def test_a_generator_runs_without_gradients_and_its_caller_with():
    @mezzo.no_grad()
    def modes():
        sent = yield mezzo.is_grad_enabled()
        try:
            yield sent, mezzo.is_grad_enabled()
        except KeyError:
            yield mezzo.is_grad_enabled()
        return "end"

    generator = modes()
    assert (next(generator), mezzo.is_grad_enabled()) == (False, True)
    assert (generator.send(7), generator.throw(KeyError())) == ((7, False), False)
    with pytest.raises(StopIteration, match="end"):
        next(generator)
    assert mezzo.is_grad_enabled()


def test_a_list_of_tensors_goes_to_a_gpu_by_its_number(device):
    joined = mezzo.tensor([mezzo.ones(2), mezzo.ones(2)], device=0 if device == "cuda" else None)
    assert (joined.device.type, joined.tolist()) == (device, [[1, 1], [1, 1]])


def test_options_that_are_merged_into_a_group_reach_the_step():
    weight = Parameter(mezzo.zeros(1))
    optimizer = mezzo.optim.SGD([weight], lr=1.0)
    optimizer.param_groups[0] |= {"lr": 0.25}
    weight.sum().backward()
    optimizer.step()
    assert weight.item() == -0.25
