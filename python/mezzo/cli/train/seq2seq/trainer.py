"""Training and evaluating a translation model, and translating with it."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo._optional import require
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.sentences import Sentences, batches_by_length, perplexity_of
from mezzo.cli.train.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    in_batches,
    warm_up_then_fall,
)
from mezzo.datasets.files import DataError
from mezzo.datasets.pairs import PADDING, START, Pair, join_words, split_words, vocabulary_of
from mezzo.datasets.text import END, UNKNOWN
from mezzo.models import Seq2Seq

LONGEST_SENTENCE = 255
MOST_WORDS = 32000
# A batch of beam search holds logits for about this many candidates.
_CANDIDATES_A_BATCH = 1280


@dataclasses.dataclass
class Recipe:
    embedding_size: int = 256
    hidden_size: int = 512
    layers: int = 1
    cell: str = "gru"
    attention: str = "dot"
    encoder: str = "bidirectional"
    dropout: float = 0.3
    batch_size: int = 128
    epochs: int = 10
    lr: float = 0.003
    beam: int = 5


class Translator:
    """A model with its vocabularies. `recipe` has the fields of a Recipe."""

    def __init__(self, vocabularies: dict[str, list[str]], recipe: Any, hardware: Hardware) -> None:
        self._words, self._hardware = vocabularies["target"], hardware
        self._source, self._target = (
            {word: number for number, word in enumerate(vocabularies[side])}
            for side in ("source", "target")
        )
        self.model = Seq2Seq(
            len(self._source),
            len(self._target),
            recipe.embedding_size,
            recipe.hidden_size,
            recipe.layers,
            recipe.cell,
            recipe.encoder == "bidirectional",
            recipe.attention,
            recipe.dropout,
            device=hardware.device,
        )

    @staticmethod
    def _numbers(known: dict[str, int], words: list[str]) -> list[int]:
        """An unknown word is tried in lower case. A mark that is part of the text is unknown."""
        unknown = known[UNKNOWN]
        numbers = (known.get(word) or known.get(word.lower(), unknown) for word in words)
        return [*(max(number, unknown) for number in numbers), known[END]]

    def sources(self, texts: Sequence[str]) -> Sentences:
        return Sentences([self._numbers(self._source, split_words(text)) for text in texts])

    def targets(self, texts: Sequence[str]) -> Sentences:
        split = (split_words(text, reversible=True) for text in texts)
        return Sentences([[self._target[START], *self._numbers(self._target, w)] for w in split])

    def translate(self, texts: Sequence[str], beam: int) -> list[str]:
        sources, translations = self.sources(texts), [""] * len(texts)
        lengths = sources.lengths.tolist()
        if max(lengths, default=0) - 1 > LONGEST_SENTENCE:
            raise DataError(
                f"text {lengths.index(max(lengths)) + 1} has {max(lengths) - 1} words, but a "
                f"sentence may have {LONGEST_SENTENCE}; put each on a line of its own"
            )
        order = sorted((i for i, n in enumerate(lengths) if n > 1), key=lengths.__getitem__)
        for batch in in_batches(order, max(1, _CANDIDATES_A_BATCH // beam)):
            source = sources.columns(batch, width_for(lengths[batch[-1]]), 0, self._hardware.device)
            with self._hardware.autocast():
                found = self.model.translate(source, beam).t().tolist()
            for example, numbers in zip(batch, found, strict=True):
                words = (self._words[number] for number in numbers)
                translations[example] = join_words(w for w in words if w not in (PADDING, END))
        return translations


def width_for(length: int) -> int:
    """8, 16, 24, 32, 48, 64, 96 and so on: few shapes to record, and little padding."""
    step = max(8, 2 ** (int(length - 1).bit_length() - 2))
    return int(-(-length // step) * step)


def fits(pair: Pair) -> bool:
    return all(len(split_words(text)) <= LONGEST_SENTENCE for text in pair)


class _Split:
    """The pairs of one split, whose two sides are padded to one width."""

    def __init__(self, pairs: list[Pair], translator: Translator, device: str) -> None:
        self._device = device
        self._sources = translator.sources([source for source, _ in pairs])
        self._targets = translator.targets([target for _, target in pairs])
        self._lengths = self._sources.lengths.clip(min=self._targets.lengths - 1).tolist()

    def batches(self, size: int, random: Random | None = None) -> list[Examples]:
        return batches_by_length(self._lengths, width_for, size, random)

    def tensors(self, examples: Examples, size: int) -> tuple[Tensor, Tensor]:
        """Short batches are filled with columns of padding, so that each width has one shape."""
        width = width_for(self._lengths[examples[0]])
        source, target = (
            sentences.columns(examples, steps, 0, "cpu")
            for sentences, steps in ((self._sources, width), (self._targets, width + 1))
        )
        if len(examples) < size:
            source, target = (F.pad(x, (0, size - len(examples))) for x in (source, target))
        return source.to(self._device), target.to(self._device)


@dataclasses.dataclass
class HeldOutBatch:
    pairs: list[Pair]
    tensors: tuple[Tensor, Tensor]


class TranslationTrainer(Trainer):
    def __init__(self, splits: dict[str, list[Pair]], recipe: Recipe, hardware: Hardware) -> None:
        pairs = splits["train"]
        vocabularies = {
            "source": vocabulary_of([split_words(text) for text, _ in pairs], MOST_WORDS),
            "target": vocabulary_of([split_words(text, True) for _, text in pairs], MOST_WORDS),
        }
        self.translator = Translator(vocabularies, recipe, hardware)
        self.recipe = dataclasses.replace(recipe, batch_size=min(recipe.batch_size, len(pairs)))
        self._train = _Split(pairs, self.translator, hardware.device)
        model = self.translator.model
        super().__init__(
            model,
            mezzo.optim.AdamW(model.parameters(), recipe.lr, betas=(0.9, 0.98), weight_decay=0.1),
            hardware,
            data={"vocabularies": vocabularies, "checksum": zlib.crc32(repr(pairs).encode())},
            held_out={k: self._hold(v, hardware.device) for k, v in splits.items() if k != "train"},
            clip=1.0,
        )
        self._pairs_a_step = len(pairs) / len(self._train.batches(self.recipe.batch_size))
        self._score = mezzo.capture(self._total_loss)

    def _hold(self, pairs: list[Pair], device: str) -> list[HeldOutBatch]:
        split, size = _Split(pairs, self.translator, device), self.recipe.batch_size
        return [
            HeldOutBatch([pairs[i] for i in batch], split.tensors(batch, size))
            for batch in split.batches(size)
        ]

    def plan(self, random: Random) -> Sequence[Examples]:
        return self._train.batches(self.recipe.batch_size, random)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor, Tensor]:
        return self._train.tensors(
            examples, len(self.hardware.share(range(self.recipe.batch_size)))
        )

    def loss(self, source: Tensor, target: Tensor) -> Tensor:
        logits = self.forward(source, target[:-1])
        return F.cross_entropy(logits.flatten(0, 1), target[1:].flatten(), ignore_index=0)

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, 0.05)

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        return {"sentences_a_second": steps_a_second * self._pairs_a_step}

    def _total_loss(self, source: Tensor, target: Tensor) -> Tensor:
        """The sum over the words, and their number."""
        with self.hardware.autocast():
            logits, words = self.model(source, target[:-1]).flatten(0, 1), target[1:].flatten()
            total = F.cross_entropy(logits, words, ignore_index=0, reduction="sum")
        return mezzo.stack([total, (words != 0).sum().float()])

    def evaluate(self, batches: Sequence[HeldOutBatch]) -> dict[str, float]:
        return {"perplexity": perplexity_of([self._score(*batch.tensors) for batch in batches])}

    def evaluate_at_end(self, batches: Sequence[HeldOutBatch]) -> dict[str, float]:
        scores = self.evaluate(batches)
        try:
            sacrebleu = require("sacrebleu", "BLEU")
        except ModuleNotFoundError as error:
            print(f"note: {error}")
            return scores
        sources, references = zip(*(p for batch in batches for p in batch.pairs), strict=True)
        translations = self.translator.translate(sources, self.recipe.beam)
        return scores | {
            "bleu": sacrebleu.corpus_bleu(translations, [references], force=True).score
        }
