"""Saving and loading."""

import argparse
import io
import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any, Literal

import numpy as np

from mezzo import _C
from mezzo._C import Tensor
from mezzo._support import Size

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


def save(obj: object, f: File, *, format: Literal["safetensors", "torch"] = "safetensors") -> None:
    """Stores tensors and plain values, in nested dictionaries, lists and tuples.

    The "torch" format is for `torch.load`, which reads it with `weights_only=True`.
    Saving to a path is atomic: after any failure, the old file is whole.
    """
    if format not in ("safetensors", "torch"):
        raise ValueError(f"save: format must be 'safetensors' or 'torch', but is {format!r}")
    file: Any = f

    def write(data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # An unbuffered file may take only a part.
            written = file.write(rest)
            rest = rest[len(rest) if written is None else written :]

    path = _path_of(f, "write")
    _C.save(obj, write if path is None else path, format == "torch")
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


def _array(dtype: str, shape: tuple[int, ...], is_fortran: bool, data: bytes) -> Any:
    return np.ndarray(shape, dtype, bytearray(data), order="F" if is_fortran else "C")


def _device(name: str) -> _C.device | str:
    """One that Mezzo lacks, such as "mps", stays a name."""
    return _C.device(name) if name.partition(":")[0] in ("cpu", "cuda") else name


def _ordered(entries: dict[Any, Any], metadata: Any) -> OrderedDict[Any, Any]:
    ordered = OrderedDict(entries)
    if metadata is not None:
        vars(ordered)["_metadata"] = metadata
    return ordered


# The reader has checked the fields, and the file has no say in what is called.
_REBUILDERS: dict[str, Callable[..., Any]] = {
    "argparse.Namespace": lambda attributes: argparse.Namespace(**attributes),
    "bytearray": bytearray,
    "collections.Counter": Counter,
    "collections.OrderedDict": _ordered,
    "complex": complex,
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "frozenset": lambda *items: frozenset(items),
    "numpy.dtype": np.dtype,
    "numpy.generic": lambda *fields: _array(*fields)[()],
    "numpy.ndarray": _array,
    "set": lambda *items: set(items),
    "torch.Size": lambda *sizes: Size(sizes),
    "torch.device": _device,
    "torch.dtype": lambda name: getattr(_C, name),
}


def _rebuild(kind: str, fields: list[Any]) -> Any:
    return _REBUILDERS[kind](*fields)


def load(f: File, map_location: MapLocation = None, *, weights_only: bool | None = None) -> Any:
    """Reads what `save` or `torch.save` wrote, or any safetensors file. It never runs code.

    Tensors return to the device they were saved on if this machine has it, and else to the CPU.
    """
    place = _placement(map_location)
    if (path := _path_of(f, "read")) is not None:
        return _C.load(path, place, _rebuild)
    file: Any = f
    can_seek = hasattr(file, "seekable") and file.seekable()
    return _C.load(file if can_seek else io.BytesIO(file.read()), place, _rebuild)
