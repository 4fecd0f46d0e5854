"""Training a language model on whole sentences."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.train.lstm.trainer import LanguageTrainer, Recipe
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.sentences import Sentences, batches_by_length, perplexity_of
from mezzo.cli.train.trainer import Examples, Random
from mezzo.datasets.files import DataError
from mezzo.datasets.text import END, Corpus

LONGEST_SENTENCE = 2048
_IGNORED = -100


def _sentences_of(words: list[int], end: int) -> Sentences:
    """Each lies between two `<eos>`: the first is its first input, the second its last target."""
    runs = itertools.groupby(words, lambda word: word == end)
    sentences = Sentences([[end, *run, end] for is_end, run in runs if not is_end])
    if (longest := sentences.lengths.max(initial=0) - 2) > LONGEST_SENTENCE:
        raise DataError(
            f"--buckets takes sentences of up to {LONGEST_SENTENCE} words, but a line has {longest}"
        )
    return sentences


class BucketTrainer(LanguageTrainer):
    """Pads each sentence to the shortest bucket that holds it, and starts it from a zero state.

    Beyond the last bucket, each further one is twice as long.
    """

    def __init__(
        self, corpus: Corpus, recipe: Recipe, hardware: Hardware, buckets: list[int]
    ) -> None:
        self._buckets = sorted(buckets)
        while self._buckets[-1] <= LONGEST_SENTENCE:
            self._buckets.append(2 * self._buckets[-1])
        self._batch_size, self._device = recipe.batch_size, hardware.device
        end = corpus.vocabulary.index(END)
        splits = {name: _sentences_of(words, end) for name, words in corpus.splits.items()}
        self._train = splits.pop("train")
        if not self._train:
            raise DataError("the training text has no sentences")
        held_out = {
            name: [self._columns(sentences, batch) for batch in self._batches(sentences)]
            for name, sentences in splits.items()
        }
        super().__init__(corpus, recipe, hardware, held_out)
        self._steps_an_epoch = len(self._batches(self._train))
        self._score = mezzo.capture(self._total_loss)

    def _bucket_for(self, length: int) -> int:
        return self._buckets[bisect.bisect_left(self._buckets, length - 1)]

    def _batches(self, sentences: Sentences, random: Random | None = None) -> list[Examples]:
        lengths = sentences.lengths.tolist()
        return batches_by_length(lengths, self._bucket_for, self._batch_size, random)

    def _columns(self, sentences: Sentences, examples: Examples) -> Tensor:
        steps = self._bucket_for(int(sentences.lengths[examples[0]])) + 1
        return sentences.columns(examples, steps, _IGNORED, self._device)

    def plan(self, random: Random) -> Sequence[Examples]:
        return self._batches(self._train, random)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor]:
        return (self._columns(self._train, examples),)

    def _total_loss(self, words: Tensor) -> Tensor:
        """The sum over the words, and their number."""
        with self.hardware.autocast():
            logits, _ = self.reader(words[:-1].clamp(min=0))
            total = F.cross_entropy(logits.flatten(0, 1), words[1:].flatten(), reduction="sum")
        return mezzo.stack([total, (words[1:] != _IGNORED).sum().float()])

    def learn(self, *batch: Any) -> Tensor:
        self.optimizer.zero_grad()
        total, count = self._total_loss(*batch)
        # The recipe's rate and clipping are for a loss that is summed over time.
        self.update(total / batch[0].shape[1])
        return total / count

    def evaluate(self, batches: Sequence[Tensor]) -> dict[str, float]:
        return {"perplexity": perplexity_of([self._score(words) for words in batches])}

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        return {"sentences_a_second": steps_a_second * len(self._train) / self._steps_an_epoch}
