"""Sentences with their translations: line-aligned files, or tables of pairs."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mezzo.datasets.files import DataError, must_exist, note, read_lines
from mezzo.datasets.splits import files_by_split, name_words
from mezzo.datasets.tables import Row, check_no_totals, is_table, plain, read_rows, rows_below
from mezzo.datasets.text import END, HELD_OUT_SHARE, UNKNOWN

Pair = tuple[str, str]
Sides = tuple[str, str]
"""The names of the source and the target: languages, or headings."""

PADDING, START = "<pad>", "<s>"
MOST_HELD_OUT = 2000

# Punctuation, and the characters of scripts that have no spaces, are words by themselves.
_ALONE = r'.,!?:;"()\u00a1\u00ab\u00bb\u00bf\u201c-\u201e\u2026\u3001-\u9fff\uff01-\uff1f'
_WORD = re.compile(rf"([{_ALONE}])|[^\s{_ALONE}]+")
_GLUE = "\uffed"
_SOURCE_HEADINGS, _TARGET_HEADINGS = {"source", "src", "input"}, {"target", "tgt", "trg", "output"}
_HEADINGS = _SOURCE_HEADINGS | _TARGET_HEADINGS | {"english", "french", "german", "spanish"}
# Some are words too, so these are headings only if no pair stands above them.
_LANGUAGE_CODES = {"ar", "cs", "de", "en", "es", "fr", "it", "ja", "ko", "nl", "pt", "ru", "zh"}
_MOST_TITLE_ROWS = 10


def split_words(text: str, reversible: bool = False) -> list[str]:
    """Sets punctuation apart. If `reversible`, marks say where `join_words` must leave no space."""
    words = []
    for match in _WORD.finditer(text):
        before, after = text[match.start() - 1 : match.start()], text[match.end() : match.end() + 1]
        glued = reversible and match[1] is not None
        left = _GLUE if glued and before.strip() else ""
        right = _GLUE if glued and after.strip() else ""
        words.append(left + match[0] + right)
    return words


def join_words(words: Iterable[str]) -> str:
    return re.sub(f" ?{_GLUE} ?", "", " ".join(words))


def vocabulary_of(sentences: list[list[str]], most: int) -> list[str]:
    """The marks that models.Seq2Seq expects, `<unk>`, and then words by their frequency.

    Words seen once are left out, so that `<unk>` is learnt, unless that would lose too much.
    """
    marks = [PADDING, START, END, UNKNOWN]
    counts = Counter(word for words in sentences for word in words if word not in marks)
    once = sum(count == 1 for count in counts.values())
    least = 2 if once < 0.05 * counts.total() else 1
    return marks + [word for word, count in counts.most_common(most) if count >= least]


def _column(path: Path, heading: list[str], wanted: str | None, usual: set[str]) -> int | None:
    if wanted is None:
        return next((column for column, name in enumerate(heading) if name in usual), None)
    if plain(wanted) in heading:
        return heading.index(plain(wanted))
    if wanted.isdecimal() and int(wanted) > 0:
        return int(wanted) - 1
    raise DataError(f"{path} has no column '{wanted}': give its heading, or its number from 1")


def _check_widths(path: Path, rows: list[Row], needed: int, separator: str) -> None:
    """A row that is wider than most may hold a sentence that was cut in two."""
    widths = Counter(len(row.cells) for row in rows)
    usual = max(widths, key=lambda width: (widths[width], -width), default=0)
    for line, cells in rows:
        if len(cells) < needed:
            raise DataError(
                f"{path}, line {line}: expected a sentence and its translation in {needed} "
                f"columns with tabs, commas or semicolons between them, but found {len(cells)}"
            )
        if any(cells[max(usual, needed) :]) or (separator != "\t" and len(cells) != usual):
            raise DataError(
                f"{path}, line {line}: it has {len(cells)} cells, but most have {usual}; "
                f"put a sentence that holds {separator!r} in quotes"
            )


def _read_table(
    path: Path, source: str | None, target: str | None, taken: Sides | None
) -> tuple[list[Pair], Sides | None]:
    """Also gives the headings of its two sides. `taken` are those of the training table."""
    named = {plain(name) for name in (source, target) if name and not name.isdecimal()}
    rows, separator = read_rows(path, {*named, *(taken or ()), *_HEADINGS})
    heading: list[str] = []
    known = _HEADINGS | _LANGUAGE_CODES
    for place, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = list(map(plain, cells))
        if named.intersection(names) or len(known.intersection(names)) >= 2:
            rows, heading = rows_below(path, rows, place), names
            break
        if sum(map(bool, names)) >= 2:
            known = _HEADINGS
    check_no_totals(path, rows)
    if taken and set(taken) <= set(heading):
        source, target = taken
    sides = [
        _column(path, heading, source, _SOURCE_HEADINGS),
        _column(path, heading, target, _TARGET_HEADINGS),
    ]
    others = (column for column in range(3) if column not in sides)
    first, second = (next(others) if column is None else column for column in sides)
    _check_widths(path, rows, max(first, second) + 1, separator)
    if rows and len(rows[0].cells) > 2:
        for given, column in zip(sides, (first, second), strict=True):
            if given is None and all(cells[column].isdecimal() for _, cells in rows):
                raise DataError(
                    f"{path}: column {column + 1} holds only numbers; choose the columns of the "
                    "sentences with --source and --target"
                )
    has_headings = max(first, second) < len(heading) and heading[first] != heading[second]
    pairs = [(cells[first], cells[second]) for _, cells in rows]
    return pairs, (heading[first], heading[second]) if has_headings else None


def _choose_sides(files: list[Path], source: str | None, target: str | None) -> dict[str, Path]:
    """A file's language is the last word of its name that is not in the same place in all."""
    names = [[w for w in name_words(file) if w not in ("gz", "txt")] for file in files]
    place = next((i for i in range(-1, -min(map(len, names)) - 1, -1) if _differ(names, i)), None)
    listed = ", ".join(file.name for file in files)
    if all(map(is_table, files)):
        raise DataError(
            f"{listed} are tables, and not two sides of one text; join them, or give one"
        )
    if place is None:
        raise DataError(f"cannot tell the languages of {listed}: name them like train.de, train.en")
    by_language = {name[place]: file for name, file in zip(names, files, strict=True)}
    wanted = [language and language.lower() for language in (source, target)]
    for language in filter(None, wanted):
        if language not in by_language:
            raise DataError(f"none of {listed} is in the language '{language}'")
    rest = sorted(set(by_language) - set(wanted))
    if None in wanted and len(files) > 2:
        raise DataError(f"choose two of {listed} with --source and --target")
    chosen = [language or rest.pop(0) for language in wanted]
    return {language: by_language[language] for language in chosen}


