"""Training and evaluating a GPT on windows of a text."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.train.gpt.tokens import Tokens
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    adamw_for,
    in_batches,
    warm_up_then_fall,
)
from mezzo.models import Gpt
from mezzo.nn import Module


@dataclass
class Recipe:
    """For a text of about a million words, such as the Penn Treebank."""

    hidden_size: int = 768
    layers: int = 4
    context: int = 256
    dropout: float = 0.2
    batch_size: int = 32
    lr: float = 6e-4
    epochs: int = 8
    warm_share: float = 0.05
    weight_decay: float = 0.1
    clip: float = 1.0


def _held_out_windows(text: Tensor, context: int, batch_size: int) -> list[Tensor]:
    """Batches in which each token but the first is a target once."""
    whole = (len(text) - 1) // context * context
    batches = list(text.unfold(0, context + 1, context).split(batch_size)) if whole else []
    return batches + ([text[None, whole:]] if whole + 1 < len(text) else [])


def _loss_of(model: Module, windows: Tensor) -> Tensor:
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


class GptTrainer(Trainer):
    """An example is the place in the text at which a window starts."""

    model: Gpt

    def __init__(
        self,
        model: Gpt,
        tokens: Tokens,
        splits: dict[str, list[int]],
        recipe: Recipe,
        hardware: Hardware,
    ) -> None:
        self.recipe, self._text = recipe, np.array(splits["train"], np.int64)
        self._context = min(recipe.context, len(self._text) - 1)
        held_out = {
            name: _held_out_windows(
                mezzo.tensor(text, device=hardware.device), recipe.context, recipe.batch_size
            )
            for name, text in splits.items()
            if name != "train" and len(text) >= 2
        }
        data = {"checksum": zlib.crc32(self._text.data), "model": model.options, **tokens.state}
        optimizer = adamw_for(model, recipe.lr, recipe.weight_decay)
        super().__init__(model, optimizer, hardware, data=data, held_out=held_out, clip=recipe.clip)

    def plan(self, random: Random) -> Sequence[Examples]:
        """Evenly spaced windows that fill whole batches, and lie elsewhere in each epoch."""
        size, places = self.recipe.batch_size, len(self._text) - self._context
        count = math.ceil((len(self._text) - 1) / (self._context * size)) * size
        starts = (random.permutation(count) * places + random.integers(places)) // count
        return in_batches(starts.tolist(), size)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor]:
        windows = self._text[np.add.outer(examples, np.arange(self._context + 1))]
        return (mezzo.tensor(windows, device=self.hardware.device),)

    def loss(self, windows: Tensor) -> Tensor:
        return _loss_of(self.forward, windows)

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, self.recipe.warm_share)

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        return {"tokens_a_second": steps_a_second * self.recipe.batch_size * self._context}

    def evaluate(self, batches: Sequence[Any]) -> dict[str, float]:
        counts = [windows[:, 1:].numel() for windows in batches]
        with self.hardware.autocast():
            losses = mezzo.stack([_loss_of(self.model, windows) for windows in batches])
        loss = np.average(losses.tolist(), weights=counts)
        return {"loss": float(loss), "perplexity": float(np.exp(loss))}
