"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, purpose: str) -> Any:
    """Imports `module`, or says in one line what to install for `purpose` ("reading videos")."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        message = f"{purpose} needs {package}: install it with `pip install {package}`"
        raise ModuleNotFoundError(message, name=package) from None
