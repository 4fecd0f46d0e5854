"""`auto_capture`: capture of a training loop that has no function around its step."""

import atexit
import os
from typing import Self

from mezzo import _C


class AutoCapture:
    """This thread's automatic capture. As a context manager, it ends that on exit."""

    @property
    def stats(self) -> _C.CaptureStats:
        """A call counts from one backward pass, or one batch of an evaluation, to the next."""
        return _C.auto_capture_stats()

    def explain(self) -> None:
        """Prints why work was recorded, and each part's work after fusion."""
        print(_C.explain_auto_capture())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _C.auto_capture(False)


def auto_capture(enabled: bool = True) -> AutoCapture:
    """From now on, this thread's work is queued, and runs fused wherever it repeats.

    Results are the eager ones. `auto_capture(False)` ends it.
    """
    _C.auto_capture(enabled)
    return AutoCapture()


# Queued work may hold an error, or a collective that other ranks wait for.
atexit.register(_C.auto_capture, False)
# A DataLoader's worker has to inherit finished tensors.
os.register_at_fork(before=_C.run_queued_work)
