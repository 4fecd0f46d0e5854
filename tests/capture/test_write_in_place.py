import pytest

import mezzo
from tests.capture.steps import kinds_in
from tests.support import assert_close


def independent(x, a, b):
    return x @ x, x.t() @ x


def read_their_targets(x, a, b):
    return x @ b, x @ a


@pytest.mark.parametrize(("gemms", "copies"), [(independent, False), (read_their_targets, True)])
def test_results_are_made_where_they_are_copied_to_unless_that_is_in_use(device, gemms, copies):
    def step(x, a, b):
        first, second = gemms(x, a, b)
        a.copy_(first)
        b.copy_(second)

    captured_state, eager_state = ([mezzo.eye(8, device=device) for _ in "ab"] for _ in range(2))
    captured = mezzo.capture(lambda x: step(x, *captured_state))
    for _ in range(5):
        x = mezzo.randn(8, 8, device=device) / 3
        captured(x)
        step(x, *eager_state)
    assert_close(mezzo.stack(captured_state), mezzo.stack(eager_state))
    assert captured.stats.replayed > 0
    assert (kinds_in(captured) != ["matmul"] * 2) == copies
