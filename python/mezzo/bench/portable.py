"""One model source for both libraries: a PyTorch program, with only its imports changed."""

import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

# Links to the files in benchmarks/. They import PyTorch, so they are data here, not modules.
_FILES = [Path(__file__).with_name(f"{x}.py.txt") for x in ("workloads", "everyday", "reported")]


def load(path: Path, library: str) -> ModuleType:
    """A fresh copy of a program. Its `torch` is the library: "mezzo" or "pytorch"."""
    source = path.read_text().replace("from benchmarks.", f"from {library}_")
    if library == "mezzo":
        source = re.sub(r"^import torch$", "import mezzo as torch", source, flags=re.M)
        source = re.sub(r"^(import|from) torch\b", r"\1 mezzo", source, flags=re.M)
    name = f"{library}_{path.name.partition('.')[0]}"
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, path, "exec"), vars(module))
    return module


class Workloads:
    """A fresh copy of all the workloads, in one library."""

    def __init__(self, library: str) -> None:
        first, everyday, self.reported = (load(path, library) for path in _FILES)
        self.modules = first, everyday
        self.torch = first.torch
        self.builders = first.WORKLOADS | everyday.EVERYDAY | self.reported.REPORTED

    def build(self, name: str, small: bool, seed: int = 0) -> Any:
        self.torch.manual_seed(seed)
        return self.builders[name](small)
