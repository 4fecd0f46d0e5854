"""A table's column of labels, as classes or as scores."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

from mezzo.datasets.files import DataError, listed, note
from mezzo.datasets.tables import Table

LABEL_KINDS = ("classes", "scores")

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
# What spreadsheets, databases and data frames write where there is no value.
_NO_VALUE = re.compile(
    r"n/?a|<na>|nan|null|\\n|[-?\u2013\u2014]+|#(n/a|[a-z/0]+[!?])", re.IGNORECASE
)
# A label looks like a slip if it is this many times rarer than what the other rows have.
_RARITY = 10
_IF_MEANT = "correct it, or give --label-kind"


def as_number(label: str) -> float | None:
    try:
        number = float(unicodedata.normalize("NFKC", label).replace("\u2212", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def identity_of(label: str) -> float | str:
    """Equal for "Spam" and "spam.", and for "1" and "1.0"."""
    number = as_number(label)
    words = unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split()
    return " ".join(words) if number is None else number


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers by size, and then words."""
    return sorted(labels, key=lambda label: (as_number(label) is None, identity_of(label)))


class _Column:
    def __init__(self, table: Table, name: str) -> None:
        self._table, self.labels = table, table.column(name)

    def refuse(self, is_bad: Callable[[str], object], problem: str) -> None:
        """Names the first label that is bad, if any is."""
        for row, label in zip(self._table.rows, self.labels, strict=True):
            if is_bad(label):
                raise self._table.error(row, f"the label '{label}' {problem}")


def _are_scores(column: _Column) -> bool:
    labels = column.labels
    numbers = [number for number in map(as_number, labels) if number is not None]
    with_commas = sum(1 for _ in filter(_DECIMAL_COMMA.fullmatch, labels))
    if len(numbers) + with_commas > len(labels) / 2:
        problem = "may be a score or a list of classes; write a score with a decimal point"
        column.refuse(_DECIMAL_COMMA.fullmatch, problem)
    fractions = sum(not number.is_integer() for number in numbers)
    if len(numbers) >= 0.8 * len(labels) or (fractions and len(numbers) > len(labels) / 2):
        column.refuse(lambda label: as_number(label) is None, "is no number, but the others are")
    if len(numbers) < len(labels) or not fractions:
        return False
    if fractions * _RARITY <= len(labels) or fractions == 1 < len(labels) - 2:
        problem = f"has a fraction, but nearly all are whole; {_IF_MEANT} scores"
        column.refuse(lambda label: (as_number(label) or 0) % 1, problem)
    return True


def _check_no_sum(table: Table, column: _Column) -> None:
    """A closing total is known by its value, whatever the row is called."""
    *scores, last = (as_number(label) or 0 for label in column.labels)
    stands_out = len(scores) > 4 and abs(last) > 2 * max(map(abs, scores))
    if stands_out and math.isclose(last, math.fsum(scores), rel_tol=1e-3):
        raise table.error(table.rows[-1], "its label is the sum of the others; delete that row")


def _check_no_slips(column: _Column) -> None:
    if "+" not in column.labels:  # Beside which "-" is a class.
        column.refuse(_NO_VALUE.fullmatch, f"stands for a missing value; {_IF_MEANT} classes")
    counts = Counter(map(identity_of, column.labels))
    # A long tail of rare classes has no such gap between them and the rest.
    for most in (2, 1):
        others = [count for count in counts.values() if count > most]
        rare = {key for key, count in counts.items() if count * _RARITY <= min(others, default=0)}
        if len(others) > 1 and len(rare) == len(counts) - len(others):
            problem = f"is far rarer than the other classes; {_IF_MEANT} classes"
            column.refuse(
                {x for x in column.labels if identity_of(x) in rare}.__contains__, problem
            )


def classes_of(table: Table, name: str, kind: str | None = None) -> list[str]:
    """Empty for scores. Without a `kind`, labels that could be a slip are refused."""
    column = _Column(table, name)
    if kind == "scores":
        return []
    if kind is None and _are_scores(column):
        _check_no_sum(table, column)
        return []
    spellings: dict[float | str, str] = {}
    counts = Counter(column.labels)
    for label, _ in counts.most_common():
        spellings.setdefault(identity_of(label), label)
    if len(spellings) < 2 or (kind is None and len(spellings) > max(20, counts.total() // 2)):
        count = f"{len(spellings):,} different labels in {counts.total():,} rows"
        advice = "; for scores, give --label-kind scores" if len(spellings) > 1 else ""
        raise DataError(
            f"{table.path}: the column '{name}' has {count}, so it cannot be learnt{advice}"
        )
    if kind is None:
        _check_no_slips(column)
    if merged := [f"{x!r} as {y!r}" for x in counts if (y := spellings[identity_of(x)]) != x]:
        note(f"{table.path}: reading the label {listed(merged)}")
    return in_order(spellings.values())


def targets_of(table: Table, name: str, classes: list[str]) -> list[float]:
    """The number of each row's class, or without `classes` its score."""
    numbers = {identity_of(label): number for number, label in enumerate(classes)}
    targets = []
    for row, label in zip(table.rows, table.column(name), strict=True):
        target = numbers.get(identity_of(label)) if classes else as_number(label)
        if target is None:
            problem = "is not in the training data" if classes else "is no number"
            raise table.error(row, f"the label '{label}' {problem}")
        targets.append(target)
    return targets
