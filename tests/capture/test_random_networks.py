"""Random networks with loops, convolutions, norms and writes train alike, eager and captured."""

import itertools
import random

import pytest

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from tests.capture.steps import agree_in_norm, passes_in, with_gradients
from tests.support import assert_close

BATCH, WIDTH, SIDE, STEPS = 3, 8, 4, 9


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.table = nn.Embedding(WIDTH, WIDTH), nn.Parameter(mezzo.randn(WIDTH, WIDTH))
        self.linear, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm, self.batch_norm = nn.LayerNorm(WIDTH, eps=0.1), nn.BatchNorm2d(WIDTH, eps=0.1)
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.gru, self.cell = nn.GRU(WIDTH, WIDTH, 2), nn.LSTMCell(WIDTH, WIDTH)
        self.register_buffer("seen", mezzo.zeros(WIDTH))


def attend(query, memory):
    weights = mezzo.bmm(memory, query[:, :, None]).softmax(1)
    return mezzo.bmm(weights.transpose(1, 2), memory)[:, 0]


def remember(m, x):
    m.seen.mul_(0.5).add_(x.detach().mean(0))
    return x + m.seen.clone()


# From the parts and two pictures to one.
ON_PICTURES = [
    lambda m, a, b: m.conv(a),
    lambda m, a, b: m.conv(a).relu_() + b,
    lambda m, a, b: (m.batch_norm(a) + b).relu_(),
    lambda m, a, b: F.instance_norm(a, eps=0.1) * b.sigmoid(),
    lambda m, a, b: F.avg_pool2d(F.pad(a, (1, 0, 1, 0)), 2, 1),
    lambda m, a, b: F.max_pool2d(a, 3, 1, 1),
    lambda m, a, b: mezzo.cat([a[:, :3], b[:, 3:]], 1),
    lambda m, a, b: a.transpose(2, 3) - b.mean((0, 2), keepdim=True),
    lambda m, a, b: m.norm(a.movedim(1, -1) + F.dropout(b.movedim(1, -1), 0.2)).movedim(-1, 1),
]

# From the parts, two rows of features and what they may attend to, to one row.
ON_ROWS = [
    lambda m, a, b, memory: m.linear(a).tanh(),
    lambda m, a, b, memory: m.linear(a).add_(b).relu_(),
    lambda m, a, b, memory: (a @ m.table + m.linear.bias).sigmoid(),
    lambda m, a, b, memory: (m.table @ a.t()).t().sin(),
    lambda m, a, b, memory: m.norm(a + F.dropout(m.linear(b), 0.2)),
    lambda m, a, b, memory: m.cell(a, (b, b))[0],
    lambda m, a, b, memory: attend(a, memory),
    lambda m, a, b, memory: attend(a, memory * 0.5) + memory[:, 1],
    lambda m, a, b, memory: a.softmax(1) * b - a.mean(0),
    lambda m, a, b, memory: mezzo.cat([b[:, 5:], a[:, :5]], 1),
    lambda m, a, b, memory: remember(m, a),
    lambda m, a, b, memory: a.detach() * b.cos(),
]


def random_loss(seed, m, pictures, words):
    choose = random.Random(seed).choice
    maps = [pictures, m.conv(pictures)]
    for _ in range(4):
        maps.append(choose(ON_PICTURES)(m, maps[-1], choose(maps)))
    memory = maps[-1].flatten(2).transpose(1, 2).tanh()

    # Every time step makes the same choices, from its input and what the last step left.
    body = [(choose(ON_ROWS), choose([-1, -1, 0]), choose([-1, 0, 1, 1])) for _ in range(4)]
    uses_stack, carries, sums_as_it_goes = (choose([False, True]) for _ in range(3))
    carried, state, losses = memory[:, 0], None, []
    for word, following in itertools.pairwise(words):
        rows = [m.words(word), carried]
        for index, (op, first, second) in enumerate(body):
            if uses_stack and index == seed % 2:
                output, state = m.gru(rows[first][None], state)
                rows.append(output[0])
            rows.append(op(m, rows[first], rows[second], memory))
        carried = rows[-1] if carries else carried
        losses.append(F.cross_entropy(m.out(rows[-1]), following))
    return sum(losses) / STEPS if sums_as_it_goes else mezzo.stack(losses).mean()


def training(seed, device, wrap):
    mezzo.manual_seed(seed)
    m = Parts().to(device, mezzo.float64)
    optimizer = mezzo.optim.SGD(m.parameters(), lr=0.05, momentum=0.5)

    def step(pictures, words):
        optimizer.zero_grad(set_to_none=seed % 3 > 0)
        loss = random_loss(seed, m, pictures, words)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step, losses = wrap(step), []
    for _ in range(5):
        pictures = mezzo.randn(BATCH, WIDTH, SIDE, SIDE, device=device).double()
        losses.append(step(pictures, mezzo.randint(WIDTH, (STEPS + 1, BATCH), device=device)))
    state = [x.double().flatten() for x in (*losses, *m.state_dict().values())]
    return step, mezzo.cat(state)


