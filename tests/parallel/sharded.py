"""What each rank checks of `fully_shard`: `python -m tests.parallel.sharded DEVICE [NAME...]`."""

import copy
import gc
import io
import math

import pytest

import mezzo
import mezzo.distributed as dist
from mezzo import nn
from mezzo.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from mezzo.models import BertConfig, BertForMaskedLM
from mezzo.nn.utils import clip_grad_norm_
from tests.parallel.llama import Llama, sentences
from tests.parallel.networks import (
    Branching,
    assert_near,
    assert_same_state,
    batch,
    loss_of,
    made,
    momentum,
    trainer,
)
from tests.parallel.scenarios import mine, run_scenarios

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


def sharded(model, **options):
    for block in model.blocks:
        fully_shard(block, **options)
    return fully_shard(model, **options)


def pair_of_llamas(device, **options):
    """Each rank starts from other weights, on the CPU."""
    return sharded(made(Llama, "cpu", seed=dist.get_rank()), **options), made(Llama, device)


def adamw(model):
    matrices, others = (
        [x for x in model.parameters() if (x.ndim > 1) == is_one] for is_one in (True, False)
    )
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    return mezzo.optim.AdamW(groups, lr=0.01, eps=1e-3, weight_decay=0.1)


def clipping_trainer(model, optimizer, norm_type=2):
    def step(ids):
        optimizer.zero_grad()
        model(ids).backward()
        norm = clip_grad_norm_(model.parameters(), 0.05, norm_type)
        optimizer.step()
        return norm

    return step


@scenario
def weights_are_those_of_one_process(device, rank, size):
    for prepare, norm_type, steps in ((lambda step: step, math.inf, 3), (mezzo.capture, 2, 7)):
        model, reference = pair_of_llamas(device)
        step = prepare(clipping_trainer(model, adamw(model), norm_type))
        whole = clipping_trainer(reference, adamw(reference), norm_type)
        for i in range(steps):
            norm = whole(sentences(i, device))
            assert_near(step(mine(sentences(i, device))), norm)
        assert norm > 0.05 and isinstance(model, FSDPModule) and isinstance(model, Llama)
        assert_same_state(model, reference)
    assert step.stats.replayed >= 3


@scenario
def weights_travel_in_16_bits_and_all_ranks_skip_an_overflow(device, rank, size):
    def scaled_trainer(model):
        optimizer, scaler = momentum(model), mezzo.amp.GradScaler(device, 256, growth_interval=3)

        def step(ids, poison):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.float16):
                loss = model(ids)
            scaler.scale(loss).backward()
            model.head.weight.grad[-1, -1] += poison  # A row that only the last rank holds.
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()

        return step, scaler

    for prepare in (lambda step: step, mezzo.capture):
        (model, reference), seen = pair_of_llamas(device), set()
        first = model.blocks[0]
        hook = first.register_forward_pre_hook(
            lambda block, _, seen=seen: seen.add((block.q.weight.dtype, block.norm1.weight.dtype))
        )
        (step, scaler), (whole, whole_scaler) = scaled_trainer(model), scaled_trainer(reference)
        step = prepare(step)
        for i in range(6):
            poison = mezzo.tensor(math.inf if i in (1, 4) else 0.0, device=device)
            step(
                mine(sentences(i, device)), poison if rank == size - 1 else mezzo.zeros_like(poison)
            )
            whole(sentences(i, device), poison)
            hook.remove()
        assert scaler.state_dict() == whole_scaler.state_dict() and scaler.skipped_steps() == 2
        assert seen == {(mezzo.float16, mezzo.float32)}
        assert_same_state(model, reference, 1e-3)


@scenario
def a_policy_casts_all_weights(device, rank, size):
    model, reference = pair_of_llamas(device, mp_policy=MixedPrecisionPolicy(mezzo.bfloat16))
    losses = model(sentences(0, device)), reference.bfloat16()(sentences(0, device))
    assert_near(*losses, 1e-2)
    losses[0].backward()
    assert model.head.weight.dtype == model.head.weight.grad.dtype == mezzo.float32


@scenario
def a_rank_holds_only_its_share(device, rank, size):
    backend = mezzo._C.backend(device)

    def held():
        gc.collect()
        backend.synchronize()
        backend.empty_cache()
        backend.reset_peak_memory()
        return backend.memory_stats().allocated

    start, ids = held(), mine(sentences(0, device))[:1]
    model = made(Llama, "cpu", 128, 8)
    weights = sum(4 * x.numel() for x in model.parameters())
    step = trainer(sharded(model), adamw(model), lambda model, ids: model(ids))
    for _ in range(2):
        step(ids)
    # Weights, gradients and two moments.
    assert 4 * weights * 0.9 / size < held() - start < 4 * weights * 1.2 / size
    if device != "cpu":
        return  # cuBLAS's workspace alone is larger than this model.
    # Each block is an eighth of the weights, of which a step needs a few copies at once.
    for call, steps in ((step, 1), (mezzo.capture(step), 4)):
        before = held()
        for _ in range(steps):
            call(ids)
        extra = backend.memory_stats().peak - before
        assert extra < weights * (0.7 + 1.2 / size), extra / weights


