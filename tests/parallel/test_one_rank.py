import pytest

import mezzo
import mezzo.distributed as dist
from mezzo import amp, nn
from mezzo.distributed.optim import ZeroRedundancyOptimizer
from mezzo.nn.parallel import DistributedDataParallel
from tests.parallel.jobs import need_backend
from tests.parallel.networks import Branching, assert_same_gradients, batch, loss_of, made, momentum


@pytest.fixture
def alone():
    need_backend("cpu")
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


def test_buckets_leave_during_the_pass_while_an_older_graph_lives(alone):
    module = made(Branching, "cpu")
    model, early, losses = DistributedDataParallel(module, bucket_cap_mb=1e-4), [], []

    def watch(_, inputs, output):
        output.register_hook(lambda _: early.append(module.head.weight.grad is not None))

    module.body[0].register_forward_hook(watch)
    for i in range(2):
        model.zero_grad()
        losses.append(loss_of(model(batch(i, "cpu"))))
        losses[-1].backward()
    assert early == [True, True]


def test_gradients_that_leave_their_bucket_come_back(alone):
    model, reference = DistributedDataParallel(made(Branching, "cpu")), made(Branching, "cpu")
    for network in (model, reference):
        _, optimizer = amp.initialize(network, momentum(network), loss_scale=4)
        for i in range(3):
            with amp.scale_loss(loss_of(network(batch(i, "cpu"))), optimizer) as scaled:
                scaled.backward()
        first = next(network.parameters())
        for _ in range(2):
            loss_of(network(batch(3, "cpu"))).backward()
            first.grad.data = first.grad.data * 2
    assert_same_gradients(model, reference, 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.init_process_group("mpi"), "must be nccl or gloo"),
        (lambda: dist.init_process_group(rank=2, world_size=2), "no rank 2 among 2"),
        (lambda: dist.init_process_group(init_method="file:///a"), "tcp://HOST:PORT"),
        (lambda: dist.all_reduce(mezzo.ones(1)), "call init_process_group"),
        (lambda: DistributedDataParallel(nn.Linear(1, 1)), "call init_process_group"),
    ],
)
def test_mistakes_before_there_is_a_group(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not dist.is_initialized()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.init_process_group("gloo"), "already"),
        (lambda: dist.broadcast(mezzo.ones(1), 1), "no rank 1 among 1"),
        (lambda: dist.new_group([0, 1]), "no rank 1 among 1"),
        (lambda: dist.new_group([0, 0]), "listed twice"),
        (lambda: dist.send(mezzo.ones(1), 0), "to itself only"),
        (lambda: dist.recv(mezzo.ones(1)), "name the sender"),
        (lambda: dist.all_to_all_single(mezzo.ones(2), mezzo.ones(3)), "sends itself"),
        (lambda: dist.all_reduce(mezzo.tensor([1]), dist.ReduceOp.AVG), "floating-point"),
        (lambda: dist.all_gather_into_tensor(mezzo.ones(3), mezzo.ones(2)), "does not hold"),
        (lambda: DistributedDataParallel(nn.ReLU()), "no parameter to train"),
        (lambda: DistributedDataParallel(nn.Linear(1, 1), device_ids=[0]), "the module is on"),
        (lambda: ZeroRedundancyOptimizer([mezzo.ones(1)], mezzo.optim.SGD).state_dict(), "sharded"),
    ],
)
def test_mistakes_in_a_group(alone, call, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        call()
