"""`mezzo train vae`: a small variational autoencoder for grey images."""

import argparse
import dataclasses
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo._optional import require
from mezzo.cli.fit import fit
from mezzo.cli.pictures import draw_if_possible, draw_rows
from mezzo.cli.predict import Request
from mezzo.cli.run_folder import RunFolder
from mezzo.cli.trainer import (
    Examples,
    Progress,
    Random,
    Trainer,
    shuffled_batches,
    warm_up_then_fall,
)
from mezzo.cli.training import Hardware, add_common_options, positive, settle
from mezzo.datasets import drawn, mnist
from mezzo.datasets.files import reading
from mezzo.datasets.labelled import Array
from mezzo.models import Vae

PICTURE = "images.png"
COLUMNS, MOST_SAMPLES, INCHES = 12, 120, 0.9
PICTURE_ENDINGS = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


@dataclasses.dataclass
class Recipe:
    latent_size: int = 16
    batch_size: int = 64
    lr: float = 3e-3
    epochs: int = 8


def _as_tensor(images: Array, device: str) -> Tensor:
    brightness: Tensor = mezzo.tensor(images[:, None], device=device) / 255
    return brightness


def _loss_terms(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """In nats for each image. With a drawn latent, their sum is minus the evidence lower bound."""
    logits, divergence = model(images)
    error = F.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)
    return error, divergence.mean()


class ImageTrainer(Trainer):
    def __init__(self, splits: dict[str, Array], recipe: Recipe, hardware: Hardware) -> None:
        self._images, self._batch_size = splits["train"], recipe.batch_size
        (height, width), size = self._images.shape[1:], recipe.batch_size
        model = Vae(1, height, width, recipe.latent_size, device=hardware.device)
        super().__init__(
            model,
            mezzo.optim.Adam(model.parameters(), lr=recipe.lr),
            hardware,
            data={"shape": [height, width], "checksum": zlib.crc32(self._images.data)},
            held_out={
                name: [images[first : first + size] for first in range(0, len(images), size)]
                for name, images in splits.items()
                if name != "train"
            },
        )

    def plan(self, random: Random) -> Sequence[Examples]:
        return shuffled_batches(len(self._images), self._batch_size, random)

    def batch(self, examples: Examples, random: Random) -> tuple[Tensor]:
        return (_as_tensor(self._images[list(examples)], self.hardware.device),)

    def loss(self, images: Tensor) -> Tensor:
        return mezzo.add(*_loss_terms(self.forward, images))

    def rate_factor(self, progress: Progress) -> float:
        return warm_up_then_fall(progress, 0.05)

    def evaluate(self, batches: Sequence[Array]) -> dict[str, float]:
        with self.hardware.autocast():
            terms = [_loss_terms(self.model, _as_tensor(b, self.hardware.device)) for b in batches]
        means = np.average([[t.item() for t in pair] for pair in terms], 0, list(map(len, batches)))
        return {"reconstruction_nats": float(means[0]), "divergence_nats": float(means[1])}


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
            logits, _ = model(_as_tensor(images, hardware.device))
            rows = {"original": images / 255, "reconstructed": brightness(logits)}
        for first in range(0, samples, COLUMNS):
            count = min(COLUMNS, samples - first)
            latents = mezzo.randn(count, model.latent_size, device=hardware.device)
            rows[f"new {first + 1}-{first + count}"] = brightness(model.decode(latents))
    return rows


def run(options: argparse.Namespace) -> None:
    folder = RunFolder(options, "vae", [PICTURE])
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
    if path.suffix.lower() in PICTURE_ENDINGS:
        require("matplotlib", "reading pictures")  # It brings Pillow, and draws the result.
        with (
            reading(path, "a picture"),
            require("PIL.Image", "reading pictures").open(path) as image,
        ):
            return np.array(image.convert("L").resize((width, height)))[None]
    images = mnist.read_images(path)
    if images.shape[1:] != (height, width):
        raise ValueError(f"the images of {path} are not {height} x {width}, as the model's were")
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
    draw_rows(_picture_rows(model, images, samples, request.hardware), INCHES, options.out)
    print(f"Wrote {options.out}")
