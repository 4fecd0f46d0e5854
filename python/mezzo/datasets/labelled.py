"""Volumes or clips of one size, each with a class."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

HELD_OUT_EVERY = 10


@dataclass
class Split:
    """`volumes` is [count, channels, depth, height, width], and `labels` is int64 [count]."""

    volumes: Array
    labels: Array

    def part(self, chosen: Array) -> "Split":
        return Split(self.volumes[chosen], self.labels[chosen])


@dataclass
class LabelledVolumes:
    """Has "train", and "valid" and "test" where there are any."""

    classes: list[str]
    splits: dict[str, Split]

    def __post_init__(self) -> None:
        if "valid" in self.splits:
            return
        train = self.splits["train"]
        held = np.zeros(len(train.labels), bool)
        for label in np.unique(train.labels):
            held[np.flatnonzero(train.labels == label)[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]] = True
        if held.any():
            self.splits |= {"train": train.part(~held), "valid": train.part(held)}

    def checksum(self) -> int:
        train = self.splits["train"]
        return zlib.crc32(np.ascontiguousarray(train.volumes).data, zlib.crc32(train.labels.data))
