"""What each rank of a healthy job runs: `python -m tests.parallel.scenarios DEVICE [NAME...]`."""

import contextlib
import copy
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np

import mezzo
import mezzo.distributed as dist
from mezzo import nn
from mezzo.distributed.algorithms.ddp_comm_hooks import default_hooks
from mezzo.distributed.optim import ZeroRedundancyOptimizer
from mezzo.nn.parallel import DistributedDataParallel
from tests.parallel.networks import (
    Branching,
    Coded,
    Masked,
    assert_near,
    assert_same_gradients,
    assert_same_state,
    batch,
    loss_of,
    made,
    momentum,
    trainer,
)

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


def mine(x):
    return x.chunk(dist.get_world_size())[dist.get_rank()]


def wrapped(kind, device, *arguments, **options):
    """Each rank starts from other weights, and every layer gets a bucket."""
    model = made(kind, device, *arguments, seed=dist.get_rank())
    return DistributedDataParallel(model, bucket_cap_mb=2e-4, **options)


def assert_equal_on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    assert values == [value] * len(values)


def listed(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


@scenario
def collectives(device, rank, size):
    ranks = range(1, size + 1)
    for dtype in (mezzo.float32, mezzo.bfloat16, mezzo.float64, mezzo.int64, mezzo.uint8):
        for op, combine in {"SUM": sum, "MAX": max, "MIN": min, "PRODUCT": np.prod}.items():
            x = mezzo.full((3, 2), rank + 1, dtype=dtype, device=device).t()
            dist.all_reduce(x, getattr(dist.ReduceOp, op))
            assert x.tolist() == [[combine(ranks)] * 3] * 2
    x, flags = mezzo.tensor([rank + 1.0]), mezzo.tensor([rank == 1, True, False], device=device)
    dist.all_reduce(x, dist.ReduceOp.AVG, async_op=True).wait()
    dist.all_reduce(flags)
    assert x.item() == sum(ranks) / size and flags.int().tolist() == [1, 1, 0]

    own = mezzo.tensor([rank, 7], device=device)
    gathered = [mezzo.empty_like(own) for _ in ranks]
    dist.all_gather(gathered, own)
    assert [x.tolist() for x in gathered] == [[r, 7] for r in range(size)]
    dist.reduce_scatter(own, gathered)
    assert own.tolist() == [rank * size, 7 * size]
    dist.broadcast(own, size - 1)
    dist.reduce(own, 0, dist.ReduceOp.SUM)
    assert own[1].item() == 7 * size * (size if rank == 0 else 1)
    dist.all_reduce(mezzo.empty(0, device=device))
    objects = [{"from": rank}]
    dist.broadcast_object_list(objects, 1)
    assert objects == [{"from": 1}]
    dist.barrier()


@scenario
def weights_are_those_of_one_process(device, rank, size):
    for prepare in (lambda step: step, mezzo.capture):
        model, reference = wrapped(Branching, device), made(Branching, device)
        step, whole = (
            prepare(trainer(model, momentum(model))),
            trainer(reference, momentum(reference)),
        )
        for i in range(7):
            step(mine(batch(i, device)))
            whole(batch(i, device))
        assert_same_state(model, reference)
        assert_equal_on_all_ranks(listed(model))
    assert step.stats.replayed >= 3 and len(model.bucket_sizes()) > 3


@scenario
def an_overflow_on_one_rank_is_skipped_by_all(device, rank, size):
    def scaled_trainer(model):
        optimizer, scaler = momentum(model), mezzo.amp.GradScaler(device, 256, growth_interval=3)

        def step(x):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.float16):
                loss = loss_of(model(x))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        return step, scaler

    for prepare in (lambda step: step, mezzo.capture):
        model, reference = wrapped(Branching, device), made(Branching, device)
        (step, scaler), (whole, whole_scaler) = scaled_trainer(model), scaled_trainer(reference)
        step = prepare(step)
        for i in range(8):
            x = batch(i, device)
            x[-1] *= 1e6 if i in (1, 6) else 1
            step(mine(x))
            whole(x)
            assert scaler.state_dict() == whole_scaler.state_dict()
        assert scaler.skipped_steps() == 2
        assert_same_state(model, reference, 2e-3)
        assert_equal_on_all_ranks(listed(model))


