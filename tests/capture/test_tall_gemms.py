"""Narrow layers with many rows get their parameters' gradients together, and the same as apart."""

import pytest

import mezzo
from mezzo import nn
from tests.capture.steps import captured_like_eager, kinds_in, with_gradients


def kinds_of(make_model, run, shape, device):
    def make_step():
        model, x = make_model().to(device), mezzo.randn(shape, device=device)

        def step():
            with mezzo.autocast(device, mezzo.bfloat16):
                loss = run(model, x).float().square().mean()
            return with_gradients(model, loss)

        return step

    return kinds_in(captured_like_eager(make_step, 2e-3))


def at_once(rnn, x):
    return rnn(x)[0]


def step_by_step(rnn, x):
    outputs, state = [], None
    for row in x:
        y, state = rnn(row[None], state)
        outputs.append(y)
    return mezzo.cat(outputs)


@pytest.mark.parametrize(("kind", "run"), [(nn.LSTM, at_once), (nn.GRU, step_by_step)])
def test_a_recurrent_stack_has_one_launch_for_them_all(kind, run, device):
    kinds = kinds_of(lambda: kind(32, 32, 3), run, (9, 911, 32), device)
    after_the_loop = kinds[kinds.index("cell_loop_backward") :]
    assert after_the_loop.count("tall_gemms") == 1
    assert not {"matmul", "reduce", "map_reduce"} & set(after_the_loop)


def test_a_gemm_never_runs_before_its_gradient_is_there(device):
    def layers():
        return nn.Sequential(*(nn.Linear(40, 40) for _ in range(3)))

    kinds = kinds_of(layers, lambda model, x: model(x), (8200, 40), device)
    assert kinds.count("tall_gemms") >= 2


@pytest.mark.parametrize("shape", [(500, 40), (8200, 264)], ids=["few rows", "wide"])
def test_other_gemms_stay_as_they_are(shape, device):
    def layers():
        return nn.Sequential(nn.Linear(shape[1], 40), nn.Linear(40, shape[1]))

    assert "tall_gemms" not in kinds_of(layers, lambda model, x: model(x), shape, device)


def test_the_profiler_knows_that_they_use_tensor_cores(gpu):
    layer, x = nn.Linear(64, 64).to(gpu), mezzo.randn(8192, 64, device=gpu)

    @mezzo.capture
    def step():
        with mezzo.autocast(gpu, mezzo.bfloat16):
            return with_gradients(layer, layer(x).float().square().mean())

    for _ in range(4):
        step()
    with mezzo.profiler.profile() as prof:
        step()
    rows = [row for row in prof.key_averages() if "tall_gemms" in str(row.kernels)]
    assert [row.uses_tensor_cores for row in rows] == [True]
