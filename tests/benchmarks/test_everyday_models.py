import pytest
import torch

import mezzo
from mezzo.bench.portable import load
from tests.benchmarks import everyday_models
from tests.support import ROOT, assert_close, copy_weights, to_mezzo

PORTED = load(ROOT / "tests" / "benchmarks" / "everyday_models.py", "mezzo")


def losses(t, model, batch, region, wrap=lambda step: step):
    optimizer = t.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    @wrap
    def step():
        optimizer.zero_grad()
        with region:
            loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return t.stack([step() for _ in range(6)])


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(mezzo.float32, 1e-4), (mezzo.float16, 4e-3), (mezzo.bfloat16, 3e-2)],
    ids=str,
)
@pytest.mark.parametrize("name", ["UNet", "Gpt", "Tagger", "Mobile"])
def test_training_follows_pytorch(name, dtype, tolerance, device):
    reference, model = getattr(everyday_models, name)(), getattr(PORTED, name)().to(device)
    copy_weights(model, reference)
    batch = reference.batch()
    expected = losses(torch, reference, batch, torch.enable_grad())
    # Packing reads the lengths on the host, so the tagger cannot be replayed.
    wrap = (lambda step: step) if name == "Tagger" else mezzo.capture
    actual = losses(
        mezzo, model, [to_mezzo(x, device) for x in batch], mezzo.autocast(device, dtype), wrap
    )
    assert expected[-1] < expected[0]
    assert_close(actual, expected, tolerance)
