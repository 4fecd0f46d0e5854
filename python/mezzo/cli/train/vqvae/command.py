"""`mezzo train vqvae`: a three-level VQ-VAE for volumes, such as scans of the brain."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import mezzo
from mezzo.cli.export import Portable
from mezzo.cli.predict import Request
from mezzo.cli.train.fit import fit
from mezzo.cli.train.folders import back_up
from mezzo.cli.train.options import Hardware, add_common_options, positive, settle
from mezzo.cli.train.pictures import draw_if_possible
from mezzo.cli.train.run_folder import RunFolder, in_run_folder
from mezzo.cli.train.vqvae.trainer import (
    Recipe,
    VolumeTrainer,
    peak_signal_to_noise,
    reconstruct,
    window_for,
)
from mezzo.datasets import drawn, nifti
from mezzo.datasets.files import DataError
from mezzo.datasets.labelled import Array

PICTURE = "reconstructions.png"
SMALL = Recipe(epochs=3, least_windows=45)


def add_command(models: Any) -> None:
    parser = models.add_parser(
        "vqvae",
        help="a VQ-VAE that compresses volumes",
        description=f"Trains a three-level 3D VQ-VAE, reports its PSNR, and draws {PICTURE}. "
        "Without --data, it learns from drawn ellipsoids.",
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="a NIfTI file, or a folder of them, of any sizes")
    add_common_options(parser)
    add(
        "--window",
        type=positive(int),
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="the voxels that a step sees of a volume, best in multiples of 64; default: all, up "
        "to 192 256 192 on a GPU or 64 64 64 on the CPU",
    )
    add("--batch-size", type=positive(int), metavar="N", help="default: 1")
    add("--lr", type=positive(float), help="the peak rate of Adam; default: 0.002")
    parser.set_defaults(run=run)


def _draw_slices(original: Array, reconstruction: Array, path: Path) -> None:
    def middle_slices(volume: Array) -> list[Array]:
        return [np.rot90(volume.take(side // 2, axis)) for axis, side in enumerate(volume.shape)]

    rows = {"original": middle_slices(original), "reconstruction": middle_slices(reconstruction)}
    draw_if_possible(rows, 3, path)


@in_run_folder("vqvae", [PICTURE])
def run(options: argparse.Namespace, folder: RunFolder) -> None:
    hardware = Hardware.from_options(options)
    recipe = settle(options, Recipe() if options.data else SMALL, hardware)
    volumes = nifti.load_volumes(options.data) if options.data else drawn.phantoms()
    options.window = options.window or window_for(volumes, hardware.device)
    trainer = VolumeTrainer(volumes, options.window, recipe, hardware)
    size = " x ".join(map(str, options.window))
    print(f"{len(trainer.training):,} training volumes, in windows of {size}; VQ-VAE in {hardware}")
    if trainer.scored is trainer.training:
        print("note: there are too few volumes to hold any out, so scores are of those trained on")
    fit(trainer, folder, recipe.epochs)
    with mezzo.no_grad():
        original, reconstruction, _ = trainer.compare(trainer.scored[0])
    _draw_slices(original.cpu().numpy(), reconstruction.cpu().numpy(), folder.path / PICTURE)


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="default: the current folder"
    )


def predict(request: Request) -> None:
    """Reconstructs volumes from their codes. An INPUT is a NIfTI file or a folder of them. For
    each, it prints the PSNR, and writes NAME-reconstructed.nii.gz and a picture of slices."""
    hardware, out = request.hardware, request.options.out
    paths: dict[str, Path] = {}
    for path in (p for given in request.options.inputs for p in nifti.find_scans(Path(given))):
        name = nifti.stem_of(path) + "-reconstructed"
        if paths.setdefault(name, path) != path:
            raise DataError(f"{paths[name]} and {path} would both be written as {name}.nii.gz")
    read = {path.resolve() for path in paths.values()}
    for name in paths:
        if (out / f"{name}.nii.gz").resolve() in read:
            raise DataError(f"{out / name}.nii.gz is an input, and a result; give another --out")
    model = request.run.restore(mezzo.models.VqVae3d(device=hardware.device))
    for name, path in paths.items():
        scan = nifti.read_scan(path)
        inputs = (mezzo.from_numpy(volume).to(hardware.device) for volume in scan.volumes)
        made = np.stack([reconstruct(model, x, hardware)[0].cpu().numpy() for x in inputs])
        error = float(np.mean((made - scan.volumes) ** 2))
        print(f"{path}: PSNR {peak_signal_to_noise(error):.2f} dB")
        out.mkdir(parents=True, exist_ok=True)
        for ending in ("nii.gz", "png"):
            back_up(out / f"{name}.{ending}")
        scan.save_like(made, out / f"{name}.nii.gz")
        print(f"Wrote {out / name}.nii.gz")
        _draw_slices(scan.volumes[0], made[0], out / f"{name}.png")


def to_export(request: Request) -> Portable:
    model = request.run.restore(mezzo.models.VqVae3d())
    volumes = mezzo.zeros(1, 1, 3, 5, 7), {0: "batch", 2: "depth", 3: "height", 4: "width"}
    return Portable(model, {"volumes": volumes}, ["reconstruction"], lambda x: model(x)[0])
