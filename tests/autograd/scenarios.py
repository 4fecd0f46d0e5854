import torch

import mezzo
from tests.support import assert_close


def leaf(t, device):
    return t.tensor([0.5, -1.25, 2.0], device=device, requires_grad=True)


def like_pytorch(scenario):
    """Makes a test of `scenario(t, device)`, which must return the same with both libraries."""

    def test(device):
        for got, wanted in zip(scenario(mezzo, device), scenario(torch, "cpu"), strict=True):
            if isinstance(wanted, torch.Tensor):
                assert_close(got, wanted)
            else:
                assert got == wanted

    return test
