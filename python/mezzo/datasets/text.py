"""Text for language models: one sentence a line, words separated by spaces."""

import gzip
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

END, UNKNOWN = "<eos>", "<unk>"
HELD_OUT_SHARE = 0.05

_WORD_OR_MARK = re.compile(r"\w+(?:[-\u2019']\w+)*|\S")
SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test"},
}


class DataError(ValueError):
    """The data cannot be used; the message says why, in one line."""


@dataclass
class Corpus:
    """Word numbers for "train", and for "valid" and "test" where there are any."""

    vocabulary: list[str]
    splits: dict[str, list[int]]

    @classmethod
    def from_words(cls, splits: dict[str, list[str]], least_count: int = 1) -> "Corpus":
        """Words that the training text has fewer than `least_count` times become `<unk>`."""
        counts = Counter(splits["train"])
        vocabulary = [word for word, count in counts.most_common() if count >= least_count]
        vocabulary += [word for word in (END, UNKNOWN) if counts[word] < least_count]
        numbers = {word: number for number, word in enumerate(vocabulary)}
        unknown = numbers[UNKNOWN]
        encoded = {name: [numbers.get(w, unknown) for w in words] for name, words in splits.items()}
        return cls(vocabulary, encoded)


def read_lines(path: Path) -> list[str]:
    """Reads UTF-8 text, gzipped if its name says so. Empty lines are kept."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = unicodedata.normalize("NFC", file.read())
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return text.removesuffix("\n").split("\n") if text else []


def read_words(path: Path) -> list[str]:
    """Each line that has words ends with `<eos>`."""
    words = [word for line in read_lines(path) if line.strip() for word in (*line.split(), END)]
    if not words:
        raise DataError(f"{path} is empty")
    return words


def words_among(known: Container[str], text: str) -> list[str]:
    """Splits typed text into words as a model knows them.

    An unknown word is tried in lower case, and then with its punctuation set apart.
    """

    def spellings(word: str) -> list[str]:
        for spelling in (word, word.lower()):
            if spelling in known:
                return [spelling]
        parts = _WORD_OR_MARK.findall(word)
        return [s for part in parts for s in spellings(part)] if len(parts) > 1 else [word]

    return [s for word in unicodedata.normalize("NFC", text).split() for s in spellings(word)]


def name_words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.name.lower())


def files_by_split(folder: Path, most_unnamed: int) -> dict[str, list[Path]]:
    """Goes by the words in file names, as in ptb.train.txt.gz.

    If no name has such a word, a folder with at most `most_unnamed` files holds training text.
    """
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    found = {
        split: matches
        for split, words in SPLIT_WORDS.items()
        if (matches := [p for p in files if words.intersection(name_words(p))])
    }
    if not found and 0 < len(files) <= most_unnamed:
        return {"train": files}
    if "train" not in found:
        raise DataError(f"{folder} has no training text: no file has 'train' in its name")
    return found


def find_splits(folder: Path) -> dict[str, Path]:
    """One file for each split."""
    found = files_by_split(folder, 1)
    for split, matches in found.items():
        if len(matches) > 1:
            names = ", ".join(p.name for p in matches)
            raise DataError(f"{folder} has several {split} files ({names}); keep one")
    return {split: matches[0] for split, matches in found.items()}


def _hold_out(splits: dict[str, list[str]]) -> dict[str, list[str]]:
    if "valid" in splits:
        return splits
    words = splits["train"]
    cut = len(words) - int(len(words) * HELD_OUT_SHARE)
    return splits | {"train": words[:cut], "valid": words[cut:]}


def load_corpus(path: Path) -> Corpus:
    """Reads a folder or one file. Without validation text, the end of the training text serves."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
    files = find_splits(path) if path.is_dir() else {"train": path}
    return Corpus.from_words(_hold_out({name: read_words(file) for name, file in files.items()}))


def python_manual() -> Corpus:
    """The language reference that comes with every Python, with punctuation as words."""
    from pydoc_data.topics import topics

    # Topics repeat each other, and a repeat in the held-out text would flatter the model.
    paragraphs = dict.fromkeys(p for topic in topics.values() for p in topic.split("\n\n"))
    sentences = (re.findall(r"\w+(?:[\u2019']\w+)?|[.,:;()]", text.lower()) for text in paragraphs)
    words = [word for sentence in sentences if sentence for word in (*sentence, END)]
    return Corpus.from_words(_hold_out({"train": words}), least_count=2)
