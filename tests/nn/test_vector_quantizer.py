import math

import pytest
import torch

import mezzo
from tests.support import assert_close, to_mezzo, to_torch


def test_follows_the_moving_averages_of_the_paper(device):
    layer = mezzo.nn.VectorQuantizer(12, 3, decay=0.8, commitment_cost=0.5, device=device)
    layer.counts.fill_(1)
    totals, counts = to_torch(layer.codebook), torch.ones(12)
    for _ in range(4):
        x = torch.randn(2, 3, 4, 5, requires_grad=True)
        rows, codes = x.movedim(1, -1).flatten(0, -2), totals / counts[:, None]
        nearest = torch.cdist(rows, codes).argmin(1)
        chosen = codes[nearest].view(2, 4, 5, 3).movedim(-1, 1)
        expected_loss = 0.5 * torch.nn.functional.mse_loss(x, chosen)
        ((x + (chosen - x).detach()).sin().sum() + expected_loss).backward()
        members = nearest.bincount(minlength=12)
        counts = 0.8 * counts + 0.2 * members
        totals = (0.8 * totals).index_add(0, nearest, rows.detach(), alpha=0.2)

        given = to_mezzo(x, device).requires_grad_()
        output, loss, perplexity, indices = layer(given)
        (output.sin().sum() + loss).backward()
        assert_close(indices, nearest.view(2, 4, 5))
        assert_close(output, chosen)
        assert_close(loss, expected_loss)
        assert_close(given.grad, x.grad)
        assert_close(perplexity, torch.special.entr(members / 40).sum().exp())
        assert_close(layer.codebook, totals / counts[:, None])


def test_evaluation_moves_no_code(device):
    layer = mezzo.nn.VectorQuantizer(8, 2, device=device).eval()
    before = layer.codebook.clone()
    output, loss, perplexity, indices = layer(before[:4])
    assert indices.tolist() == [0, 1, 2, 3]
    assert (loss.item(), perplexity.item()) == (0, pytest.approx(4))
    assert_close(layer.decode(indices), output, 0)
    assert_close(layer.codebook, before, 0)


@pytest.mark.parametrize("spoiler", [math.inf, math.nan, None])
def test_an_overflowed_or_empty_batch_moves_no_code(spoiler, device):
    layer = mezzo.nn.VectorQuantizer(8, 2, restart_below=0.5, device=device)
    x = mezzo.randn(30, 2, device=device).half()
    assert layer(x)[0].dtype == mezzo.float16
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    x[3, 1] = spoiler or 0
    layer(x if spoiler else x[:0])
    for name, value in layer.state_dict().items():
        assert value.dtype == mezzo.float32
        assert_close(value, before[name], 0)


def test_restarts_bring_distant_codes_into_use(device):
    def perplexity(**options):
        layer = mezzo.nn.VectorQuantizer(16, 2, device=device, **options)
        step = mezzo.capture(layer)
        return [step(100 + mezzo.rand(200, 2, device=device))[2] for _ in range(6)][-1].item()

    assert perplexity() == pytest.approx(1)
    assert perplexity(restart_below=0.03) > 10


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="decay must be from 0 to 1"):
        mezzo.nn.VectorQuantizer(4, 2, decay=1.5)
    with pytest.raises(
        RuntimeError, match=r"expected \[batch, 2, ...\], but the input is \[5, 3\]"
    ):
        mezzo.nn.VectorQuantizer(4, 2)(mezzo.ones(5, 3))
