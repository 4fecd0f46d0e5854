"""Random programs of views, copies, joins and writes give the same numbers eager and captured.

All values are small whole numbers, so no order of summation and no dtype changes a result.
"""

import random

import pytest

import mezzo
import mezzo.nn.functional as F

SIZES = (1, 2, 4, 6, 16, 32)
DTYPES = (mezzo.float32, mezzo.float32, mezzo.bfloat16, mezzo.float16, mezzo.float64)


def whole_numbers(*shape, device):
    return mezzo.randint(-3, 4, shape, device=device).float()


class Bounded(mezzo.autograd.Function):
    """Keeps values and gradients small."""

    @staticmethod
    def forward(ctx, x):
        return x.clamp(-3, 3)

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-1, 1)


class Program:
    """Every call makes the same choices."""

    def __init__(self, seed, device):
        mezzo.manual_seed(seed)
        self.seed, self.device, sizes = seed, device, random.Random(seed)
        self.rows, self.columns = sizes.choice(SIZES[1:]), sizes.choice(SIZES[1:])
        self.state = whole_numbers(self.rows, self.columns, device=device)
        self.weights = {
            (a, b): whole_numbers(a, b, device=device).requires_grad_()
            for a in SIZES
            for b in SIZES
        }

    def fitted(self, x, shape):
        """A tensor of that shape, as a view of `x` where that can be."""
        for dim, size in enumerate(shape):
            if x.shape[dim] == 1 and self.random.random() < 0.7:
                x = x.expand(*x.shape[:dim], size, *x.shape[dim + 1 :])
            x = x if x.shape[dim] >= size else mezzo.cat([x] * -(-size // x.shape[dim]), dim)
            x = x.narrow(dim, self.random.randint(0, x.shape[dim] - size), size)
        return x

    def part(self, x):
        dim, step = self.random.randrange(2), self.random.choice([1, 1, 2])
        first = self.random.randrange(x.shape[dim])
        return x[
            (slice(None),) * dim + (slice(first, self.random.choice([None, first + 2]), step),)
        ]

    def linear(self, x, outputs=None):
        inputs = max(size for size in SIZES if size <= x.shape[1])
        weight = self.weights[inputs, outputs or self.random.choice(SIZES)]
        return Bounded.apply(x[:, :inputs].float() @ weight)

    def loop(self, a, b):
        kind, steps, outputs = self.random.randrange(4), self.random.randint(4, 6), []
        sequence, state, choices = (
            self.fitted(a, (2 * steps, a.shape[1])),
            0,
            self.random.getstate(),
        )
        for step in range(steps):
            self.random.setstate(choices)
            y = self.linear(sequence[2 * step : 2 * step + 2], 4)
            y = y + self.fitted(b, (2, 4)).float() if kind % 2 else y
            state = Bounded.apply(y - state)
            outputs.append(state if kind == 3 else y)
        if self.random.random() < 0.3:
            return Bounded.apply(sum(outputs))
        return mezzo.stack(outputs, self.random.randrange(3)).flatten(
            *self.random.choice([(0, 1), (1, 2)])
        )

    def derived(self, a, b):
        dim = self.random.randrange(2)
        rows = mezzo.arange(5, device=self.device) * 3 % a.shape[0]
        like = lambda: self.fitted(b, a.shape).to(a.dtype)  # noqa: E731
        choices = [
            lambda: a.t(),
            lambda: a.t().contiguous(),
            lambda: a.clone(),
            lambda: a.flip(dim),
            lambda: a.reshape(a.shape[::-1]),
            lambda: a.to(self.random.choice(DTYPES)),
            lambda: self.part(a),
            lambda: self.part(a).contiguous(),
            lambda: mezzo.cat([a, like()], dim),
            lambda: mezzo.cat([-self.part(a).reshape(1, -1), a.reshape(1, -1)], 1),
            lambda: mezzo.stack([a, like()], self.random.randrange(3)).flatten(dim, dim + 1),
            lambda: F.pad(a, (1, 0, 0, 2)),
            lambda: Bounded.apply(a + like()),
            lambda: Bounded.apply(a * like()),
            lambda: Bounded.apply(a.float().sum(dim, keepdim=True)),
            lambda: a.relu(),
            lambda: a[rows],
            lambda: Bounded.apply(
                a.index_add(0, rows, self.fitted(b, (5, a.shape[1])).to(a.dtype))
            ),
            lambda: self.linear(a),
            lambda: self.part(self.linear(a, 32)).contiguous(),
            lambda: self.loop(a, b),
        ]
        return self.random.choice(choices)()[:64, :64]

    def write(self, a, b):
        target = self.part(a) if self.random.random() < 0.7 else a
        if 0 in target.stride():
            return
        source = self.fitted(b, target.shape).clone()
        choices = [
            target.zero_,
            target.neg_,
            lambda: target.copy_(source),
            lambda: target.add_(source.to(a.dtype)).clamp_(-3, 3),
        ]
        self.random.choice(choices)()

    def __call__(self, x):
        self.random = random.Random(self.seed)
        pick = lambda pool: self.random.choice(pool[-self.random.choice([1, 2, 99]) :])  # noqa: E731
        plain, taped = [self.state, x, x * 1], [self.linear(x.clone())]
        with mezzo.no_grad():
            for _ in range(10):
                plain.append(self.derived(pick(plain), pick(plain)))
                if self.random.random() < 0.3:
                    self.write(self.random.choice(plain), pick(plain))
        for _ in range(6):
            taped.append(self.derived(pick(taped), pick(taped)))
        taped[-1].backward(self.fitted(plain[-1], taped[-1].shape).sign().to(taped[-1].dtype))
        return plain[-1], pick(plain), taped[-1].detach()


def outcomes(seed, device, wrap):
    program, seen = Program(seed, device), []
    step = wrap(program)
    for _ in range(5):
        x = whole_numbers(program.rows, program.columns, device=device)
        results = [*step(x), x, program.state, *(w.grad for w in program.weights.values())]
        seen.append([y.tolist() for y in results if y is not None])
        if seed % 2:
            for weight in program.weights.values():
                weight.grad = None
    return seen


def check(seed, device):
    assert outcomes(seed, device, mezzo.capture) == outcomes(seed, device, lambda step: step), seed


@pytest.mark.parametrize("first", range(4))
def test_random_copies_agree(first, device):
    # A GPU compiles each fused kernel, so there a few programs stand for the rest.
    for seed in range(first, 200 if device == "cpu" else 4, 4):
        check(seed, device)
