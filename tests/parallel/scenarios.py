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
from mezzo.compat.collectives import all_gather, all_reduce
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


@scenario
def gradients_go_through_collectives(device, rank, size):
    """All ranks' losses together are those of one process."""
    whole = mezzo.linspace(0, 1, 24, device=device).view(8, 3)
    own = mine(whole).clone().requires_grad_()
    gathered = mezzo.cat(all_gather(own))
    ((own @ gathered.T).sin().sum() + all_reduce(own.sum()).square() / size).backward()
    ((whole.requires_grad_() @ whole.T).sin().sum() + whole.sum().square()).backward()
    assert_near(own.grad, mine(whole.grad))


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
def messages(device, rank, size):
    right, left = (rank + 1) % size, (rank - 1) % size
    own, got = mezzo.full((2, 3), rank + 0.5, device=device), mezzo.zeros(3, 2, device=device)
    if rank == 0:
        dist.send(own, 1)
        dist.send(own[:0], 1)
    elif rank == 1:
        assert dist.recv(got.t(), 0) == 0 and got.tolist() == [[0.5] * 2] * 3
        dist.recv(got[:0], 0)

    # Every rank sends first, and the tags come in another order than they are asked for.
    works = [dist.isend(own + tag, right, tag=tag) for tag in (1, 2)]
    works.append(dist.irecv(second := mezzo.zeros(6), left, tag=2))
    dist.recv(got, left, tag=1)
    assert all(work.wait() for work in works)
    assert (got[0, 0].item(), second[5].item()) == (left + 1.5, left + 2.5)

    @mezzo.capture
    def passed_on(x):
        y = mezzo.empty_like(x)
        pair = [dist.P2POp(dist.isend, x * 2, right), dist.P2POp(dist.irecv, y, left)]
        for work in dist.batch_isend_irecv(pair):
            work.wait()
        return y + 1

    for i in range(6):
        assert passed_on(own + i).tolist() == [[2 * (left + 0.5 + i) + 1] * 3] * 2
    assert passed_on.stats.replayed >= 2


@scenario
def all_to_all_gather_and_scatter(device, rank, size):
    x = mezzo.arange(2 * size, device=device) + 100 * rank
    dist.all_to_all_single(x, x)
    assert x.tolist() == [100 * r + 2 * rank + i for r in range(size) for i in (0, 1)]
    # Rank r gets r rows from each.
    sent = mezzo.full((sum(range(size)), 2), rank, dtype=mezzo.bfloat16, device=device)
    dist.all_to_all_single(got := sent.new_empty(rank * size, 2), sent, [rank] * size, range(size))
    assert got[:, 1].tolist() == [r for r in range(size) for _ in range(rank)]

    own = mezzo.tensor([rank], device=device)
    everyones = [own * 0 for _ in range(size)] if rank == 1 else None
    dist.gather(own, everyones, dst=1)
    dist.scatter(own, everyones and everyones[::-1], src=1)
    assert own.item() == size - 1 - rank
    dist.gather_object(str(rank), names := [None] * size if rank == 0 else None)
    dist.scatter_object_list(mine := [None], names)
    assert mine == [str(rank)]


@scenario
def subgroups(device, rank, size):
    odd = dist.new_group(range(1, size, 2))
    pair, pairs = dist.new_subgroups(2)
    x = mezzo.tensor([rank + 1.0], device=device)
    dist.all_reduce(x, group=odd)
    assert x.item() == (sum(range(2, size + 1, 2)) if rank % 2 else rank + 1)
    assert dist.get_rank(odd) == (rank // 2 if rank % 2 else -1) and len(pairs) == size // 2
    first = rank - rank % 2
    assert dist.get_process_group_ranks(pair) == [first, first + 1]
    dist.broadcast(x, first, pair)
    assert x.item() == first + 1
    dist.send(x * 3, first, pair) if rank % 2 else dist.recv(x, group=pair, group_src=1)
    assert x.item() == (first + 1) * (1 if rank % 2 else 3)
    backend = "gloo" if dist.is_gloo_available() else "nccl"
    dist.all_gather_object(
        names := [None] * size, rank, everyone := dist.new_group(backend=backend)
    )
    assert names == list(range(size)) and dist.get_backend(everyone) == backend

    # The pairs train different models, for different numbers of steps.
    model = DistributedDataParallel(made(Branching, device, seed=rank), process_group=pair)
    reference = made(Branching, device, seed=first)
    step, whole = trainer(model, momentum(model)), trainer(reference, momentum(reference))
    for i in range(2 + first):
        step(batch(i, device).chunk(2)[rank % 2])
        whole(batch(i, device))
    assert_same_state(model, reference)
    with model.join():
        for i in range(rank % 2):
            step(batch(i, device))
    dist.all_gather_object(states := [None] * 2, listed(model), pair)
    assert states[0] == states[1]
    dist.destroy_process_group(pair)


@scenario
def ranks_need_not_capture_together(device, rank, size):
    model, reference = wrapped(Branching, device), made(Branching, device)
    step, whole = trainer(model, momentum(model)), trainer(reference, momentum(reference))
    step = mezzo.capture(step) if rank == 0 else step
    for i in range(7):
        step(mine(batch(i, device)))
        whole(batch(i, device))
    assert_same_state(model, reference)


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


def run_scenarios(scenarios):
    device, *names = sys.argv[1:]
    dist.init_process_group("gloo" if device == "cpu" else "nccl", timeout=timedelta(seconds=60))
    for name in names or scenarios:
        scenarios[name](device, dist.get_rank(), dist.get_world_size())
        sys.stdout.write(f"rank {dist.get_rank()} passed {name}\n")


if __name__ == "__main__":
    run_scenarios(SCENARIOS)
