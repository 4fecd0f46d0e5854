"""Each cause of slowness is planted in a step that is otherwise clean."""

import time

import pytest

import mezzo
from mezzo import nn
from mezzo.profiler import profile
from mezzo.utils.data import DataLoader, Dataset

pytestmark = pytest.mark.timed


class Plant(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def make_step(device, plant=lambda x: x, rows=None, width=None, classes=None, dtype=mezzo.bfloat16):
    """By default, large enough to keep its device busy."""
    rows, width = (
        rows or {"cpu": 512, "cuda": 8192}[device],
        width or {"cpu": 256}.get(device, 4096),
    )
    model = nn.Sequential(nn.Linear(width, width), Plant(plant), nn.Linear(width, classes or width))
    model, batch = model.to(device), mezzo.randn(rows, width, device=device)
    optimizer = mezzo.optim.SGD(model.parameters(), lr=1e-6)

    def step(x=batch):
        optimizer.zero_grad()
        with mezzo.autocast(device, dtype, enabled=device == "cuda"):
            loss = model(x).mean()
        loss.backward()
        optimizer.step()

    return step


def advice_on(work, steps=5, warm_up=4):
    for _ in range(warm_up):
        work()
    with profile() as prof:
        for _ in range(steps):
            work()
    advice = prof.advice()
    assert [entry.saving for entry in advice] == sorted((a.saving for a in advice), reverse=True)
    return {entry.cause: str(entry) for entry in advice}


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_a_clean_step_gets_no_advice(device, captured):
    step = mezzo.capture(make_step(device)) if captured else make_step(device)
    # Another program may take the processor for a while; a false alarm would recur.
    assert min((advice_on(step) for _ in range(3)), key=len) == {}


def test_warming_up_is_not_repeated_setup(device):
    advice = advice_on(mezzo.capture(make_step(device)), steps=8, warm_up=0)
    assert not {"repeated-setup", "warm-up"} & set(advice)
    assert "warm-up" in advice_on(mezzo.capture(make_step(device)), steps=2, warm_up=0)


def test_host_bound(device):
    def many_small_ops(x):
        return mezzo.stack([row.tanh() for row in x])

    step = make_step(device, many_small_ops, rows=200, width=8)
    assert "mezzo.capture" in advice_on(step)["host-bound"]
    assert "mezzo.capture" not in advice_on(mezzo.capture(step)).get("host-bound", "")


def test_hidden_synchronisation(device):
    def branch_on_a_value(x):
        for _ in range(20):
            x = x.tanh() if x[0, 0] > 0 else x.sin()
        return x

    side = 8192 if device == "cuda" else 8
    model, x = nn.Sequential(Plant(branch_on_a_value)), mezzo.randn(side, side, device=device)
    assert "read on the host in 0 (100 times" in advice_on(lambda: model(x))["synchronisation"]


class SlowSamples(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.02)
        return index


def test_waiting_for_data(device):
    step, batches = make_step(device), iter(DataLoader(SlowSamples()))
    assert "in a DataLoader" in advice_on(lambda: (next(batches), step()))["data"]
    assert "outside Mezzo" in advice_on(lambda: (time.sleep(0.02), step()))["data"]


def test_a_replica_that_waits_for_the_others_is_not_waiting_for_data():
    layers = [nn.Linear(512, 512) for _ in range(2)]
    model, x = nn.DataParallel(nn.Sequential(*layers), ["cpu"] * 3), mezzo.randn(768, 512)
    # Another program may take the processor for a while; a false alarm would recur.
    assert any("data" not in advice_on(lambda: model(x).sum().backward(), 2, 1) for _ in range(3))
    assert "data" in advice_on(lambda: (time.sleep(0.1), model(x).sum().backward()), 2, 1)


def test_layout_copies(device):
    def there_and_back(x):
        for _ in range(6):
            x = x.t().contiguous()
        return x

    advice = advice_on(make_step(device, there_and_back))
    assert " in 1 (" in advice["layout-copies"] and "permuted -> " in advice["layout-copies"]


def test_a_vocabulary_that_is_not_a_multiple_of_8(gpu):
    advice = advice_on(make_step(gpu, width=768, classes=30522))
    assert "30522 is not a multiple of 8 (30528 is)" in advice["layout-copies"]


def test_gemms_off_the_tensor_cores(gpu):
    advice = advice_on(make_step(gpu, rows=1024, dtype=mezzo.float32))
    assert next(iter(advice)) == "no-tensor-cores" and "TF32 is off" in advice["no-tensor-cores"]


def test_kernels_far_from_their_limit(device):
    count = 20_000 if device == "cpu" else 60_000
    tiny = mezzo.randn(count, 2, 2, device=device)
    advice = advice_on(lambda: mezzo.bmm(tiny, tiny))
    assert f"float32 [{count}, 2, 2]" in advice["slow-kernels"]


def test_repeated_recording(device):
    step = mezzo.capture(make_step(device, width=64))
    batches = (mezzo.randn(rows, 64, device=device) for rows in range(8, 100))
    assert "Recording recurs, in 5 of 5" in advice_on(lambda: step(next(batches)))["repeated-setup"]


def test_repeated_tuning(gpu):
    step = make_step(gpu, width=512)
    batches = (mezzo.randn(rows, 512, device=gpu) for rows in range(1000, 9000, 8))
    assert "choose a kernel" in advice_on(lambda: step(next(batches)))["repeated-setup"]
