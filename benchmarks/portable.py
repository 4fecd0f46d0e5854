"""Loads a PyTorch program with only its imports changed to Mezzo's."""

import re
import sys
from pathlib import Path
from types import ModuleType


def load_with_mezzo(path: Path) -> ModuleType:
    source = re.sub(r"^import torch$", "import mezzo as torch", path.read_text(), flags=re.M)
    source = re.sub(r"^(import|from) torch\b", r"\1 mezzo", source, flags=re.M)
    name = f"mezzo_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, path, "exec"), vars(module))
    return module
