"""`mezzo train resnet3d`: a classifier of volumes or videos."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.fit import fit
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.resnet3d.trainer import (
    NETWORKS,
    ClassTrainer,
    Recipe,
    make_model,
    probabilities,
    standardized,
)
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.datasets import drawn, videos
from mezzo.datasets.clips import read_clip
from mezzo.datasets.files import DataError, files_below, find_files, pass_over, reading
from mezzo.datasets.labelled import Array, LabelledVolumes
from mezzo.datasets.medmnist import as_volumes, load_medmnist, read_arrays

SMALL = Recipe(stem="full", frames=8, size=32, batch_size=16, lr=3e-4, epochs=2)


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "resnet3d",
        help="a 3D ResNet or ResNeXt that classifies volumes or videos",
        description="Trains a 3D ResNet or ResNeXt, and reports its accuracy and AUC. Without "
        "--data, it learns which way a spot moves in short clips.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="a MedMNIST .npz file or its folder; or a folder with a folder of videos for each "
        "class, perhaps within train, val and test",
    )
    add_common_options(parser)
    add("--network", choices=NETWORKS, help="default: resnet18")
    add(
        "--stem",
        choices=["auto", "small", "full"],
        help="small keeps the input's size; default: auto, which is small up to 32 a side",
    )
    add(
        "--augment",
        choices=["none", "shift", "mirror"],
        help="mirror shifts too, and suits classes that no reflection changes; default: shift",
    )
    add("--frames", type=positive(int), metavar="N", help="taken from each video; default: 16")
    add("--size", type=positive(int), metavar="N", help="the side of a frame; default: 112")
    add("--batch-size", type=positive(int), metavar="N", help="default: 32")
    add("--lr", type=positive(float), help="the peak rate of AdamW; default: 0.001")
    parser.set_defaults(run=run)


def _load(path: Path, recipe: Recipe) -> LabelledVolumes:
    present = files_below(path)
    files = [p for p in present if p == path or p.suffix.lower() == ".npz"]
    if path.is_dir() and any(p.suffix.lower() in videos.ENDINGS for p in present):
        return videos.load_videos(path, recipe.frames, recipe.size)
    if not files:
        raise DataError(f"{path} has no .npz file and no videos")
    if len(files) > 1:
        raise DataError(f"{path} has {len(files)} .npz files; name one, such as {files[0]}")
    if (recipe.frames, recipe.size) != (Recipe.frames, Recipe.size):
        raise ValueError(f"--frames and --size are for videos, but {files[0]} is used as it is")
    pass_over(path, present, files)
    return load_medmnist(files[0])


@in_run_folder("resnet3d")
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    hardware = Hardware.from_options(options)
    recipe = settle(options, Recipe() if options.data else SMALL, hardware)
    source = (
        _load(options.data, recipe)
        if options.data
        else drawn.moving_spots(recipe.frames, recipe.size)
    )
    train = source.splits["train"]
    if len(np.unique(train.labels)) < 2:
        raise DataError(f"{options.data} must have training examples of at least two classes")
    trainer = ClassTrainer(source, recipe, hardware)
    size = " x ".join(map(str, trainer.data["shape"]))
    print(
        f"{len(train.labels):,} training volumes of {size} in {len(source.classes)} classes; "
        f"{recipe.network} in {hardware}"
    )
    fit(trainer, folder, recipe.epochs)


def _read(path: Path, shape: list[int]) -> Array:
    """Gives [count, *shape]."""
    if path.suffix.lower() == ".npz":
        arrays = read_arrays(path)
        if "test_images" not in arrays and len(arrays) != 1:
            raise DataError(f"{path} must have test_images, or only one array")
        volumes = as_volumes(arrays.get("test_images", next(iter(arrays.values()))), str(path))
    elif path.suffix.lower() == ".npy":
        with reading(path, "a NumPy array"), path.open("rb") as file:
            images = np.lib.format.read_array(file)
        volumes = as_volumes(
            images[None] if images.size == np.prod(shape) and len(images) > 1 else images, str(path)
        )
    else:
        volumes = read_clip(path, shape[1], shape[2])[None]
    if list(volumes.shape[1:]) != shape:
        raise DataError(
            f"{path} gives volumes of {list(volumes.shape[1:])}, but the model learned from {shape}"
        )
    return volumes


def predict(request: Request) -> None:
    """Prints the likeliest class, and its probability. An INPUT is a video, a .npy file of one or
    more volumes, a MedMNIST .npz file (whose test volumes are taken), or a folder of such files."""
    run, hardware = request.run, request.hardware
    model = run.restore(make_model(run.options.network, run.data, hardware.device))
    for given in request.options.inputs:
        paths = find_files(Path(given), (".npy", ".npz", *videos.ENDINGS))
        if not paths:
            raise DataError(f"{given} has no video, .npy or .npz file")
        for path in paths:
            volumes = _read(path, run.data["shape"])
            for first in range(0, len(volumes), run.options.batch_size):
                batch = volumes[first : first + run.options.batch_size]
                for i, scores in enumerate(probabilities(model, batch, run.data, hardware), first):
                    name = f"{path}[{i}]" if len(volumes) > 1 else path
                    print(f"{name}\t{run.data['classes'][scores.argmax()]}\t{scores.max():.4f}")


def to_export(request: Request) -> Portable:
    run = request.run
    model = run.restore(make_model(run.options.network, run.data, "cpu"))
    return Portable(
        model,
        {"volumes": (mezzo.zeros(1, *run.data["shape"]), {0: "batch"})},
        ["logits"],
        lambda volumes: model(standardized(volumes, run.data)),
        {"classes": run.data["classes"]},
    )
