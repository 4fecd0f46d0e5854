"""Folders of videos by class, as clips of one size."""

import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mezzo.datasets.clips import read_clip
from mezzo.datasets.files import DataError, ending_in, files_below, pass_over, visible_entries
from mezzo.datasets.labelled import Array, LabelledVolumes, Split
from mezzo.datasets.splits import SPLIT_WORDS

ENDINGS = (
    ".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv",
)  # fmt: skip


def _read_clips(paths: Sequence[Path], frames: int, size: int) -> Array:
    clips = np.empty((len(paths), 3, frames, size, size), np.uint8)
    with ThreadPoolExecutor() as pool:
        read = pool.map(lambda path: read_clip(path, frames, size), paths)
        for i, clip in enumerate(tqdm(read, "reading", len(paths), leave=False, delay=1)):
            clips[i] = clip
    return clips


def _videos_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {
        p.name: ending_in(ENDINGS, files_below(p)) for p in visible_entries(folder) if p.is_dir()
    }
    if not any(found.values()):
        raise DataError(f"{folder} has no folder of videos: give each class a folder of its own")
    return {name: paths for name, paths in found.items() if paths}


def _class_number(folder: Path, classes: list[str]) -> int:
    """Folders from different systems may differ in case, or in how accents are stored."""
    if folder.name in classes:
        return classes.index(folder.name)
    wanted, *known = (unicodedata.normalize("NFC", n).casefold() for n in (folder.name, *classes))
    if known.count(wanted) != 1:
        raise DataError(f"{folder} is not a class of the training videos")
    return known.index(wanted)


def load_videos(folder: Path, frames: int, size: int) -> LabelledVolumes:
    """Reads CLASS/VIDEO, or train/CLASS/VIDEO with any val/ and test/ beside it."""
    named = {
        split: [p for p in visible_entries(folder) if p.is_dir() and p.name.lower() in words]
        for split, words in SPLIT_WORDS.items()
    }
    roots = {split: entries[-1] for split, entries in named.items() if entries}
    # "train" may also be the name of a class, whose folder then holds the videos themselves.
    if "train" not in roots or any(
        p.suffix.lower() in ENDINGS for p in visible_entries(roots["train"])
    ):
        roots = {"train": folder}
    videos = {split: _videos_by_class(root) for split, root in roots.items()}
    used = (path for found in videos.values() for paths in found.values() for path in paths)
    pass_over(folder, files_below(folder), used)
    classes = list(videos["train"])
    labels = {
        split: [_class_number(roots[split] / name, classes) for name in found for _ in found[name]]
        for split, found in videos.items()
    }
    splits = {}
    for split, by_class in videos.items():
        clips = _read_clips([path for paths in by_class.values() for path in paths], frames, size)
        splits[split] = Split(clips, np.array(labels[split], np.int64))
    return LabelledVolumes(classes, splits)
