"""Single pictures, such as photographs and scans, as a viewer shows them."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from mezzo._optional import require
from mezzo.datasets.files import DataError, note, reading
from mezzo.datasets.labelled import Array

# TIFF's tags.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


def _pillow(module: str) -> Any:
    require("matplotlib", "reading pictures")  # It brings Pillow.
    return require(f"PIL.{module}", "reading pictures")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _pillow("Image").registered_extensions()


def on_white(colours: Array, alpha: Array) -> Array:
    """uint8 pixels as they look on a white page."""
    shown: Array = np.rint(255 - (255 - colours) * (alpha / 255)).astype(np.uint8)
    return shown


def _deep_grey(path: Path, stored: Any, upright: Any) -> Array:
    """Pillow would clip these to 255, where a viewer scales them."""
    values, tags = np.array(upright), getattr(stored, "tag_v2", {})
    if stored.mode == "F":
        white = 1
    elif stored.mode.startswith("I;16") or stored.format in ("PNG", "PPM"):
        white = 2 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1
    else:
        raise DataError(f"{path} holds signed or 32-bit integers; save it in 8 or 16 bits")
    if not ((values >= 0) & (values <= white)).all():
        raise DataError(f"{path} has values outside 0 to {white}; save it in 8 or 16 bits")
    grey: Array = np.rint(values * (255 / white)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    grey[values == stored.info.get("transparency", -1)] = 255
    return grey


def _grey(picture: Any) -> Array:
    alpha = np.array(picture.convert("RGBA"))[..., 3] if picture.has_transparency_data else None
    profile = picture.info.get("icc_profile")
    if picture.mode not in ("L", "LA", "1", "CMYK"):
        picture = picture.convert("RGBA").convert("RGB")
    if profile and picture.mode in ("RGB", "CMYK"):
        colour = _pillow("ImageCms")
        source = colour.ImageCmsProfile(io.BytesIO(profile))
        # A viewer ignores a profile that is for other channels.
        if source.profile.xcolor_space.strip() == picture.mode:
            screen = colour.createProfile("sRGB")
            picture = colour.profileToProfile(picture, source, screen, outputMode="RGB")
    grey = np.array(picture.convert("L"))
    return grey if alpha is None else on_white(grey, alpha)


def read_picture(path: Path, height: int, width: int) -> Array:
    """Grey uint8 [height, width]: the whole picture, turned as the camera's tags say."""
    with reading(path, "a picture"), _pillow("Image").open(path) as stored:
        if getattr(stored, "n_frames", 1) > 1:
            note(f"{path}: taking the first of its {stored.n_frames} frames")
        upright = _pillow("ImageOps").exif_transpose(stored)
        grey = _deep_grey(path, stored, upright) if stored.mode[0] in "IF" else _grey(upright)
        return np.array(_pillow("Image").fromarray(grey).resize((width, height)))
