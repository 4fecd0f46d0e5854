"""The benchmark workloads run with only their imports changed, and agree with PyTorch."""

import copy
import re

import pytest
import torch

import mezzo
from mezzo.bench.check import judge, limits_for
from mezzo.bench.fingerprint import make_comparable, take_fingerprint, without_dropout
from mezzo.bench.modes import WORKLOADS, Mode
from mezzo.bench.steps import Training
from tests.support import copy_weights, to_mezzo, to_torch

# These ask for float32 themselves.
PARTLY_FLOAT32 = ("vqvae", "llama", "bert-classic", "unet3d", "diffusion", "graph")


def twins(name, small):
    """A workload in Mezzo and in PyTorch, with the same values."""
    ours, theirs = (without_dropout(library).build(name, small) for library in ("mezzo", "pytorch"))
    copy_weights(ours.model, theirs.model)
    ours.batch = [to_mezzo(x) for x in theirs.batch]
    for work in (ours, theirs):
        make_comparable(work.model)
    return ours, theirs


def in_dtype(work, dtype, device):
    batch = [(x.to(dtype) if x.is_floating_point() else x).to(device) for x in work.batch]
    return work.model.to(device, dtype), batch


def loss_and_gradients(model, batch):
    loss = model(*batch)
    loss.backward()
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return to_torch(loss).cpu(), {
        name: to_torch(grad).double().cpu() for name, grad in found.items()
    }


def distance(a, b):
    """Between two sets of gradients, relative to the second."""
    assert a.keys() == b.keys()
    return (
        sum((a[k] - b[k]).square().sum() for k in b) / sum(x.square().sum() for x in b.values())
    ).sqrt()


def nudged(model):
    """A copy whose weights differ in their last bits."""
    model = copy.deepcopy(model)
    for p in model.parameters():
        p.data *= 1 + torch.finfo(p.dtype).eps * torch.randn_like(p)
    return model


def assert_match(name, small, device, dtype, tolerance):
    ours, theirs = twins(name, small)
    loss, gradients = loss_and_gradients(*in_dtype(ours, getattr(mezzo, dtype), device))
    del ours
    mezzo.cuda.empty_cache()

    model, batch = in_dtype(theirs, getattr(torch, dtype), "cpu" if small else device)
    # Deep batch-normed networks magnify rounding, so see how far a last bit moves PyTorch itself.
    # A loss is one number, which one nudge may leave where it was by chance.
    with torch.no_grad():
        nudged_losses = torch.stack([nudged(model)(*batch) for _ in range(5)]).cpu()
    _, nudged_gradients = loss_and_gradients(nudged(model), batch)
    expected_loss, expected = loss_and_gradients(model, batch)
    torch.cuda.empty_cache()

    noise, gap = distance(nudged_gradients, expected), distance(gradients, expected)
    print(f"{name}: the gradients differ by {gap:.1e}, and by {noise:.1e} from a last bit")
    # A workload may take its loss in float32, whatever its weights are.
    relative = max(tolerance, 4 * torch.finfo(loss.dtype).eps)
    loss_noise = (nudged_losses - expected_loss).square().mean().sqrt()
    print(f"{name}: the losses differ by {abs(loss - expected_loss):.1e}, and by {loss_noise:.1e}")
    assert abs(loss - expected_loss) < max(relative * expected_loss, 10 * loss_noise)
    assert gap < max(tolerance, 10 * noise)


@pytest.mark.parametrize("name", WORKLOADS)
def test_small_workloads_match_pytorch(name, device):
    precision = ("float32", 1e-4) if name in PARTLY_FLOAT32 else ("float64", 1e-9)
    assert_match(name, True, device, *precision)


@pytest.mark.parametrize("name", WORKLOADS)
def test_small_workloads_train_as_in_pytorch(name, device):
    ours, theirs = twins(name, True)
    expected = take_fingerprint(Training(torch, theirs, Mode("fp32"), "cpu"))
    for mode in (Mode("fp32"), Mode("fp32", ("capture",))):
        training = Training(mezzo, copy.deepcopy(ours), mode, device)
        verdict = judge(take_fingerprint(training), expected, limits_for(name, True, "fp32"))
        assert "fault" not in verdict, mode
    assert training.train.stats.replayed > 0


@pytest.mark.xdist_group("workloads")
@pytest.mark.parametrize("name", WORKLOADS)
def test_whole_workloads_match_pytorch(name, gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert_match(name, False, gpu, "float32", 1e-4)


def launches_in_a_step(name, dtype, device):
    work = without_dropout("mezzo").build(name, small=True)
    model, batch = work.model.to(device), [x.to(device) for x in work.batch]
    optimizer = work.optimizer(model.parameters())
    scaler = mezzo.amp.GradScaler(enabled=dtype == mezzo.float16)

    def step():
        optimizer.zero_grad()
        with mezzo.autocast(device, dtype):
            loss = model(*batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        mezzo.nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()

    # With no pass, a replay launches just what an eager step does.
    captured = mezzo.capture(step, disable=mezzo._C.capture_passes())
    for _ in range(4):
        captured()
    # A step that waits for its device even once is never compiled.
    assert captured.stats.compiled == 1
    return int(re.search(r"(\d+) launches", captured._cache.explain())[1])


@pytest.mark.parametrize("name", ["bert", "lstm", "seq2seq", "resnet3d", "thin-conv3d"])
def test_a_steady_fp16_step_never_waits_and_launches_little_more(name, device):
    # On a GPU, these are the nodes of a graph: every kernel and copy, the libraries' too.
    fp16, fp32 = (launches_in_a_step(name, t, device) for t in (mezzo.float16, mezzo.float32))
    print(f"{name}: {fp16} launches in fp16, {fp32} in fp32")
    # Scaling the loss, its gradient, unscaling, and two launches to adjust the scale; the loss
    # itself may need casts.
    # A float16 softmax returns float32, which each of the five decoding steps casts for its GEMM.
    assert fp16 - fp32 <= 8 + 5 * (name == "seq2seq")
