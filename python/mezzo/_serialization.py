"""Saving and loading."""

import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from mezzo import _C
from mezzo._C import Tensor

__all__ = ["load", "save"]

File = str | os.PathLike[str] | IO[bytes]
Placement = Callable[[Tensor, str], Tensor | None]
MapLocation = _C.device | str | Mapping[str, str] | Placement | None


def _path_of(f: File, method: str) -> bytes | None:
    if isinstance(f, str | bytes | os.PathLike):
        path = os.fsencode(f)
        if b"\0" in path:
            raise ValueError(f"the path {f!r} holds a zero byte")
        return path
    if not hasattr(f, method) or isinstance(f, io.TextIOBase):
        raise TypeError(f"a path or a binary file is needed, not {type(f).__name__}")
    return None


def save(obj: object, f: File) -> None:
    """Stores tensors and plain values, in nested dictionaries, lists and tuples, as safetensors.

    Saving to a path is atomic: after any failure, the old file is whole.
    """
    file: Any = f

    def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # An unbuffered file may take only a part.
            written = file.write(rest)
            rest = rest[len(rest) if written is None else written :]

    path = _path_of(f, "write")
    _C.save(obj, write if path is None else path)
    if hasattr(f, "flush"):
        f.flush()


def _full_name(device: _C.device | str) -> str:
    named = _C.device(device)
    return "cpu" if named.type == "cpu" else f"{named.type}:{named.index or 0}"


def _placement(map_location: MapLocation) -> Placement:
    if map_location is None:
        return lambda tensor, saved_on: None
    if callable(map_location):
        return map_location
    if isinstance(map_location, Mapping):
        moves = {_full_name(old): new for old, new in map_location.items()}
        return lambda tensor, saved_on: tensor.to(moves[saved_on]) if saved_on in moves else None
    device = _C.device(map_location)
    return lambda tensor, saved_on: tensor.to(device)


def load(f: File, map_location: MapLocation = None, *, weights_only: bool | None = None) -> Any:
    """Reads what `save` wrote, or any safetensors file. It never runs code from a file.

    Tensors return to the device they were saved on if this machine has it, and else to the CPU.
    """
    place = _placement(map_location)
    if (path := _path_of(f, "read")) is not None:
        return _C.load(path, 0, place)
    file: Any = f
    # Knowing the size, the reader can refuse false claims before it allocates for them.
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    start = file.tell()
    file.seek(0, os.SEEK_END)
    size = max(file.tell() - start, 0)
    file.seek(start)
    return _C.load(file.read, size, place)
