"""Checks that run inside `mezzo run`, all in one process: `surface_checks.py FOLDER`."""

import argparse
import collections
import copy
import fnmatch
import hashlib
import importlib.metadata
import importlib.util
import io
import json
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.multiprocessing as mp
from torch import nn

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def on_mezzo():
    return torch.Tensor.__module__.startswith("mezzo")


@check
def pytorch_is_never_loaded(folder):
    assert on_mezzo() and "libtorch" not in Path("/proc/self/maps").read_text()
    assert importlib.util.find_spec("torch._prims") is None
    assert importlib.metadata.version("torch") == torch.__version__
    assert torch.__version__ >= "2.8" and torch.__version__ < (3, 0)
    assert not hasattr(torch, "no_such_name") and not hasattr(torch, "models")


@check
def what_is_lacking_raises_with_its_cause(folder):
    for call, cause in [
        (lambda: torch.jit.trace(abs, 1), "TorchScript"),
        (lambda: torch.ones(2).to(torch.device("mps")), "'mps', which Mezzo does not support"),
        (lambda: torch.fft.rfft(torch.ones(2)), "Fourier"),
        (lambda: torch.zeros(2, dtype=torch.uint32), "uint32"),
        (lambda: torch.ones(2).to(torch.uint16), "uint16, which Mezzo does not support"),
        (lambda: torch.linalg.svd(torch.eye(2, requires_grad=True)), "gradient"),
    ]:
        with pytest.raises((NotImplementedError, TypeError), match=cause):
            call()


@check
def what_mezzo_leaves_to_mezzo_run_is_there(folder):
    from mezzo._absent import _FAMILIES

    owners = [torch, torch.Tensor, torch.linalg, torch.distributions, torch.autograd, nn, nn.utils]
    names = {name: getattr(owner, name) for owner in owners for name in dir(owner)}
    real = [name for name, x in names.items() if "_refusal" not in x.__new__.__qualname__]
    for pattern in _FAMILIES["this name outside `mezzo run`"].split():
        is_module = any(
            importlib.util.find_spec(f"{x}.{pattern}") for x in ("torch", "torch.utils")
        )
        assert is_module or fnmatch.filter(real, pattern) or f"{pattern}_" in real, pattern


@check
def switches_reach_mezzo_but_patches_do_not(folder):
    import torch.backends.cudnn as cudnn

    mezzo = sys.modules["mezzo"]
    cudnn.deterministic, torch.backends.cuda.matmul.fp32_precision = True, "tf32"
    assert mezzo.backends.cudnn.deterministic and mezzo.backends.cuda.matmul.allow_tf32
    cudnn.deterministic = torch.backends.cuda.matmul.allow_tf32 = False
    nn.init.patched = True
    assert not hasattr(mezzo.nn.init, "patched")


@check
def defaults_hold_for_factories_and_layers(folder):
    torch.set_default_dtype(torch.bfloat16)
    made = [torch.ones(2), torch.tensor([1.5]), nn.BatchNorm1d(2).running_var, torch.arange(2)]
    made += [torch.tensor(np.ones(2, np.float32)), nn.Linear(2, 2, True, None, torch.half).weight]
    torch.set_default_dtype(torch.float32)
    assert [x.dtype for x in made] == [torch.bfloat16] * 3 + [torch.long, torch.float, torch.half]
    with torch.device("meta"):
        assert torch.empty(3).is_meta and not torch.empty(3, device="cpu").is_meta
        layer = nn.Linear(2, 1, bias=False)
    layer.load_state_dict({"weight": torch.ones(1, 2)}, assign=True)
    assert layer(torch.ones(2)).item() == 2


