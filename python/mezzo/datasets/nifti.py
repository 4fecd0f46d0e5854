"""NIfTI volumes, as scanners and neuroimaging tools save them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mezzo._optional import require
from mezzo.datasets.files import DataError, find_files, reading
from mezzo.datasets.labelled import Array

ENDINGS = (".nii", ".nii.gz")


def _nibabel() -> Any:
    return require("nibabel", "reading NIfTI volumes")


@dataclass
class Scan:
    """The volumes of one file: float32 [count, x, y, z], from 0 to 1.

    Their axes point right, forwards and up, in whatever order the file has them.
    """

    volumes: Array
    low: float
    span: float
    image: Any

    def save_like(self, volumes: Array, path: Path) -> None:
        """Writes other volumes with this file's axes, position and units."""
        nibabel = _nibabel()
        turns = nibabel.orientations
        back = turns.ornt_transform(turns.axcodes2ornt("RAS"), _orientation(self.image))
        values = turns.apply_orientation(np.moveaxis(volumes, 0, -1), back) * self.span + self.low
        image = nibabel.Nifti1Image(values.reshape(self.image.shape), self.image.affine)
        nibabel.save(image, path)


def _orientation(image: Any) -> Any:
    return _nibabel().io_orientation(image.affine)


def _open(path: Path) -> Any:
    """By its header, as `nibabel.load` looks for another file when given one such as a.Nii."""
    nibabel = _nibabel()
    with nibabel.openers.ImageOpener(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if path.name.lower().endswith(ENDINGS) and kind.header_class.may_contain_header(start):
            return kind.from_file_map(kind.make_file_map({"image": str(path)}))
    return nibabel.load(path)


def read_scan(path: Path) -> Scan:
    """A series gives a volume for each of its times. What is not finite becomes the least."""
    nibabel = _nibabel()
    with reading(path, "a NIfTI volume"):
        image = _open(path)
        if image.get_data_dtype().kind not in "biuf":
            raise DataError(f"{path} holds colours or complex numbers, not intensities")
        values = image.get_fdata(caching="unchanged", dtype=np.float32)
        values = values.reshape(*(*values.shape, 1, 1)[:3], -1)
        volumes = np.moveaxis(nibabel.apply_orientation(values, _orientation(image)), -1, 0)
    known = np.isfinite(volumes)
    if not known.any():
        raise DataError(f"{path} has no finite values")
    low, high = float(volumes[known].min()), float(volumes[known].max())
    span = high - low or 1.0
    return Scan(np.ascontiguousarray(np.where(known, (volumes - low) / span, 0)), low, span, image)


def load_volumes(path: Path) -> list[Array]:
    """Reads one file, or all in and below a folder."""
    files = find_files(path, ENDINGS)
    if not files:
        raise DataError(f"{path} has no .nii or .nii.gz file")
    return [volume for file in files for volume in read_scan(file).volumes]
