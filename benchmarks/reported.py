"""Models in the form in which people reported them to be slow, for `mezzo reproduce`.

The other reports' forms are among the workloads already.
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.workloads import SGD, LstmLm, Quantizer, Workload, vqvae


def lstm_buckets(small: bool) -> Workload:
    """Sentences are grouped by length, so a step takes one batch of each length in turn."""
    vocab, width, n, longest = (100, 32, 2, 20) if small else (10000, 650, 32, 60)
    first, *others = ((torch.randint(vocab, (size + 1, n)),) for size in range(10, longest + 1, 10))
    return Workload(LstmLm(vocab, width), first, SGD, clip=5.0, later_batches=others)


class ReplacingQuantizer(Quantizer):
    """Its codebook is a parameter, which each step replaces by a new one."""

    totals: Tensor
    counts: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self.totals = nn.Parameter(self.totals.detach().clone())
        self.counts = self.counts.clone()
        return super().forward(x)


def vqvae_reported(small: bool) -> Workload:
    work = vqvae(small)
    for name, old in list(work.model.named_children()):
        if isinstance(old, Quantizer):
            new = ReplacingQuantizer(old.narrow.first.in_channels, old.totals.shape[1])
            new.totals = nn.Parameter(new.totals)
            setattr(work.model, name, new)
    return work


class TimedVae(nn.Module):
    """A VAE for 28 x 28 pictures that can tell `note` how many seconds its forward pass took."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.Conv2d(1, 32, 4, 2, 1), nn.ReLU(),
            nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU(),
            nn.Flatten(), nn.Linear(64 * 7 * 7, 2 * 20),
        )  # fmt: skip
        self.decode = nn.Sequential(
            nn.Linear(20, 64 * 7 * 7), nn.ReLU(), nn.Unflatten(1, (64, 7, 7)),
            nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(),
            nn.ConvTranspose2d(32, 1, 4, 2, 1),
        )  # fmt: skip

    def forward(self, pictures: Tensor, note: Callable[[float], None] | None = None) -> Tensor:
        start = time.perf_counter()
        mean, log_variance = self.encode(pictures).chunk(2, 1)
        logits = self.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        if note is not None:
            logits[0, 0, 0, 0].item()  # Waits for this replica's device.
            note(time.perf_counter() - start)
        return logits


REPORTED: dict[str, Callable[[bool], Workload]] = {
    "lstm-buckets": lstm_buckets,
    "vqvae-reported": vqvae_reported,
}
