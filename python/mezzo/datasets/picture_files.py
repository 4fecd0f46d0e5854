"""Single pictures, such as photographs and scans."""

from pathlib import Path

import numpy as np

from mezzo._optional import require
from mezzo.datasets.files import reading
from mezzo.datasets.labelled import Array

_PURPOSE = "reading pictures"


def read_picture(path: Path, height: int, width: int) -> Array:
    """Grey uint8 [height, width], turned as the camera's tags say."""
    require("matplotlib", _PURPOSE)  # It brings Pillow.
    with reading(path, "a picture"), require("PIL.Image", _PURPOSE).open(path) as image:
        upright = require("PIL.ImageOps", _PURPOSE).exif_transpose(image)
        return np.array(upright.convert("L").resize((width, height)))
