"""Folders of videos by class, as clips of one size."""

import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mezzo._optional import require
from mezzo.datasets.files import DataError, find_files, reading, visible_entries
from mezzo.datasets.labelled import Array, LabelledVolumes, Split
from mezzo.datasets.splits import SPLIT_WORDS

ENDINGS = (
    ".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".ogv", ".webm", ".wmv",
)  # fmt: skip


def _central_square(frame: Any, size: int) -> Array:
    scale = size / min(frame.width, frame.height)
    width, height = (max(size, round(side * scale)) for side in (frame.width, frame.height))
    picture: Array = frame.to_ndarray(
        width=width, height=height, format="rgb24", interpolation="AREA"
    )
    top, left = (height - size) // 2, (width - size) // 2
    # A phone stores its frames as the sensor saw them, with the angle to turn them by.
    return np.rot90(picture[top : top + size, left : left + size], round(frame.rotation / 90))


def _frames_of(video: Any, path: Path) -> Iterator[Any]:
    for packet in video.demux(video=0):
        if packet.is_corrupt:
            raise DataError(f"{path} is damaged or cut short")
        yield from packet.decode()


def read_clip(path: Path, frames: int, size: int) -> Array:
    """uint8 [3, frames, size, size]: the middle of frames that are spread over the whole video."""
    av = require("av", "reading videos")
    kept: list[Array] = []
    spacing = 1
    # Opened here, as FFmpeg would take a name with a colon for an address.
    with reading(path, "a video"), path.open("rb") as file, av.open(file) as video:
        if not video.streams.video:
            raise DataError(f"{path} has no video in it")
        for number, frame in enumerate(_frames_of(video, path)):
            if number % spacing == 0:
                kept.append(_central_square(frame, size))
            # The length is not always known, so a long video is thinned as it is read.
            if len(kept) == 8 * frames:
                kept, spacing = kept[::2], 2 * spacing
    if not kept:
        raise DataError(f"{path} has no frames")
    chosen = np.linspace(0, len(kept) - 1, frames).round().astype(int)
    return np.stack([kept[i] for i in chosen]).transpose(3, 0, 1, 2)


def _read_clips(paths: Sequence[Path], frames: int, size: int) -> Array:
    clips = np.empty((len(paths), 3, frames, size, size), np.uint8)
    with ThreadPoolExecutor() as pool:
        read = pool.map(lambda path: read_clip(path, frames, size), paths)
        for i, clip in enumerate(tqdm(read, "reading", len(paths), leave=False, delay=1)):
            clips[i] = clip
    return clips


def _videos_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {p.name: find_files(p, ENDINGS) for p in visible_entries(folder) if p.is_dir()}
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
    roots = {
        split: entry
        for split, words in SPLIT_WORDS.items()
        for entry in visible_entries(folder)
        if entry.is_dir() and entry.name.lower() in words
    }
    # "train" may also be the name of a class, whose folder then holds the videos themselves.
    if "train" not in roots or any(
        p.suffix.lower() in ENDINGS for p in visible_entries(roots["train"])
    ):
        roots = {"train": folder}
    videos = {split: _videos_by_class(root) for split, root in roots.items()}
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
