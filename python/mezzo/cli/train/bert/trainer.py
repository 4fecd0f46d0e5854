"""Fine-tuning a BERT to label texts, in packed batches."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.cli.train.bert.tokenizer import Tokenized, Tokenizer
from mezzo.cli.train.divergence import checked_outputs
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    adamw_for,
    in_batches,
    shuffled_batches,
    warm_up_then_fall,
)
from mezzo.datasets.labelled import Array
from mezzo.datasets.labelled_text import LabelledText
from mezzo.models import BertForSequenceClassification

EVALUATION_BATCH = 128


@dataclass
class Recipe:
    """That of Devlin, Chang, Lee and Toutanova (2019) for GLUE."""

    batch_size: int = 32
    lr: float = 2e-5
    max_length: int = 128
    epochs: int = 3
    warm_share: float = 0.1
    weight_decay: float = 0.01
    clip: float = 1.0


def logits_of(
    model: BertForSequenceClassification, tokens: Tokenized, examples: Examples, hardware: Hardware
) -> Array:
    with hardware.autocast():
        logits = model(**tokens.batch(examples, hardware.device)).logits
    return checked_outputs(logits.float().cpu().numpy())


def class_scores(
    predicted: Array, targets: Array, classes: int, positive: int = 1
) -> dict[str, float]:
    """With two classes, F1 is that of `positive`, as in GLUE; with more, the mean of all."""
    hits, guessed, actual = (
        np.bincount(x, minlength=classes)
        for x in (targets[predicted == targets], predicted, targets)
    )
    f1, occurs = 2 * hits / np.maximum(guessed + actual, 1), guessed + actual > 0
    return {
        "accuracy": float(np.mean(predicted == targets)),
        "f1": float(f1[positive] if classes == 2 else f1[occurs].mean()),
    }


class BertTrainer(Trainer):
    model: BertForSequenceClassification

    def __init__(
        self,
        model: BertForSequenceClassification,
        tokenizer: Tokenizer,
        task: LabelledText,
        recipe: Recipe,
        hardware: Hardware,
    ) -> None:
        self.recipe, self._classes = recipe, len(task.classes)
        self._positive = task.last_class
        self.tokens = {
            name: tokenizer(split.texts).checked(model.config)
            for name, split in task.splits.items()
        }
        kind = np.int64 if task.classes else np.float32
        self._targets = {name: np.array(split.targets, kind) for name, split in task.splits.items()}
        training = task.splits["train"]
        data = {
            "checksum": zlib.crc32(json.dumps([training.texts, training.targets]).encode()),
            "config": model.config.to_dict(),
            **tokenizer.state,
            "text_columns": task.text_columns,
        }
        held_out = {
            name: [(name, part) for part in in_batches(range(len(targets)), EVALUATION_BATCH)]
            for name, targets in self._targets.items()
            if name != "train"
        }
        optimizer = adamw_for(model, recipe.lr, recipe.weight_decay)
        super().__init__(model, optimizer, hardware, data=data, held_out=held_out, clip=recipe.clip)

    def plan(self, random: Random) -> Sequence[Examples]:
        return shuffled_batches(len(self._targets["train"]), self.recipe.batch_size, random)

    def batch(self, examples: Examples, random: Random) -> tuple[dict[str, Any], Tensor]:
        device = self.hardware.device
        labels = mezzo.tensor(self._targets["train"][list(examples)], device=device)
        return self.tokens["train"].batch(examples, device), labels

    def loss(self, inputs: dict[str, Any], labels: Tensor) -> Tensor:
        loss: Tensor = self.forward(**inputs, labels=labels).loss
        return loss

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, self.recipe.warm_share)

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        count = len(self._targets["train"])
        return {"examples_a_second": steps_a_second * count / -(-count // self.recipe.batch_size)}

    def evaluate(self, batches: Sequence[tuple[str, Examples]]) -> dict[str, float]:
        logits: Array = np.concatenate(
            [
                logits_of(self.model, self.tokens[name], part, self.hardware)
                for name, part in batches
            ]
        )
        targets: Array = np.concatenate([self._targets[name][list(part)] for name, part in batches])
        if self._classes:
            return class_scores(logits.argmax(1), targets, self._classes, self._positive)
        scores = {"squared_error": float(np.mean((logits[:, 0] - targets) ** 2))}
        if logits.std() > 0 and targets.std() > 0:
            scores["correlation"] = float(np.corrcoef(logits[:, 0], targets)[0, 1])
        return scores
