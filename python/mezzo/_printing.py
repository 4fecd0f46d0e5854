"""Tensors as text, laid out as PyTorch lays them out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mezzo import _C
from mezzo._C import Tensor

_PREFIX = "tensor("


@dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_options = _Options()
_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Changes how tensors print. `profile` is "default", "short" or "full"."""
    if profile is not None:
        vars(_options).update(vars(_PROFILES[profile]))
    given = dict(precision=precision, threshold=threshold, edgeitems=edgeitems, linewidth=linewidth)
    vars(_options).update({name: value for name, value in given.items() if value is not None})
    _options.sci_mode = sci_mode


def _float_pattern(magnitudes: Any) -> str:
    """One notation for all values, chosen from those that are finite and not zero."""
    whole = bool((magnitudes == np.floor(magnitudes)).all())
    scientific = _options.sci_mode
    if scientific is None and magnitudes.size:
        least, most = magnitudes.min(), magnitudes.max()
        scientific = most / 1000 > least or most > 1e8 or least < 1e-4
    if scientific:
        return f"{{:.{_options.precision}e}}"
    return "{:#.0f}" if whole else f"{{:.{_options.precision}f}}"


def _cells(values: Any) -> tuple[Any, int]:
    """The text of each value, and the width of a column."""
    pattern, telling = "{}", values.ravel()
    if values.dtype.kind == "f":
        telling = telling[np.isfinite(telling) & (telling != 0)].astype(np.float64)
        pattern = _float_pattern(np.abs(telling))
    width = max((len(pattern.format(value)) for value in telling.tolist()), default=1)
    cells = [pattern.format(value).rjust(width) for value in values.ravel().tolist()]
    return np.array(cells, dtype=object).reshape(values.shape), width


def _nested(cells: Any, cut: list[bool], width: int, indent: int) -> str:
    """`cut` says of each dimension whether its middle has been left out."""
    if not cut:
        return str(cells)
    parts = [_nested(inner, cut[1:], width, indent + 1) for inner in cells]
    if cut[0]:
        parts.insert(_options.edgeitems, "..." if cut[1:] else " ...")
    if not cut[1:]:
        count = max((_options.linewidth - indent) // (width + 2), 1)
        parts = [", ".join(parts[i : i + count]) for i in range(0, len(parts), count)]
    return "[" + ("," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)).join(parts) + "]"


def _values(x: Tensor) -> str:
    if x.numel() == 0:
        return "[]"
    edge = _options.edgeitems
    cut = [x.numel() > _options.threshold and size > 2 * edge for size in x.shape]
    for dim in np.flatnonzero(cut).tolist():
        x = _C.functions.cat([x.narrow(dim, 0, edge), x.narrow(dim, -edge, edge)], dim)
    cells, width = _cells(_C.values_of(x))
    return _nested(cells, cut, width, len(_PREFIX))


def _notes(x: Tensor) -> list[str]:
    notes = [f"device='{x.device}'"] if x.is_cuda else []
    if x.numel() == 0 and x.ndim != 1:
        notes.append(f"size={tuple(x.shape)}")
    if x.dtype not in (_C.get_default_dtype(), *((_C.int64, _C.bool) if x.numel() else ())):
        notes.append(f"dtype={x.dtype}")
    if x.grad_fn is not None:
        notes.append(f"grad_fn={x.grad_fn!r}")
    elif x.requires_grad:
        notes.append("requires_grad=True")
    return notes


def text_of(x: Tensor) -> str:
    text = _PREFIX + _values(x.detach())
    for note in _notes(x):
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _options.linewidth
        text += f", {note}" if fits else f",\n{' ' * len(_PREFIX)}{note}"
    return text + ")"
