"""torchvision's codecs and detection ops. Its own are compiled against PyTorch."""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mezzo import Tensor, int64, tensor
from mezzo._optional import require
from mezzo.compat.surface import NAMES, answer, member_of, provide, refuse

_OPS, _DETECTION = "torch.ops.image", "torch.ops.torchvision"
# By the value of an ImageReadMode. The first is the file's own.
_MODES = (None, "L", "LA", "RGB", "RGBA")


def _bytes_as_tensor(data: bytes) -> Tensor:
    return tensor(np.frombuffer(data, np.uint8))


@member_of(_OPS)
def read_file(path: str) -> Tensor:
    return _bytes_as_tensor(Path(path).read_bytes())


@member_of(_OPS)
def write_file(path: str, data: Tensor) -> None:
    Path(path).write_bytes(data.numpy().tobytes())


@member_of(_OPS)
def decode_image(data: Tensor, mode: int, apply_exif_orientation: bool = False) -> Tensor:
    image = require("PIL.Image", "decoding images").open(io.BytesIO(data.numpy().tobytes()))
    if image.mode.startswith(("I", "F")) or getattr(image, "is_animated", False):
        raise NotImplementedError("decode_image: Mezzo reads only still images of 8 bits")
    if apply_exif_orientation:
        image = require("PIL.ImageOps", "decoding images").exif_transpose(image)
    wanted = _MODES[mode] or ("RGB" if image.format == "GIF" else {"1": "L"}.get(image.mode))
    return tensor(np.atleast_3d(image.convert(wanted) if wanted else image)).permute(2, 0, 1)


def _encode(pixels: Tensor, format: str, **options: Any) -> Tensor:
    file, array = io.BytesIO(), pixels.permute(1, 2, 0).squeeze(2).numpy()
    require("PIL.Image", "encoding images").fromarray(array).save(file, format, **options)
    return _bytes_as_tensor(file.getvalue())


provide(
    _OPS,
    decode_jpeg=decode_image,
    decode_png=decode_image,
    decode_webp=decode_image,
    encode_jpeg=lambda pixels, quality: _encode(pixels, "JPEG", quality=quality),
    encode_png=lambda pixels, level: _encode(pixels, "PNG", compress_level=level),
)
refuse(_OPS, "this codec", "decode_gif decode_jpegs_cuda encode_jpegs_cuda")


@member_of(_DETECTION)
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """On the host, since the result's length depends on values anyway."""
    corners = boxes.detach().cpu().float().numpy()
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    waiting, kept = scores.argsort(descending=True).cpu().numpy(), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        starts = np.maximum(corners[best, :2], corners[waiting, :2])
        shared = (np.minimum(corners[best, 2:], corners[waiting, 2:]) - starts).clip(0).prod(1)
        with np.errstate(invalid="ignore"):  # Two empty boxes do not overlap.
            waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > iou_threshold)]
    return tensor(kept, dtype=int64, device=boxes.device)


@member_of(_DETECTION)
def roi_align(*args: Any) -> Any:
    """torchvision has this one in Python too."""
    return sys.modules["torchvision.ops.roi_align"]._roi_align.__wrapped__(*args)


for _name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d"):
    refuse(_DETECTION, "this op", f"_{_name}_backward" + f" {_name}" * (_name != "roi_align"))
for _op in NAMES[_DETECTION].values():
    _op.default = _op
provide(_DETECTION, _cuda_version=answer(-1))
