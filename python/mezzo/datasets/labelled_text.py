"""Texts, or pairs of them, with labels: the tasks of GLUE, and tables like them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mezzo.datasets.files import must_exist, note, pass_over, visible_entries, without_twins
from mezzo.datasets.labels import as_number, classes_of, identity_of, in_order, targets_of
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
    """Empty if the labels are scores."""
    splits: dict[str, Split]

    @property
    def last_class(self) -> int:
        """The number of the class that sorts last, such as "1", "positive" or "yes"."""
        return self.classes.index(in_order(self.classes)[-1]) if self.classes else 0

    def adopt_names(self, names: list[str]) -> bool:
        """Takes the order and spelling of `names`, if they are just these classes."""
        numbers = {identity_of(name): number for number, name in enumerate(names)}
        moved = [numbers.get(identity_of(name), -1) for name in self.classes]
        if sorted(moved) != list(range(len(names))):
            return False
        self.classes = names
        for split in self.splits.values():
            split.targets = [moved[int(target)] for target in split.targets]
        return True


def _cola_header(row: Row) -> list[str] | None:
    """CoLA has no header: a source, the label, the author's own mark, and the sentence."""
    cells = row.cells
    is_cola = len(cells) == 4 and as_number(cells[1]) in (0, 1) and not cells[2].strip("*?")
    return ["source", "label", "mark", "sentence"] if is_cola else None


def read_text_table(path: Path, names: Sequence[str] = ()) -> Table:
    """`names` are columns that the table should have, besides the usual ones."""
    expected = [*names, *(name for group in (*_TEXT_COLUMNS, _LABEL_COLUMNS) for name in group)]
    return read_table(path, expected, _cola_header)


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


def _is_labelled(table: Table, column: str, classes: list[str]) -> bool:
    """GLUE withholds the labels of its tests: the column is missing, or holds -1."""
    withheld = {""} if -1 in map(identity_of, classes) else {"", "-1"}
    if table.has(column) and set(table.column(column, allow_empty=True)) - withheld:
        return True
    note(f"{table.path} has no labels, so it is not scored")
    return False


def _find_files(path: Path) -> dict[str, Path]:
    must_exist(path)
    if not path.is_dir():
        return {"train": path}
    # GLUE's folders hold other files too, whose names would confuse a search.
    glue = {
        split: file
        for split, stems in _GLUE_NAMES.items()
        for stem in stems
        for file in without_twins(visible_entries(path))
        if file.name.lower().removesuffix(".gz") == f"{stem}.tsv"
    }
    if not {"train", "valid"} <= set(glue):
        return find_splits(path)
    pass_over(path, visible_entries(path), glue.values())
    return glue


def _hold_out(whole: Split) -> dict[str, Split]:
    """At random, as a user's table is often sorted by its labels."""
    numbers = random.Random(0).sample(range(len(whole.texts)), len(whole.texts))
    cut = int(len(numbers) * HELD_OUT_SHARE)
    return {"train": whole.part(sorted(numbers[cut:])), "valid": whole.part(sorted(numbers[:cut]))}


def load_labelled_text(
    path: Path,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    label_kind: str | None = None,
) -> LabelledText:
    """Reads a folder or one table. Without a validation table, a tenth of the rows serve."""
    given = [*text_columns, *filter(None, [label_column])]
    tables = {split: read_text_table(file, given) for split, file in _find_files(path).items()}
    columns = list(text_columns) or find_text_columns(tables["train"])
    label = label_column or _find_label_column(tables["train"])
    classes = classes_of(tables["train"], label, label_kind)
    splits = {
        name: Split(texts_of(table, columns), targets_of(table, label, classes))
        for name, table in tables.items()
        if name != "test" or _is_labelled(table, label, classes)
    }
    if "valid" not in splits:
        splits |= _hold_out(splits["train"])
    return LabelledText(columns, label, classes, splits)
