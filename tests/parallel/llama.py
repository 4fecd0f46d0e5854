"""A small llama, whose sizes do not divide evenly among ranks."""

import numpy as np

import mezzo
import mezzo.nn.functional as F
from mezzo import nn
from mezzo.utils.checkpoint import checkpoint

VOCABULARY, LENGTH, HEAD = 131, 8, 16


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + mezzo.cat((-second, first), -1) * angles.sin()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        hidden = width * 11 // 4 + 1
        self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in "qo")
        self.k, self.v = (nn.Linear(width, width // 2, bias=False) for _ in "kv")
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in "gu")
        self.down = nn.Linear(hidden, width, bias=False)
        self.recomputes = False

    def feed_forward(self, x):
        h = self.norm2(x)
        return self.down(F.silu(self.gate(h)) * self.up(h))

    def forward(self, x, angles):
        h = self.norm1(x)
        q, k, v = (f(h).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        q, k = rotated(q, angles).to(v.dtype), rotated(k, angles).to(v.dtype)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + (checkpoint(self.feed_forward, x) if self.recomputes else self.feed_forward(x))


class Llama(nn.Module):
    def __init__(self, width=32, layers=3):
        super().__init__()
        self.word, self.norm = nn.Embedding(VOCABULARY, width), nn.RMSNorm(width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY, bias=False)
        rates = 100.0 ** (-mezzo.arange(HEAD // 2) / (HEAD // 2))
        self.register_buffer(
            "angles", mezzo.outer(mezzo.arange(LENGTH).float(), rates).repeat(1, 2)
        )
        self.recomputes = False

    def forward(self, ids):
        x = self.word(ids)
        for block in self.blocks:
            x = checkpoint(block, x, self.angles) if self.recomputes else block(x, self.angles)
        logits = self.head(self.norm(x)).float()
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def sentences(step, device):
    return mezzo.tensor(np.random.default_rng(step).integers(VOCABULARY, size=(4, LENGTH))).to(
        device
    )
