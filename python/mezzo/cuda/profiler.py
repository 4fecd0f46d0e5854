"""Tells Nsight, when it waits for this, which part of a program to record."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from mezzo import _C


def _ask_driver(function: str) -> None:
    _C.backend("cuda").synchronize()  # Raises without a GPU, and makes its context current.
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)():
        raise RuntimeError(f"{function} failed with status {status}")


def start() -> None:
    _ask_driver("cuProfilerStart")


def stop() -> None:
    _ask_driver("cuProfilerStop")


@contextmanager
def profile() -> Iterator[None]:
    start()
    try:
        yield
    finally:
        stop()