def _differ(names: list[list[str]], place: int) -> bool:
    return len({name[place] for name in names}) == len(names)


def _read_aligned(source: Path, target: Path) -> list[Pair]:
    ours, theirs = read_lines(source), read_lines(target)
    if any(line.strip() for line in ours[len(theirs) :] + theirs[len(ours) :]):
        raise DataError(
            f"{source} has {len(ours)} lines, but {target} has {len(theirs)}; "
            "each line must be the translation of the same line in the other file"
        )
    return list(zip(ours, theirs, strict=False))


def _tidy(text: str) -> str:
    return " ".join(text.split())


def hold_out(splits: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
    """Takes pairs from all over the file, as such files are often sorted."""
    if "valid" in splits:
        return splits
    pairs = random.Random(0).sample(splits["train"], len(splits["train"]))
    count = min(int(len(pairs) * HELD_OUT_SHARE), MOST_HELD_OUT)
    return splits | {"train": pairs[count:], "valid": pairs[:count]}


def load_pairs(
    path: Path, source: str | None = None, target: str | None = None
) -> dict[str, list[Pair]]:
    """Reads a folder or one table. `source` and `target` name languages of files, or columns.

    Pairs that lack a side are left out.
    """
    must_exist(path)
    if source and target and source.lower() == target.lower():
        raise DataError(f"the source and the target are both '{source}'")
    splits = {}
    taken: Sides | None = None
    sides: Sides | None
    found = files_by_split(path, 2) if path.is_dir() else {"train": [path]}
    for split, files in found.items():
        if len(files) > 1:
            (first, ours), (second, theirs) = _choose_sides(files, source, target).items()
            pairs, sides = _read_aligned(ours, theirs), (first, second)
            if split == "train" and not (source or target):
                note(f"translating {ours.name} into {theirs.name}")
        elif (
            len(found["train"]) > 1
            and len(set(taken or ()).intersection(name_words(files[0]))) == 1
        ):
            raise DataError(f"{files[0]} has no file of translations beside it")
        else:
            pairs, sides = _read_table(files[0], source, target, taken)
        taken = sides if split == "train" else taken
        if taken and sides and sides != taken and set(sides) & set(taken):
            raise DataError(
                f"{files[0]} goes from {' to '.join(sides)}, but the training pairs go from "
                f"{' to '.join(taken)}"
            )
        splits[split] = [(_tidy(a), _tidy(b)) for a, b in pairs if a.strip() and b.strip()]
        if not splits[split]:
            raise DataError(f"{files[0]} has no sentence with a translation")
        if halves := sum(bool(a.strip()) != bool(b.strip()) for a, b in pairs):
            note(f"{files[0]}: leaving out {halves:,} pairs that lack a side")
    return hold_out(splits)
