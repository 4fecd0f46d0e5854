"""What the functions that return several tensors return."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mezzo._C import Tensor


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and their positions along the dimension that they were chosen from."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The least and the greatest elements."""

    min: Tensor
    max: Tensor
