"""Finding and opening the files of image, video and volume data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mezzo.datasets.text import DataError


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
