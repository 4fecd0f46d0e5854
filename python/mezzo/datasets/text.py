"""Text for language models: one sentence a line, words separated by spaces."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from mezzo.datasets.files import DataError, must_exist, note, read_lines
from mezzo.datasets.splits import find_splits
from mezzo.datasets.tables import is_json, is_table

END, UNKNOWN = "<eos>", "<unk>"
HELD_OUT_SHARE = 0.05

Token = TypeVar("Token")

_WORD_OR_MARK = re.compile(r"\w+(?:[-\u2019']\w+)*|\S")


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


def read_words(path: Path) -> list[str]:
    """Each line that has words ends with `<eos>`."""
    if is_table(path) or is_json(path):
        note(f"{path} is read as plain text, with its separators and the names of its fields")
    words = [word for line in read_lines(path) if line.strip() for word in (*line.split(), END)]
    if not words:
        raise DataError(f"{path} is empty")
    return words


def read_characters(path: Path) -> list[str]:
    """Each line ends with `<eos>`."""
    lines = read_lines(path)
    if not any(line.strip() for line in lines):
        raise DataError(f"{path} is empty")
    return [character for line in lines for character in (*line, END)]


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


def _hold_out(splits: dict[str, list[Token]]) -> dict[str, list[Token]]:
    if "valid" in splits:
        return splits
    words = splits["train"]
    cut = len(words) - int(len(words) * HELD_OUT_SHARE)
    return splits | {"train": words[:cut], "valid": words[cut:]}


def read_splits(path: Path, read: Callable[[Path], list[Token]]) -> dict[str, list[Token]]:
    """Reads a folder or one file. Without validation text, the end of the training text serves."""
    must_exist(path)
    files = find_splits(path) if path.is_dir() else {"train": path}
    return _hold_out({name: read(file) for name, file in files.items()})


def load_corpus(path: Path) -> Corpus:
    return Corpus.from_words(read_splits(path, read_words))


def python_manual() -> Corpus:
    """The language reference that comes with every Python, with punctuation as words."""
    from pydoc_data.topics import topics

    # Topics repeat each other, and a repeat in the held-out text would flatter the model.
    paragraphs = dict.fromkeys(p for topic in topics.values() for p in topic.split("\n\n"))
    sentences = (re.findall(r"\w+(?:[\u2019']\w+)?|[.,:;()]", text.lower()) for text in paragraphs)
    words = [word for sentence in sentences if sentence for word in (*sentence, END)]
    return Corpus.from_words(_hold_out({"train": words}), least_count=2)
