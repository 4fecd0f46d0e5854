"""Windows that taper a signal."""

import math
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._creation import tensor

__all__ = ["blackman_window", "hamming_window", "hann_window"]


def _sum_of_cosines(length: int, periodic: bool, *weights: float, **options: Any) -> Tensor:
    span = length if periodic else length - 1
    angles = _C.functions.arange(length, dtype=_C.float64) * (2 * math.pi / max(span, 1))
    values = sum(weight * (k * angles).cos() for k, weight in enumerate(weights))
    options["dtype"] = options.get("dtype") or _C.get_default_dtype()
    return tensor(values if length > 1 else [1.0] * length, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """alpha - beta cos. A `periodic` window leaves out the last point of a symmetric one."""
    return _sum_of_cosines(window_length, periodic, alpha, -beta, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A Hamming window that falls to 0."""
    return _sum_of_cosines(window_length, periodic, 0.5, -0.5, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A window with a second harmonic, whose side lobes are lower."""
    return _sum_of_cosines(window_length, periodic, 0.42, -0.5, 0.08, **options)
