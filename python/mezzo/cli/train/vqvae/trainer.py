"""Training and scoring the VQ-VAE on volumes of any size."""

import dataclasses
import math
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
from mezzo.datasets.labelled import HELD_OUT_EVERY, Array
from mezzo.models import VqVae3d

COARSEST_STEP = 64
LARGEST_WINDOW = {"cuda": (192, 256, 192), "cpu": (64, 64, 64)}
MOST_BYTES_ON_DEVICE = 2**30


@dataclasses.dataclass
class Recipe:
    """An epoch takes every volume equally often, and at least `least_windows` windows in all."""

    batch_size: int = 1
    lr: float = 2e-3
    epochs: int = 12
    least_windows: int = 200


def window_for(volumes: Sequence[Array], device: str) -> list[int]:
    """Large enough for any of the volumes, up to what suits the device."""
    sides = map(max, zip(*(volume.shape for volume in volumes), strict=True))
    return [
        min(math.ceil(side / COARSEST_STEP) * COARSEST_STEP, most)
        for side, most in zip(sides, LARGEST_WINDOW[device], strict=True)
    ]


def peak_signal_to_noise(mean_square_error: float) -> float:
    """In decibels, for values from 0 to 1."""
    return -10 * math.log10(mean_square_error) if mean_square_error != 0 else math.inf


def reconstruct(model: Any, volume: Tensor, hardware: Hardware) -> tuple[Tensor, Tensor]:
    """Gives one volume as the model redraws it, from 0 to 1, and the codes' perplexities."""
    with hardware.autocast():
        reconstruction, _, perplexities = model(volume[None, None])
    return reconstruction[0, 0].float().clamp(0, 1), perplexities


class VolumeTrainer(Trainer):
    """Learns from windows at random places. Every tenth volume is held out, if there are ten."""

    def __init__(
        self, volumes: list[Array], window: list[int], recipe: Recipe, hardware: Hardware
    ) -> None:
        self._window, self._recipe = window, recipe
        fits = sum(volume.nbytes for volume in volumes) <= MOST_BYTES_ON_DEVICE
        tensors = [
            mezzo.from_numpy(volume).to(hardware.device if fits else "cpu") for volume in volumes
        ]
        held = tensors[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
        self.training = [t for i, t in enumerate(tensors, 1) if i % HELD_OUT_EVERY != 0]
        self.scored = held or self.training
        model = VqVae3d(device=hardware.device)
        super().__init__(
            model,
            mezzo.optim.Adam(model.parameters(), lr=recipe.lr, betas=(0.9, 0.99)),
            hardware,
            data={"checksums": [zlib.crc32(volume.data) for volume in volumes]},
            held_out={"valid": self.scored},
            clip=1.0,
        )

    def _cut(
        self, volume: Tensor, random: Random | None = None
    ) -> tuple[Tensor, tuple[slice, ...]]:
        """A window, central unless `random` places it, and where in it the volume lies."""
        margins: list[int] = []
        inside = []
        for side, wanted in zip(volume.shape, self._window, strict=True):
            room = wanted - side
            before = int(random.integers(min(room, 0), max(room, 0) + 1)) if random else room // 2
            margins = [before, room - before, *margins]
            inside.append(slice(max(before, 0), before + side))
        return F.pad(volume, margins).to(self.hardware.device), tuple(inside)

    def plan(self, random: Random) -> Sequence[Examples]:
        count, size = len(self.training), self._recipe.batch_size
        windows = math.ceil(self._recipe.least_windows / count) * count
        return shuffled_batches(math.ceil(windows / size) * size, size, random)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor]:
        windows = [self._cut(self.training[i % len(self.training)], random)[0] for i in examples]
        return (mezzo.stack(windows)[:, None],)

    def loss(self, volumes: Tensor) -> Tensor:
        reconstruction, commitment, _ = self.forward(volumes)
        total: Tensor = F.mse_loss(reconstruction, volumes) + commitment
        return total

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, 0.05)

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        return {"windows_a_second": steps_a_second * self._recipe.batch_size}

    def compare(self, volume: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The part of the volume that a central window holds, the model's, and the perplexities."""
        window, inside = self._cut(volume)
        reconstruction, perplexities = reconstruct(self.model, window, self.hardware)
        return window[inside], reconstruction[inside], perplexities

    def evaluate(self, batches: Sequence[Tensor]) -> dict[str, float]:
        rows = [
            [peak_signal_to_noise(F.mse_loss(made, original).item()), *perplexities.tolist()]
            for original, made, perplexities in map(self.compare, batches)
        ]
        names = "psnr", "coarse_perplexity", "middle_perplexity", "fine_perplexity"
        return dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
