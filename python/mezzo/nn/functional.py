"""The functions behind the modules."""

# This `embedding` wraps the native one. Type checkers keep the first of two, and Python the last.
from mezzo.nn._functions import embedding as embedding

# isort: split
from mezzo._C.functional import *  # type: ignore[assignment]
from mezzo.nn._functions import *