@scenario
def the_next_layer_is_gathered_ahead(device, rank, size):
    model = sharded(Llama())
    for _ in range(2):
        with mezzo.profiler.profile() as profile:
            model(sentences(0, device)).backward()
    order = "".join(
        "c" if x.name == "collective" else "g"
        for x in profile.events()
        if x.activity == "primitive" and x.name in ("collective", "matmul")
    )
    # The model's own weights and two blocks' come first, and the last block is followed by none.
    assert order.startswith("ccc" + "g") and order.count("c") == 4 + 3 + 4, order


@scenario
def checkpoints_load_at_any_size(device, rank, size):
    def through_a_file(state):
        mezzo.save(state, file := io.BytesIO())
        return mezzo.load(io.BytesIO(file.getvalue()))

    pair, _ = dist.new_subgroups(2)
    reference = made(Llama, device)
    whole = clipping_trainer(reference, adamw(reference))
    # From all ranks to pairs of them, to a plain model, and back.
    stages = [(None, size), (pair, 2), (None, 1), (None, size)]
    saved = None
    for i, (group, ranks) in enumerate(stages):
        model = made(Llama, device, seed=i)
        model = sharded(model, mesh=group) if ranks > 1 else model
        optimizer = adamw(model)
        if saved:
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
        clipping_trainer(model, optimizer)(sentences(i, device).chunk(ranks)[rank % ranks])
        whole(sentences(i, device))
        saved = through_a_file({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    assert_same_state(model, reference)
    with pytest.raises(RuntimeError, match=r"head.weight: the state has shape \[\d+, 32\], but"):
        model.load_state_dict(saved["model"] | {"head.weight": model.head.weight.detach()})


@scenario
def recomputing_tying_freezing_and_accumulating(device, rank, size):
    def unusual(model):
        model.head.weight, model.recomputes = model.word.weight, True
        model.blocks[0].requires_grad_(False)
        model.blocks[1].recomputes = True
        return model

    model, reference = sharded(unusual(made(Llama, device))), unusual(made(Llama, device))
    for network, part in ((model, mine), (reference, lambda x: x)):
        optimizer = momentum(network)
        for network.recomputes in (True, False):
            optimizer.zero_grad()
            loss = network(part(sentences(0, device))) + network(part(sentences(1, device)))
            loss.backward(retain_graph=True)
            loss.backward()
            optimizer.step()
    assert_same_state(model, reference, 1e-4)


@scenario
def parameters_may_go_unused_or_be_smaller_than_the_job(device, rank, size):
    class Odd(Branching):
        def __init__(self):
            super().__init__()
            self.gain, self.router = nn.Parameter(mezzo.tensor(1.5)), nn.Linear(3, 1)

        def forward(self, x, branch):
            y = super().forward(x, branch) * self.gain
            with mezzo.autocast(device, enabled=False):
                return self.router(y.float())

    model, reference = fully_shard(made(Odd, device)), made(Odd, device)
    with mezzo.autocast(device, mezzo.bfloat16):
        assert_near(model(batch(0, device), True), reference(batch(0, device), True))
    optimizers = [mezzo.optim.AdamW(x.parameters(), lr=0.01, eps=1e-3) for x in (model, reference)]
    for i in range(2):
        trainer(model, optimizers[0], lambda m, x: loss_of(m(x, rank != 1)))(mine(batch(i, device)))
        trainer(
            reference,
            optimizers[1],
            lambda m, xs: sum(loss_of(m(x, r != 1)) for r, x in enumerate(xs)) / size,
        )(batch(i, device).chunk(size))
        optimizers[0].load_state_dict(optimizers[0].state_dict())
    assert model.pooler.weight.grad is None
    assert_same_state(model, reference)


@scenario
def modules_that_are_written_in_cpp(device, rank, size):
    def bert():
        return BertForMaskedLM(
            BertConfig(
                vocab_size=131,
                hidden_size=32,
                num_hidden_layers=2,
                num_attention_heads=2,
                intermediate_size=64,
            )
        ).eval()

    model, reference = made(bert, device), made(bert, device)
    fully_shard(list(model.bert.encoder.layer))
    fully_shard(model)
    for network, part in ((model, mine), (reference, lambda x: x)):
        for i in range(2):
            ids = part(sentences(i, device))
            trainer(network, momentum(network), lambda m, ids: m(ids, labels=ids).loss)(ids)
    assert_same_state(model, reference)


@scenario
def what_would_be_wrong_is_refused(device, rank, size):
    model, x = fully_shard(made(Branching, device)), batch(0, device)
    model(x).sum().backward()
    for kind in (mezzo.optim.LAMB, mezzo.optim.Adafactor):
        with pytest.raises(RuntimeError, match="each parameter as a whole"):
            kind(model.parameters()).step()
    with pytest.raises(ValueError, match="averages gradients by itself"):
        nn.parallel.DistributedDataParallel(model)
    with pytest.raises(TypeError, match="use its state_dict"):
        copy.deepcopy(model)
    hook = model.head.register_forward_pre_hook(
        lambda head, _: [head.bias.detach().zero_(), None][1]
    )
    with pytest.raises(RuntimeError, match="has written to a parameter"):
        model(x)
    hook.remove()
    model.head = nn.Linear(16, 3)
    with pytest.raises(RuntimeError, match="have changed since"):
        model(x)


if __name__ == "__main__":
    run_scenarios(SCENARIOS)
