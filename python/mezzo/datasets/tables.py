"""Tables with named columns: CSV and TSV, as spreadsheets and GLUE save them."""

import csv
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mezzo.datasets.files import DataError, listed, note, read_lines

_SEPARATORS = "\t;,|"
_ROWS_INSPECTED = 50
_SUBTOTAL = re.compile(r"(sub|grand)[ -]?totals?:?", re.IGNORECASE)
_TOTAL = re.compile(
    r"(totals?|totale|sum|summe|somme|suma|gesamt|average|mean|count|\u5408\u8ba1|\u5408\u8a08):?",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+=(]?\W?\d.*|=.*")
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain(name: str) -> str:
    """A name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def is_json(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))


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


def _quotes_are_text(lines: list[str]) -> bool:
    """GLUE's files quote nothing, so their quotation marks follow no rule. Those of a spreadsheet
    enclose whole cells, and do not only span lines that are complete rows."""
    text = "\n".join(lines)
    if '"' in _QUOTED_CELL.sub("", text):
        return True

    def spans_rows(cell: re.Match[str]) -> bool:
        end = text.find("\n", cell.end())
        spanned = text[text.rfind("\n", 0, cell.start()) + 1 : end if end >= 0 else None]
        is_row = ("\t" in line.strip() for line in spanned.split("\n") if line.strip())
        return "\t" in cell[0] and all(is_row)

    spanning = [cell for cell in _QUOTED_CELL.finditer(text) if "\n" in cell[0]]
    return bool(spanning) and all(map(spans_rows, spanning))


def _split(path: Path, lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that have text, without white space around their cells."""
    is_bare = separator == "\t" and _quotes_are_text(lines)
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=separator,
        strict=True,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL,
    )
    start = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(start, stripped)
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {start}: a cell is quoted wrongly ({error})") from error


def _names_in(row: Row, names: Collection[str]) -> int:
    return len({plain(cell) for cell in row.cells if len(cell) < 200}.intersection(names))


def _fit(path: Path, lines: list[str], separator: str, names: set[str]) -> tuple[bool, float]:
    """How well a separator divides the first rows: whether it finds a header of expected names,
    and the share of rows that it gives the commonest width."""
    rows: list[Row] = []
    try:
        rows.extend(itertools.islice(_split(path, lines, separator), _ROWS_INSPECTED))
    except DataError:
        rows.append(Row(0, []))
    # Text seldom has a tab, so rows with any number of them count alike.
    is_tabbed = separator == "\t" and ".csv" not in path.name.lower()
    divided = (row for row in rows if sum(map(bool, row.cells)) > 1)
    widths = Counter(0 if is_tabbed else len(row.cells) for row in divided)
    has_header = any(_names_in(row, names) > 1 for row in rows)
    return has_header, max(widths.values(), default=0) / max(len(rows), 1)


def _separator_of(path: Path, lines: list[str], expected: Collection[str]) -> str:
    names, is_csv = set(map(plain, expected)), ".csv" in path.name.lower()
    fits = {separator: _fit(path, lines, separator, names) for separator in _SEPARATORS}
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if "\t" in best and not is_csv:
        return "\t"
    if fits[best[0]] == (False, 0):
        return ","
    if len(best) > 1:
        raise DataError(
            f"{path}: its cells may be separated by {' or '.join(map(repr, best))}; "
            "put a header with the names of its columns in the first line"
        )
    return best[0]


def read_rows(path: Path, expected: Collection[str] = ()) -> tuple[list[Row], str]:
    """The rows and their separator, which the `expected` column names help to find."""
    if is_json(path):
        raise DataError(f"{path} is JSON; save it as CSV or TSV")
    lines = read_lines(path)
    # The limit guards a reader of streams, but this file is in memory already.
    limit = csv.field_size_limit(sys.maxsize)
    try:
        separator = _separator_of(path, lines, expected)
        return list(_split(path, lines, separator)), separator
    finally:
        csv.field_size_limit(limit)


def _header_position(rows: list[Row], expected: Collection[str]) -> int:
    """Passes over titles: the header has most expected names, or else is the first full row."""
    names = set(map(plain, expected))
    scores = [
        (_names_in(row, names), min(sum(map(bool, row.cells)), 2)) for row in rows[:_ROWS_INSPECTED]
    ]
    return scores.index(max(scores))


def check_no_totals(path: Path, rows: list[Row]) -> None:
    """A row of figures that is headed "Total" is no example. In a sentence, the word is."""
    for row in rows:
        first, *rest = filter(None, row.cells)
        is_named = _SUBTOTAL.fullmatch(first) or (row is rows[-1] and _TOTAL.fullmatch(first))
        if is_named and all(map(_FIGURE.fullmatch, rest)):
            raise DataError(
                f"{path}, line {row.line}: '{first}' seems to sum up other rows; delete that row, "
                "or move it up if it is an example"
            )


def rows_below(path: Path, rows: list[Row], position: int) -> list[Row]:
    """The rows under a header, without its repeats, which tables that were joined have."""

    def names_of(row: Row) -> list[str]:
        return [plain(cell[:200]) for cell in row.cells if cell]

    header, kept, repeats = names_of(rows[position]), [], []
    for row in rows[position + 1 :]:
        if (names := names_of(row)) == header:
            repeats.append(row.line)
        elif len(header) > 1 and sorted(names) == sorted(header):
            raise DataError(f"{path}, line {row.line}: the header is repeated in another order")
        else:
            kept.append(row)
    if position > 0:
        note(f"{path}: passing over what stands above the header in line {rows[position].line}")
    if repeats:
        note(f"{path}: passing over the repeated header in line {listed(repeats)}")
    return kept


def read_table(
    path: Path,
    expected: Collection[str] = (),
    implied_header: Callable[[Row], list[str] | None] | None = None,
) -> Table:
    """Reads UTF-8, gzipped or not. Empty rows are passed over, and so is any title above the
    header, which the `expected` column names help to find.

    `implied_header` names the columns of a table that it knows by its first row to have no header.
    """
    rows, _ = read_rows(path, expected)
    if not rows:
        raise DataError(f"{path} is empty")
    if implied_header and (implied := implied_header(rows[0])):
        rows.insert(0, Row(rows[0].line, implied))
    position = _header_position(rows, expected)
    table = Table(path, rows[position], rows_below(path, rows, position))
    if not table.rows:
        raise DataError(f"{path} has a header, but no rows")
    check_no_totals(path, table.rows)
    names = table.header.cells
    while not names[-1]:
        names.pop()
    for row in table.rows:
        if len(row.cells) < len(names) or any(row.cells[len(names) :]):
            found = f"{len(row.cells)} cell{'s' * (len(row.cells) > 1)}"
            raise table.error(row, f"it has {found}, but the header has {len(names)}")
        del row.cells[len(names) :]
    return table
