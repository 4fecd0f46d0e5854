"""Training and scoring a classifier of volumes or clips."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.train.divergence import checked_outputs
from mezzo.cli.train.options import Hardware
from mezzo.cli.train.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    shuffled_batches,
    warm_up_then_fall,
)
from mezzo.datasets.labelled import Array, LabelledVolumes, Split
from mezzo.models import ResNet3d

NETWORKS = {f"resnet{depth}": (depth, 1) for depth in (18, 34, 50, 101)} | {"resnext101": (101, 32)}
LARGEST_SMALL_SIDE = 32


@dataclasses.dataclass
class Recipe:
    network: str = "resnet18"
    stem: str = "auto"
    augment: str = "shift"
    frames: int = 16
    size: int = 112
    batch_size: int = 32
    lr: float = 1e-3
    epochs: int = 20


def make_model(network: str, data: dict[str, Any], device: str) -> ResNet3d:
    """`data` is what a ClassTrainer keeps about its data."""
    depth, groups = NETWORKS[network]
    classes, channels = len(data["classes"]), data["shape"][0]
    return ResNet3d(depth, classes, channels, groups, data["small_stem"], device=device)


def standardized(volumes: Tensor, data: dict[str, Any]) -> Tensor:
    scaled: Tensor = (volumes.float() - data["mean"]) / data["deviation"]
    return scaled


def probabilities(model: Any, volumes: Array, data: dict[str, Any], hardware: Hardware) -> Array:
    with hardware.autocast():
        logits = model(standardized(mezzo.tensor(volumes, device=hardware.device), data))
    return checked_outputs(logits.double().softmax(1).cpu().numpy())


def area_under_curve(scores: Array, is_member: Array) -> float:
    """The chance that a member scores above a non-member, with a tie as half."""
    members, others = scores[is_member], np.sort(scores[~is_member])
    below = sum(np.searchsorted(others, members, side).sum() for side in ("left", "right")) / 2
    return float(below / (len(members) * len(others)))


def _augmented(volume: Array, mirrors: bool, random: Random) -> Array:
    """Shifts by up to a twelfth of each side, repeating the edges. May also mirror each axis."""
    kept, margins, mirrored = [slice(None)], [(0, 0)], []
    for axis, size in enumerate(volume.shape[1:], 1):
        shift = int(random.integers(-(size // 12), size // 12 + 1))
        kept.append(slice(max(shift, 0), size + min(shift, 0)))
        margins.append((max(-shift, 0), max(shift, 0)))
        if mirrors and random.random() < 0.5:
            mirrored.append(axis)
    return np.flip(np.pad(volume[tuple(kept)], margins, "edge"), tuple(mirrored))


class ClassTrainer(Trainer):
    def __init__(self, source: LabelledVolumes, recipe: Recipe, hardware: Hardware) -> None:
        self._train, self._recipe = source.splits["train"], recipe
        shape = self._train.volumes.shape[1:]
        sample = self._train.volumes[:: 1 + self._train.volumes.size // 2**24]
        is_small = max(shape[1:]) <= LARGEST_SMALL_SIDE
        data = {
            "classes": source.classes,
            "shape": list(shape),
            "small_stem": is_small if recipe.stem == "auto" else recipe.stem == "small",
            "mean": float(sample.mean(dtype=np.float64)),
            "deviation": float(sample.std(dtype=np.float64)) or 1.0,
            "checksum": source.checksum(),
        }
        # Mixed, so that a trial which scores only the first batches still sees every class.
        held_out = {
            name: [
                split.part(np.array(examples))
                for examples in shuffled_batches(
                    len(split.labels), recipe.batch_size, np.random.default_rng(0)
                )
            ]
            for name, split in source.splits.items()
            if name != "train"
        }
        model = make_model(recipe.network, data, hardware.device)
        optimizer = mezzo.optim.AdamW(model.parameters(), lr=recipe.lr)
        super().__init__(model, optimizer, hardware, data=data, held_out=held_out)

    def plan(self, random: Random) -> Sequence[Examples]:
        batches = shuffled_batches(len(self._train.labels), self._recipe.batch_size, random)
        # A small remainder would upset the batch norms.
        return [examples for examples in batches if len(examples) == len(batches[0])]

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor, Tensor]:
        chosen, augment = self._train.part(np.array(examples)), self._recipe.augment
        volumes = chosen.volumes
        if augment != "none":
            volumes = np.stack([_augmented(v, augment == "mirror", random) for v in volumes])
        device = self.hardware.device
        return mezzo.tensor(volumes, device=device), mezzo.tensor(chosen.labels, device=device)

    def loss(self, volumes: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.forward(standardized(volumes, self.data)), labels)

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, 0.1)

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        size = min(self._recipe.batch_size, len(self._train.labels))
        return {"volumes_a_second": steps_a_second * size}

    def evaluate(self, batches: Sequence[Split]) -> dict[str, float]:
        """The AUC is the mean over the classes, each against the rest, as in MedMNIST."""
        scores = np.concatenate(
            [probabilities(self.model, b.volumes, self.data, self.hardware) for b in batches]
        )
        labels = np.concatenate([batch.labels for batch in batches])
        results = {"accuracy": float(np.mean(scores.argmax(1) == labels))}
        if len(present := np.unique(labels)) > 1:
            results["auc"] = float(
                np.mean([area_under_curve(scores[:, c], labels == c) for c in present])
            )
        return results
