"""Training, evaluating and sampling an LSTM language model."""

import dataclasses
import math
import zlib
from array import array
from collections.abc import Sequence
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.train import job
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import Examples, Progress, Random, Trainer, in_batches
from mezzo.datasets.text import END, UNKNOWN, Corpus
from mezzo.models import LstmLm
from mezzo.nn import Module

EVALUATION_BATCH = 10

State = tuple[Tensor, Tensor]


@dataclasses.dataclass
class Recipe:
    """By default, the medium recipe of Zaremba, Sutskever and Vinyals (2014, arXiv 1409.2329)."""

    hidden_size: int = 650
    layers: int = 2
    dropout: float = 0.5
    batch_size: int = 20
    window: int = 35
    epochs: int = 39
    optimizer: str = "sgd"
    lr: float = 1.0
    steady_epochs: int = 6
    decay: float = 1.2
    clip: float = 5.0


class LanguageTrainer(Trainer):
    """The model and its recipe, however the text is cut into batches."""

    def __init__(
        self, corpus: Corpus, recipe: Recipe, hardware: Hardware, held_out: dict[str, list[Tensor]]
    ) -> None:
        sizes = len(corpus.vocabulary), recipe.hidden_size, recipe.layers
        model = LstmLm(*sizes, recipe.dropout, device=hardware.device)
        kind = mezzo.optim.SGD if recipe.optimizer == "sgd" else mezzo.optim.AdamW
        checksum = zlib.crc32(array("q", corpus.splits["train"]))
        super().__init__(
            model,
            kind(model.parameters(), lr=recipe.lr),
            hardware,
            data={"vocabulary": corpus.vocabulary, "checksum": checksum},
            held_out=held_out,
            clip=recipe.clip,
        )
        self.recipe = recipe

    @property
    def reader(self) -> Module:
        return self.forward if self.model.training else self.model

    def rate_factor(self, progress: Progress) -> float:
        return self.recipe.decay ** -max(0, progress.epoch - self.recipe.steady_epochs)


def _windows(words: list[int], streams: int, window: int, device: str) -> list[Tensor]:
    """Cuts a text into parallel streams. Windows overlap by a word, which is the last target."""
    streams = min(streams, len(words) // 2)
    length = len(words) // streams
    text = mezzo.tensor(words[: length * streams], device=device)
    text = text.view(streams, length).t().contiguous()
    return [text[start : start + window + 1] for start in range(0, length - 1, window)]


class StreamTrainer(LanguageTrainer):
    """Reads parallel streams a window at a time, and carries the state along each.

    An example is one stream's part of one window.
    """

    def __init__(self, corpus: Corpus, recipe: Recipe, hardware: Hardware) -> None:
        def windows(split: str, streams: int) -> list[Tensor]:
            return _windows(corpus.splits[split], streams, recipe.window, hardware.device)

        splits = (name for name in ("valid", "test") if len(corpus.splits.get(name, ())) >= 2)
        super().__init__(
            corpus, recipe, hardware, {s: windows(s, EVALUATION_BATCH) for s in splits}
        )
        self._windows = windows("train", recipe.batch_size)
        self._streams = self._windows[0].shape[1]
        self._carried: State | None = None
        self._score = mezzo.capture(self._read)

    def plan(self, random: Random) -> Sequence[Examples]:
        return in_batches(range(len(self._windows) * self._streams), self._streams)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor, State | None]:
        position, first = divmod(examples[0], self._streams)
        words = self._windows[position][:, first : first + len(examples)]
        return words, self._carried if position > 0 else None

    def _read(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        with self.hardware.autocast():
            logits, state = self.reader(words[:-1], state)
            return F.cross_entropy(logits.flatten(0, 1), words[1:].flatten()), state

    def learn(self, *batch: Any) -> tuple[Tensor, State]:
        words, state = batch
        self.optimizer.zero_grad()
        loss, state = self._read(words, state)
        # The recipe's rate and clipping are for a loss that is summed over time.
        self.update(loss * (len(words) - 1))
        return loss, state

    def train(self, batch: tuple[Any, ...]) -> Tensor:
        results: tuple[Tensor, State] = self.step(*batch)
        loss, self._carried = results
        return loss

    def evaluate(self, batches: Sequence[Tensor]) -> dict[str, float]:
        state, losses = None, []
        for words in batches:
            loss, state = self._score(words, state)
            losses.append(loss * (len(words) - 1))
        count = sum(len(words) - 1 for words in batches)
        return {"perplexity": (mezzo.stack(losses).double().sum() / count).exp().item()}

    def state_dict(self) -> dict[str, Any]:
        whole = self._carried and tuple(job.joined(x, 1, self._streams) for x in self._carried)
        return super().state_dict() | {"carried": whole}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["carried"]:
            own = list(self.hardware.share(range(self._streams)))
            hidden, cell = (x[:, own].to(self.hardware.device) for x in state["carried"])
            self._carried = hidden, cell


@mezzo.no_grad()
def continuation(
    model: Any, vocabulary: list[str], start: list[str], length: int, temperature: float
) -> list[str]:
    """Draws the words that follow `start`, which begins a sentence."""
    numbers = {word: number for number, word in enumerate(vocabulary)}
    known = [[numbers.get(word, numbers[UNKNOWN])] for word in (END, *start)]
    words = mezzo.tensor(known, device=next(model.parameters()).device)
    state, chosen = None, []
    for _ in range(length):
        logits, state = model(words, state)
        logits = logits[-1:].float()
        logits[..., numbers[UNKNOWN]] = -math.inf
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        words = (logits - temperature * (-mezzo.rand_like(logits).log()).log()).argmax(-1)
        chosen.append(words)
    return [vocabulary[number] for number in mezzo.cat(chosen).flatten().tolist()]
