"""The IDX files of MNIST, and of the sets that copy its form."""

import re
import struct
from pathlib import Path

import numpy as np

from mezzo.datasets.files import DataError, find_files, read_unpacked, reading
from mezzo.datasets.labelled import HELD_OUT_EVERY, Array

_HEADER = struct.Struct(">4I")
_IMAGES_OF_BYTES = 0x803


def read_images(path: Path) -> Array:
    """uint8 [count, height, width], from a file that is gzipped if its name says so."""
    with reading(path, "MNIST images"):
        data = read_unpacked(path)
    if len(data) < _HEADER.size or _HEADER.unpack_from(data)[0] != _IMAGES_OF_BYTES:
        raise DataError(
            f"{path} is not an IDX file of images, such as train-images-idx3-ubyte; "
            "if it is gzipped, its name must end in .gz"
        )
    _, count, height, width = _HEADER.unpack_from(data)
    pixels = np.frombuffer(data, np.uint8, offset=_HEADER.size)
    if len(pixels) != count * height * width or len(pixels) == 0:
        raise DataError(
            f"{path} should have {count} x {height} x {width} pixels, but has {len(pixels)}"
        )
    return pixels.reshape(count, height, width)


def load_mnist(path: Path) -> dict[str, Array]:
    """Gives "train", "valid" (a tenth of the training file) and any "test". A lone file trains."""
    files = find_files(path, ("idx3-ubyte", "idx3-ubyte.gz"))
    tests = [p for p in files if len(files) > 1 and re.search("t10k|test", p.name.lower())]
    trains = [p for p in files if p not in tests]
    if len(trains) != 1 or len(tests) > 1:
        found = ", ".join(str(p.relative_to(path)) for p in files) or "none"
        raise DataError(
            f"{path} must have one training file of images (*idx3-ubyte), but has {found}"
        )
    images = read_images(trains[0])
    cut = len(images) - len(images) // HELD_OUT_EVERY
    splits = {"train": images[:cut], "valid": images[cut:]}
    if tests:
        splits["test"] = read_images(tests[0])
        if splits["test"].shape[1:] != images.shape[1:]:
            raise DataError(f"the images of {tests[0]} and {trains[0]} differ in size")
    return splits
