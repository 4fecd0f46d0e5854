"""NIfTI volumes, as scanners and neuroimaging tools save them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mezzo._optional import require
from mezzo.datasets.files import DataError, ending_in, files_below, note, pass_over, reading
from mezzo.datasets.labelled import Array

_SINGLE = (".nii", ".nii.gz", ".nii.bz2")
# A pair is known by its header, beside which nibabel finds the .img file.
_ENDINGS = (*_SINGLE, ".hdr", ".hdr.gz", ".mgh", ".mgz")
_VOXELS = (".img", ".img.gz")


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
        """Writes other volumes with this file's axes and header: its spaces, units and timing."""
        nibabel = _nibabel()
        turns = nibabel.orientations
        back = turns.ornt_transform(turns.axcodes2ornt("RAS"), _orientation(self.image))
        values = turns.apply_orientation(np.moveaxis(volumes, 0, -1), back) * self.span + self.low
        header = self.image.header
        kind = (
            nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        )
        image = kind(values.reshape(self.image.shape), self.image.affine, header)
        image.set_data_dtype(np.float32)
        if isinstance(self.image, nibabel.MGHImage):
            image.header.set_xyzt_units("mm", "msec")  # Which that format implies.
        nibabel.save(image, path)


def _orientation(image: Any) -> Any:
    return _nibabel().io_orientation(image.affine)


def _open(path: Path) -> Any:
    """By its header, as `nibabel.load` looks for another file when given one such as a.Nii."""
    nibabel = _nibabel()
    with nibabel.openers.ImageOpener(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if path.name.lower().endswith(_SINGLE) and kind.header_class.may_contain_header(start):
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
    if not known.all():
        note(f"{path}: {known.size - known.sum():,} voxels are not finite, and count as the least")
    low, high = float(volumes[known].min()), float(volumes[known].max())
    span = high - low or 1.0
    return Scan(np.ascontiguousarray(np.where(known, (volumes - low) / span, 0)), low, span, image)


def stem_of(path: Path) -> str:
    """The name without its ending."""
    ending = next((e for e in (*_ENDINGS, *_VOXELS) if path.name.lower().endswith(e)), "")
    return path.name[: len(path.name) - len(ending)]


def find_scans(path: Path) -> list[Path]:
    """`path` if it is a file, else one file for each scan in and below it."""
    present = files_below(path)
    scans = ending_in(_ENDINGS, present) if path.is_dir() else present
    if not scans:
        raise DataError(f"{path} has no .nii, .nii.gz or .hdr file")
    headers = {(p.parent, stem_of(p)) for p in ending_in((".hdr", ".hdr.gz"), scans)}
    voxels = [p for p in ending_in(_VOXELS, present) if (p.parent, stem_of(p)) in headers]
    pass_over(path, present, scans + voxels)
    return scans


def load_volumes(path: Path) -> list[Array]:
    """Reads one file, or all in and below a folder."""
    return [volume for file in find_scans(path) for volume in read_scan(file).volumes]
