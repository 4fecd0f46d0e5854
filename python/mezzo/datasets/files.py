"""Finding and opening the files of a data set."""

import gzip
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

# Hidden files, and what archivers, editors, spreadsheets and file managers leave behind.
_STRAY = re.compile(r"(\.|__MACOSX|~\$).*|.*~|Thumbs\.db|desktop\.ini", re.IGNORECASE)


class DataError(ValueError):
    """The data cannot be used; the message says why, in one line."""


def must_exist(path: Path) -> None:
    if not path.exists():
        raise DataError(f"{path} does not exist")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def visible_entries(folder: Path) -> list[Path]:
    """In order of name, without strays. A file that is there both packed and not counts once."""
    entries = sorted(p for p in folder.iterdir() if not _STRAY.fullmatch(p.name))
    return [p for p in entries if not (_is_gzipped(p) and p.with_suffix("").is_file())]


def find_files(path: Path, endings: tuple[str, ...]) -> list[Path]:
    """`path` if it is a file, else all in and below it whose names end so, in any letter case."""
    must_exist(path)
    if not path.is_dir():
        return [path]
    entries = (p for p in visible_entries(path) if p.is_dir() or p.name.lower().endswith(endings))
    return [file for entry in entries for file in find_files(entry, endings)]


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


def open_unpacked(path: Path, mode: str, encoding: str | None = None) -> IO[Any]:
    """Through gzip, if the file's name says so."""
    opener: Any = gzip.open if _is_gzipped(path) else open
    file: IO[Any] = opener(path, mode, encoding=encoding)
    return file


def read_lines(path: Path) -> list[str]:
    """Reads UTF-8 text, gzipped or not. Empty lines are kept."""
    with reading(path, "text"), open_unpacked(path, "rt", "utf-8-sig") as file:
        try:
            text = unicodedata.normalize("NFC", file.read())
        except UnicodeDecodeError as error:
            problem = f"is not UTF-8 text ({error.reason})"
            raise DataError(f"{path} {problem}; save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return text.removesuffix("\n").split("\n") if text else []
