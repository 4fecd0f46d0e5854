"""The Python side of capture: the values around a step, and whether its code can be skipped."""

from mezzo._capture.automatic import auto_capture
from mezzo._capture.compiled import compile
from mezzo._capture.step import capture

__all__ = ["auto_capture", "capture", "compile"]
