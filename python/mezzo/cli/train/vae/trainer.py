"""Training and scoring a variational autoencoder of grey images."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    shuffled_batches,
    warm_up_then_fall,
)
from mezzo.datasets.labelled import Array
from mezzo.models import Vae


@dataclasses.dataclass
class Recipe:
    latent_size: int = 16
    batch_size: int = 64
    lr: float = 3e-3
    epochs: int = 8


def as_brightness(images: Array, device: str) -> Tensor:
    brightness: Tensor = mezzo.tensor(images[:, None], device=device) / 255
    return brightness


def _loss_terms(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """In nats for each image. With a drawn latent, their sum is minus the evidence lower bound."""
    logits, divergence = model(images)
    error = F.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)
    return error, divergence.mean()


class ImageTrainer(Trainer):
    def __init__(self, splits: dict[str, Array], recipe: Recipe, hardware: Hardware) -> None:
        self._images, self._batch_size = splits["train"], recipe.batch_size
        (height, width), size = self._images.shape[1:], recipe.batch_size
        model = Vae(1, height, width, recipe.latent_size, device=hardware.device)
        super().__init__(
            model,
            mezzo.optim.Adam(model.parameters(), lr=recipe.lr),
            hardware,
            data={"shape": [height, width], "checksum": zlib.crc32(self._images.data)},
            held_out={
                name: [images[first : first + size] for first in range(0, len(images), size)]
                for name, images in splits.items()
                if name != "train"
            },
        )

    def plan(self, random: Random) -> Sequence[Examples]:
        return shuffled_batches(len(self._images), self._batch_size, random)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor]:
        return (as_brightness(self._images[list(examples)], self.hardware.device),)

    def loss(self, images: Tensor) -> Tensor:
        return mezzo.add(*_loss_terms(self.forward, images))

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, 0.05)

    def evaluate(self, batches: Sequence[Array]) -> dict[str, float]:
        with self.hardware.autocast():
            terms = [
                _loss_terms(self.model, as_brightness(b, self.hardware.device)) for b in batches
            ]
        means = np.average([[t.item() for t in pair] for pair in terms], 0, list(map(len, batches)))
        return {"reconstruction_nats": float(means[0]), "divergence_nats": float(means[1])}
