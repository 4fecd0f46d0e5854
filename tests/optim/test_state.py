import copy
import io
import pickle

import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo


class Lion(mezzo.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    @mezzo.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                state["mean"] = 0.9 * state.get("mean", 0) + parameter.grad / state["step"]
                parameter -= group["lr"] * state["mean"].sign()


MAKERS = {
    "sgd": lambda params: mezzo.optim.SGD(params, 0.01, momentum=0.9, dampening=0.2),
    "adamw": lambda params: mezzo.optim.AdamW(params, 0.1, amsgrad=True),
    "rmsprop": lambda params: mezzo.optim.RMSprop(params, momentum=0.5, centered=True),
    "adagrad": lambda params: mezzo.optim.Adagrad(params, lr_decay=0.1),
    "lamb": lambda params: mezzo.optim.LAMB(params, 0.1),
    "nadam": lambda params: mezzo.optim.NAdam(params, 0.1),
    "adafactor": lambda params: mezzo.optim.Adafactor(params, 0.1),
    "python": Lion,
}


def parameters(device):
    return [mezzo.nn.Parameter(mezzo.randn(shape, device=device)) for shape in ((5, 3), ())]


def step(optimizer):
    optimizer.zero_grad()
    sum((x * x * x).sum() for x in optimizer.param_groups[0]["params"]).backward()
    optimizer.step()


def train(optimizer, steps=3):
    for _ in range(steps):
        step(optimizer)
        optimizer.param_groups[0]["lr"] *= 0.9
    return [x.tolist() for x in optimizer.param_groups[0]["params"]]


@pytest.mark.parametrize("name", MAKERS)
def test_resumes_bit_for_bit(name, device):
    params = parameters(device)
    first = MAKERS[name](params)
    assert first.state_dict()["state"] == {}
    train(first)
    file = io.BytesIO()
    mezzo.save([params, first.state_dict()], file)
    weights, state = mezzo.load(io.BytesIO(file.getvalue()), map_location="cpu")
    expected = train(first)
    for _ in range(2):  # The first load must not have shared the saved tensors.
        second = MAKERS[name]([mezzo.nn.Parameter(x.to(device, copy=True)) for x in weights])
        second.load_state_dict(state)
        assert train(second) == expected


@pytest.mark.parametrize("name", ["adamw", "python"])
def test_copies_are_independent(name, device):
    first = MAKERS[name](parameters(device))
    train(first)
    copies = [copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    assert [train(x) for x in copies] == [train(first)] * 2


@pytest.mark.parametrize(
    ("name", "options"), [("Adam", {}), ("SGD", {"momentum": 0.9, "dampening": 0.5})]
)
def test_the_layout_is_pytorchs(name, options):
    theirs = getattr(torch.optim, name)(
        [("w", torch.nn.Parameter(torch.randn(3)))], 0.01, **options
    )
    train(theirs)
    weight = mezzo.nn.Parameter(to_mezzo(theirs.param_groups[0]["params"][0]))
    ours, state = getattr(mezzo.optim, name)([("w", weight)]), theirs.state_dict()
    assert ours.state_dict()["param_groups"][0]["param_names"] == ["w"]
    converted = {0: {key: to_mezzo(x) for key, x in state["state"][0].items()}}
    ours.load_state_dict(state | {"state": converted})
    assert ours.state_dict()["param_groups"] == state["param_groups"]
    assert repr(ours) == repr(theirs)
    assert train(ours)[0] == pytest.approx(train(theirs)[0], abs=1e-5)


@pytest.mark.parametrize("name", ["adamw", "lamb"])
def test_a_captured_step_notices_a_load(name, device):
    def run(wrap):
        mezzo.manual_seed(0)
        optimizer = MAKERS[name](parameters(device))
        train(optimizer)
        early, wrapped = copy.deepcopy(optimizer.state_dict()), wrap(lambda: step(optimizer))
        for index in range(12):
            if index == 6:
                optimizer.load_state_dict(early)
            wrapped()
        return train(optimizer, 0)

    assert run(mezzo.capture) == run(lambda function: function)


def test_clearing_the_state_starts_afresh():
    optimizer = MAKERS["adamw"](parameters("cpu"))
    train(optimizer)
    optimizer.state.clear()
    assert len(optimizer.state) == 0
    step(optimizer)
    assert [state["step"].item() for state in optimizer.state.values()] == [1, 1]


def test_a_state_that_does_not_fit_changes_nothing():
    params = parameters("cpu")
    source, target = MAKERS["adamw"](params), mezzo.optim.AdamW(params[::-1], lr=7)
    train(source)
    with pytest.raises(ValueError, match=r"exp_avg has shape \[5, 3\] where \[\] is needed"):
        target.load_state_dict(source.state_dict())
    assert (target.param_groups[0]["lr"], len(target.state)) == (7, 0)
    with pytest.raises(ValueError, match=r"have \[2\] parameters, but the optimizer's have \[1\]"):
        Lion(params[:1]).load_state_dict(source.state_dict())


def test_lamb_follows_its_paper_and_skips_an_overflow(device):
    expected = [torch.randn(40, 130).t(), torch.zeros(3), torch.randn(()), torch.randn(0)]
    params = [mezzo.nn.Parameter(to_mezzo(x, device)) for x in expected]
    optimizer, scaler = mezzo.optim.LAMB(params, 0.1), mezzo.amp.GradScaler()
    means, powers = [0] * 4, [0] * 4
    for count in (None, 1, 2, None, 3):
        gradients = [torch.randn_like(x) * (1 if count else torch.inf) for x in expected]
        optimizer.zero_grad()
        pairs = zip(params, gradients, strict=True)
        scaler.scale(sum((x * to_mezzo(g, device)).sum() for x, g in pairs)).backward()
        scaler.step(optimizer)
        scaler.update()
        for i, (x, g) in enumerate(zip(expected, gradients, strict=True)):
            if count:
                means[i], powers[i] = 0.9 * means[i] + 0.1 * g, 0.999 * powers[i] + 0.001 * g * g
                root = (powers[i] / (1 - 0.999**count)).sqrt()
                direction = means[i] / (1 - 0.9**count) / (root + 1e-6) + 0.01 * x
                x -= 0.1 * (x.norm() / direction.norm() if x.norm() > 0 else 1) * direction
            assert_close(params[i], x)
