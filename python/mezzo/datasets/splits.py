"""Which of a folder's files are for training, validation and testing."""

import re
from pathlib import Path

from mezzo.datasets.files import DataError, visible_entries

SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}


def name_words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.name.lower())


def files_by_split(folder: Path, most_unnamed: int) -> dict[str, list[Path]]:
    """Goes by the words in file names, as in ptb.train.txt.gz.

    If no name has such a word, a folder with at most `most_unnamed` files holds training text.
    """
    files = [p for p in visible_entries(folder) if p.is_file()]
    found = {
        split: matches
        for split, words in SPLIT_WORDS.items()
        if (matches := [p for p in files if words.intersection(name_words(p))])
    }
    if not found and 0 < len(files) <= most_unnamed:
        return {"train": files}
    if "train" not in found:
        raise DataError(f"{folder} has no training text: no file has 'train' in its name")
    for split, matches in found.items():
        if split != "train" and (both := [p for p in matches if p in found["train"]]):
            raise DataError(f"{both[0]} is named as both train and {split} data; rename it")
    return found


def find_splits(folder: Path) -> dict[str, Path]:
    """One file for each split."""
    found = files_by_split(folder, 1)
    for split, matches in found.items():
        if len(matches) > 1:
            names = ", ".join(p.name for p in matches)
            raise DataError(f"{folder} has several {split} files ({names}); keep one")
    return {split: matches[0] for split, matches in found.items()}
