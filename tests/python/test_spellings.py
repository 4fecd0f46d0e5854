"""Lines that PyTorch programs open with."""

import mezzo
from mezzo.cuda.amp import GradScaler, autocast
from mezzo.nn.parameter import Parameter


def test_seeding_and_switches(device, monkeypatch):
    monkeypatch.setattr(mezzo.backends.cudnn, "deterministic", True)
    draws = []
    for _ in range(2):
        mezzo.random.manual_seed(5)
        mezzo.cuda.manual_seed_all(5)
        draws.append(mezzo.rand(3, device=device).tolist())
    assert draws[0] == draws[1]
    assert mezzo.backends.cudnn.deterministic
    assert Parameter is mezzo.nn.Parameter


def test_the_older_amp_names():
    with autocast(dtype=mezzo.bfloat16):
        assert mezzo.get_autocast_dtype("cuda") == mezzo.bfloat16
    assert GradScaler(1024.0).get_scale() == 1024
