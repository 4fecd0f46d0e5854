"""Checks every row of the op table against PyTorch and against finite differences."""

import math

import pytest
import torch

import mezzo
from tests.ops.rows import EVERY, FLOATS, N, all_rows
from tests.support import TOLERANCES, assert_close, dtype_name, to_mezzo, to_torch

ROWS = all_rows()


def draw(spec, dtype, batch=3):
    name = spec.dtype or dtype
    shape = [batch if size == N else size for size in spec.shape]
    if name == "bool":
        return torch.rand(shape) < 0.5
    if name in FLOATS:
        values = torch.empty(shape, dtype=torch.float64).uniform_(spec.low, spec.high)
    else:
        low = max(math.ceil(spec.low), 0) if name == "uint8" else math.ceil(spec.low)
        values = torch.randint(low, max(math.ceil(spec.high), low + 1), shape)
    return values.to(getattr(torch, name))


def scattered(x):
    """The same values, with the dimensions reversed in memory, gaps, and an odd offset."""
    dims = list(range(x.ndim))[::-1]
    room = mezzo.zeros([*x.permute(dims).shape, 3], dtype=x.dtype, device=x.device)
    return room[..., 1].permute(dims).copy_(x).detach()


def results_of(row, library, inputs):
    results = row.call(library, *inputs)
    return list(results) if isinstance(results, tuple | list) else [results]


def make_leaves(row, inputs):
    pairs = zip(row.inputs, inputs, strict=True)
    return [x.requires_grad_() for spec, x in pairs if spec.grad and x.is_floating_point()]


def weighted_sum(results, weights):
    pairs = zip(results, weights, strict=True)
    return sum((y.double() * w).sum() for y, w in pairs if y.is_floating_point())


def weights_for(results):
    # Exact in every dtype, so that both libraries start from the same gradient.
    return [torch.randint(-8, 9, tuple(y.shape)).double() / 8 for y in results]


def compare(row, dtype, device, *, batch=3, arrange=lambda x: x):
    values = [draw(spec, dtype, batch) for spec in row.inputs]
    inputs = [arrange(to_mezzo(x, device)) for x in values]
    leaves = make_leaves(row, inputs)
    actual = results_of(row, mezzo, inputs)

    native = results_of(row, torch, [x.clone() for x in values])
    assert [dtype_name(y) for y in actual] == [dtype_name(y) for y in native]
    # The oracle works in float64 on the same values, so that its own rounding does not count.
    exact = [x.double().clone() if x.is_floating_point() else x.clone() for x in values]
    exact_leaves = make_leaves(row, exact)
    expected = results_of(row, torch, exact)

    def check(got, wanted):
        kinds = (dtype, dtype_name(got))
        tolerance = max(TOLERANCES.get(kind, 0) for kind in kinds) * row.roundings
        assert_close(got, wanted, tolerance)

    for got, wanted in zip(actual, expected, strict=True):
        check(got, wanted)
        assert got.requires_grad == wanted.requires_grad
    if not any(y.requires_grad for y in expected):
        return
    weights = weights_for(expected)
    weighted_sum(expected, weights).backward()
    weighted_sum(actual, [to_mezzo(w, device) for w in weights]).backward()
    for leaf, exact_leaf in zip(leaves, exact_leaves, strict=True):
        assert (leaf.grad is None) == (exact_leaf.grad is None)
        if leaf.grad is not None:
            assert leaf.grad.dtype == leaf.dtype
            check(leaf.grad, exact_leaf.grad)


def each_row(keep=lambda row: True):
    return pytest.mark.parametrize("row", [r for r in ROWS if keep(r)], ids=lambda row: row.name)


def each_dtype(row, check):
    for dtype in row.dtypes:
        try:
            check(dtype)
        except Exception as error:
            error.add_note(f"in {dtype}")
            raise


@each_row()
def test_values_and_gradients(row, device):
    each_dtype(row, lambda dtype: compare(row, dtype, device))


@each_row()
def test_strided_inputs(row, device):
    each_dtype(row, lambda dtype: compare(row, dtype, device, arrange=scattered))


@each_row(lambda row: any(N in spec.shape for spec in row.inputs))
def test_empty_inputs(row, device):
    each_dtype(row, lambda dtype: compare(row, dtype, device, batch=0))


