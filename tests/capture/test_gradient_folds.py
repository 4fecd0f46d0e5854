"""What happens to gradients between the backward pass and the update costs few passes."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn, optim
from tests.capture.steps import captured_like_eager, kinds_in, with_gradients, work_in

WORDS, WIDTH = 50, 8


def scales_apart(step):
    # The sum of squares is a list of products too.
    return work_in(step).count("map_each: mul") == 2


def clipped_training(make_optimizer, device, clears_last=False, clipped=slice(None), overflow=None):
    """Every other step is clipped. Each third one overflows, with an `overflow` scaler."""

    def make_step():
        model = nn.Sequential(nn.Linear(9, 20), nn.Tanh(), nn.Linear(20, 3)).to(device)
        parameters = list(model.parameters())
        optimizer = make_optimizer(parameters)
        scaler = mezzo.amp.GradScaler(device, enabled=overflow is not None)
        x, count = mezzo.randn(5, 9, device=device), mezzo.zeros((), device=device)

        def step():
            count.add_(1)
            size = mezzo.where(count % 2 == 0, 100.0, 1e-3)
            if overflow is not None:
                size = mezzo.where(count % 3 == 0, overflow, size)
            if not clears_last:
                optimizer.zero_grad()
            scaler.scale(model(x).square().mean() * size).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(parameters[clipped], 1.0)
            scaler.step(optimizer)
            scaler.update()
            if clears_last:
                optimizer.zero_grad()
            return parameters

        return step, parameters

    return make_step


def outcomes_of(make_step, wrap):
    """Gradients are read between the calls, as a user who logs them does."""
    mezzo.manual_seed(0)
    step, parameters = make_step()
    step, seen = wrap(step), []
    for _ in range(9):
        step()
        seen += [x.detach().flatten() + 0 for p in parameters for x in (p, p.grad) if x is not None]
    return step, mezzo.cat(seen).nan_to_num(-7.0).tolist()


def captured_to_the_bit(make_step):
    step, found = outcomes_of(make_step, mezzo.capture)
    assert step.stats.replayed >= 6
    assert found == outcomes_of(make_step, lambda step: step)[1]
    return step


@pytest.mark.parametrize("overflow", [None, float("inf")], ids=["plain", "scaled"])
@pytest.mark.parametrize("clears_last", [False, True], ids=["kept", "cleared"])
@pytest.mark.parametrize(
    "make_optimizer",
    [lambda p: optim.AdamW(p, amsgrad=True), lambda p: optim.SGD(p, 0.1, momentum=0.9)],
    ids=["AdamW", "SGD"],
)
def test_the_update_scales_clipped_gradients(make_optimizer, clears_last, overflow, device):
    training = clipped_training(make_optimizer, device, clears_last, overflow=overflow)
    assert not scales_apart(captured_to_the_bit(training))


@pytest.mark.parametrize(
    ("make_optimizer", "clipped"),
    [
        (optim.AdamW, slice(1, None)),
        (lambda p: optim.AdamW(p[1:]), slice(None)),
        (lambda p: optim.AdamW(p[1:]), slice(None, -1)),
        (optim.Lamb, slice(None)),
    ],
    ids=["fewer clipped", "fewer updated", "others clipped", "read in between"],
)
def test_other_clipping_stays_apart(make_optimizer, clipped, device):
    training = clipped_training(make_optimizer, device, clipped=clipped)
    assert scales_apart(captured_to_the_bit(training))


def tied_model(device, shape, padding_idx=None):
    def make_step():
        words = nn.Embedding(WORDS, WIDTH, padding_idx).to(device)
        ids = mezzo.randint(4, shape, device=device)

        def step():
            logits = F.linear(words(ids).tanh() + 1, words.weight)
            return with_gradients(words, F.cross_entropy(logits, ids + 1))

        return step

    return make_step


def adds_after_scatter(step):
    scatter = max(i for i, kind in enumerate(kinds_in(step)) if kind in ("scatter", "indexed_map"))
    return "map: add" in work_in(step)[scatter:]


@pytest.mark.parametrize("padding_idx", [None, 2])
def test_an_embeddings_gradient_goes_straight_into_the_tied_layers(padding_idx, device):
    make_step = tied_model(device, (30,), padding_idx)
    assert not adds_after_scatter(captured_like_eager(make_step, 1e-6))
    assert adds_after_scatter(captured_like_eager(make_step, 1e-6, disable=["fold_into_scatters"]))


def test_it_goes_straight_into_a_gradient_that_accumulates(device):
    def make_step():
        words, ids = nn.Embedding(WORDS, WIDTH, 0).to(device), mezzo.arange(6, device=device) // 2

        def step():
            (words(ids) + 1).square().sum().backward()
            return [words.weight.grad]

        return step

    assert not adds_after_scatter(captured_like_eager(make_step, 1e-6, calls=6))


def test_many_small_entries_are_not_rounded_away_beside_a_large_total(device):
    total, index = mezzo.full((2,), 2.0**24, device=device), mezzo.arange(8, device=device) % 2
    ones = mezzo.ones(8, device=device)
    step = mezzo.capture(lambda: total.add_(mezzo.zeros_like(total).index_add_(0, index, ones)))
    for _ in range(5):
        step()
    assert step.stats.replayed > 0
    assert total.tolist() == [2**24 + 20] * 2


def test_a_table_that_is_read_again_is_made(device):
    def make_step():
        total, index = mezzo.zeros(9, device=device), mezzo.tensor([1, 4, 1], device=device)
        entries = mezzo.randn(3, device=device)

        def step():
            table = mezzo.zeros_like(total).index_add_(0, index, entries)
            return total.add_(table), table.max()

        return step

    captured_like_eager(make_step, 1e-6)