def check(seed, device):
    _, expected = training(seed, device, lambda step: step)
    left_out = random.Random(seed).sample(mezzo._C.capture_passes(), 3)
    for disabled in ([], left_out):
        step, actual = training(seed, device, lambda f, off=disabled: mezzo.capture(f, disable=off))
        assert step.stats.replayed > 0
        assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("first", range(6))
def test_random_networks_train_alike(first, device):
    # A GPU compiles each fused kernel, so there a few networks stand for the rest.
    for seed in range(first, 30 if device == "cpu" else 6, 6):
        check(seed, device)


def spelt_gelu(x):
    return x * 0.5 * (1 + (x / 1.41421).erf())


def random_head_loss(seed, m, words):
    """Wide enough for the passes that wait for large tensors."""
    shuffled = random.Random(seed).sample
    x = m["words"](words)
    for activation in shuffled([F.relu, spelt_gelu], 2):
        x = m["mix"](activation(m["up"](x)) * m["gate"](x).sigmoid())
        heads = x.unflatten(2, (2, -1)).transpose(1, 2)
        x = x + ((heads @ heads.transpose(2, 3) / 4).softmax(-1) @ heads).transpose(1, 2).flatten(2)
    if seed == 2:
        first, scored = m["mix"](x.tanh())[:, 0], words[:, :24]
        logits = F.linear(x[:, :24] + first[:, None], m["words"].weight)
        return F.cross_entropy(
            logits.flatten(0, 1), scored.where(scored < 900, -100).flatten(), label_smoothing=0.1
        )
    if seed % 2:
        logits = F.linear(x, m["words"].weight).transpose(1, 2)
        return F.cross_entropy(logits, words, label_smoothing=0.1)
    logits = F.linear(x[:, :9], m["words"].weight).float()[:, :-1]
    return F.nll_loss(logits.flatten(0, 1).log_softmax(1), words[:, 1:9].flatten())


def step_in_16_bits(seed, device, dtype, is_wide):
    def make_step():
        if is_wide:
            m = nn.ModuleDict({name: nn.Linear(32, 32) for name in ("up", "gate", "mix")})
            m["words"] = nn.Embedding(8208, 32)
            nn.init.normal_(m["words"].weight, std=0.3)
            inputs, loss_of = [mezzo.randint(8200, (128, 64))], random_head_loss
        else:
            pictures = mezzo.randn(BATCH, WIDTH, SIDE, SIDE)
            m, loss_of = Parts(), random_loss
            inputs = [pictures, mezzo.randint(WIDTH, (STEPS + 1, BATCH))]
        m, inputs = m.to(device), [x.to(device) for x in inputs]
        # With no rate, the two runs cannot drift apart, and their gradients stay comparable.
        optimizer = mezzo.optim.SGD(m.parameters(), lr=0)

        def step():
            optimizer.zero_grad()
            with mezzo.autocast(device, dtype):
                loss = loss_of(seed, m, *inputs)
            (loss * 64).backward()
            nn.utils.clip_grad_norm_(m.parameters(), 1)
            optimizer.step()
            return loss, mezzo.cat([p.grad.flatten() for p in m.parameters() if p.grad is not None])

        return step

    return agree_in_norm(make_step, 2e-2)


def step_in_8_bits(seed):
    """A random feed-forward network on large channels-last pictures, of which some is dropped."""
    choose = random.Random(seed).choice
    activations = [choose([F.relu, F.silu, mezzo.tanh]) for _ in range(2)]

    def make_step():
        m = nn.ModuleList([nn.Conv2d(8, 32, 1), nn.Linear(32, 64), nn.Linear(64, 32)])
        pictures = mezzo.randn(2, 8, 48, 48)

        def step():
            with mezzo.autocast("cpu", mezzo.float8):
                x = F.dropout(activations[0](m[0](pictures)), 0.2).movedim(1, -1)
                loss = m[2](activations[1](m[1](x))).float().square().sum()
            return with_gradients(m, loss)

        return step

    return agree_in_norm(make_step, 2e-2)


def step_with_large_weights(seed):
    activations = random.Random(seed).choices([nn.ReLU, nn.SiLU, nn.Tanh], k=4)

    def make_step():
        m = nn.Sequential(*(f for kind in activations for f in (nn.Linear(1024, 1024), kind())))
        x, optimizer = mezzo.randn(8, 1024), mezzo.optim.Adam(m.parameters(), lr=0)

        def step():
            optimizer.zero_grad()
            with mezzo.autocast("cpu", mezzo.bfloat16):
                m(x).float().square().sum().backward()
            optimizer.step()
            return [state["exp_avg"] * 1 for state in optimizer.state.values()]

        return step

    return agree_in_norm(make_step, 2e-2)


def test_random_networks_in_16_bits_agree_and_reach_every_pass(device):
    reached = set()
    cases = [(seed, False) for seed in range(12 if device == "cpu" else 4)]
    for seed, is_wide in [*cases, (0, True), (1, True), (2, True)]:
        dtype = [mezzo.bfloat16, mezzo.float16][seed % 2]
        reached |= passes_in(step_in_16_bits(seed, device, dtype, is_wide))
    if device == "cpu":
        reached |= passes_in(step_in_8_bits(0)) | passes_in(step_in_8_bits(1))
        reached |= passes_in(step_with_large_weights(0))
        assert set(mezzo._C.capture_passes()) - reached == {"branches"}
