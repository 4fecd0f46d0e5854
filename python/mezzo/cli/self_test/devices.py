"""Several devices together. As a program, it is one rank of the job that `check_ranks` starts."""

import functools
import subprocess
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta

import mezzo
import mezzo.distributed as dist
from mezzo import Tensor, nn
from mezzo.cli.self_test.report import expect_near, milliseconds_of, passes
from mezzo.distributed.fsdp import fully_shard

_STEPS, _EXAMPLES_EACH = 5, 16


def _large(device: str) -> Tensor:
    """Enough to show a link's bandwidth, and not its latency."""
    return mezzo.zeros(2**16 if device == "cpu" else 2**23, device=device)


def _rate(size: float, milliseconds: float) -> str:
    return f"{size / milliseconds / 1e6:.1f} GB/s"


def _check_training(
    wrap: Callable[[nn.Module], nn.Module], devices: Sequence[str], rank: int = 0, ranks: int = 1
) -> str:
    """The weights after a few captured steps must be those of one device."""

    def trainer(model: nn.Module) -> Callable[[Tensor], None]:
        optimizer = mezzo.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        def step(x: Tensor) -> None:
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()

        return step

    def network() -> nn.Module:
        mezzo.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64)).to(devices[0])

    model, reference = wrap(network()), network()
    step, whole = mezzo.capture(trainer(model)), trainer(reference)
    for _ in range(_STEPS):
        batch = mezzo.randn(_EXAMPLES_EACH * ranks * len(devices), 64).to(devices[0])
        step(own := batch.chunk(ranks)[rank])
        whole(batch)
    error = expect_near(model.state_dict().values(), reference.state_dict().values(), 1e-4)
    return f"{error}, {milliseconds_of(lambda: step(own), devices):.2f} ms a step"


def _check_copy(source: str, target: str) -> str:
    values, copy = _large(source).normal_(), _large(target)
    time = milliseconds_of(lambda: copy.copy_(values), [source, target])
    expect_near([copy], [values], 0)
    return _rate(values.nbytes, time)


def check_one_process(devices: Sequence[str]) -> list[bool]:
    copies = [
        passes(
            f"copy from {devices[0]} to {other}", functools.partial(_check_copy, devices[0], other)
        )
        for other in devices[1:]
    ]
    wrap = functools.partial(nn.DataParallel, device_ids=devices)
    return [*copies, passes("DataParallel", lambda: _check_training(wrap, devices))]


def check_ranks(devices: Sequence[str]) -> bool:
    launch = [sys.executable, "-m", "mezzo", "launch", "--nproc", str(len(devices))]
    return subprocess.run([*launch, "-m", __name__], check=False).returncode == 0


def _check_all_reduce(device: str, rank: int, ranks: int) -> str:
    x = _large(device).fill_(rank + 1)
    dist.all_reduce(x)
    expect_near([x], [mezzo.full_like(x, ranks * (ranks + 1) / 2)], 0)
    time = milliseconds_of(functools.partial(dist.all_reduce, x.zero_()), [device])
    # Each rank sends and receives this much, in a ring.
    sent = 2 * x.nbytes * (ranks - 1) / ranks
    return f"{time:.2f} ms for {x.nbytes / 2**20:g} MiB, {_rate(sent, time)}"


def _check_others(device: str, rank: int, ranks: int) -> str:
    table = mezzo.arange(float(ranks * ranks), device=device).view(ranks, ranks)
    gathered, column, total = (mezzo.zeros_like(x) for x in (table, table[0], table[0]))
    dist.all_gather_into_tensor(gathered, table[rank])
    dist.all_to_all_single(column, table[rank])
    dist.reduce_scatter_tensor(total, table)
    dist.broadcast(last := table[rank].clone(), ranks - 1)
    expected = [table, table[:, rank], ranks * table[rank], table[-1]]
    return expect_near([gathered, column, total, last], expected, 0)


def _run_as_rank() -> None:
    dist.init_process_group(timeout=timedelta(minutes=2))
    rank, ranks = dist.get_rank(), dist.get_world_size()
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    training = functools.partial(_check_training, devices=[device], rank=rank, ranks=ranks)
    checks = {
        "all_reduce": lambda: _check_all_reduce(device, rank, ranks),
        "the other collectives": lambda: _check_others(device, rank, ranks),
        "DistributedDataParallel": lambda: training(nn.parallel.DistributedDataParallel),
        "fully_shard": lambda: training(fully_shard),
    }
    # After a failure the ranks may be out of step, so nothing more is tried.
    if not all(passes(name, check, quietly=rank > 0) for name, check in checks.items()):
        raise SystemExit(1)


if __name__ == "__main__":
    _run_as_rank()
