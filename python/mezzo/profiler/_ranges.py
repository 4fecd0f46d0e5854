"""Names for stretches of a program."""

from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Self

from mezzo import _C
from mezzo.nn._hooks import naming_all_calls


class record_function(ContextDecorator):
    """Names a block, or each call of a function, in profiles and in NVTX ranges."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name if args is None else f"{name}({args})"
        self._open: list[_C.OpenActivity] = []

    def _recreate_cm(self) -> Self:
        # Threads may call one decorated function at the same time.
        return type(self)(self.name)

    def __enter__(self) -> Self:
        self._open.append(_C.OpenActivity(self.name))
        return self

    def __exit__(self, *error: object) -> None:
        self._open.pop().close()


@contextmanager
def emit_nvtx(enabled: bool = True) -> Iterator[None]:
    """Makes modules, ops, primitives and `record_function` NVTX ranges, for Nsight Systems."""
    if not enabled:
        yield
        return
    ranges = _C.profiler.Nvtx()
    try:
        with naming_all_calls():
            yield
    finally:
        ranges.stop()
