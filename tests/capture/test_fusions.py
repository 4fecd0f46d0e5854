"""GEMMs, norms and losses take in their neighbours, and give what they gave apart."""

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import captured_like_eager, kinds_in, with_gradients, work_in


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(mezzo.float32, 1e-5), (mezzo.bfloat16, 1e-2)], ids=str
)
@pytest.mark.parametrize("width", [24, 768, 1001, 9000])
def test_a_norm_takes_in_its_residual_dropout_and_bias_gradient(width, dtype, tolerance, device):
    def make_step():
        model = nn.ModuleList([nn.Linear(8, width), nn.Linear(8, width), nn.LayerNorm(width)])
        skip, branch, norm = model.to(device)
        x, weights = mezzo.randn(3, 7, 8, device=device), mezzo.randn(3, 7, width, device=device)

        def step():
            with mezzo.autocast(device, dtype):
                y = norm(skip(x) + F.dropout(branch(x), 0.25))
            model.zero_grad()
            y.backward(weights.to(dtype))
            return [y, *(p.grad for p in model.parameters())]

        return step

    step = captured_like_eager(make_step, tolerance)
    assert kinds_in(step).count("row_passes") == 2
    assert not [line for line in work_in(step) if line.startswith("map") and "where" in line]
    # A kernel has registers for one bias besides the norm's own two parameters.
    assert kinds_in(step).count("reduce") <= 1


def gated(h):
    gate, value = h.chunk(2, -1)
    return (F.silu(gate) * value).repeat(1, 1, 2)


@pytest.mark.parametrize(
    ("activation", "fused"),
    [
        (F.gelu, 2),
        (lambda h: F.dropout(h.tanh(), 0.25), 2),
        (gated, 0),
        (lambda h: h.transpose(0, 1).sigmoid().contiguous().transpose(0, 1), 0),
    ],
    ids=["gelu", "dropout", "gated", "transposed"],
)
@pytest.mark.parametrize("dtype", [mezzo.float16, mezzo.bfloat16], ids=str)
def test_a_large_gemm_takes_in_its_activation_both_ways(activation, fused, dtype, device):
    rows = 65 if device == "cpu" else 650

    def make_step():
        model = nn.ModuleList([nn.Linear(72, 1032), nn.Linear(1032, 40)]).to(device)
        x = mezzo.randn(4, rows, 72, device=device)

        def step():
            with mezzo.autocast(device, dtype):
                y = model[1](activation(model[0](x)))
            return [y, *with_gradients(model, y.float().square().sum() / rows)]

        return step

    step = captured_like_eager(make_step, 1e-2)
    assert kinds_in(step).count("matmul_and_map") >= fused


def language_model(rows, classes, device, dtype=mezzo.float32, finish=lambda loss: loss, **options):
    def make_step():
        model = nn.Sequential(nn.Linear(4, 32), nn.Linear(32, classes)).to(device)
        x, labels = mezzo.randn(rows, 4, device=device), mezzo.randint(classes, (rows,)).to(device)
        labels[::3] = -100

        def step():
            with mezzo.autocast(device, dtype):
                loss = finish(F.cross_entropy(model(x), labels, **options))
            return with_gradients(model, loss)

        return step

    return make_step


@pytest.mark.parametrize("classes", [1, 7, 1000, 30522])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_loss_works_out_its_gradient_at_once(classes, reduction, device):
    make_step = language_model(9, classes, device, finish=mezzo.sum, reduction=reduction)
    assert "cross_entropy_and_map" in kinds_in(captured_like_eager(make_step, 1e-5))


def test_ignored_rows_keep_the_gradient_of_another_term(device):
    def make_step():
        model, x = nn.Linear(4, 50).to(device), mezzo.randn(3, 4, device=device)
        labels = mezzo.tensor([7, -100, 0], device=device)

        def step():
            logits = model(x)
            return with_gradients(model, logits.square().mean() + F.cross_entropy(logits, labels))

        return step

    assert "cross_entropy_and_map" in kinds_in(captured_like_eager(make_step, 1e-5))


def test_a_gradient_that_depends_on_the_loss_waits_for_it(device):
    make_step = language_model(9, 50, device, finish=mezzo.square)
    assert "cross_entropy" in kinds_in(captured_like_eager(make_step, 1e-5))


@pytest.mark.parametrize(
    ("classes", "dtype", "tolerance"), [(8192, mezzo.float32, 2e-5), (16390, mezzo.bfloat16, 1e-2)]
)
def test_large_logits_never_exist_whole(classes, dtype, tolerance, device):
    rows = 4200
    make_step = language_model(rows, classes, device, dtype)
    step = captured_like_eager(make_step, tolerance, disable=["fuse_linear_losses"])
    assert kinds_in(step).count("cross_entropy_and_map") > 1
    assert f"[{rows}, {classes}]" not in step._cache.explain()


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.float16], ids=str)
def test_a_gemm_takes_in_its_relu_and_keeps_nan(dtype, device):
    def make_step():
        layer = nn.Linear(256, 128).to(device, dtype)
        x = mezzo.randn(512, 256, device=device).to(dtype)
        x[3, 5] = float("nan")
        return lambda: [y := layer(x).relu().detach(), y.nan_to_num(nan=7)]

    step = captured_like_eager(make_step, 1e-3)
    assert kinds_in(step)[0] == "matmul_and_map"


def test_a_gemm_takes_in_a_bias_and_an_earlier_gradient(device):
    def make_step():
        weight = mezzo.randn(16, 16, device=device).requires_grad_()
        x, bias = mezzo.randn(5, 16, device=device), mezzo.randn(16, device=device)

        def step():
            y = x @ weight + bias
            y.backward(x)
            return y, weight.grad

        return step

    assert kinds_in(captured_like_eager(make_step, 1e-5, calls=5)) == ["matmul"] * 2


def test_work_in_place_fuses(device):
    def make_step():
        x = mezzo.randn(40, device=device)
        return lambda: [(x * 2).add_(x).relu_().sum()]

    assert kinds_in(captured_like_eager(make_step, 1e-6)) == ["reduce"]
