"""Finding where values leave the range of their type."""

from collections.abc import Iterator
from contextlib import contextmanager

from mezzo import _C
from mezzo.nn._hooks import naming_all_calls


@contextmanager
def find_overflow() -> Iterator[_C.OverflowReport]:
    """Watches the steps that this thread runs inside the block, which are slow meanwhile.

    The report's `first` names the first module, op and pass (`phase`) that gave infinity or NaN,
    and `underflows` the modules whose float16 gradients vanish. Print it for both in words.
    """
    report = _C.OverflowReport()
    try:
        with naming_all_calls():
            yield report
    finally:
        report._stop()
