import re

import pytest
import torch

import mezzo
import mezzo.nn.functional as F
from benchmarks import workloads
from mezzo.models import ResNet3d, Vae, VqVae3d
from tests.support import assert_close, to_mezzo, to_torch


def copy_in_order(reference, model):
    """For two models that hold the same tensors in the same order, under other names."""
    pairs = zip(reference.state_dict(), model.state_dict().values(), strict=True)
    reference.load_state_dict({name: to_torch(value) for name, value in pairs})


def test_a_resnext_is_the_benchmarks_network(device):
    model, reference = (
        ResNet3d(50, 7, groups=32, device=device),
        workloads.ResNet3d((3, 4, 6, 3), 128, 32, 7),
    )
    copy_in_order(reference, model)
    clips = torch.randn(1, 3, 5, 20, 17)
    with torch.no_grad():
        expected = reference.eval().classify(reference.body(clips).mean((2, 3, 4)))
    scale = expected.abs().max().item()
    assert_close(model.eval()(to_mezzo(clips, device)) / scale, expected / scale, 2e-4)


def test_resnet18_has_the_published_size_and_names():
    model = ResNet3d(18, 400)
    # torchvision's r3d_18 has 33,371,472, with a first kernel that is 3 deep where this one is 7.
    assert sum(p.numel() for p in model.parameters()) == 33_371_472 + 64 * 3 * (7 - 3) * 7 * 7
    assert {"layer2.0.downsample.1.running_var", "layer4.1.bn2.weight"} <= set(model.state_dict())
    with pytest.raises(ValueError, match="depth must be 18, 34, 50 or 101"):
        ResNet3d(20)


def test_the_vqvae_is_the_benchmarks_network(device):
    model, reference = VqVae3d(commitment_cost=7, device=device).eval(), workloads.VqVae()
    with mezzo.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * mezzo.randn_like(parameter)
    state = {}
    for name, value in model.state_dict().items():
        theirs = re.sub(r"shift(\d)", r"shifts.\1", name).replace("quantizer.", "")
        theirs = re.sub(r"encode2\.([12])", lambda m: f"encode2.1.{int(m[1]) - 1}", theirs)
        state[theirs.replace("codebook", "totals")] = to_torch(value + name.endswith("counts"))
    reference.load_state_dict(state)
    volumes = torch.rand(1, 1, 64, 64, 64)
    with torch.no_grad(), mezzo.no_grad():
        given = to_mezzo(volumes, device)
        reconstruction, commitment, _ = model(given)
        assert_close(F.mse_loss(reconstruction, given) + commitment, reference(volumes), 1e-3)


def test_the_vqvae_takes_any_size_and_starts_at_zero(device):
    reconstruction, _, perplexities = VqVae3d(2, device=device)(
        mezzo.rand(1, 2, 5, 9, 33, device=device)
    )
    assert_close(reconstruction, torch.zeros(1, 2, 5, 9, 33), 0)
    assert perplexities.shape == (3,)


def test_the_vae_gives_the_divergence_of_its_latents(device):
    model, images = Vae(3, 9, 14, 5, 8, device=device), mezzo.rand(4, 3, 9, 14, device=device)
    logits, divergence = model(images)
    mean, log_variance = model.encode(images)
    normal = torch.distributions.Normal
    posterior = normal(to_torch(mean), (to_torch(log_variance) / 2).exp())
    assert_close(divergence, torch.distributions.kl_divergence(posterior, normal(0, 1)).sum(1))
    assert logits.shape == images.shape
    assert not mezzo.equal(logits, model.decode(mean))
    assert_close(model.eval()(images)[0], model.decode(mean), 0)
