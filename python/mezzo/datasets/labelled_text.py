"""Texts, or pairs of them, with labels: the tasks of GLUE, and tables like them."""

import math
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mezzo.datasets.files import DataError, must_exist, visible_entries
from mezzo.datasets.splits import find_splits
from mezzo.datasets.tables import Row, Table, read_table

HELD_OUT_SHARE = 0.1

# In order of preference.
_TEXT_COLUMNS = (
    ("#1 String", "#2 String"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence",),
    ("text",),
)
_LABEL_COLUMNS = ("gold_label", "label", "labels", "Quality", "is_duplicate", "score")
_GLUE_NAMES = {
    "train": ("train",),
    "valid": ("dev", "dev_matched"),
    "test": ("test", "test_matched"),
}

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")

Texts = tuple[str, ...]


@dataclass
class Split:
    texts: list[Texts]
    targets: list[float]
    """The number of each text's class, or its score."""

    def part(self, numbers: Sequence[int]) -> "Split":
        return Split([self.texts[i] for i in numbers], [self.targets[i] for i in numbers])


@dataclass
class LabelledText:
    text_columns: list[str]
    label_column: str
    classes: list[str]
    """Empty if the labels are scores: numbers that are not all whole."""
    splits: dict[str, Split]


def read_text_table(path: Path, names: Sequence[str] = ()) -> Table:
    """`names` are columns that the table should have, besides the usual ones."""
    usual = [name for columns in (*_TEXT_COLUMNS, _LABEL_COLUMNS) for name in columns]
    table = read_table(path, [*names, *usual])
    first = table.header
    # CoLA has no header: a source, the label, the author's own mark, and the sentence.
    if (
        len(first.cells) == 4
        and _as_number(first.cells[1]) in (0, 1)
        and not first.cells[2].strip("*?")
    ):
        header = Row(first.line, ["source", "label", "mark", "sentence"])
        return Table(path, header, [first, *table.rows])
    return table


def find_text_columns(table: Table) -> list[str]:
    for columns in _TEXT_COLUMNS:
        if all(map(table.has, columns)):
            return list(columns)
    raise table.error(table.header, f"name the text's column with --text; {table.list_columns()}")


def texts_of(table: Table, columns: Sequence[str]) -> list[Texts]:
    return list(zip(*map(table.column, columns), strict=True))


def _find_label_column(table: Table) -> str:
    for name in filter(table.has, _LABEL_COLUMNS):
        return name
    raise table.error(table.header, f"name the label's column with --label; {table.list_columns()}")


def _as_number(label: str) -> float | None:
    try:
        number = float(unicodedata.normalize("NFKC", label))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _identity(label: str) -> float | str:
    """Equal for "Spam" and "spam.", and for "1" and "1.0"."""
    number = _as_number(label)
    words = unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split()
    return " ".join(words) if number is None else number


def _classes_of(table: Table, column: str) -> list[str]:
    labels = table.column(column)
    numbers = [number for number in map(_as_number, labels) if number is not None]
    with_commas = list(filter(_DECIMAL_COMMA.fullmatch, labels))
    if with_commas and len(numbers) + len(with_commas) > len(labels) / 2:
        row = table.rows[labels.index(with_commas[0])]
        problem = "may be a score or a list of classes; write a score with a decimal point"
        raise table.error(row, f"the label '{with_commas[0]}' {problem}")
    if len(numbers) > len(labels) / 2 and not all(number.is_integer() for number in numbers):
        return []
    if len(numbers) >= 0.8 * len(labels):
        for row, label in zip(table.rows, labels, strict=True):
            if _as_number(label) is None:
                raise table.error(row, f"the label '{label}' is no number, but the others are")
    spellings: dict[float | str, str] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(_identity(label), label)
    if len(spellings) < 2 or len(spellings) > max(20, len(labels) // 2):
        count = f"{len(spellings):,} different labels in {len(labels):,} rows"
        raise DataError(f"{table.path}: the column '{column}' has {count}, so it cannot be learnt")
    return [spellings[key] for key in sorted(spellings, key=lambda k: (isinstance(k, str), k))]


def _targets_of(table: Table, column: str, classes: list[str]) -> list[float]:
    numbers = {_identity(name): number for number, name in enumerate(classes)}
    targets = []
    for row, label in zip(table.rows, table.column(column), strict=True):
        target = numbers.get(_identity(label)) if classes else _as_number(label)
        if target is None:
            problem = "is not in the training data" if classes else "is no number"
            raise table.error(row, f"the label '{label}' {problem}")
        targets.append(target)
    return targets


def _is_labelled(table: Table, column: str) -> bool:
    """GLUE withholds the labels of its tests: the column is missing, or holds -1."""
    if not table.has(column):
        return False
    return any(cell not in ("", "-1") for cell in table.column(column, allow_empty=True))


def _find_files(path: Path) -> dict[str, Path]:
    must_exist(path)
    if not path.is_dir():
        return {"train": path}
    # GLUE's folders hold other files too, whose names would confuse a search.
    glue = {
        split: file
        for split, stems in _GLUE_NAMES.items()
        for stem in stems
        for file in visible_entries(path)
        if file.name.lower().removesuffix(".gz") == f"{stem}.tsv"
    }
    return glue if {"train", "valid"} <= set(glue) else find_splits(path)


def _hold_out(whole: Split) -> dict[str, Split]:
    """At random, as a user's table is often sorted by its labels."""
    numbers = random.Random(0).sample(range(len(whole.texts)), len(whole.texts))
    cut = int(len(numbers) * HELD_OUT_SHARE)
    return {"train": whole.part(sorted(numbers[cut:])), "valid": whole.part(sorted(numbers[:cut]))}


def load_labelled_text(
    path: Path, text_columns: Sequence[str] = (), label_column: str | None = None
) -> LabelledText:
    """Reads a folder or one table. Without a validation table, a tenth of the rows serve."""
    given = [*text_columns, *filter(None, [label_column])]
    tables = {split: read_text_table(file, given) for split, file in _find_files(path).items()}
    columns = list(text_columns) or find_text_columns(tables["train"])
    label = label_column or _find_label_column(tables["train"])
    classes = _classes_of(tables["train"], label)
    splits = {
        name: Split(texts_of(table, columns), _targets_of(table, label, classes))
        for name, table in tables.items()
        if name != "test" or _is_labelled(table, label)
    }
    if "valid" not in splits:
        splits |= _hold_out(splits["train"])
    return LabelledText(columns, label, classes, splits)
