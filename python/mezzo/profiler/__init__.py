"""Where a step's time goes, and what to do about it."""

from mezzo.profiler._ranges import record_function as record_function
