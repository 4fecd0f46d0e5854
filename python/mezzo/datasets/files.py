"""Finding and opening the files of a data set."""

import gzip
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import mezzo.distributed as dist

# Hidden files, and what archivers, editors, spreadsheets and file managers leave behind.
_STRAY = re.compile(r"(\.|__MACOSX|~\$).*|.*~|Thumbs\.db|desktop\.ini", re.IGNORECASE)
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying|citation)(\.\w+)?", re.IGNORECASE)
_MOST_LISTED = 5


class DataError(ValueError):
    """The data cannot be used; the message says why, in one line."""


def note(message: str) -> None:
    """Says what was skipped or assumed: apart from a command's results, and once for all ranks."""
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(f"note: {message}", file=sys.stderr)


def listed(names: Iterable[object]) -> str:
    texts = list(map(str, names))
    more = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + more


def must_exist(path: Path) -> None:
    if not path.exists():
        raise DataError(f"{path} does not exist")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def visible_entries(folder: Path) -> list[Path]:
    """In order of name, without strays and read-me files."""
    return sorted(
        path
        for path in folder.iterdir()
        if not (
            _STRAY.fullmatch(path.name) or (_ABOUT_THE_DATA.fullmatch(path.name) and path.is_file())
        )
    )


def without_twins(paths: Iterable[Path]) -> list[Path]:
    """A file that is there both packed and not counts once."""
    return [p for p in paths if not (_is_gzipped(p) and p.with_suffix("").is_file())]


def files_below(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """`path` if it is a file, else all that are visible in and below it."""
    if not above:
        must_exist(path)
    if not path.is_dir():
        return [path]
    if (real := path.resolve()) in above:  # A link back up would give the same files again.
        return []
    return [file for entry in visible_entries(path) for file in files_below(entry, (*above, real))]


def pass_over(folder: Path, present: Iterable[Path], used: Iterable[Path]) -> None:
    """Says which of a folder's entries are not read."""
    if unused := sorted(set(present) - set(used)):
        note(f"{folder}: not reading {listed(path.relative_to(folder) for path in unused)}")


def ending_in(endings: tuple[str, ...], paths: Iterable[Path]) -> list[Path]:
    """In any letter case."""
    return [path for path in without_twins(paths) if path.name.lower().endswith(endings)]


def find_files(path: Path, endings: tuple[str, ...]) -> list[Path]:
    """`path` if it is a file, else all in and below it whose names end so. Others are noted."""
    present = files_below(path)
    found = ending_in(endings, present) if path.is_dir() else present
    if found:
        pass_over(path, present, found)
    return found


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Names the file when a library fails on it, whichever exception that library chooses."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DataError(f"cannot read {path} as {kind}: {reason.splitlines()[0]}") from error


def read_unpacked(path: Path) -> bytes:
    """Through gzip, if the file's name says so."""
    return gzip.decompress(path.read_bytes()) if _is_gzipped(path) else path.read_bytes()


def _lines_of(path: Path, text: str) -> list[str]:
    """A carriage return ends lines only in a file that has no line feeds. Elsewhere it is a space,
    so that lines keep the numbers that `wc`, `paste` and the like give them."""
    text = re.sub(r"(?<!\r)\r++\n", "\n", text)
    if "\r" in text and "\n" not in text.rstrip("\n"):
        text = text.replace("\r", "\n")
    if text.count("\r") > text.count("\n"):
        raise DataError(f"{path} ends some lines with CR and others with LF; save it with one kind")
    # Files that were joined end to end each bring a byte-order mark.
    lines = text.replace("\r", " ").removesuffix("\n").split("\n") if text else []
    return [line.lstrip("\ufeff") for line in lines]


def read_lines(path: Path) -> list[str]:
    """Reads UTF-8 text, gzipped or not. Empty lines are kept."""
    with reading(path, "text"):
        contents = read_unpacked(path)
    try:
        text = unicodedata.normalize("NFC", contents.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return _lines_of(path, text)
