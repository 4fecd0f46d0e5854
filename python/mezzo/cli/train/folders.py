"""Taking a folder for one process, and making room in it without replacing anything."""

import errno
import fcntl
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mezzo.datasets.files import note

_LOCK = ".mezzo-lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def new_folder(parent: Path, names: Iterator[str]) -> Path:
    """Creates the first of `names` that is free, so no two processes get the same one."""
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            (path := parent / next(names)).mkdir()
        except FileExistsError:
            continue
        return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raises if another run has the folder. The system frees the lock of a process that dies.

    The lock is on a file, as NFS shares no lock on a folder between machines.
    """
    path = folder / _LOCK
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(f"{folder} is in use by another run; choose another --out") from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                note(f"the file system of {folder} has no locks, so start no other run there")
            # The last holder may have removed the file since it was opened here.
            if not (path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))):
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def set_aside(folder: Path, names: Sequence[str]) -> Path:
    """Moves the entries, in order, to a new folder within `folder`, and returns that."""
    target = new_folder(folder, (f"earlier-{n}" for n in itertools.count(1)))
    for name in names:
        (folder / name).rename(target / name)
    return target


def back_up(path: Path) -> None:
    """Frees the name of a file that is about to be written, as `cp --backup=numbered` does."""
    if path.is_file():
        names = (path.with_name(f"{path.name}.~{n}~") for n in itertools.count(1))
        backup = path.rename(next(name for name in names if not os.path.lexists(name)))
        note(f"the earlier {path} is now {backup}")
