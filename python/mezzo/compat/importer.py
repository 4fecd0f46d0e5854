"""Makes the modules of `torch` and `apex`, each from Mezzo's module of that name and the surface.

They are objects of their own, so that a library which patches `torch` leaves Mezzo as it is.
"""

import importlib
import importlib.metadata
import importlib.util
import multiprocessing
import multiprocessing.spawn
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from mezzo._absent import explain_absence
from mezzo.compat.surface import NAMES, TORCH_VERSION

ROOTS = ("torch", "apex")
_NOT_PYTORCHS = ("bench", "cli", "compat", "datasets", "models")


def _counterpart(name: str) -> str | None:
    """The name of Mezzo's module, if it has one for this name of PyTorch's."""
    root, *path = name.split(".")
    is_private = any(part.startswith("_") for part in path)
    if root != "torch" or is_private or (path and path[0] in _NOT_PYTORCHS):
        return None
    own = ".".join(["mezzo", *path])
    try:
        return own if importlib.util.find_spec(own) else None
    except ModuleNotFoundError:
        return None


def _exists(name: str) -> bool:
    return name in NAMES or _counterpart(name) is not None


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.isidentifier() and _exists(child := f"{self.__name__}.{name}"):
            return importlib.import_module(child)
        return explain_absence(self.__name__)(name)


class _Distribution(importlib.metadata.Distribution):
    """Libraries read PyTorch's version from its metadata, before they import it."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: torch\nVersion: {TORCH_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class Finder:
    """Answers for every name under the roots, so that no part of an installed PyTorch is loaded."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Each module is a package with no folder, where other finders have nothing to search.
        if name.partition(".")[0] not in ROOTS or not _exists(name):
            return None
        loader: Any = cls
        return ModuleSpec(name, loader, origin=__file__, is_package=True)

    @staticmethod
    def find_distributions(context: Any) -> Iterator[importlib.metadata.Distribution]:
        if context.name == "torch":
            yield _Distribution()

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        live = {k: v for k, v in NAMES.get(spec.name, {}).items() if isinstance(v, property)}
        module: ModuleType = (type("module", (_Module,), live) if live else _Module)(spec.name)
        return module

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        name, members = module.__name__, vars(module)
        members["__file__"] = __file__
        if own := _counterpart(name):
            for key, value in vars(importlib.import_module(own)).items():
                if not key.startswith("__") and not isinstance(value, ModuleType):
                    members[key] = value
        added = NAMES.get(name, {})
        members.update({k: v for k, v in added.items() if not isinstance(v, property)})
        if own:
            for key, value in list(vars(sys.modules[own]).items()):
                child = f"{name}.{key}"
                if child in NAMES and key not in added:
                    members.pop(key, None)  # Mezzo has a plain object where PyTorch has a module.
                elif isinstance(value, ModuleType) and not key.startswith("_"):
                    if value.__name__ == _counterpart(child):
                        importlib.import_module(child)  # For `from torch.nn import *`.
                    elif value.__name__ != f"{own}.{key}":
                        members.setdefault(key, value)


class _CallOnArrival:
    def __init__(self, *call: Any) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call[0], self._call[1:]


_preparation_data = multiprocessing.spawn.get_preparation_data


def pass_on_to_workers(function: Callable[..., None], *args: Any) -> None:
    """Has each spawned process call `function` before it imports the script."""

    def prepare(name: str) -> dict[str, Any]:
        return _preparation_data(name) | {"mezzo": _CallOnArrival(function, *args)}

    multiprocessing.spawn.get_preparation_data = prepare
    # The fork server would import the script without that call.
    multiprocessing.set_forkserver_preload(["mezzo"])
