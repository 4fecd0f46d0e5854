"""Finds the models of the command line: `train_NAME.py` is `mezzo train NAME`.

Such a module has `add_command(models)` and `predict(request)`. It may also have
`add_predict_options(parser)`, and `holds_model(folder)` for model folders that are not runs.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

_PREFIX = "train_"


def model_commands() -> dict[str, ModuleType]:
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return {
        name.removeprefix(_PREFIX): importlib.import_module(f"mezzo.cli.{name}")
        for name in names
        if name.startswith(_PREFIX)
    }