@check
def meta_tensors_have_shapes_but_no_memory(folder):
    with torch.device("meta"):
        huge = nn.Sequential(nn.Linear(10**6, 10**6), nn.BatchNorm1d(10**6), nn.GELU())
    nn.init.normal_(huge[0].weight)
    y = copy.deepcopy(huge).half()(torch.empty(7, 10**6, dtype=torch.half, device="meta"))
    made = [*huge.parameters(), *huge.state_dict().values(), torch.cat([y, y.T.T])[[0, 2]]]
    made += [y.new_zeros(2), torch.ones(2).to("meta"), torch.tensor([1], device=y.device)]
    assert all(x.is_meta and x.device == torch.device("meta") for x in made)
    assert (y.shape, y.dtype, "meta" in repr(y)) == ((7, 10**6), torch.half, True)
    small = y[0, :2].detach()
    for read in (small.tolist, small[0].item, small.nonzero, small.cpu, small.numpy):
        with pytest.raises(RuntimeError, match="meta device"):
            read()
    with pytest.raises(NotImplementedError, match="meta device"):
        torch.ones(2).copy_(small)


@check
def modules_leave_the_meta_device(folder):
    real, x = Net().eval(), torch.randn(2, 2, 3, 3)
    torch.save(real.state_dict(), path := folder / "net.pt")
    assert torch.load(path, "meta")["head.weight"].is_meta
    model = Net().eval().to("meta")
    assert model(x.to("meta")).is_meta and nn.Conv2d(1, 1, 1, device="meta").weight.is_meta
    with pytest.raises(NotImplementedError, match="to_empty"):
        model.cpu()
    model.to_empty(device="cpu").load_state_dict(torch.load(path))
    assert type(model.head.weight) is nn.Parameter and torch.equal(model(x), real(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(12, 2)

    def forward(self, x):
        return self.head(self.body(x))


@check
def whole_modules_load_only_when_allowed(folder):
    model, x = Net().eval(), torch.randn(2, 2, 3, 3)
    torch.save(model, path := folder / "whole.pt")
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        torch.load(path)
    with pytest.raises(Exception, match="runs no code"):
        sys.modules["mezzo"].load(path, weights_only=False)
    assert torch.equal(torch.load(path, weights_only=False)(x), model(x))
    with torch.serialization.safe_globals({type(part) for part in model.modules()}):
        assert torch.equal(torch.load(path)(x), model(x))
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path)


@check
def pytorchs_whole_modules_load(folder):
    for name in ("zip.pt", "legacy.pt"):
        model, x, expected = torch.load(folder / name, weights_only=False)
        torch.testing.assert_close(model(x), expected)


@check
def other_objects_are_saved_for_pytorch(folder):
    base = torch.arange(6.0).bfloat16()
    state = {"args": argparse.Namespace(lr=0.5), "array": np.arange(3), "views": [base, base[2:]]}
    state |= {"kinds": [base.shape, base.dtype, base.device], "count": collections.Counter("aa")}
    torch.save(state, path := folder / "objects.pt")
    assert torch.load(path)["args"].lr == 0.5
    before = path.read_bytes()
    with pytest.raises(pickle.PicklingError):
        torch.save([base, lambda: 0], path)
    assert path.read_bytes() == before
    torch.save(state, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False)["kinds"] == state["kinds"]


@check
def state_dicts_keep_their_versions(folder):
    model = Net()
    model.body[1].tied = model.head.weight
    torch.save({"model": model.state_dict(), "size": torch.Size([2])}, path := folder / "state.pt")
    state = torch.load(path)["model"]
    assert state._metadata["body.1"] == {"version": 2}
    torch.testing.assert_close(state, model.state_dict(), rtol=0, atol=0)
    assert torch.load(folder / "legacy_state.pt")._metadata["1"] == {"version": 2}


@check
def hub_checks_and_keeps_a_download(folder):
    torch.hub.set_dir(folder / "hub")
    torch.save({"w": torch.ones(2)}, source := folder / "net-0000.pth")
    with pytest.raises(RuntimeError, match="hash"):
        torch.hub.load_state_dict_from_url(source.as_uri(), check_hash=True)
    assert list((folder / "hub" / "checkpoints").iterdir()) == []
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    source = source.rename(folder / f"net-{digest[:8]}.pth")
    for _ in range(2):
        assert torch.hub.load_state_dict_from_url(source.as_uri(), check_hash=True)["w"].sum() == 2
        source.unlink(missing_ok=True)


@check
def tensorboard_reads_what_is_logged(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder / "log") as writer:
        writer.add_scalar("loss", torch.tensor(0.5, requires_grad=True), 3)
        writer.add_scalars("both", {"a": 1}, 3)
        writer.add_histogram("weights", torch.arange(5.0), 3)
        writer.add_images("inputs", torch.rand(10, 1, 4, 5), 3)
        writer.add_text("note", "text", 3)
        writer.add_hparams({"lr": 0.1}, {"best": 0.9}, run_name="trial")
    log = EventAccumulator(str(folder / "log")).Reload()
    assert [(x.step, x.value) for x in log.Scalars("loss")] == [(3, 0.5)]
    assert log.Histograms("weights")[0].histogram_value.sum == 10
    assert (log.Images("inputs")[0].width, log.Images("inputs")[0].height) == (40, 8)
    assert log.Tensors("note/text_summary")[0].tensor_proto.string_val == [b"text"]
    trial = EventAccumulator(str(folder / "log" / "trial")).Reload()
    assert len(trial.PluginTagToContent("hparams")) == 3 and trial.Scalars("best")[0].value > 0.89


def add_rank(rank, shared):
    assert on_mezzo() and sys.modules["mezzo"]._C.is_queueing()
    shared[rank] += rank + 1


def fail(rank):
    if rank == 1:
        raise ValueError("from a rank")
    mp.Event().wait()


@check
def spawned_processes_are_mezzo_and_share_memory(folder):
    shared = torch.ones(2).share_memory_()
    mp.spawn(add_rank, (shared,), nprocs=2)
    assert shared.tolist() == [2, 3]
    with pytest.raises(mp.ProcessRaisedException, match="from a rank"):
        mp.start_processes(fail, nprocs=2, start_method="fork")


class Flags(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.tensor(on_mezzo())


@check
def loaders_workers_are_mezzo(folder):
    for method in ("fork", "forkserver", "spawn"):
        loader = torch.utils.data.DataLoader(
            Flags(), 2, num_workers=1, multiprocessing_context=method
        )
        assert [batch.tolist() for batch in loader] == [[True, True]]


@check
def a_loader_can_be_built_from_anothers_attributes(folder):
    loader = torch.utils.data.DataLoader(range(4), 2)
    names = ("batch_sampler", "num_workers", "prefetch_factor", "pin_memory_device", "in_order")
    twin = torch.utils.data.DataLoader(range(4), **{name: getattr(loader, name) for name in names})
    assert [batch.tolist() for batch in twin] == [[0, 1], [2, 3]]


@check
def gradients_are_clipped_in_two_calls(folder):
    x = nn.Parameter(torch.ones(2))
    x.grad = torch.tensor([3.0, 4])
    nn.utils.clip_grads_with_norm_([x], 1, nn.utils.get_total_norm([x.grad]))
    torch.testing.assert_close(x.grad, torch.tensor([0.6, 0.8]))


@check
def small_functions(folder):
    from torch.utils import _pytree

    x = torch.tensor([1.0, -2.0])
    x.view(torch.int32)[0] = 0x40400000
    assert x.tolist() == [3, -2] and x.bfloat16().view(torch.uint8).tolist() == [64, 64, 0, 192]
    assert torch.zeros(7)[2:4].untyped_storage().nbytes() == 28
    assert torch.tensor([[2, 1, 2, 1, 3], [5, 4, 5, 0, 0]]).mode().values.tolist() == [1, 0]
    torch._foreach_addcmul_([x], [x], [x], value=2)
    assert x.tolist() == [21, 6] and x.resize_(3)[:2].tolist() == [21, 6]
    assert torch.tensor([1.0, -2]).copysign(torch.tensor([-0.0, 3])).tolist() == [-1, 2]
    assert torch.empty(8, dtype=torch.int64).random_().max() > 2**32
    assert nn.functional.gumbel_softmax(torch.tensor([0.0, 99]), hard=True).tolist() == [0, 1]
    torch.cuda.nvtx.range_push("part")
    torch.cuda.nvtx.range_pop()
    assert (x.shape + np.array(1)).tolist() == [4]
    assert _pytree.tree_map(abs, {"a": (-1, [-2])}) == {"a": (1, [2])}
    assert torch.jit.script(Net) is Net and torch.compiler.disable(recursive=False)(abs) is abs


@check
def multivariate_samples_have_their_covariance(folder):
    wanted, is_valid = (
        torch.tensor([[2.0, 1], [1, 1]]),
        torch.distributions.constraints.positive_definite.check,
    )
    assert is_valid(torch.stack([wanted, -wanted])).tolist() == [True, False]
    torch.manual_seed(0)
    drawn = torch.distributions.MultivariateNormal(torch.ones(2), wanted).sample((20_000,))
    torch.testing.assert_close(drawn.T.cov(), wanted, rtol=0, atol=0.1)


@check
def custom_ops_have_their_gradient(folder):
    @torch.library.custom_op("checks::scale", mutates_args=())
    def scale(x: torch.Tensor, by: float = 3.0) -> torch.Tensor:
        return torch.from_numpy(x.detach().numpy() * by)

    scale.register_autograd(lambda ctx, grad: (3 * grad, None))
    torch.ops.checks.scale(x := torch.ones(1, requires_grad=True)).backward()
    assert x.grad.item() == 3


@check
def apex_trains(folder):
    from apex import amp, normalization, optimizers

    model = nn.Sequential(nn.Linear(2, 2), normalization.FusedRMSNorm(2))
    optimizer = optimizers.FusedSGD(model.parameters(), 0.1)
    model, optimizer = amp.initialize(model, optimizer, opt_level="O0")
    before = model[1].weight.detach().clone()
    with amp.scale_loss(model(torch.ones(1, 2)).sum(), optimizer) as loss:
        loss.backward()
    optimizer.step()
    torch.testing.assert_close(model[1].weight, before - 0.1 * model[1].weight.grad)


class Tagged(torch.Tensor):
    pass


@check
def subclasses_survive_ops(folder):
    leaf = torch.ones(2, requires_grad=True)
    x = leaf.as_subclass(Tagged)
    results = [x * 2, torch.ones(2) + x, torch.cat([leaf, x]), x.max(0).values, x[0]]
    results += [copy.deepcopy(x.detach()), pickle.loads(pickle.dumps(x)), nn.functional.relu(x)]
    assert {type(result) for result in results} == {Tagged} and type(leaf * 2) is torch.Tensor
    results[0].sum().backward()
    assert leaf.grad.tolist() == [2, 2]


@check
def an_override_sees_the_ops_of_layers(folder):
    from torch import stack

    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            if func in handled:
                return handled[func]
            return super().__torch_function__(func, types, args, kwargs)

    class WatchedWeight(nn.Parameter):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "a weight's"

    handled = {torch.mean: "a mean", torch.einsum: "a sum"}
    x = torch.ones(2, 2, 3, 3).as_subclass(Watched)
    assert (torch.mean(x), torch.einsum("abcd", x)) == ("a mean", "a sum")
    assert type(Net()(x)) is type(stack([x])) is type(torch.ones(3).add(x)) is Watched
    assert nn.functional.conv2d in seen and nn.functional.linear in seen
    assert nn.functional.linear(torch.ones(2), WatchedWeight(torch.ones(2, 2))) == "a weight's"


def main(folder):
    faults = {}
    for name, function in CHECKS.items():
        try:
            function(folder)
            faults[name] = None
        except (Exception, pytest.fail.Exception):
            faults[name] = traceback.format_exc()
    (folder / "faults.json").write_text(json.dumps(faults))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
