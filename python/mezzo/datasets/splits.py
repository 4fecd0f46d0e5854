"""Which of a folder's files are for training, validation and testing."""

import re
import unicodedata
from pathlib import Path

from mezzo.datasets.files import DataError, listed, note, pass_over, visible_entries, without_twins

SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}


def name_words(path: Path) -> list[str]:
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", path.name.lower()))


def _kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _check_names_are_meant(folder: Path, found: dict[str, list[Path]], rest: list[Path]) -> None:
    """Among other files of its kind, the-great-train-robbery.txt is not the training set.

    A name is meant if its split's word stands between dots, alone or with one such as "data", or is
    all that sets it apart from another split's file.
    """

    def stems(split: str) -> set[tuple[str, ...]]:
        words = SPLIT_WORDS[split]
        return {tuple(w for w in name_words(p) if w not in {*words, "gz"}) for p in found[split]}

    first = found["train"][0]
    parts = (re.sub(r"data|set|text|[\W\d_]", "", part) for part in first.name.lower().split("."))
    stands_alone = SPLIT_WORDS["train"].intersection(parts)
    has_sibling = any(stems("train") & stems(split) for split in found if split != "train")
    alike = [p.name for p in rest if _kind_of(p) == _kind_of(first)]
    if alike and not (stands_alone or has_sibling):
        raise DataError(
            f"{folder}: only {first.name} has 'train' in its name, so {listed(alike)} would not be "
            "read; give --data one file, or join the texts into one named train"
        )


def files_by_split(folder: Path, most_unnamed: int) -> dict[str, list[Path]]:
    """Goes by the words in file names, as in ptb.train.txt.gz.

    If no name has such a word, a folder with at most `most_unnamed` files holds training text.
    """
    present = visible_entries(folder)
    files = [p for p in without_twins(present) if not p.is_dir()]
    found = {
        split: matches
        for split, words in SPLIT_WORDS.items()
        if (matches := [p for p in files if words.intersection(name_words(p))])
    }
    if not found and 0 < len(files) <= most_unnamed:
        found = {"train": files}
    if "train" not in found:
        raise DataError(f"{folder} has no training text: no file has 'train' in its name")
    named: dict[Path, str] = {}
    for split, matches in found.items():
        for path in matches:
            if named.setdefault(path, split) != split:
                raise DataError(
                    f"{path} is named as both {named[path]} and {split} data; rename it"
                )
    _check_names_are_meant(folder, found, [p for p in files if p not in named])
    pass_over(folder, present, named)
    if len(found) > 1:
        note("; ".join(f"{split}: {listed(p.name for p in found[split])}" for split in found))
    return found


def find_splits(folder: Path) -> dict[str, Path]:
    """One file for each split."""
    found = files_by_split(folder, 1)
    for split, matches in found.items():
        if len(matches) > 1:
            names = ", ".join(p.name for p in matches)
            raise DataError(f"{folder} has several {split} files ({names}); keep one")
    return {split: matches[0] for split, matches in found.items()}
