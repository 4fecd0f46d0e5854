"""Running one step both ways, and reading what a captured step consists of."""

import re

import mezzo
from tests.support import assert_close


def work_in(step):
    """What is left after the passes, as `explain` lists it."""
    return re.findall(r"^  (\w+:.*) ->", step._cache.explain(), re.MULTILINE)


def kinds_in(step):
    return [line.split(":")[0] for line in work_in(step)]


def passes_in(step):
    """Those that changed something."""
    lines = re.findall(r"^Passes that changed it:(.*)", step._cache.explain(), re.MULTILINE)
    return {name for line in lines for name in line.split()}


def agree_in_norm(make_step, tolerance):
    """As `captured_like_eager`, for results that 16 bits leave right only on the whole."""
    mezzo.manual_seed(0)
    function, calls = make_step(), 0
    # A result with a history would keep alive what its backward pass needs.
    step = mezzo.capture(lambda: [x.detach() for x in function()])
    while step.stats.replayed == 0:
        assert calls < 8
        actual, calls = step(), calls + 1
    mezzo.manual_seed(0)
    eager = make_step()
    expected = [eager() for _ in range(calls)][-1]
    outcomes = ([x.detach().float() for x in results] for results in (expected, actual))
    for wanted, found in zip(*outcomes, strict=True):
        assert found.isnan().equal(wanted.isnan())
        assert (found - wanted).nan_to_num().norm() <= tolerance * wanted.nan_to_num().norm()
    return step


def captured_like_eager(make_step, tolerance, calls=4, **options):
    """`make_step()` gives a function of no arguments that returns tensors. Returns it captured."""
    outcomes = []
    for wrap in (lambda step: step, lambda step: mezzo.capture(step, **options)):
        mezzo.manual_seed(0)
        step = wrap(make_step())
        outcomes.append([[x.detach().clone() for x in step()] for _ in range(calls)])
    assert step.stats.replayed > 0
    for expected, actual in zip(*outcomes, strict=True):
        for wanted, found in zip(expected, actual, strict=True):
            assert_close(found, wanted, tolerance)
    return step


def with_gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return [loss, *(p.grad for p in model.parameters())]
