"""Data loading, DLPack, C++ extensions and activation checkpointing."""

from pathlib import Path

from mezzo import _C
from mezzo.utils import checkpoint as checkpoint
from mezzo.utils import cpp_extension as cpp_extension
from mezzo.utils import data as data
from mezzo.utils import dlpack as dlpack
from mezzo.utils import hooks as hooks

#: Where `find_package(mezzo)` finds the library that this package loads.
cmake_prefix_path = str(Path(_C.__file__).parent / "cmake")
