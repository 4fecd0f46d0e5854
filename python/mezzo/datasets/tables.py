"""Tables with named columns: CSV and TSV, as spreadsheets and GLUE save them."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mezzo.datasets.files import DataError, read_lines

_SEPARATORS = "\t;,|"
_LINES_INSPECTED = 50
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain(name: str) -> str:
    """A name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


@dataclass
class Table:
    """Every row has one cell for each column, without white space around it."""

    path: Path
    header: Row
    rows: list[Row]

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.header.cells)

    def column(self, name: str, allow_empty: bool = False) -> list[str]:
        found = [i for i, given in enumerate(self.header.cells) if plain(given) == plain(name)]
        if len(found) != 1:
            problem = "several columns are" if found else "no column is"
            raise self.error(self.header, f"{problem} called '{name}'; {self.list_columns()}")
        for row in self.rows:
            if not (row.cells[found[0]] or allow_empty):
                raise self.error(row, f"the column '{name}' is empty")
        return [row.cells[found[0]] for row in self.rows]

    def list_columns(self) -> str:
        return "the columns are " + ", ".join(repr(name[:40]) for name in self.header.cells[:20])

    def error(self, row: Row, problem: str) -> DataError:
        return DataError(f"{self.path}, line {row.line}: {problem}")


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of cells, and how many of them have it."""
    sample = [line[:2000] for line in lines]
    quote = None if separator == "\t" else '"'
    widths = Counter(map(len, csv.reader(sample, delimiter=separator, quotechar=quote)))
    return max(widths.items(), key=lambda entry: (entry[1], entry[0]), default=(1, 0))


def _separator_of(path: Path, lines: list[str]) -> str:
    """The tab if most lines have one, as text seldom does. Else the one that divides most lines
    alike, or else the one that the file's name implies."""
    sample = [line for line in lines[:_LINES_INSPECTED] if line.strip()]
    if sum("\t" in line.strip() for line in sample) > len(sample) / 2:
        return "\t"
    widths = {separator: _usual_width(sample, separator) for separator in _SEPARATORS}
    dividing = [separator for separator, (width, _) in widths.items() if width > 1]
    implied = "\t" if ".tsv" in path.name.lower() else ","
    return max(dividing, key=lambda separator: widths[separator][1], default=implied)


def _quotes_are_text(lines: list[str]) -> bool:
    """GLUE's files quote nothing, so their quotation marks follow no rule. Those of a spreadsheet
    enclose whole cells, and do not span lines that are complete rows."""
    text = "\n".join(lines)
    if '"' in _QUOTED_CELL.sub("", text):
        return True
    return any("\n" in cell and "\t" in cell for cell in _QUOTED_CELL.findall(text))


def _split(path: Path, lines: list[str], separator: str) -> list[Row]:
    if separator == "\t" and _quotes_are_text(lines):
        return [Row(number, line.split("\t")) for number, line in enumerate(lines, 1)]
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True)
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {start}: a cell is quoted wrongly or too long ({error})"
        ) from error
    return rows


def read_rows(path: Path) -> tuple[list[Row], str]:
    """The rows that have text, without white space around their cells, and their separator."""
    lines = read_lines(path)
    separator = _separator_of(path, lines)
    rows = [Row(n, [c.strip() for c in cells]) for n, cells in _split(path, lines, separator)]
    return [row for row in rows if any(row.cells)], separator


def _header_position(rows: list[Row], expected: Collection[str]) -> int:
    """Passes over titles: the header has most expected names, or else is the first full row."""
    names, top = set(map(plain, expected)), rows[:_LINES_INSPECTED]
    filled = [sum(map(bool, row.cells)) for row in top]
    scores = [
        (len(names.intersection(map(plain, row.cells))), min(count, 2))
        for row, count in zip(top, filled, strict=True)
    ]
    return scores.index(max(scores))


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Reads UTF-8, gzipped or not. Empty rows are passed over, and so is any title above the
    header, which the `expected` column names help to find."""
    rows, _ = read_rows(path)
    if not rows:
        raise DataError(f"{path} is empty")
    position = _header_position(rows, expected)
    table = Table(path, rows[position], rows[position + 1 :])
    if not table.rows:
        raise DataError(f"{path} has a header, but no rows")
    names = table.header.cells
    while not names[-1]:
        names.pop()
    for row in table.rows:
        if len(row.cells) < len(names) or any(row.cells[len(names) :]):
            found = f"{len(row.cells)} cell{'s' * (len(row.cells) > 1)}"
            raise table.error(row, f"it has {found}, but the header has {len(names)}")
        del row.cells[len(names) :]
    return table
