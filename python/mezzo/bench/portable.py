"""One model source for both libraries: a PyTorch program, with only its imports changed."""

import re
import sys
from pathlib import Path
from types import ModuleType

# A link to benchmarks/workloads.py. It imports PyTorch, so it is data here, not a module.
_WORKLOADS = Path(__file__).with_name("workloads.py.txt")


def _load(source: str, path: Path, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, path, "exec"), vars(module))
    return module


def load_with_mezzo(path: Path) -> ModuleType:
    source = re.sub(r"^import torch$", "import mezzo as torch", path.read_text(), flags=re.M)
    source = re.sub(r"^(import|from) torch\b", r"\1 mezzo", source, flags=re.M)
    return _load(source, path, "mezzo_" + path.name.partition(".")[0])


def load_workloads(library: str) -> ModuleType:
    """A fresh copy each time. Its `torch` is the library: "mezzo" or "pytorch"."""
    if library == "mezzo":
        return load_with_mezzo(_WORKLOADS)
    return _load(_WORKLOADS.read_text(), _WORKLOADS, "pytorch_workloads")
