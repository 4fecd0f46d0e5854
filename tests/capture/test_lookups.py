"""Gathers, the maps of what they find, and scatters become one primitive."""

import pytest

import mezzo
from mezzo import nn
from tests.capture.steps import captured_like_eager, kinds_in, with_gradients

NODES, EDGES, WIDTH = 20, 90, 8


def graph_of(device):
    x = mezzo.randn(NODES, WIDTH, device=device)
    return x, *(mezzo.randint(NODES, (EDGES,), device=device) for _ in "st")


def lookups_in(step):
    return [kind for kind in kinds_in(step) if kind in ("gather", "scatter", "indexed_map")]


@pytest.mark.parametrize("mixed", [False, True])
def test_messages_are_never_stored_in_either_pass(device, mixed):
    def make_step():
        layer = nn.Linear(WIDTH, WIDTH).to(device)
        x, source, target = graph_of(device)

        def step():
            with mezzo.autocast(device, mezzo.bfloat16, enabled=mixed):
                messages = layer(x)[source].float()
            sums = mezzo.zeros(x.shape, device=device).index_add(0, target, messages)
            return with_gradients(layer, (sums / 10).square().sum())

        return step

    assert (
        lookups_in(captured_like_eager(make_step, 1e-2 if mixed else 1e-5)) == ["indexed_map"] * 2
    )


def test_one_table_may_be_read_through_two_indices(device):
    def make_step():
        x, source, target = graph_of(device)
        weights = mezzo.rand(EDGES, 1, device=device)
        return lambda: [x.index_add(0, target, (x[source] - x[target]).tanh() * weights)]

    assert lookups_in(captured_like_eager(make_step, 1e-5)) == ["indexed_map"]


def test_a_table_is_read_before_it_is_scattered_into(device):
    def make_step():
        x, source, target = graph_of(device)
        return lambda: [x.index_add_(0, target, x[source] / 8)]

    assert lookups_in(captured_like_eager(make_step, 1e-5)) == ["indexed_map", "scatter"]


def test_rows_that_are_read_in_two_orders_are_stored(device):
    def make_step():
        x, source, _ = graph_of(device)

        def step():
            rows = x[source[:WIDTH]]
            return [rows * rows.t()]

        return step

    assert lookups_in(captured_like_eager(make_step, 0)) == ["gather"]


def test_a_fused_lookup_still_reports_a_bad_index(device):
    x, source, target = graph_of(device)
    step = mezzo.capture(lambda source: x.index_add(0, target, x[source] * 2))
    for _ in range(4):
        step(source)
    assert lookups_in(step) == ["indexed_map"]
    with pytest.raises(IndexError, match="77"):
        step(mezzo.full_like(source, 77)).sum().item()
