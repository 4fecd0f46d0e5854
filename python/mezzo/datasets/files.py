"""Finding and opening the files of a data set."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DataError(ValueError):
    """The data cannot be used; the message says why, in one line."""


def visible_entries(folder: Path) -> list[Path]:
    """In order of name, without hidden files and what archivers add."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def find_files(path: Path, endings: tuple[str, ...]) -> list[Path]:
    """`path` if it is a file, else all in and below it whose names end so, in any letter case."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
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
