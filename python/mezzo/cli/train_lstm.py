"""`mezzo train lstm`: a word-level language model."""

import argparse
import dataclasses
import itertools
import math
import re
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.training import Hardware, RunLog, add_common_options, positive
from mezzo.datasets.text import END, UNKNOWN, Corpus, DataError, load_corpus, python_manual

State = tuple[Tensor, Tensor]
EVALUATION_BATCH = 10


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

    def rate(self, epoch: int) -> float:
        return self.lr * self.decay ** -max(0, epoch - self.steady_epochs)


SMALL = Recipe(128, 1, 0.2, epochs=5, optimizer="adamw", lr=0.01, steady_epochs=3, decay=2)


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "lstm",
        help="an LSTM language model",
        description="Trains a word-level LSTM language model. With --data, the recipe is the "
        "medium one of Zaremba et al. (2014); without, a small model learns Python's manual.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with train, valid and test in its file names, or one file; plain or "
        "gzipped UTF-8, one sentence a line",
    )
    add_common_options(parser)
    add(
        "--hidden-size", type=positive(int), metavar="N", help="default: 650, or 128 without --data"
    )
    add("--layers", type=positive(int), metavar="N", help="default: 2, or 1 without --data")
    add("--dropout", type=float, metavar="P", help="default: 0.5, or 0.2 without --data")
    add("--batch-size", type=positive(int), metavar="N", help="default: 20")
    add("--lr", type=positive(float), help="default: 1 for SGD, or 0.01 for AdamW without --data")
    parser.set_defaults(run=run)


class Streams:
    """A text cut into parallel streams, which are read a window at a time."""

    def __init__(self, words: list[int], batch_size: int, window: int, device: str) -> None:
        self.batch_size = min(batch_size, len(words) // 2)
        length = len(words) // self.batch_size
        streams = mezzo.tensor(words[: length * self.batch_size], device=device)
        self._words = streams.view(self.batch_size, length).t().contiguous()
        self._starts = range(0, length - 1, window)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Tensor]:
        """Each window has one word more, as the targets are the inputs moved on by one."""
        return (self._words[start : start + self._starts.step + 1] for start in self._starts)


class Trainer:
    def __init__(self, vocabulary_size: int, recipe: Recipe, hardware: Hardware) -> None:
        self.recipe, self.hardware = recipe, hardware
        self.model = mezzo.models.LstmLm(
            vocabulary_size,
            recipe.hidden_size,
            recipe.layers,
            recipe.dropout,
            device=hardware.device,
        )
        kind = mezzo.optim.SGD if recipe.optimizer == "sgd" else mezzo.optim.AdamW
        self.optimizer = kind(self.model.parameters(), lr=recipe.lr)
        self.scaler = hardware.scaler()
        self.step, self.score = mezzo.capture(self._step), mezzo.capture(self._score)

    def _score(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        with self.hardware.autocast():
            logits, state = self.model(words[:-1], state)
            return F.cross_entropy(logits.flatten(0, 1), words[1:].flatten()), state

    def _step(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        self.optimizer.zero_grad()
        loss, state = self._score(words, state)
        # The recipe's rate and clipping are for a loss that is summed over time.
        self.scaler.scale(loss * (len(words) - 1)).backward()
        self.scaler.unscale_(self.optimizer)
        mezzo.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss, state

    def train_epoch(self, epoch: int, text: Streams, steps: int, log: RunLog) -> None:
        self.model.train()
        self.optimizer.param_groups[0]["lr"] = self.recipe.rate(epoch)
        state = None
        for words in itertools.islice(text, steps):
            loss, state = self.step(words, state)
            log.add(loss)

    @mezzo.no_grad()
    def perplexity(self, text: Streams, windows: int) -> float:
        self.model.eval()
        state, losses, count = None, [], 0
        for words in itertools.islice(text, windows):
            loss, state = self.score(words, state)
            losses.append(loss * (len(words) - 1))
            count += len(words) - 1
        return (mezzo.stack(losses).double().sum() / count).exp().item()

    @mezzo.no_grad()
    def sample(self, vocabulary: list[str], length: int = 80, temperature: float = 0.8) -> str:
        self.model.eval()
        word = mezzo.tensor([[vocabulary.index(END)]], device=self.hardware.device)
        state, chosen = None, []
        for _ in range(length):
            logits, state = self.model(word, state)
            logits[..., vocabulary.index(UNKNOWN)] = -math.inf
            # The largest of the logits plus Gumbel noise is a draw from their softmax.
            word = (logits / temperature - (-mezzo.rand_like(logits).log()).log()).argmax(-1)
            chosen.append(word)
        text = " ".join(vocabulary[number] for number in mezzo.cat(chosen).flatten().tolist())
        paragraphs = re.sub(r" (?=[.,:;)])|(?<=\() ", "", text).split(END)
        return "\n".join(textwrap.fill(p.strip(), 96) for p in paragraphs if p.strip())


def _recipe_for(options: argparse.Namespace) -> Recipe:
    recipe = Recipe() if options.data else SMALL
    names = ("hidden_size", "layers", "dropout", "batch_size", "epochs", "lr")
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return dataclasses.replace(recipe, **given)


def _streams_of(corpus: Corpus, recipe: Recipe, device: str) -> dict[str, Streams]:
    if len(corpus.splits["train"]) < 2:
        raise DataError("the training text is too short: it needs at least two words")
    return {
        name: Streams(
            words, recipe.batch_size if name == "train" else EVALUATION_BATCH, recipe.window, device
        )
        for name, words in corpus.splits.items()
        if len(words) >= 2
    }


def run(options: argparse.Namespace) -> None:
    hardware, recipe = Hardware.from_options(options), _recipe_for(options)
    corpus = load_corpus(options.data) if options.data else python_manual()
    texts = _streams_of(corpus, recipe, hardware.device)
    mezzo.manual_seed(options.seed)
    trainer = Trainer(len(corpus.vocabulary), recipe, hardware)

    per_epoch = len(texts["train"])
    total = recipe.epochs * per_epoch
    if options.steps:
        total = min(options.steps, total) if options.epochs else options.steps
    print(
        f"{len(corpus.splits['train']):,} training words, {len(corpus.vocabulary):,} distinct; "
        f"{recipe.layers} x {recipe.hidden_size} LSTM in {hardware.precision} on {hardware.device}"
    )

    results: dict[str, float] = {"steps": total}
    start = time.monotonic()
    with RunLog(options.out, "lstm", total) as log:

        def evaluate(split: str, label: str) -> None:
            if split not in texts:
                return
            # A trial of a few steps should not spend longer on evaluation than on training.
            windows = total if total < per_epoch else len(texts[split])
            part = f" (first {windows} batches)" if windows < len(texts[split]) else ""
            value = results[f"{split}_perplexity"] = trainer.perplexity(texts[split], windows)
            log.say(f"{label} perplexity {value:.2f}{part}")

        for epoch, done in enumerate(range(0, total, per_epoch), start=1):
            trainer.train_epoch(epoch, texts["train"], total - done, log)
            evaluate("valid", f"epoch {epoch}: validation")
        evaluate("test", "test")
        results["seconds"] = round(time.monotonic() - start, 1)
        log.summarise(results | {"skipped_steps": trainer.scaler.skipped_steps()})
    print(f"\nSample:\n{trainer.sample(corpus.vocabulary)}\n\nResults are in {log.folder}")
