"""Finds the models of the command line: `NAME/command.py` is `mezzo train NAME`.

Such a module has `add_command(models)`, `predict(request)` and `to_export(request)`. It may also
have `add_predict_options(parser)`, and `holds_model(folder)` for model folders that are not runs.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType


def model_commands() -> dict[str, ModuleType]:
    return {
        module.name: importlib.import_module(f"{__package__}.{module.name}.command")
        for module in pkgutil.iter_modules([str(Path(__file__).parent)])
        if module.ispkg
    }
