"""Mezzo under the names `torch` and `apex`, for programs that are not to be changed.

Nothing in Mezzo's core depends on this package, and nothing in it acts before `stand_in` is called.
"""

import importlib
import sys
from typing import Any

from mezzo import auto_capture
from mezzo.compat import importer

__all__ = ["stand_in"]

# Importing one of these adds its names to the surface, and its methods to Mezzo's classes. The
# first has to find Tensor's methods before any of them is wrapped.
_PARTS = (
    "subclasses", "apex", "checks", "collectives", "defaults", "devices", "distributions", "flops",
    "func", "futures", "hints", "hub", "lacking", "layers", "library", "meta", "older", "processes",
    "pruning", "pytree", "serialization", "solvers", "storage", "tensorboard", "tensors",
    "training", "vision_ops", "weights",
)  # fmt: skip
# These are compiled against PyTorch. Libraries import them if they seem to be installed, and would
# then fail, though they can do without.
_HIDDEN = ("bitsandbytes", "flash_attn", "torchao", "torchaudio", "torchcodec", "xformers")


def stand_in(capture: bool = True) -> None:
    """Makes `torch` and `apex` mean Mezzo, in this process and its workers, for good.

    With `capture`, this thread's work is captured automatically.
    """
    if importer.Finder not in sys.meta_path:
        for root in importer.ROOTS:
            if root in sys.modules:
                raise RuntimeError(
                    f"{root} has been imported already, and Mezzo cannot share a process with it "
                    "under one name; call stand_in() first, after a restart in a notebook"
                )
        for part in _PARTS:
            importlib.import_module(f"{__name__}.{part}")
        modules: dict[str, Any] = sys.modules
        for name in _HIDDEN:
            modules.setdefault(name, None)
        sys.meta_path.insert(0, importer.Finder)
    importer.pass_on_to_workers(stand_in, capture)
    auto_capture(capture)
