"""`mezzo predict`: finds which model a folder holds, and hands it the inputs."""

import argparse
import json
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import mezzo
from mezzo._pretrained import CONFIG, WEIGHT_FILES, model_folder
from mezzo.cli.train.bert.tokenizer import TOKENIZER_FILES
from mezzo.cli.train.commands import model_commands
from mezzo.cli.train.options import Hardware, add_hardware_options
from mezzo.cli.train.run_folder import CHECKPOINT, read_checkpoint
from mezzo.datasets.files import DataError, read_lines
from mezzo.nn import Module

Model = TypeVar("Model", bound=Module)

_FILE_NAME = re.compile(r"\S*\.(txt|tsv|csv|gz)|\S*/\S*", re.IGNORECASE)


@dataclass
class SavedRun:
    """The options of a training run, its trainer's `data`, and its latest weights."""

    options: argparse.Namespace
    data: dict[str, Any]
    weights: dict[str, mezzo.Tensor]

    def restore(self, model: Model) -> Model:
        model.load_state_dict(self.weights)
        model.eval()
        return model


@dataclass
class Request:
    """What a model's `predict` gets. `options` has `inputs`, and the model's own options."""

    folder: Path
    options: argparse.Namespace
    hardware: Hardware
    checkpoint: dict[str, Any] | None

    @property
    def run(self) -> SavedRun:
        if self.checkpoint is None:
            raise ValueError(f"{self.folder} has no {CHECKPOINT}")
        options, state = argparse.Namespace(**self.checkpoint["options"]), self.checkpoint["state"]
        return SavedRun(options, state["data"], state["model"])

    def texts(self, keep_empty_lines: bool = False) -> list[str]:
        """Each input is a text, a file with one on each line, or `-` for standard input."""
        texts = []
        for given in self.options.inputs:
            # Path.is_file would raise for a text that is too long to be a name.
            if given == "-" or _FILE_NAME.fullmatch(given) or os.path.isfile(given):  # noqa: PTH113
                path = Path("/dev/stdin" if given == "-" else given)
                lines = read_lines(path)
                if not (filled := [line for line in lines if line.strip()]):
                    raise DataError(f"{path} is empty")
                texts += lines if keep_empty_lines else filled
            else:
                texts.append(unicodedata.normalize("NFC", given))
        return texts


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="use a trained model",
        usage="%(prog)s FOLDER INPUT... [OPTIONS]",
        description="Runs a trained model on new input. `mezzo predict FOLDER --help` says what "
        "the model in FOLDER takes.",
    )
    add = parser.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="the results of `mezzo train`, or a model's folder or name",
    )
    add("rest", nargs=argparse.REMAINDER, metavar="INPUT", help="texts or files, and options")
    add_hardware_options(parser)
    parser.set_defaults(run=run)


def model_type_in(folder: Path) -> str | None:
    """That of a folder of transformers. None if it has no settings that can be read."""
    try:
        return str(json.loads((folder / CONFIG).read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _downloaded(folder: Path) -> Path:
    """`owner/name` is a model on the Hugging Face Hub, unless `owner` is a folder here."""
    if len(folder.parts) != 2 or folder.parent.exists():
        return folder
    return model_folder(folder.as_posix(), [*WEIGHT_FILES, *TOKENIZER_FILES])


def find_model(folder: Path) -> tuple[ModuleType, dict[str, Any] | None]:
    if not folder.exists():
        raise ValueError(f"{folder} does not exist")
    models, path = model_commands(), folder / CHECKPOINT if folder.is_dir() else folder
    if path.exists():
        checkpoint = read_checkpoint(path, list(models), "`mezzo train`")
        return models[checkpoint["command"]], checkpoint
    # BERT comes last, as it takes any other model's folder, to say what is wrong with it.
    for model in reversed(models.values()):
        if hasattr(model, "holds_model") and model.holds_model(folder):
            return model, None
    raise ValueError(f"{folder} holds no model: give the --out folder of `mezzo train`")


def run(options: argparse.Namespace) -> None:
    options.folder = _downloaded(options.folder)
    model, checkpoint = find_model(options.folder)
    parser = argparse.ArgumentParser("mezzo predict FOLDER", description=model.predict.__doc__)
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    add_hardware_options(parser)
    if hasattr(model, "add_predict_options"):
        model.add_predict_options(parser)
    given = parser.parse_intermixed_args(options.rest, options)
    with mezzo.no_grad():
        model.predict(Request(options.folder, given, Hardware.from_options(given), checkpoint))
