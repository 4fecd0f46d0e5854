"""What every `mezzo train` command shares: its options, device and precision."""

import argparse
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import mezzo
from mezzo.cli.train import job
from mezzo.nn import Module, SyncBatchNorm
from mezzo.nn.parallel import DistributedDataParallel

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Recipe = TypeVar("Recipe", bound="DataclassInstance")

PRECISIONS = {
    "fp32": mezzo.float32,
    "fp16": mezzo.float16,
    "bf16": mezzo.bfloat16,
    "fp8": mezzo.float8,
}


def positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be positive, but is {text}")
        return value

    return number


def name_or_folder(given: str) -> str:
    """A folder is remembered in full, so that a run can be resumed from anywhere."""
    return str(Path(given).resolve()) if os.path.isdir(given) else given  # noqa: PTH112


def add_hardware_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--precision", choices=PRECISIONS, help="default: fp16 on a GPU, fp32 on the CPU")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Every option of a training command defaults to None, which a resumed run fills in."""
    add = parser.add_argument
    add("--steps", type=positive(int), metavar="N", help="stop after N steps")
    add("--epochs", type=positive(int), metavar="N", help="stop after N passes over the data")
    add_hardware_options(parser)
    add("--out", type=Path, metavar="DIR", help="for the results; default: a new folder in runs/")
    add("--seed", type=int, metavar="N", help="default: 0")
    add(
        "--resume",
        type=Path,
        nargs="?",
        const=True,
        metavar="DIR",
        help="carry on from the checkpoint in DIR, or in --out, with that run's options",
    )
    add(
        "--checkpoint-every",
        type=positive(int),
        metavar="N",
        help="in steps; default: as often as costs 1%% of the time",
    )


@dataclasses.dataclass
class Hardware:
    device: str
    precision: str

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> "Hardware":
        device = options.device or ("cuda" if mezzo.cuda.is_available() else "cpu")
        mezzo.empty(0, device=device)  # Raises, with the reason, if the device cannot be used.
        return cls(device, options.precision or ("fp16" if device == "cuda" else "fp32"))

    def __str__(self) -> str:
        ranks = f", in {job.size()} ranks" if job.size() > 1 else ""
        return f"{self.precision} on {self.device}{ranks}"

    def wrap(self, model: Module) -> Module:
        """The model as a training step calls it. One process needs no wrapper."""
        if job.size() == 1:
            return model
        return DistributedDataParallel(SyncBatchNorm.convert_sync_batchnorm(model))

    def share(self, examples: Sequence[int]) -> Sequence[int]:
        """This process's part of a batch: a run of consecutive entries.

        If there are too few to go round, it gets the first, whose loss then has no weight.
        """
        return job.part_of(examples) or examples[:1]

    def autocast(self) -> mezzo.autocast:
        return mezzo.autocast(self.device, PRECISIONS[self.precision])

    def scaler(self) -> mezzo.amp.GradScaler:
        return mezzo.amp.GradScaler(self.device, enabled=self.precision == "fp16")


def settle(options: argparse.Namespace, defaults: Recipe, hardware: Hardware) -> Recipe:
    """Gives the recipe with the options that are named like its fields, and seeds Mezzo.

    Defaults are written into the options, so that a checkpoint does not depend on today's. A
    recipe's `epochs` stays the default, which `--epochs` and `--steps` override in `fit`.
    """
    names = {field.name for field in dataclasses.fields(defaults)} & set(vars(options)) - {"epochs"}
    given = {name: getattr(options, name) for name in names}
    if "batch_size" in names and options.batch_size is None:
        given["batch_size"] = max(vars(defaults)["batch_size"], job.size())
    recipe = dataclasses.replace(defaults, **{k: v for k, v in given.items() if v is not None})
    vars(options).update({name: getattr(recipe, name) for name in names})
    options.precision, options.seed = hardware.precision, options.seed or 0
    mezzo.manual_seed(options.seed)
    return recipe