def is_differentiable(row):
    if not row.smooth or "float64" not in row.dtypes:
        return False
    inputs = [draw(spec, "float64") for spec in row.inputs]
    make_leaves(row, inputs)
    return any(y.requires_grad for y in results_of(row, torch, inputs))


@each_row(is_differentiable)
def test_finite_differences(row, device):
    inputs = [to_mezzo(draw(spec, "float64"), device) for spec in row.inputs]
    leaves = make_leaves(row, inputs)
    results = results_of(row, mezzo, inputs)
    weights = [to_mezzo(w, device) for w in weights_for(results)]
    weighted_sum(results, weights).backward()

    def loss_at(leaf, shift):
        moved = [x.detach() + shift if x is leaf else x.detach() for x in inputs]
        return weighted_sum(results_of(row, mezzo, moved), weights).item()

    step = 1e-6
    for leaf in leaves:
        for _ in range(2):
            direction = torch.randn(tuple(leaf.shape), dtype=torch.float64)
            shift = to_mezzo(direction * step, device)
            slope = (loss_at(leaf, shift) - loss_at(leaf, -shift)) / (2 * step)
            claimed = 0 if leaf.grad is None else (to_torch(leaf.grad) * direction).sum().item()
            assert claimed == pytest.approx(slope, rel=1e-5, abs=1e-6)


# Differentiating the gradients of these raises.
ONLY_FIRST_ORDER = ("lstm", "gru", "rnn")


@each_row(is_differentiable)
def test_second_derivatives(row, device):
    values = [to_mezzo(draw(spec, "float64"), device) for spec in row.inputs]
    weights = [to_mezzo(w, device) for w in weights_for(results_of(row, mezzo, values))]
    variables = [*make_leaves(row, values), *(w.requires_grad_() for w in weights)]
    probes = [mezzo.randn_like(x) for x in variables[: -len(weights)]]

    def projected_gradient(shifts):
        moved = {id(x): x + shift for x, shift in zip(variables, shifts, strict=True)}
        inputs, seeds = ([moved.get(id(x), x) for x in group] for group in (values, weights))
        loss = weighted_sum(results_of(row, mezzo, inputs), seeds)
        leaves = list(moved.values())[: len(probes)]
        grads = mezzo.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
        return weighted_sum(grads, probes)

    here = projected_gradient([0] * len(variables))
    if row.name.split()[0] in ONLY_FIRST_ORDER:
        with pytest.raises(RuntimeError, match="second derivatives are not supported"):
            here.backward()
        return
    step, directions = 1e-6, [mezzo.randn_like(x) for x in variables]
    ahead, behind = (projected_gradient([d * s for d in directions]).item() for s in (step, -step))
    claimed = 0
    if here.requires_grad:
        slopes = mezzo.autograd.grad(here, variables, materialize_grads=True)
        claimed = weighted_sum(slopes, directions).item()
    assert claimed == pytest.approx((ahead - behind) / (2 * step), rel=1e-5, abs=1e-6)


@each_row(lambda row: row.refuses_others)
def test_other_dtypes_are_refused(row, device):
    for dtype in set(EVERY) - set(row.dtypes):
        inputs = [to_mezzo(draw(spec, dtype), device) for spec in row.inputs]
        with pytest.raises(RuntimeError, match=dtype):
            row.call(mezzo, *inputs)


def has_a_rule(row):
    # An in-place op keeps the dtype of its target.
    op = row.name.split()[0]
    return op in mezzo._C.declared_rules() and not op.endswith("_") and "float16" in row.dtypes


@pytest.mark.parametrize("op", sorted({row.name.split()[0] for row in ROWS if has_a_rule(row)}))
def test_a_policy_can_override_the_rule(op):
    dtypes = set()
    for row in (row for row in ROWS if row.name.split()[0] == op and has_a_rule(row)):
        inputs = [to_mezzo(draw(spec, "float16")) for spec in row.inputs]
        with mezzo.autocast("cpu", mezzo.amp.Policy(mezzo.float16, {op: mezzo.amp.Rule.FLOAT32})):
            dtypes |= {y.dtype for y in results_of(row, mezzo, inputs) if y.is_floating_point()}
    assert not dtypes or mezzo.float32 in dtypes


def test_every_op_has_a_row():
    assert set(mezzo._C.op_names()) - {row.name.split()[0] for row in ROWS} == set()
