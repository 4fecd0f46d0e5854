"""Ranges in profiles and, under `emit_nvtx`, in Nsight Systems."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mezzo import _C


class _Open(threading.local):
    def __init__(self) -> None:
        self.ranges: list[_C.OpenActivity] = []


_open = _Open()


def range_push(msg: str) -> int:
    """Opens a range on this thread, and returns its depth."""
    _open.ranges.append(_C.OpenActivity(msg))
    return len(_open.ranges) - 1


def range_pop() -> int:
    """Closes the newest range, and returns its depth, or -1 if there is none."""
    if not _open.ranges:
        return -1
    _open.ranges.pop().close()
    return len(_open.ranges)


@contextmanager
def range(msg: str, *args: object, **fields: object) -> Iterator[None]:
    """Its name is `msg`, formatted with the rest."""
    range_push(msg.format(*args, **fields) if args or fields else msg)
    try:
        yield
    finally:
        range_pop()


def mark(msg: str) -> None:
    """Names an instant."""
    _C.OpenActivity(msg).close()
