import copy

import pytest
import torch

import mezzo


@pytest.mark.parametrize("history", [3, 100])
@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_follows_pytorch_on_rosenbrock_s_function(search, history, device):
    def minimise(t, device):
        x, y, unused = (
            t.nn.Parameter(t.tensor(values, dtype=t.float64, device=device))
            for values in ([[-1.2, 0.4]], [1.0, -0.5], [1.0])
        )
        options = {"max_iter": 6, "history_size": history, "line_search_fn": search}
        optimizer, seen = t.optim.LBFGS([x, y, unused], 1 if search else 0.3, **options), []

        def closure():
            optimizer.zero_grad()
            loss = ((1 - x) ** 2 + 10 * (y - x * x) ** 2).sum()
            loss.backward()
            seen.append(loss.item())
            return loss

        for _ in range(3):
            seen.append(optimizer.step(closure).item())
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        state = optimizer.state[x]
        return [*seen, *x[0].tolist(), *y.tolist(), state["func_evals"], state["n_iter"]]

    assert minimise(mezzo, device) == pytest.approx(minimise(torch, "cpu"), rel=1e-6, abs=1e-9)
