"""The `.npz` files of MedMNIST (Yang et al., 2023), and others that are laid out like them."""

from pathlib import Path

import numpy as np

from mezzo.datasets.files import DataError, listed, note, reading
from mezzo.datasets.labelled import Array, LabelledVolumes, Split
from mezzo.datasets.splits import SPLIT_WORDS

_COLOURS = 3


def as_volumes(images: Array, where: str) -> Array:
    """Takes [count, (depth,) height, width], with or without a last axis of 1 or 3 colours."""
    if images.ndim not in (3, 4, 5) or images.dtype.kind not in "biuf" or 0 in images.shape[1:]:
        raise DataError(f"{where} is {images.dtype} {list(images.shape)}, not images or volumes")
    if images.ndim == 3 or (images.ndim == 4 and images.shape[-1] not in (1, _COLOURS)):
        images = images[..., None]
    if images.shape[-1] not in (1, _COLOURS):
        raise DataError(
            f"{where} is {list(images.shape)}, but its last axis must be 1 or 3 colours"
        )
    if images.dtype != np.uint8:
        images = images.astype(np.float32)
        if not np.isfinite(images).all():
            raise DataError(f"{where} has values that are not finite")
    return np.moveaxis(images if images.ndim == 5 else images[:, None], -1, 1)


def _as_labels(labels: Array, count: int, where: str) -> Array:
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{where} is {list(labels.shape)}, not one class for each of {count} images"
        )
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels == labels // 1)).all():
        raise DataError(f"{where} must hold whole numbers")
    return labels.reshape(count).astype(np.int64)


def read_arrays(path: Path) -> dict[str, Array]:
    with (
        reading(path, "a NumPy .npz file"),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file) as arrays,
    ):
        return {name.lower(): np.asarray(arrays[name]) for name in arrays.files}


def load_medmnist(path: Path) -> LabelledVolumes:
    arrays, splits = read_arrays(path), {}
    unused = set(arrays)
    prefixes = [name.rpartition("_")[0] for name in arrays if name.endswith(("_images", "_labels"))]
    for split, words in SPLIT_WORDS.items():
        prefix = next((prefix for prefix in prefixes if prefix in words), split)
        images, labels = f"{prefix}_images", f"{prefix}_labels"
        missing = [name for name in (images, labels) if name not in arrays]
        if len(missing) == 1 or (missing and split == "train"):
            raise DataError(f"{path} has no {missing[0]}; it has {', '.join(arrays) or 'nothing'}")
        if missing:
            continue
        unused -= {images, labels}
        volumes = as_volumes(arrays[images], f"{images} in {path}")
        splits[split] = Split(
            volumes, _as_labels(arrays[labels], len(volumes), f"{labels} in {path}")
        )
        if volumes.shape[1:] != splits["train"].volumes.shape[1:]:
            raise DataError(f"{images} and train_images in {path} differ in size")
    if unused:
        note(f"{path}: not reading {listed(sorted(unused))}")
    classes = np.unique(np.concatenate([split.labels for split in splits.values()]))
    for part in splits.values():
        part.labels = np.searchsorted(classes, part.labels)
    kept = {name: split for name, split in splits.items() if len(split.labels) or name == "train"}
    return LabelledVolumes([str(label) for label in classes], kept)
