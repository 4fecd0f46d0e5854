"""A video as a few small frames, as a player shows them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mezzo._optional import require
from mezzo.datasets.files import DataError, reading
from mezzo.datasets.labelled import Array
from mezzo.datasets.picture_files import on_white

# In the numbers of ITU-T H.273: the curves of HDR (PQ and HLG), and sRGB's curve and primaries.
_HIGH_DYNAMIC_RANGE = (16, 18)
_TO_SRGB = {"dst_color_trc": 13, "dst_color_primaries": 1}


def _av() -> Any:
    return require("av", "reading videos")


def _upright(picture: Array, frame: Any) -> Array:
    """A phone stores its frames as the sensor saw them, with a matrix to turn or mirror them."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return picture
    # The pixel (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(stored, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = picture.transpose(1, 0, 2), c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


class _Squares:
    """Cuts the central square from each frame of a stream."""

    def __init__(self, stream: Any, size: int) -> None:
        self._size, self._pixel_width = size, float(stream.sample_aspect_ratio or 1)
        # It keeps its tables, which for HDR take a second or two to make.
        self._reformatter = _av().video.reformatter.VideoReformatter()

    def __call__(self, frame: Any) -> Array:
        size, shown = self._size, (frame.width * self._pixel_width, frame.height)
        width, height = (max(size, round(side * (size / min(shown)))) for side in shown)
        has_alpha = frame.format.has_palette or any(c.is_alpha for c in frame.format.components)
        picture = self._reformatter.reformat(
            frame,
            width,
            height,
            "rgba" if has_alpha else "rgb24",
            interpolation="AREA",
            **(_TO_SRGB if frame.color_trc in _HIGH_DYNAMIC_RANGE else {}),
        ).to_ndarray()
        top, left = (height - size) // 2, (width - size) // 2
        square = picture[top : top + size, left : left + size]
        return _upright(on_white(square[..., :3], square[..., 3:]) if has_alpha else square, frame)


def _stream_of(video: Any, path: Path) -> Any:
    """Not simply the first, which may be a cover picture."""
    if not video.streams.video:
        raise DataError(f"{path} has no video in it")
    return video.streams.best("video")


def _uneven_moments(video: Any, path: Path, count: int) -> list[float] | None:
    """`count` times from start to end, or None if the frames come evenly enough to be counted."""
    packets = []
    for packet in video.demux(_stream_of(video, path)):
        if packet.is_corrupt:
            raise DataError(f"{path} is damaged or cut short")
        if packet.size and not packet.is_discard:
            packets.append((packet.pts, packet.duration or 0))
    if len(packets) < 2 or any(start is None for start, _ in packets):
        return None
    packets.sort()
    last, held = packets[-1]
    edges = np.array([*(start for start, _ in packets), last + (held or last - packets[-2][0])])
    strays = np.abs(edges - np.linspace(edges[0], edges[-1], len(edges))).max()
    if strays <= max(1, (edges[-1] - edges[0]) / (2 * count)):
        return None
    return list(np.linspace(edges[0], edges[-1], count))


def _by_time(
    frames: Iterator[Any], moments: list[float], cut: Callable[[Any], Array]
) -> list[Array]:
    kept: list[Array] = []
    shown = None
    for frame in frames:
        while shown is not None and len(kept) < len(moments) and moments[len(kept)] < frame.pts:
            kept.append(cut(shown))
        shown = frame
    return [] if shown is None else kept + [cut(shown)] * (len(moments) - len(kept))


def _by_number(frames: Iterator[Any], count: int, cut: Callable[[Any], Array]) -> list[Array]:
    kept: list[Array] = []
    spacing = 1
    for number, frame in enumerate(frames):
        if number % spacing == 0:
            kept.append(cut(frame))
        # The length is not always known, so a long video is thinned as it is read.
        if len(kept) == 8 * count:
            kept, spacing = kept[::2], 2 * spacing
    return kept and [kept[i] for i in np.linspace(0, len(kept) - 1, count).round().astype(int)]


def read_clip(path: Path, frames: int, size: int) -> Array:
    """uint8 [3, frames, size, size]: the middle of frames that are spread over the whole video."""
    av = _av()
    # Opened here, as FFmpeg would take a name with a colon for an address.
    with reading(path, "a video"), path.open("rb") as file:
        with av.open(file) as video:
            moments = _uneven_moments(video, path, frames)
        file.seek(0)
        with av.open(file) as video:
            stream = _stream_of(video, path)
            decoded, cut = video.decode(stream), _Squares(stream, size)
            kept = _by_time(decoded, moments, cut) if moments else _by_number(decoded, frames, cut)
    if not kept:
        raise DataError(f"{path} has no frames")
    return np.stack(kept).transpose(3, 0, 1, 2)
