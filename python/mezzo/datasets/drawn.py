"""Small data that is drawn on the spot, always the same, for commands that are given none."""

import numpy as np

from mezzo.datasets.labelled import Array, LabelledVolumes, Split

_DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}

# Each digit is a line through points of a keypad: 1 2 3 on top, then 4 5 6, then 7 8 9.
_STROKES = (
    "13971",
    "28",
    "136479",
    "1365697",
    "14639",
    "314697",
    "317964",
    "138",
    "1397146",
    "641397",
)


def moving_spots(frames: int, size: int, count: int = 320) -> LabelledVolumes:
    """Clips of a coloured spot, whose class is the way that it moves. No one frame tells it."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % len(_DIRECTIONS)
    speeds = np.array(list(_DIRECTIONS.values()))[labels, None] * random.uniform(
        0.3, 0.5, (count, 1, 1)
    )
    centres = (
        random.uniform(0.3, 0.7, (count, 1, 2)) + speeds * np.linspace(-0.5, 0.5, frames)[:, None]
    )
    rows, columns = np.exp(
        -(((np.linspace(0, 1, size) - centres[..., None]) / 0.12) ** 2)
    ).transpose(2, 0, 1, 3)
    clips = np.einsum("nc,nth,ntw->ncthw", random.uniform(100, 255, (count, 3)), rows, columns)
    return LabelledVolumes(list(_DIRECTIONS), {"train": Split(clips.astype(np.uint8), labels)})


def phantoms(count: int = 10, size: int = 64) -> list[Array]:
    """Volumes from 0 to 1, each a shell around a few ellipsoids."""
    random = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, size)] * 3, indexing="ij"), -1)
    volumes = []
    for _ in range(count):
        radius = np.linalg.norm(grid / random.uniform(0.7, 0.95, 3), axis=-1)
        volume = np.where(radius < 0.85, 0.4, radius < 1).astype(np.float32)
        for _ in range(5):
            offsets = (grid - random.uniform(-0.3, 0.3, 3)) / random.uniform(0.12, 0.35, 3)
            volume[np.linalg.norm(offsets, axis=-1) < 1] = random.uniform(0, 0.9)
        volumes.append(volume)
    return volumes


def digits(count: int = 2200, size: int = 28) -> dict[str, Array]:
    """Splits of uint8 [count, size, size]: digits of straight strokes, as from a shaky hand."""
    random = np.random.default_rng(0)
    keypad = np.array([[row, column] for row in (0.2, 0.5, 0.8) for column in (0.32, 0.5, 0.68)])
    images = np.empty((count, size, size), np.uint8)
    for i in range(count):
        keys = [int(key) - 1 for key in _STROKES[i % len(_STROKES)]]
        corners = (keypad + random.normal(0, 0.025, keypad.shape))[keys]
        corners[:, 1] += random.normal(0, 0.15) * (0.5 - corners[:, 0])
        points = np.linspace(corners[:-1], corners[1:], 16).reshape(-1, 2, 1)
        rows, columns = np.exp(-(((np.linspace(0, 1, size) - points) / 0.04) ** 2)).transpose(
            1, 0, 2
        )
        images[i] = 255 * np.minimum(rows.T @ columns, 1)
    return {"train": images[: -count // 11], "valid": images[-count // 11 :]}