@scenario
def parameters_may_go_unused(device, rank, size):
    def whole_loss(model, x, branches):
        pieces = zip(x.chunk(size), branches, strict=True)
        return sum(loss_of(model(*piece)) for piece in pieces) / size

    for prepare in (lambda step: step, mezzo.capture):
        model, reference = wrapped(Branching, device), made(Branching, device)
        step = prepare(trainer(model, momentum(model), lambda m, x, branch: loss_of(m(x, branch))))
        whole = trainer(reference, momentum(reference), whole_loss)
        for i in range(14):
            # Rank 1 always skips the branch. So it comes to replay while the others still record.
            branches = [r != 1 and i % 3 > 0 for r in range(size)]
            step(mine(batch(i, device)), branches[rank])
            dist.all_reduce(mezzo.ones(1, device=device))
            whole(batch(i, device), branches)
            if prepare is not mezzo.capture:
                assert_same_gradients(model, reference)
        assert_same_state(model, reference)
    assert step.stats.replayed > 3


@scenario
def no_sync_is_decided_by_the_backward_pass(device, rank, size):
    model, reference, alone = (
        wrapped(Branching, device),
        made(Branching, device),
        made(Branching, device),
    )
    first, second = batch(0, device), batch(1, device)
    loss = loss_of(model(mine(first)))
    with model.no_sync():
        loss.backward()
    loss_of(alone(mine(first))).backward()
    assert_same_gradients(model, alone)
    loss_of(model(mine(second), False)).backward()
    (loss_of(reference(first)) + loss_of(reference(second, False))).backward()
    assert_same_gradients(model, reference)

    accumulate = mezzo.capture(lambda x: loss_of(model(x)).backward())
    for _ in range(5):
        model.zero_grad(set_to_none=False)
        with model.no_sync():
            accumulate(mine(first))
        assert_near(model.module.head.bias.grad, alone.head.bias.grad)
        accumulate(mine(first))
        assert_equal_on_all_ranks(model.module.head.bias.grad.tolist())
    assert accumulate.stats.replayed >= 4


@scenario
def a_layer_may_be_replaced_after_wrapping(device, rank, size):
    model = wrapped(Branching, device)
    head = model.module.head
    model.module.head = made(nn.Linear, device, head.in_features, head.out_features, seed=rank)
    trainer(model, momentum(model))(mine(batch(0, device)))
    assert_equal_on_all_ranks(listed(model))


@scenario
def the_model_may_be_called_twice(device, rank, size):
    model, reference = (wrapped(Masked, device, nn.SyncBatchNorm), made(Masked, device))
    first, second = batch(0, device), batch(1, device)
    (loss_of(model(mine(first))) + loss_of(model(mine(second)))).backward()
    (loss_of(reference(first)) + loss_of(reference(second))).backward()
    for loss in [loss_of(model(mine(x))) for x in (first, second)]:
        loss.backward()
    for loss in [loss_of(reference(x)) for x in (first, second)]:
        loss.backward()
    assert_same_gradients(model, reference)
    assert_same_state(model, reference)


@scenario
def buffers_follow_their_rules(device, rank, size):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(6, 1)
            for rule in ("broadcast", "average", "sum", "local"):
                self.register_buffer(f"by_{rule}", mezzo.zeros(2), across_ranks=rule)

        def forward(self, x):
            for buffer in self.buffers():
                buffer += rank + 1
            return super().forward(x)

    model = wrapped(Counting, device)
    step = mezzo.capture(trainer(model, momentum(model)))
    for i in range(5):
        step(batch(i, device))
    total = size * (size + 1) / 2
    assert [x[0].item() / 5 for x in model.buffers()] == [1, total / size, total, rank + 1]


@scenario
def codebook_statistics_are_summed(device, rank, size):
    model, reference = wrapped(Coded, device), made(Coded, device)
    before = reference.quantizer.counts.clone()
    vectors = mezzo.tensor([[-2.0]] * 4 + [[3.0]] * 6, device=device)
    model(vectors.split([4, 6] + [0] * (size - 2))[rank]).sum().backward()
    reference(vectors)
    assert (2 * model.module.quantizer.counts - before).tolist() == [4, 6]
    assert_same_state(model, reference)


