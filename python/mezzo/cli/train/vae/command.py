"""`mezzo train vae`: a small variational autoencoder for grey images."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.fit import fit
from mezzo.cli.train.folders import back_up
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.pictures import draw_if_possible, draw_rows
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.cli.train.vae.trainer import ImageTrainer, Recipe, as_brightness
from mezzo.datasets import drawn, mnist
from mezzo.datasets.files import note
from mezzo.datasets.labelled import Array
from mezzo.datasets.picture_files import is_picture, read_picture
from mezzo.models import Vae

PICTURE = "images.png"
COLUMNS, MOST_SAMPLES, INCHES = 12, 120, 0.9


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "vae",
        help="a variational autoencoder for images",
        description=f"Trains a small convolutional VAE, and draws {PICTURE} with reconstructions "
        "and new images. Without --data, it learns from drawn digits.",
    )
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="MNIST's folder, or one IDX file of images; plain or gzipped",
    )
    add_common_options(parser)
    add("--latent-size", type=positive(int), metavar="N", help="default: 16")
    add("--batch-size", type=positive(int), metavar="N", help="default: 64")
    add("--lr", type=positive(float), help="the peak rate of Adam; default: 0.003")
    parser.set_defaults(run=run)


@mezzo.no_grad()
def _picture_rows(model: Any, images: Array, samples: int, hardware: Hardware) -> dict[str, Array]:
    def brightness(logits: Tensor) -> Array:
        return np.asarray(logits[:, 0].float().sigmoid().cpu().numpy())

    rows = {}
    with hardware.autocast():
        if len(images):
            logits, _ = model(as_brightness(images, hardware.device))
            rows = {"original": images / 255, "reconstructed": brightness(logits)}
        for first in range(0, samples, COLUMNS):
            count = min(COLUMNS, samples - first)
            latents = mezzo.randn(count, model.latent_size, device=hardware.device)
            rows[f"new {first + 1}-{first + count}"] = brightness(model.decode(latents))
    return rows


@in_run_folder("vae", [PICTURE])
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    hardware = Hardware.from_options(options)
    recipe = settle(options, Recipe(), hardware)
    splits = mnist.load_mnist(options.data) if options.data else drawn.digits()
    trainer = ImageTrainer(splits, recipe, hardware)
    count, height, width = splits["train"].shape
    print(f"{count:,} training images of {height} x {width}; VAE in {hardware}")
    fit(trainer, folder, recipe.epochs)
    shown = splits["valid" if len(splits["valid"]) else "train"][:COLUMNS]
    draw_if_possible(
        _picture_rows(trainer.model, shown, 2 * COLUMNS, hardware), INCHES, folder.path / PICTURE
    )


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("vae.png"), metavar="FILE", help="default: vae.png")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def _read(path: Path, height: int, width: int) -> Array:
    if is_picture(path):
        return read_picture(path, height, width)[None]
    images = mnist.read_images(path)
    if images.shape[1:] != (height, width):
        raise ValueError(f"the images of {path} are not {height} x {width}, as the model's were")
    if len(images) > COLUMNS:
        note(f"{path}: taking the first {COLUMNS} of its {len(images):,} images")
    return images[:COLUMNS]


def predict(request: Request) -> None:
    """Draws reconstructions or new images. An INPUT is a picture, an IDX file (whose first 12
    images are taken), or the number of new images to draw."""
    run, options = request.run, request.options
    height, width = run.data["shape"]
    samples = sum(int(given) for given in options.inputs if given.isdecimal())
    paths = [Path(given) for given in options.inputs if not given.isdecimal()]
    if not 0 < samples + len(paths) <= MOST_SAMPLES:
        raise ValueError(f"a picture holds from 1 to {MOST_SAMPLES} images")
    if options.out.resolve() in [path.resolve() for path in paths]:
        raise ValueError(f"{options.out} is an input; give another --out")
    images = np.array([image for path in paths for image in _read(path, height, width)])
    model = run.restore(
        Vae(1, height, width, run.options.latent_size, device=request.hardware.device)
    )
    mezzo.manual_seed(options.seed)
    rows = _picture_rows(model, images, samples, request.hardware)
    back_up(options.out)
    draw_rows(rows, INCHES, options.out)
    print(f"Wrote {options.out}")


def to_export(request: Request) -> Portable:
    run = request.run
    model = run.restore(Vae(1, *run.data["shape"], run.options.latent_size))
    images = mezzo.zeros(1, 1, *run.data["shape"]), {0: "batch"}
    return Portable(model, {"images": images}, ["logits", "divergence"])
