"""Sentences of different lengths, as padded batches of few shapes."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.cli.train.trainer import Examples, Random, in_batches


class Sentences:
    """Lists of word numbers, kept end to end."""

    def __init__(self, sentences: Sequence[Sequence[int]]) -> None:
        self.lengths = np.array([len(words) for words in sentences], dtype=np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._words = np.fromiter(itertools.chain.from_iterable(sentences), np.int64)

    def __len__(self) -> int:
        return len(self.lengths)

    def columns(self, examples: Examples, steps: int, padding: int, device: str) -> Tensor:
        """[steps, examples], with padding after each sentence."""
        step = np.arange(steps)[:, None]
        words = self._words.take(self._starts[examples] + step, mode="clip")
        return mezzo.from_numpy(np.where(step < self.lengths[examples], words, padding)).to(device)


def batches_by_length(
    lengths: Sequence[int], width_for: Callable[[int], int], size: int, random: Random | None = None
) -> list[Examples]:
    """Batches of sentences that are padded to the same width. With `random`, all is shuffled."""
    order = range(len(lengths)) if random is None else random.permutation(len(lengths)).tolist()
    buckets: dict[int, list[int]] = {}
    for example in order:
        buckets.setdefault(width_for(lengths[example]), []).append(example)
    batches = [batch for bucket in buckets.values() for batch in in_batches(bucket, size)]
    return batches if random is None else [batches[i] for i in random.permutation(len(batches))]


def perplexity_of(totals: Sequence[Tensor]) -> float:
    """From each batch's summed loss and number of words, as a tensor of two."""
    loss, words = mezzo.stack(list(totals)).double().sum(0)
    return float((loss / words).exp().item())
