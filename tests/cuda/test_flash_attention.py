"""Mezzo's attention kernels for Hopper, against the CPU's, which drops the same weights."""

import pytest
import torch

import mezzo
import mezzo.nn.functional as F

CASES = {
    "odd": {"queries": 197, "keys": 197, "batch": 31},
    "causal": {"queries": 323, "keys": 323, "is_causal": True},
    "causal, with more keys": {"queries": 70, "keys": 300, "is_causal": True, "features": 40},
    "causal, with fewer keys": {"queries": 260, "keys": 131, "is_causal": True, "features": 8},
    "dropout": {"queries": 131, "keys": 258, "dropout_p": 0.25, "mask": mezzo.float32},
    "few queries": {"queries": 3, "keys": 400, "mask": mezzo.bool, "dtype": mezzo.float16},
    "few keys": {"queries": 200, "keys": 5, "dropout_p": 0.1, "features": 32},
}


def results(device, queries, keys, batch=15, features=64, dtype=mezzo.bfloat16, mask=None, **more):
    mezzo.manual_seed(0)
    heads = 6
    q, k, v, slopes = (
        mezzo.randn(batch, length, heads, features).to(device, dtype).transpose(1, 2)
        for length in (queries, keys, keys, queries)
    )
    seen = mezzo.rand(batch, 1, 1, keys) < 0.7
    seen[0] = False
    if mask is not None:
        added = seen if mask == mezzo.bool else mezzo.randn(seen.shape) - 1e4 * ~seen
        more["attn_mask"] = added.to(device)
    inputs = [x.requires_grad_() for x in (q, k, v)]
    mezzo.manual_seed(1)
    mixed = F.scaled_dot_product_attention(*inputs, **more)
    return [x.detach().float().cpu() for x in (mixed, *mezzo.autograd.grad(mixed, inputs, slopes))]


@pytest.mark.parametrize("name", CASES)
def test_both_passes_agree_with_the_cpu(name, gpu):

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the kernels are for Hopper")
    with mezzo.profiler.profile() as profile:
        actual = results(gpu, **CASES[name])
    kernels = [kernel.name for event in profile.events() for kernel in event.kernels]
    assert sum("flash_attention" in kernel for kernel in kernels) == 2
    for found, wanted in zip(actual, results("cpu", **CASES[name]), strict=True):
        assert (found - wanted).abs().max() <= 2e-2 * wanted.abs().max()
        assert (found - wanted).norm() <= 6e-3 * wanted.norm()