@scenario
def sync_batch_norm_takes_empty_batches(device, rank, size):
    norm, reference = nn.SyncBatchNorm(3).to(device), nn.BatchNorm2d(3).to(device)
    whole, seed = (
        (batch(0, device, 4, 3, 2, 5) + 100).requires_grad_(),
        batch(1, device, 4, 3, 2, 5),
    )
    expected = reference(whole)
    expected.backward(seed)
    for count in (4 if rank == 1 else 0, 0):
        norm.zero_grad()
        x = whole.detach()[:count].requires_grad_()
        y = norm(x)
        y.backward(seed[:count])
        assert_near(y, expected[:count], 1e-4)
        assert_near(x.grad, whole.grad[:count], 1e-4)
        assert_near(norm.weight.grad, reference.weight.grad * (count > 0), 1e-4)
        assert_near(norm.running_mean, reference.running_mean)
        assert_near(norm.running_var, reference.running_var)


@scenario
def uneven_inputs_can_be_joined(device, rank, size):
    model = wrapped(Masked, device)
    optimizer, scaler = (
        mezzo.optim.AdamW(model.parameters()),
        mezzo.amp.GradScaler(device, 4, growth_interval=4),
    )
    schedule = mezzo.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)

    @mezzo.capture
    def step(x):
        optimizer.zero_grad()
        scaler.scale(loss_of(model(x))).backward()
        scaler.step(optimizer)
        scaler.update()

    for epoch in range(3):
        with model.join():
            for i in range(6 if rank == 1 else 5):
                step(batch(100 * epoch + 10 * i + rank, device))
                schedule.step()
                if i < 5:
                    assert_equal_on_all_ranks((listed(model), scaler.state_dict()))
        assert_equal_on_all_ranks((listed(model), scaler.state_dict(), schedule.get_last_lr()))
    assert scaler.get_scale() == 4 * 2 ** (18 // 4) and schedule.last_epoch == 18
    assert optimizer.state[model.module.linear.weight]["step"].item() == 18


@scenario
def gradients_may_travel_in_bfloat16(device, rank, size):
    model = wrapped(Branching, device)
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    reference = made(Branching, device)
    loss_of(model(mine(batch(0, device)))).backward()
    loss_of(reference(batch(0, device))).backward()
    assert_same_gradients(model, reference, 1e-2)
    gradient = model.module.head.weight.grad
    assert gradient.dtype == mezzo.float32 and mezzo.equal(gradient, gradient.bfloat16().float())


@scenario
def sharded_state_loads_at_another_world_size(device, rank, size):
    model, reference = wrapped(Branching, device), made(Branching, device)
    sharded = ZeroRedundancyOptimizer(model.parameters(), mezzo.optim.AdamW, lr=0.01, eps=1e-3)
    plain = mezzo.optim.AdamW(reference.parameters(), lr=0.01, eps=1e-3)
    step, whole = mezzo.capture(trainer(model, sharded)), trainer(reference, plain)
    for i in range(10):
        if i == 3:
            sharded.consolidate_state_dict(to=1)
            states = [sharded.state_dict() if rank == 1 else None]
            dist.broadcast_object_list(states, 1)
            sharded.load_state_dict(plain.state_dict())
            plain.load_state_dict(states[0])
        step(mine(batch(i, device)))
        whole(batch(i, device))
    assert_same_state(model, reference)
    assert len(sharded.state) < len(plain.state) and step.stats.replayed > 2
    dist.all_reduce(in_all := mezzo.tensor(len(sharded.state), device=device))
    assert in_all.item() == len(plain.state)


@scenario
def parameters_may_thaw_and_wrappers_be_copied(device, rank, size):
    reference, module = made(Branching, device), made(Branching, device)
    module.body.requires_grad_(False)
    model = DistributedDataParallel(module)
    module.body.requires_grad_(True)
    loss_of(reference(batch(0, device))).backward()
    for wrapper in (model, copy.deepcopy(model)):
        loss_of(wrapper(mine(batch(0, device)))).backward()
        assert_same_gradients(wrapper, reference)


@scenario
def one_machine_uses_loopback_only(device, rank, size):
    own = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(str(link.readlink()))
    tables = [path.read_text().splitlines()[1:] for path in Path("/proc/self/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    addresses = {row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in own}
    assert addresses == {"0100007F"}


if __name__ == "__main__":
    device, *names = sys.argv[1:]
    dist.init_process_group("gloo" if device == "cpu" else "nccl", timeout=timedelta(seconds=60))
    for name in names or SCENARIOS:
        SCENARIOS[name](device, dist.get_rank(), dist.get_world_size())
        sys.stdout.write(f"rank {dist.get_rank()} passed {name}\n")
